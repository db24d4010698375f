"""`cloudfetch query` as a program: its input, terminals, pipes, errors and signals."""

import json
import os
import re
import shlex
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from cloudfetch_dbapi import cli
from cloudfetch_dbapi.contract.query import MAX_STATEMENT_BYTES
from tests.support import eventually
from tests.support.cli import child, fail, run, succeed
from tests.support.servers import TOKEN, serve

MANY = "SELECT i, md5(i::VARCHAR) s FROM range(100000) t(i)"
ENDLESS = "SELECT i, i::VARCHAR s FROM range(100000000000) t(i)"
FAILS_LATE = "SELECT CASE WHEN i < 400000 THEN i ELSE error('late') END n FROM range(500000) t(i)"
HOSTILE = "\x1b[2J\x07\r\x08\x7f\x9b\u202e"
TERMINAL = {"terminal": ["stdout"]}


@pytest.fixture(scope="module")
def address():
    with serve() as served:
        yield f"127.0.0.1:{served.port}"


def test_a_terminal_gets_a_table():
    sql = "FROM (VALUES (1, '[bold]a', NULL), (1000, '日本', 1.5)) t(n, name, x)"
    assert succeed("query", sql, **TERMINAL).out.splitlines() == [
        "   n  name        x",
        "────  ───────  ────",
        "   1  [bold]a  NULL",
        "1000  日本      1.5",
        "(2 rows)",
    ]


def test_a_table_wider_than_the_terminal_has_a_line_for_each_column():
    out = succeed("query", "SELECT 1 n, repeat('x', 90) long", **TERMINAL).out
    assert out.splitlines() == ["── row 1 ──", "n     1", "long  " + "x" * 90, "(1 row)"]


def test_a_table_stops_early_and_says_so():
    lines = succeed("query", ENDLESS, "--max-rows=3", **TERMINAL).out.splitlines()
    assert lines[2:] == ["0  0", "1  1", "2  2", "(the first 3 rows; --max-rows shows more)"]


@pytest.mark.parametrize(
    "flag", ["--format=table", "--format=csv", "--format=jsonl", "--spreadsheet"]
)
def test_control_characters_never_reach_a_terminal(flag):
    sql = f"SELECT '{HOSTILE}' AS \"{HOSTILE}\", ['{HOSTILE}'] l"
    out = succeed("query", sql, flag, **TERMINAL).out
    assert out.replace("\n", "").isprintable() and r"\u009b" in out
    if flag == "--format=jsonl":
        assert json.loads(out) == {HOSTILE: HOSTILE, "l": [HOSTILE]}


def test_a_line_break_cannot_forge_a_row_of_a_table():
    assert succeed("query", "SELECT 'a\nb' s", **TERMINAL).out.splitlines()[2] == r"a\nb"


def test_a_pipe_gets_control_characters_as_they_are():
    assert succeed("query", f"SELECT '{HOSTILE}' s").out == f's\n"{HOSTILE}"\n'


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_binary_formats_are_refused_on_a_terminal(format):
    assert "not for a terminal" in fail("query", "SELECT 1", "--format", format, **TERMINAL)


def test_an_ignored_option_is_one_warning():
    words = ["query", "--url", "cloudfetch://?tls=true", "SELECT 1"]
    with child(*words, env={"CLOUDFETCH_TOKEN": "for-a-server"}) as process:
        [line] = process.communicate()[1].decode().splitlines()
    assert line.startswith("cloudfetch: warning: option 'tls' is ignored")


def test_writes_are_committed(tmp_path):
    env = {"CLOUDFETCH_URL": f"cloudfetch:///{tmp_path}/a.duckdb?autocommit=false"}
    assert succeed("query", "CREATE TABLE t (i INT)", env=env).err == "done\n"
    assert succeed("query", "INSERT INTO t VALUES (1), (2)", env=env).err == "2 rows changed\n"
    assert succeed("query", "INSERT INTO t VALUES (3) RETURNING i", env=env).out == "i\n3\n"
    succeed("query", "BEGIN; INSERT INTO t VALUES (4)", env=env)
    fail("query", "INSERT INTO t VALUES (5)", "-o", tmp_path / "absent" / "a.csv", env=env)
    assert succeed("query", "FROM t ORDER BY i", env=env).out == "i\n1\n2\n3\n4\n"


