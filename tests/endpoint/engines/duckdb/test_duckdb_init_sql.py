"""The operator's SQL, which runs before a DuckDB database is locked."""

from pathlib import Path

import pytest

from cloudfetch_dbapi import InterfaceError
from cloudfetch_dbapi.endpoint.engines.protocol import Done
from tests.endpoint.engines.duckdb.sessions import Session


@pytest.fixture
def start(open_engine, tmp_path, monkeypatch):
    """Opens a sandboxed engine with this text, or these bytes, as its file."""
    monkeypatch.chdir(tmp_path)

    def start(sql, *args, folders=(), **options):
        Path("init.sql").write_bytes(sql if isinstance(sql, bytes) else sql.encode())
        return open_engine(*args, allowed_folders=folders, init_sql="init.sql", **options)

    return start


def refusal(start, *args, **options):
    with pytest.raises(InterfaceError) as caught:
        start(*args, **options)
    return str(caught.value)


def test_it_runs_outside_the_sandbox_for_every_session(start, caplog):
    Path("a.csv").write_text("i\n1\n")
    engine = start("""
        CREATE TABLE t AS FROM 'a.csv';
        BEGIN; CREATE MACRO twice(x) AS 2 * x; COMMIT;
        CREATE VIEW v AS SELECT twice(i), ';' FROM t;
        SET GLOBAL TimeZone = 'Asia/Tokyo'; SET threads = 1
    """)
    for run in (Session(engine), Session(engine)):
        assert run("SELECT *, current_setting('TimeZone') FROM v") == [(2, ";", "Asia/Tokyo")]
        for sql in ("FROM 'a.csv'", "FROM read_text('init.sql')", "SET threads = 2"):
            assert run.sqlstate(sql) == "42501"
    assert not caplog.text


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffCREATE VIEW v AS\r\nSELECT 'é';\r\n",
        "-- it's; a comment\rCREATE VIEW v AS SELECT 'é'\r",
        ";;CREATE VIEW v AS SELECT $$é$$; -- the end",
        "CREATE VIEW v AS SELECT 'é' -- no semicolon",
        "CREATE VIEW v AS SELECT 'é';\n/* the ; end */\n\u00a0\n",
    ],
)
def test_files_as_people_save_them(start, data):
    assert Session(start(data))("FROM v") == [("é",)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(start, encoding):
    assert "save it as UTF-8" in refusal(start, "SELECT 'é'".encode(encoding))


def test_a_missing_file_is_named(open_engine, tmp_path):
    with pytest.raises(InterfaceError, match="cannot read .*absent.sql: No such file"):
        open_engine(allowed_folders=[], init_sql=str(tmp_path / "absent.sql"))


@pytest.mark.parametrize(
    ("sql", "warning"),
    [
        ("", "holds no SQL"),
        ("-- later\n", "holds no SQL"),
        ("CREATE TEMP VIEW v AS SELECT 1", "the TEMP view v"),
        ("CREATE TEMP TABLE t (i INT)", "the TEMP table t"),
        ("CREATE TEMP MACRO m() AS 1", "the TEMP macro m"),
        ("SET VARIABLE x = 1", "the variable x"),
        ("PREPARE p AS SELECT 1", "the prepared statement p"),
        ("SET SESSION TimeZone = 'Asia/Tokyo'", "timezone; use SET GLOBAL"),
        ("CREATE SCHEMA s; USE s", "USE and search_path"),
        ("ATTACH ':memory:' AS other; USE other", "USE and search_path"),
    ],
)
def test_what_no_client_would_see_gets_a_warning(start, caplog, sql, warning):
    start(sql)
    assert warning in caplog.text
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    "sql",
    [
        "SET enable_external_access = false",
        "SET lock_configuration = true",
        "SET allowed_directories = ['/']",
        "SET allowed_paths = ['init.sql']",
        "SET allowed_configs = ['threads']",
        "SET temp_directory = '.'",
        "RESET autoload_known_extensions",
        "SET GLOBAL arrow_lossless_conversion = true",
        "SET GLOBAL python_enable_replacements = true",
        "SET allow_unredacted_secrets = true",
    ],
)
def test_it_cannot_undo_the_sandbox(start, sql):
    assert refusal(start, f"SELECT 1;\n{sql}").startswith("init.sql, line 2: ")


