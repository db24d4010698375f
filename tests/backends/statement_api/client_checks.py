"""What Databricks' own clients must read from our endpoint. This runs in their environment."""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from decimal import Decimal
from functools import partial

import pyarrow as pa

from tests.support.databricks import connect, workspace

LARGE = "SELECT i, md5(i::VARCHAR) AS s FROM range(200000) t(i) ORDER BY i"
ENDLESS = "SELECT sum(hash(i)) FROM range(1e12::BIGINT) t(i)"


def same(found, expected):
    assert found == expected, f"{found!r:.500} is not {expected!r:.500}"


def failure(call, *args):
    try:
        call(*args)
    except Exception as error:
        return error
    raise AssertionError("it did not fail")


def rows(cursor, sql, parameters=None):
    return [tuple(row) for row in cursor.execute(sql, parameters).fetchall()]


def check_connector(client, port, token):
    variants = [{"use_hybrid_disposition": True}, {"enable_query_result_lz4_compression": False}]
    for options in [{}, *([*variants, {"use_cloud_fetch": False}] if client == "sea" else [])]:
        with connect(client, port, token, **options) as connection, connection.cursor() as cursor:
            check_small(cursor)
            check_parameters(cursor)
            same([row[0] for row in rows(cursor, LARGE)], list(range(200_000)))
            same(rows(cursor, "SELECT 1::BIGINT a, 1.5 b WHERE false"), [])
            same([c[:2] for c in cursor.description], [("a", "bigint"), ("b", "decimal")])
    with connect(client, port, token) as connection, connection.cursor() as cursor:
        for _ in range(10):  # a client that drops trailing chunks does so only now and then
            same(cursor.execute(LARGE).fetchall_arrow()["i"].to_pylist(), list(range(200_000)))
        cursor.execute("CREATE TEMP TABLE t (a INT)")
        same(rows(cursor, "INSERT INTO t VALUES (1), (2)"), [(2, 2)])
        assert "nope" in str(failure(cursor.execute, "SELECT nope"))
        nested = cursor.execute("SELECT [{'a': 1}] v, 'x'::BLOB b").fetchall_arrow()
        same(nested.to_pylist(), [{"v": [{"a": 1}], "b": b"x"}])


def check_small(cursor):
    sql = "SELECT 1, 'é', NULL::INT, 0.5::DOUBLE, 1.50, TIMESTAMPTZ '2020-01-02 03:04:05.000006Z'"
    moment = datetime(2020, 1, 2, 3, 4, 5, 6, timezone.utc)
    same(rows(cursor, sql), [(1, "é", None, 0.5, Decimal("1.50"), moment)])


def check_parameters(cursor):
    values = (2**40, "it's", None, True, 0.25, Decimal("1.25"), date(2020, 1, 2))
    values += (datetime(2020, 1, 2, 3, 4, 5, 6),)
    same(rows(cursor, f"SELECT {', '.join('?' * len(values))}", list(values)), [values])
    same(rows(cursor, "SELECT :a + 1, :b", {"a": 1, "b": "x"}), [(2, "x")])


def check_on_spark(port, token):
    """Here it is Spark's tasks that write the chunks."""
    for client in "sea", "kernel":
        with connect(client, port, token) as connection, connection.cursor() as cursor:
            same(rows(cursor, "SELECT :a + 1, 1.50", {"a": 1}), [(2, Decimal("1.50"))])
            same(rows(cursor, "SELECT 1 WHERE false"), [])
            table = cursor.execute("SELECT id FROM range(0, 200000, 1, 3)").fetchall_arrow()
            same(table["id"].to_pylist(), list(range(200_000)))


def check_sdk(port, token):
    from databricks.sdk import errors
    from databricks.sdk.service import sql

    api = workspace(port, token).statement_execution
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def run(statement, **options):
        return api.execute_statement(statement, "w1", **options)

    def files(format_):
        reply = run(
            LARGE, disposition=sql.Disposition.EXTERNAL_LINKS, format=format_, wait_timeout="50s"
        )
        assert reply.manifest.total_chunk_count > 1
        for chunk in reply.manifest.chunks:
            data = api.get_statement_result_chunk_n(reply.statement_id, chunk.chunk_index)
            yield opener.open(data.external_links[0].external_link).read()

    day = sql.StatementParameterListItem("day", type="DATE", value="2020-01-02")
    reply = run("SELECT :day + 1 AS d, NULL::BIGINT AS n", parameters=[day])
    same(reply.result.data_array, [["2020-01-03", None]])
    same([c.type_name.value for c in reply.manifest.schema.columns], ["DATE", "LONG"])
    same(run("SELECT 1 WHERE false").manifest.total_row_count, 0)

    numbers = list(range(200_000))
    tables = [pa.ipc.open_stream(file).read_all() for file in files(sql.Format.ARROW_STREAM)]
    same(pa.concat_tables(tables)["i"].to_pylist(), numbers)
    same(
        [int(row[0]) for file in files(sql.Format.JSON_ARRAY) for row in json.loads(file)], numbers
    )
    lines = b"".join(files(sql.Format.CSV)).splitlines()
    same([int(line.split(b",")[0]) for line in lines[1:]], numbers)

    limited = run(LARGE, row_limit=3)
    same((len(limited.result.data_array), limited.manifest.truncated), (3, True))
    assert run(LARGE, byte_limit=1000).manifest.truncated
    same(run("SELECT nope").status.error.error_code, sql.ServiceErrorCode.BAD_REQUEST)
    assert isinstance(failure(api.get_statement, "0" * 32), errors.NotFound)
    stranger = workspace(port, "wrong").statement_execution
    assert isinstance(failure(stranger.get_statement, "0" * 32), errors.Unauthenticated)

    choices = sql.ExecuteStatementRequestOnWaitTimeout
    with ThreadPoolExecutor() as pool:
        going_on, cancelled = pool.map(
            lambda choice: run(ENDLESS, wait_timeout="5s", on_wait_timeout=choice),
            [choices.CONTINUE, choices.CANCEL],
        )
    api.cancel_execution(going_on.statement_id)
    same((going_on.status.state.value, cancelled.status.state.value), ("RUNNING", "CANCELED"))


if __name__ == "__main__":
    name, port, token = sys.argv[1:]
    checks = {"sdk": check_sdk, "spark": check_on_spark}
    checks.get(name, partial(check_connector, name))(int(port), token)
