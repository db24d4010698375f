"""DDL, DML, errors, sessions and cancel."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError, NotSupportedError, OperationalError, ProgrammingError
from tests.support import eventually
from tests.support.servers import TOKEN

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

ENDLESS = "SELECT reflect('java.lang.Thread', 'sleep', 3600000L) FROM range(0, 2, 1, 2)"


def test_ddl_and_dml(cursor, run, table):
    assert run(f"CREATE TABLE {table} (a INT, b STRING)") is None
    assert run(f"INSERT INTO {table} VALUES (?, ?)", [1, "x"]) is None
    assert cursor.rowcount == -1
    assert run(f"SELECT * FROM {table}") == [(1, "x")]
    assert run(f"SHOW TABLES LIKE '{table}'") == [("default", table, False)]
    run(f"DROP TABLE {table}")
    assert run(f"SHOW TABLES LIKE '{table}'") == []


def test_executemany_keeps_each_value(cursor, run, table):
    run(f"CREATE TABLE {table} (a BIGINT, b STRING)")
    rows = [(2**60 + 1, "?"), (2.0, None), (None, ":b")]
    cursor.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)
    cursor.executemany(f"INSERT INTO {table} SELECT :a, 'n'", [{"a": 4}, {"a": 5}])
    expected = [(None, ":b"), (2, None), (4, "n"), (5, "n"), (2**60 + 1, "?")]
    assert run(f"SELECT * FROM {table} ORDER BY a") == expected


def test_many_rows_are_one_statement(cursor, run, table):
    run(f"CREATE TABLE {table} (a INT)")
    insert = f"INSERT INTO {table} (a) VALUES (:a + 1)"
    with pytest.raises(DataError, match="OVERFLOW"):
        cursor.executemany(insert, [{"a": 1}, {"a": 2**40}])
    cursor.executemany(insert, [{"a": i} for i in range(50)])
    assert run(f"SELECT count(*), sum(a) FROM {table}") == [(50, 1275)]


@pytest.mark.parametrize(
    ("sql", "kind", "sqlstate", "start"),
    [
        ("SELEC 1", ProgrammingError, "42601", "[PARSE_SYNTAX_ERROR]"),
        ("SELECT * FROM nowhere", ProgrammingError, "42P01", "[TABLE_OR_VIEW_NOT_FOUND]"),
        ("SELECT int('x' || id) FROM range(1)", DataError, "22018", "[CAST_INVALID_INPUT]"),
        ("BEGIN", NotSupportedError, "0A000", "Spark has no transactions"),
        ("rollback;", NotSupportedError, "0A000", "Spark has no transactions"),
    ],
)
def test_errors(run, sql, kind, sqlstate, start):
    with pytest.raises(kind) as caught:
        run(sql)
    assert (caught.value.sqlstate, str(caught.value)[: len(start)]) == (sqlstate, start)
    assert "org.apache" not in str(caught.value)


def test_rollback_after_a_write_does_not_pretend(connection, run, table):
    connection.autocommit = False
    run("SHOW SCHEMAS")
    connection.rollback()
    run(f"CREATE TABLE {table} AS SELECT 1 AS a")
    with pytest.raises(NotSupportedError, match="no transactions"):
        connection.rollback()
    run(f"INSERT INTO {table} VALUES (2)")
    connection.commit()
    connection.rollback()
    assert run(f"SELECT * FROM {table} ORDER BY a") == [(1,), (2,)]


def test_sessions_are_separate_and_share_tables(served, run, table):
    run(f"CREATE SCHEMA {table}")
    run(f"CREATE TABLE {table}.shared AS SELECT 1 AS a")
    run("CREATE TEMPORARY VIEW mine AS SELECT 1")
    run("SET spark.sql.shuffle.partitions = 9")
    with cloudfetch_dbapi.connect(served.url, catalog="spark_catalog", schema=table) as other:
        cursor = other.cursor()
        assert cursor.execute("SELECT a, current_schema() FROM shared").fetchall() == [(1, table)]
        assert cursor.execute("SET spark.sql.shuffle.partitions").fetchone()[1] == "4"  # --conf
        with pytest.raises(ProgrammingError, match="mine"):
            cursor.execute("SELECT * FROM mine")
    assert run("SELECT current_schema() FROM mine") == [("default",)]


@pytest.mark.parametrize("layout", ["", "PARTITIONED BY (p)"], ids=["flat", "partitioned"])
def test_a_session_sees_the_writes_of_another(served, run, table, layout):
    run(f"CREATE TABLE {table} {layout} AS SELECT 1 AS a, 0 AS p")
    assert run(f"SELECT a FROM {table}") == [(1,)]
    with cloudfetch_dbapi.connect(served.url) as other:
        other.cursor().execute(f"INSERT INTO {table} VALUES (2, 0)")
    assert sorted(run(f"SELECT a FROM {table}")) == [(1,), (2,)]


def test_an_unknown_schema_is_refused_on_connecting(served):
    with pytest.raises(ProgrammingError, match="nowhere"):
        cloudfetch_dbapi.connect(served.url, schema="nowhere")


def test_cancel_frees_the_executors_and_spares_other_sessions(served, cursor, run, tmp_path):
    # Each task of this query leaves a file as it starts, so the test knows that both are running.
    mark = f"reflect('org.apache.spark.util.Utils', 'createDirectory', '{tmp_path}', 'started')"
    sql = f"{ENDLESS} WHERE {mark} IS NOT NULL"
    with closing(cloudfetch_dbapi.connect(served.url)) as other, ThreadPoolExecutor() as threads:
        endless = threads.submit(run, sql)
        eventually(lambda: endless.done() or len(list(tmp_path.iterdir())) == 2, 300)
        waiting = threads.submit(lambda: other.cursor().execute("SELECT 2").fetchall())
        cursor.cancel()
        with pytest.raises(OperationalError, match="cancelled"):
            endless.result()
        assert waiting.result() == [(2,)]
    assert run("SELECT count(*) FROM range(0, 10, 1, 2)") == [(10,)]


def test_a_write_that_times_out_stores_nothing(served, run, table):
    run(f"CREATE TABLE {table} (a STRING)")
    with closing(cloudfetch_dbapi.connect(served.url, timeout=3)) as hasty:  # noqa: SIM117
        with pytest.raises(OperationalError, match="time"):
            hasty.cursor().execute(f"INSERT INTO {table} {ENDLESS}")
    assert run(f"SELECT * FROM {table}") == []


def test_the_standard_api_reads_chunks_that_are_not_compressed(served):
    body = {
        "statement": "SELECT id FROM range(0, 300000, 1, 3)",
        "warehouse_id": "default",
        "format": "ARROW_STREAM",
        "disposition": "EXTERNAL_LINKS",
        "wait_timeout": "50s",
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, data=None):
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{served.port}/api/2.0/sql/statements{path}"
        return json.load(opener.open(urllib.request.Request(url, data, headers)))

    path = "/" + call("", json.dumps(body).encode())["statement_id"]
    eventually(lambda: call(path)["status"]["state"] not in ("PENDING", "RUNNING"), 300)
    links = call(path)["result"]["external_links"]
    tables = [pa.ipc.open_stream(opener.open(x["external_link"]).read()).read_all() for x in links]
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(300_000))