def test_it_cannot_leave_a_transaction_open(start):
    assert "add a COMMIT" in refusal(start, "BEGIN; CREATE TABLE t (i INT)")


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("CREATE VIEW v AS\nFROM absent", "Table with name absent does not exist"),
        ("SELECT error('late') FROM range(3)", "late"),
        ("CREATE SECRET (TYPE http, BEARER_TOKEN 'a' 'hunter2')", "Parser Error"),
        ("CREATE SECRET (TYPE http, BEARER_TOKEN 'hunter2);\nSELECT 1", "Error"),
        ("CREATE SECRET (TYPE http, hunter2 'a')", "Unknown parameter"),
        ("CREATE SECRET (TYPE 'Hunter2')", "not found"),
        ("ATTACH 'absent/password=hunter2' AS a", "No such file"),
        ("hunter2", "Error"),
        ("CONNECT other", "does not support"),
    ],
)
def test_an_error_gives_the_line_and_no_key(start, sql, cause):
    message = refusal(start, f"SELECT 'a;\nb';\n-- third\n{sql}")
    assert message.startswith("init.sql, line 4: ")
    assert cause in message
    assert "hunter2" not in message.lower()


def test_clients_can_neither_read_nor_drop_secrets(start, caplog):
    sql = """
        CALL enable_logging();
        CREATE SECRET s (TYPE http, BEARER_TOKEN 'hunter2');
        SET GLOBAL http_proxy_password = 'hunter2'
    """
    run = Session(start(sql, settings={"allow_unredacted_secrets": "true"}))
    for listing in ("duckdb_secrets()", "duckdb_settings()", "duckdb_logs"):
        assert "hunter2" not in str(run(f"SELECT t::VARCHAR FROM {listing} t"))
    run.sqlstate("FROM duckdb_secrets(redact = false)", match="disabled")
    for drop in ("DROP SECRET s", "DROP /**/ TEMPORARY SECRET IF EXISTS s"):
        assert run.sqlstate(drop) == "42501"
    assert run("SELECT name FROM duckdb_secrets()") == [("s",)]
    assert "http_proxy_password is cleared" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_password_that_clients_could_list_is_refused(start):
    message = refusal(start, "ATTACH 'user=a password=hunter2' AS shop")
    assert "with which shop is attached" in message
    assert "hunter2" not in message


def test_databases_stay_as_they_were_attached(start):
    start("ATTACH 'r.duckdb'; CREATE TABLE r.t AS SELECT 1 i").close()
    engine = start("ATTACH 'r.duckdb' (READ_ONLY); ATTACH 'w.duckdb'", folders=["open"])
    run = Session(engine)
    assert run("CREATE TABLE w.t AS FROM r.t") == Done(1)
    run("CHECKPOINT w")
    for sql in ("DELETE FROM r.t", "DETACH r", "ATTACH OR REPLACE ':memory:' AS r"):
        assert run.sqlstate(sql) == "42501"
    run.sqlstate("ATTACH 'r.duckdb' AS again (READ_WRITE)", match="already attached")
    run.sqlstate("COPY (SELECT 1) TO 'r.duckdb' (USE_TMP_FILE false)", match="attached database")
    engine.close()
    assert Session(start("ATTACH 'w.duckdb'"))("FROM w.t") == [(1,)]


def test_a_client_cannot_hand_its_session_to_an_attached_database(start):
    assert Session(start("ATTACH ':memory:' AS other")).sqlstate("CONNECT other") == "0A000"


def test_a_restart_on_a_file(start):
    for number in (1, 2):
        engine = start(f"CREATE OR REPLACE VIEW v AS SELECT {number}", "a.duckdb")
        assert Session(engine)("FROM v") == [(number,)]
        engine.close()
    assert "write CREATE OR REPLACE" in refusal(start, "CREATE VIEW v AS SELECT 3", "a.duckdb")


def test_views_beside_a_read_only_database(start):
    start("CREATE TABLE t AS SELECT 1", "a.duckdb").close()
    assert "(READ_WRITE)" in refusal(start, "CREATE VIEW v AS FROM t", "a.duckdb", read_only=True)
    sql = """
        ATTACH 'views.duckdb' AS lake (READ_WRITE);
        CREATE OR REPLACE VIEW lake.v AS FROM a.t;
        DETACH lake;
        ATTACH 'views.duckdb' AS lake (READ_ONLY);
    """
    for _ in range(2):
        engine = start(sql, "a.duckdb", read_only=True)
        run = Session(engine)
        assert run("FROM lake.v") == [(1,)]
        assert run.sqlstate("DROP VIEW lake.v") == run.sqlstate("DELETE FROM t") == "42501"
        engine.close()
