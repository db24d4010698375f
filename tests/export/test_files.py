"""Tables and queries to files: their names, and whose they are."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.cli import succeed

SAMPLE = Path(__file__).with_name("version_1")


def test_tables_queries_and_files_of_sql_in_both_formats(warehouse, tmp_path):
    warehouse.sql("CREATE SCHEMA s; CREATE TABLE s.big AS SELECT i FROM range(150000) t(i)")
    (tmp_path / "saved.sql").write_bytes(b"\xef\xbb\xbfSELECT 1 a,\r\n2 b;\r\n")
    words = ["t", "s.big", "--query", "q=SELECT 'a=b' x", "-f", tmp_path / "saved.sql"]
    assert "s.big: 150,000 rows in 1 file\n" in warehouse.extract(*words)
    warehouse.extract(*words, "--format=csv")
    assert len(warehouse.visible()) == 8
    assert pq.read_table(warehouse.folder / "s.big.parquet")["i"].to_pylist() == [*range(150000)]
    assert pq.read_table(warehouse.folder / "t.parquet").column_names == ["id", "day"]
    assert warehouse.records("s.big.csv") == [["i"], *([str(i)] for i in range(150000))]
    assert warehouse.records("t.csv") == [["id", "day"]]
    assert warehouse.records("q.csv") == [["x"], ["a=b"]]
    assert warehouse.records("saved.csv") == [["a", "b"], ["1", "2"]]


@pytest.mark.parametrize("flags", [[], ["--spreadsheet"]])
def test_its_csv_is_that_of_query(warehouse, flags):
    warehouse.add(**{"": None, '=a,"b"': "2024-01-01"})
    warehouse.extract("t", "--format=csv", *flags)
    printed = succeed("query", "FROM t", "--url", warehouse.url, *flags).data
    assert (warehouse.folder / "t.csv").read_bytes() == printed


def test_a_rerun_replaces_the_file_and_a_reader_keeps_the_old_one(warehouse):
    warehouse.extract("t", "--format=csv")
    with open(warehouse.folder / "t.csv") as reader:
        warehouse.add(a=None)
        warehouse.extract("t", "--format=csv")
        assert reader.read() == "id,day\n"
    assert warehouse.records("t.csv")[1:] == [["a", ""]]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("../../up", "%2E.%2F..%2Fup.csv"),
        ("a\\b:c%", "a%5Cb%3Ac%25.csv"),
        ('x"; DROP TABLE t; --', "x%22; DROP TABLE t; --.csv"),
        ("\x1b[2Jé", "%1B[2Jé.csv"),
    ],
)
def test_a_name_stays_a_name_in_sql_and_in_the_path(warehouse, name, file):
    quoted = '"' + name.replace('"', '""') + '"'
    warehouse.sql(f"CREATE TABLE {quoted} AS SELECT 1 a")
    assert warehouse.extract(quoted, "--format=csv")[:-1].isprintable()
    assert warehouse.visible() == [file] and warehouse.records(file) == [["a"], ["1"]]


@pytest.mark.parametrize("name", ["..", ".cloudfetch"])
def test_a_folder_of_partitions_stays_in_the_output(warehouse, name):
    warehouse.extract("--query", f"{name}=SELECT DATE '2024-01-01' d", "--partition-by=d")
    [file] = warehouse.folder.parent.rglob("*.parquet")
    assert file.parent.parent == warehouse.folder and file.parent.name.startswith("%2E")


def test_a_failure_spares_the_other_tables_and_the_old_file(warehouse):
    late = "SELECT CASE WHEN i < 400000 THEN i ELSE error('late') END FROM range(500000) t(i)"
    warehouse.extract("--query", "q=SELECT 1 a", "--format=csv")
    for count, name in enumerate("ab", 1):  # a table that always fails must not freeze the others
        warehouse.add(**{name: None})
        error = warehouse.refused("t", "--query", f"q={late}", "--format=csv", "--no-progress")
        assert error.startswith("cloudfetch: q: ") and "late" in error
        assert warehouse.records("q.csv") == [["a"], ["1"]]
        assert len(warehouse.records("t.csv")[1:]) == count
    assert not list(warehouse.folder.rglob("*.tmp"))


def test_a_write_is_refused_and_changes_nothing(warehouse):
    warehouse.add(a=None)
    assert "not a query" in warehouse.refused("--query", "q=DELETE FROM t")
    assert warehouse.sql("SELECT id FROM t").fetchall() == [("a",)]


def test_it_never_replaces_a_file_that_it_did_not_write(warehouse):
    warehouse.add(a="2024-01-01")
    (warehouse.folder / "t").mkdir(parents=True)
    for name, flags in [("t.parquet", []), ("t/2024-01-01.parquet", ["--partition-by=day"])]:
        (warehouse.folder / name).write_text("mine")
        assert "no extract wrote it" in warehouse.refused("t", *flags)
        assert (warehouse.folder / name).read_text() == "mine"


def test_a_terminal_shows_what_is_left(warehouse):
    words = ["t", "--query", "q=SELECT 1", "--url", warehouse.url, "-o", warehouse.folder]
    ran = succeed("extract", *words, "--jobs=1", terminal=["stderr"])
    assert "0 of 2 to go" in ran.err and "q: 1 row in 1 file" in ran.err and not ran.data


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name a table"),
        (["t", "T"], "two tables"),
        (["a..b"], "not a table's name"),
        (["--query", "=SELECT 1"], "needs a name"),
        (["--query", "SELECT * FROM t WHERE id = 1"], "needs a name"),
        (["t", "--spreadsheet"], "--format csv"),
        (["t", "--retain=1d"], "--retain needs --partition-by"),
        (["t", "--hive"], "--hive needs --partition-by"),
        (["t", "--changed-since=id"], "--changed-since needs --partition-by"),
        (["t", "--partition-by=day", "--changed-since="], "needs the name of a column"),
        (["t", "--partition-by=day", "--newest=1", "--since=2024"], "not both"),
        (["t", "--partition-by=day", "--since=2025", "--until=2024"], "is after"),
    ],
)
def test_a_bad_request_makes_nothing(warehouse, words, cause):
    assert cause in warehouse.refused(*words)
    assert not warehouse.folder.exists()


@pytest.mark.parametrize(
    "flag", ["--since=01/02/2024", "--until=2024-02-30", "--retain=3m", "--retain=0d", "--retain=9"]
)
def test_dates_and_times_are_never_guessed(warehouse, flag):
    assert flag.partition("=")[0] in warehouse.refused("t", "--partition-by=day", flag, code=2)


def test_a_folder_of_version_1_still_opens(warehouse):
    """Never write this sample again: it stands for the folders that users already have."""
    shutil.copytree(SAMPLE, warehouse.folder)
    warehouse.add(x="2024-01-31", y="2024-03-01")
    found = warehouse.refresh("--every=month", "--since=2024-02")
    assert found == {"2024-01": "a", "2024-03": "y"}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda state: json.dumps(state | {"version": 3}), "format version 3"),
        (lambda state: json.dumps(state).replace('"csv"', '"csv/../../mine"'), "damaged"),
        (lambda state: json.dumps(state)[:-9], "damaged"),
        (lambda state: "[]", "damaged"),
        (lambda state: json.dumps(state).replace('"2024-02"', '"../../mine"'), "damaged"),
    ],
)
def test_a_state_file_that_cannot_be_trusted_changes_nothing(warehouse, edit, cause):
    shutil.copytree(SAMPLE, warehouse.folder)
    path = warehouse.folder / ".cloudfetch" / "t.json"
    path.write_text(text := edit(json.loads(path.read_text())))
    flags = ["--format=csv", "--partition-by=day", "--every=month", "--retain=1d"]
    assert cause in warehouse.refused("t", *flags)
    assert len(warehouse.partitions()) == 3 and path.read_text() == text
