"""`cloudfetch load`."""

import io
import json
import subprocess
import sys
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi.cli import main
from tests.support.cli import run, succeed
from tests.support.servers import TOKEN

URL = "--url=cloudfetch:///:memory:load"


@pytest.fixture
def load(connection, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLOUDFETCH_URL", "cloudfetch:///:memory:load")

    def run(*words):
        code, captured = main(["load", *words]), capsys.readouterr()
        assert not captured.out
        return code, captured.err

    return run


def test_modes(load, query, tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    pq.write_table(pa.table({"a": [2, 3]}), "b.parquet")
    assert load("s.t", "a.csv", "--mode", "create") == (
        0,
        "loaded 1 row into s.t\ncolumns: a BIGINT\n",
    )
    assert load("s.t", "b.parquet", "*.parquet") == (0, "loaded 4 rows into s.t\n")
    assert query("FROM t") == [(1,), (2,), (3,), (2,), (3,)]
    load("s.t", "a.csv", "--mode", "replace")
    assert query("FROM t") == [(1,)]


def test_csv_options(load, query, tmp_path):
    (tmp_path / "a.csv").write_text("Title\na\tb\tc\td\n1,5\t01.02.2024\t7\t-1\n")
    options = ["skip=1", "decimal_separator=,", "dateformat=%d.%m.%Y", r"delim=\t", "nullstr=-1"]
    flags = [f"--csv={option}" for option in [*options, 'types={"c": "VARCHAR"}']]
    assert load("s.t", "a.csv", "--mode=create", *flags)[0] == 0
    assert query("FROM t") == [(1.5, date(2024, 2, 1), "7", None)]


def test_parquet_on_stdin(load, query, monkeypatch):
    pq.write_table(pa.table({"a": [2]}), file := io.BytesIO())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.getvalue())))
    load("s.t", "-", "--mode=create")
    assert query("FROM t") == [(2,)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv", "--mode=create"], "there is no file 'absent.csv'"),
        (["bad.csv"], "t does not exist"),
        (["bad.csv", "--mode=create"], "set the CSV option skip"),
        (["bad.csv", "--mode=create", "--csv=skip=x"], "skip"),
    ],
)
def test_an_error_is_one_safe_line(load, tmp_path, words, message):
    (tmp_path / "bad.csv").write_text("Title\na,\x1b[2Jb\n1,2\n")
    code, error = load("s.t", *words)
    assert code == 1
    assert message in error
    assert error.count("\n") == 1
    assert "\x1b" not in error


def test_a_pipe_into_a_served_endpoint(server, remote):
    url = f"cloudfetch://127.0.0.1:{server.port}"
    command = [sys.executable, "-m", "cloudfetch_dbapi", "load", "t", "-", "--mode=create"]
    flags = ["--url", url, "--token", TOKEN, "--progress"]
    done = subprocess.run([*command, *flags], input=b"a;b\n1;007\n", capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")
    assert b"1 row, " in done.stderr
    assert remote().cursor().execute("FROM t").fetchall() == [(1, "007")]


@pytest.mark.filterwarnings("ignore")
def test_every_line_left_out_is_reported_and_summarized(connection, tmp_path):
    (path := tmp_path / "a.csv").write_text("Title\na,b\n1,x\n2\n,\nThe end\n")
    flags = ["--csv=skip=1", "--csv=skip_footer=1", "--csv=ignore_errors=True", "--json"]
    ran = succeed("load", URL, "s.t", path, "--mode=create", *flags)
    [table] = json.loads(ran.out)["tables"]
    assert (table["rows"], table["files"], table["error"]) == (1, 1, None)
    assert table["columns"] == {"a": "BIGINT", "b": "VARCHAR"}
    starts = [
        "skipped 1 line at the top",
        "skipped 1 line at the end",
        "rejected 1",
        "skipped 1 row",
    ]
    for start, note in zip(starts, table["notes"], strict=True):
        assert note.startswith(start)
        assert note in ran.err


def test_the_summary_of_a_failure(connection):
    ran = run("load", URL, "s.t", "absent.csv", "--json")
    assert (ran.code, json.loads(ran.out)["tables"][0]["error"]) == (
        1,
        "there is no file 'absent.csv'",
    )


def test_a_merge_that_adds_the_columns_of_a_file_and_its_folder(load, query, tmp_path):
    query("CREATE TABLE t AS FROM (VALUES (1, 'old'), (2, 'old')) v(id, name)")
    (tmp_path / "lake" / "n=7").mkdir(parents=True)
    (tmp_path / "lake" / "n=7" / "a.csv").write_text("id,name,zip\n2,new,007\n3,new,\n")
    assert load("s.t", "lake/*/*.csv", "--mode=merge", "--key=id", "--add-columns")[0] == 0
    assert query("FROM t ORDER BY id") == [
        (1, "old", None, None),
        (2, "new", "007", 7),
        (3, "new", None, 7),
    ]
