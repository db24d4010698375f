"""The summary that --json prints."""

import json

from tests.support.cli import run


def summary(warehouse, *words, code):
    ran = run("extract", "--json", "--url", warehouse.url, "-o", warehouse.folder, *words)
    assert ran.code == code, ran.err
    return json.loads(ran.out)


def outcomes(document):
    return [(t["name"], t["rows"], t["files"], t["error"]) for t in document["tables"]]


def test_each_table_has_its_rows_files_and_seconds(warehouse):
    warehouse.add(a="2024-01-01", b="2024-01-01", c="2024-01-02")
    words = ["t", "--query=q=FROM t LIMIT 0", "--partition-by=day", "--changed-since=id"]
    document = summary(warehouse, *words, code=0)
    assert document["ok"] and outcomes(document) == [("t", 3, 2, None), ("q", 0, 0, None)]
    assert all(0 < table["seconds"] <= document["seconds"] for table in document["tables"])
    warehouse.sql("ALTER TABLE t ADD extra INT; DELETE FROM t WHERE id = 'c'")
    table = summary(warehouse, *words, code=0)["tables"][0]
    assert (table["removed"], table["unchanged"], table["new_columns"]) == (1, 1, ["extra"])


def test_a_table_that_fails_has_its_error_and_no_rows_of_an_unfinished_file(warehouse):
    late = "SELECT CASE WHEN i < 400000 THEN i ELSE error('late') END FROM range(500000) t(i)"
    document = summary(warehouse, "t", f"--query=q={late}", code=1)
    good, (name, rows, files, error) = outcomes(document)
    assert good == ("t", 0, 1, None) and (name, rows, files) == ("q", 0, 0)
    assert "late" in error and not document["ok"]


def test_a_run_that_cannot_start_fails_every_table(warehouse):
    warehouse.folder.write_text("not a folder")
    document = summary(warehouse, "t", code=1)
    assert document["error"] and outcomes(document) == [("t", 0, 0, document["error"])]
    assert "name a table" in summary(warehouse, code=1)["error"]
