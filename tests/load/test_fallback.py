"""A load on a server without our extensions: our endpoint, behind a proxy that hides them."""

from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError, IntegrityError, NotSupportedError, ProgrammingError
from tests.support.databricks import standard_only
from tests.support.flight import FlightServer

DATA = pa.table({"a": range(300), "b'": [f"it's {i}" for i in range(300)]})


@pytest.fixture
def connection(remote, proxy):
    proxy.rule = standard_only
    return remote()


def test_rows_go_in_batched_inserts(connection, query, proxy):
    assert connection.load("t", DATA, "create") == 300
    assert connection.load("t", DATA.select([1, 0])) == 300
    statements = [request.sql for request in proxy.requests if request.sql]
    assert [sql.count(":") for sql in statements if "INSERT" in sql] == [256, 256, 88] * 2
    assert "PUT" not in [request.method for request in proxy.requests]
    assert query("FROM t") == [tuple(row.values()) for row in DATA.to_pylist()] * 2


def test_types(connection, query):
    noon = datetime(2024, 2, 29, 12, 0, 0, 5)
    aware = noon.replace(tzinfo=timezone.utc)
    row = (True, 2**62, 0.1, Decimal("1.50"), "é", b"\xff", date(2024, 1, 2), noon, aware)
    connection.load("t", pa.table([[value, None] for value in row], list("abcdefghi")), "create")
    assert query("FROM t") == [row, (None,) * 9]


def test_what_cannot_be_sent_is_refused(connection, query):
    with pytest.raises(NotSupportedError, match="'a'.*create the table yourself"):
        connection.load("t", pa.table({"a": [[1]]}), "create")
    with pytest.raises(DataError, match="'a'"):
        connection.load("t", pa.table({"a": pa.array([1], pa.timestamp("ns"))}), "create")
    assert query("SHOW TABLES") == []


def test_the_old_table_stays_until_the_new_one_is_whole(connection, query):
    def breaking():
        yield DATA
        raise ZeroDivisionError

    query("CREATE TABLE t AS SELECT 7 AS old")
    with pytest.raises(ProgrammingError, match="already exists"):
        connection.load("t", DATA, "create")
    with pytest.raises(ZeroDivisionError):
        connection.load("t", breaking(), "replace")
    assert (query("SHOW TABLES"), query("FROM t")) == ([("t",)], [(7,)])
    connection.load("main.t", DATA, "replace")
    assert (query("SHOW TABLES"), query("SELECT count(a) FROM t")) == ([("t",)], [(300,)])


def test_values_are_checked_and_widened_before_the_first_insert(connection, query):
    connection.load("t", [pa.table({"a": [1]}), pa.table({"a": [2.5]})], "create")
    with pytest.raises(DataError, match="column 'a'"):
        connection.load("t", [DATA.select(["a"]), pa.table({"a": [2**53 + 1]})])
    assert query("FROM t") == [(1,), (2.5,)]


def test_a_flight_sql_server():
    with FlightServer() as server, cloudfetch_dbapi.connect(server.url) as connection:
        for mode in ("create", "replace", "append"):
            assert connection.load("t", DATA, mode) == 300
        found = connection.cursor().execute("FROM t").fetchall_arrow()
    assert found.to_pylist() == DATA.to_pylist() * 2


def test_a_failed_append_keeps_its_earlier_batches(connection, query):
    query('CREATE TABLE t (a INT CHECK (a < 299), "b\'" TEXT)')
    with pytest.raises(IntegrityError):
        connection.load("t", DATA)
    assert query("SELECT count(*) FROM t") == [(256,)]