def test_the_url_and_token_come_from_flags_or_the_environment(address):
    bare, with_token = f"cloudfetch://{address}", f"cloudfetch://token:{TOKEN}@{address}"
    for flags, env in [
        (["--url", bare, "--token", TOKEN], {"CLOUDFETCH_URL": "no", "CLOUDFETCH_TOKEN": "no"}),
        ([], {"CLOUDFETCH_URL": bare, "CLOUDFETCH_TOKEN": TOKEN}),
        (["--url", with_token], {"CLOUDFETCH_TOKEN": "no"}),
    ]:
        assert succeed("query", "SELECT 1 a", *flags, env=env).out == "a\n1\n"
    assert "token" in fail("query", "SELECT 1", "--url", bare)


def test_no_error_shows_a_token(address):
    url = f"cloudfetch://token:s3cret@{address}"
    for code, words in [
        (1, ["query", "SELECT 1", "--url", url]),
        (1, ["query", url]),
        (1, ["query", "-f", url]),
        (2, [url]),
        (2, ["query", "SELECT 1", url]),
        (2, ["query", "SELECT 1", "--tokn", "s3cret"]),
        (2, ["query", "SELECT 1", "--tokn=s3cret"]),
    ]:
        assert "s3cret" not in fail(*words, code=code)


@pytest.mark.parametrize(
    ("code", "words", "cause"),
    [
        (1, ["query", "SELEC\n1"], "syntax error"),
        (1, ["query", f"SELECT error('a\n{HOSTILE}')"], r"a \x1b[2J"),
        (1, ["query", "SELECT '\udcff'"], "Unicode"),
        (1, ["query", "SELECT 1", "--url", "postgres://x"], "scheme"),
        (1, ["query", "-f", f"absent{HOSTILE}.sql"], "No such file"),
        (1, ["query", "SELECT 1", "-o", "."], "Is a directory"),
        (1, ["query", "SELECT 1", "-o", "absent/a.csv"], "absent/a.csv: No such file"),
        (1, ["query", "SELECT 1", "-o", "a.xlsx"], "--format"),
        (1, ["query", "SELECT 1", "--spreadsheet", "--format=jsonl"], "for CSV"),
        (1, ["query", "SELECT 1", "--max-rows=1"], "LIMIT"),
        (1, ["load", "t", "a.csv"], "CLOUDFETCH_URL"),
        (2, [], "COMMAND"),
        (2, [HOSTILE], "invalid choice"),
        (2, ["query"], "required"),
        (2, ["query", "SELECT", "1"], "quotes"),
        (2, ["query", "SELECT 1", f"--{HOSTILE}\n"], "unknown flag"),
        (2, ["query", "SELECT 1", "--format=xml"], "--format"),
        (2, ["extract", "t", "-o", "out", "--jobs=0"], "above zero"),
        (2, ["load"], "required"),
        (2, ["serve", "--chunk-size=much"], "a size"),
        (2, ["demo", "--rows=-1"], "above zero"),
    ],
)
def test_errors_are_one_line(code, words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in fail(*words, code=code)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["query", "load", "extract", "serve", "demo"])
def test_help_has_examples_that_parse(command):
    out = succeed(command, "--help").out.partition("example")[2].replace("\\\n", "")
    examples = re.findall(rf"cloudfetch ({command} [^|\n]*)", out)
    assert examples
    for example in examples:
        assert cli._parse(shlex.split(example)).command == command


def test_progress_is_on_stderr_and_by_default_only_on_a_terminal():
    quiet = succeed("query", MANY)
    assert quiet.err == ""
    for ran in [succeed("query", MANY, "--progress"), succeed("query", MANY, terminal=["stderr"])]:
        assert "100,000 rows" in ran.err
        assert ran.data == quiet.data
    assert succeed("query", MANY, "--no-progress", terminal=["stderr"]).err == ""


@pytest.mark.parametrize(
    "saved",
    [
        b"SELECT 'caf\xc3\xa9' a",
        b"\xef\xbb\xbf-- a title\r\n\r\nSELECT\r\n'caf\xc3\xa9' a;\r\n-- the end\r\n",
        b"-- a title\rSELECT 'caf\xc3\xa9' a\r",
    ],
)
def test_sql_files_as_editors_save_them(saved, tmp_path):
    (tmp_path / "a.sql").write_bytes(saved)
    assert succeed("query", "-f", tmp_path / "a.sql").out == "a\ncafé\n"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        *[("SELECT 'é'".encode(name), "save it as UTF-8") for name in ["cp1252", "utf-16"]],
        ("SELECT 1".encode("utf-16-le"), "save it as UTF-8"),
        (b"\r\n", "no SQL"),
        pytest.param(b" " * (MAX_STATEMENT_BYTES + 1), "limit", id="long"),
    ],
)
def test_sql_files_that_cannot_be_read(saved, cause, tmp_path):
    (tmp_path / "a.sql").write_bytes(saved)
    assert cause in fail("query", "-f", tmp_path / "a.sql")


@pytest.mark.parametrize("sql", [FAILS_LATE, "CREATE TABLE t (i INT)"])
def test_a_file_is_replaced_only_by_a_whole_result(sql, tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    run("query", sql, "-o", path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_late_failure_in_a_pipe_is_an_error():
    assert "late" in fail("query", FAILS_LATE)


def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    succeed("query", "SELECT 1 a", "-o", link)
    assert path.read_text() == "a\n1\n" and link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(path.read_text)
        succeed("query", "SELECT 1 a", "-o", path)
    assert text.result() == "a\n1\n" and path.is_fifo()


@pytest.mark.parametrize("format", ["csv", "parquet", "arrow"])
def test_a_closed_pipe_ends_it_quietly(format, tmp_path):
    with child("query", "-", "--format", format, env={"TMPDIR": str(tmp_path)}) as process:
        process.stdin.write(ENDLESS.encode())
        process.stdin.close()
        assert process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert not list(tmp_path.iterdir())


def test_the_demo_downloads_from_a_served_endpoint():
    shown = succeed("demo", "--rows=50000").out
    for words in ["at cloudfetch://127.0.0.1:", "delivered inline", "50,000 rows", "by links"]:
        assert words in shown


def test_a_command_that_prints_is_quiet_on_a_closed_pipe_too():
    with child("demo", "--rows=1", env={"PYTHONUNBUFFERED": ""}) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_quietly_and_leaves_no_file(number, tmp_path):
    with child(
        "query", ENDLESS, "-o", tmp_path / "a.csv", env={"TMPDIR": str(tmp_path)}
    ) as process:
        eventually(lambda: any(path.stat().st_size for path in tmp_path.glob(".*.tmp")), 60)
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_served", [False, True])
@pytest.mark.parametrize(
    ("script", "stored"),
    [
        ("BEGIN; INSERT INTO t VALUES (1)", "1"),
        ("BEGIN; INSERT INTO t VALUES (1) RETURNING n", "1"),
        ("BEGIN; INSERT INTO t VALUES (1); COMMIT; BEGIN; INSERT INTO t VALUES (2)", "2"),
        ("BEGIN; INSERT INTO t VALUES (1); ROLLBACK", "0"),
    ],
)
def test_a_transaction_that_a_script_leaves_open_is_committed(
    address, tmp_path, is_served, script, stored
):
    url = f"cloudfetch://token:{TOKEN}@{address}" if is_served else f"cloudfetch:///{tmp_path}/a.db"
    succeed("query", "--url", url, "CREATE OR REPLACE TABLE t (n INT)")
    succeed("query", "--url", url, script)
    assert succeed("query", "--url", url, "SELECT count(*) n FROM t").out.split() == ["n", stored]
