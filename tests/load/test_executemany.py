"""A large `executemany` goes through the store only if that changes nothing."""

import threading
from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from cloudfetch_dbapi import DataError, IntegrityError, OperationalError, ProgrammingError
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.load import bulk_insert

NOON = datetime(2024, 2, 29, 12, 0, 0, 5)
INSERT = "INSERT INTO t VALUES (?, ?)"


@pytest.fixture
def as_load(connection, monkeypatch):
    monkeypatch.setattr(bulk_insert, "FEWEST_LOADED", 1)
    return lambda sql, rows: bulk_insert.insert_many(
        connection._session, sql, rows, True, CancelToken()
    )


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("BOOLEAN", [True, False]),
        ("HUGEINT", [1, -(2**63)]),
        ("FLOAT", [16777217, 2**62 + 1]),
        ("DOUBLE", [float("inf"), -0.0, float("nan")]),
        ("DECIMAL(9, 2)", [1.005, 2.675]),
        ("DECIMAL(9, 2)", [Decimal("1.005"), Decimal("-2.675")]),
        ("DOUBLE", [Decimal("0.1234567890123456789"), Decimal("9.0000000000000000001")]),
        ("VARCHAR", ["é\0", ""]),
        ("VARCHAR", [UUID(int=1)]),
        ("UUID", [UUID(int=2**127)]),
        ("JSON", ['{"a": 1}']),
        ("VARIANT", ["1"]),
        ("BLOB", [b"\xff\\x00"]),
        ("DATE", [date.min, date.max]),
        ("TIMESTAMP_S", [NOON]),
        ("TIMESTAMPTZ", [NOON, datetime.min]),
        ("TIMESTAMP", [NOON.replace(tzinfo=timezone.utc)]),
        ("INT DEFAULT 7", []),
    ],
    ids=str,
)
def test_a_load_stores_what_single_inserts_do(query, as_load, column, values):
    rows = list(enumerate([*values, None]))
    query(f"CREATE TABLE t (id INT, v {column}); CREATE TABLE singly (id INT, v {column})")
    assert as_load(INSERT, rows) == len(rows)
    for row in rows:
        query("INSERT INTO singly VALUES (?, ?)", row)
    assert query("SELECT id, v::TEXT FROM t") == query("SELECT id, v::TEXT FROM singly")


def test_named_columns_and_markers(query, as_load):
    query('CREATE TABLE "a.b" (id INT, "x""y" TEXT, z INT DEFAULT 9)')
    sql = 'insert into s."a.b"("x""y", ID)\nvalues (:text, :n);'
    assert as_load(sql, [{"n": 1, "text": "x"}]) == 1
    assert query('FROM "a.b"') == [(1, "x", 9)]


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        (INSERT + " ON CONFLICT DO NOTHING", [(1, 2)]),
        (INSERT + " RETURNING a", [(1, 2)]),
        (INSERT + "; DROP TABLE t", [(1, 2)]),
        ("INSERT OR REPLACE INTO t VALUES (?, ?)", [(1, 2)]),
        ("INSERT INTO t VALUES (?, ? + 1)", [(1, 2)]),
        ("INSERT INTO t (a, a) VALUES (?, ?)", [(1, 2)]),
        ("INSERT INTO t (a, a, b) VALUES (?, ?)", [(1, 2)]),
        ("INSERT INTO t (a, z) VALUES (?, ?)", [(1, 2)]),
        ("INSERT INTO t VALUES (?)", [(1,)]),
        ("INSERT INTO absent VALUES (?, ?)", [(1, 2)]),
        ("INSERT INTO tree VALUES (?, ?)", [(1, None), (2, 1)]),
        ("INSERT INTO t VALUES (:a, :b)", [(1, 2)]),
        (INSERT, [(1, 2), (1,)]),
        (INSERT, ["12"]),
        (INSERT, [(1, 2), (1, 2.5)]),
        (INSERT, [(1, 2.5)]),
        (INSERT, [(1, "2")]),
        (INSERT, [(1, 2**64)]),
    ],
    ids=str,
)
def test_anything_else_is_left_to_parameters(query, as_load, sql, rows):
    query("CREATE TABLE t (a INT, b INT)")
    query("CREATE TABLE tree (a INT PRIMARY KEY, b INT REFERENCES tree (a))")
    assert as_load(sql, rows) is None
    assert query("FROM t") == []


@pytest.mark.parametrize(("value", "error"), [(0, IntegrityError), (2**40, DataError)])
def test_errors_are_those_of_parameters(connection, query, value, error):
    query("CREATE TABLE t (a INT PRIMARY KEY, b INT)")
    with pytest.raises(error):
        connection.cursor().executemany(INSERT, [*((i, i) for i in range(9999)), (value, 0)])
    with pytest.raises(ProgrammingError, match="absent"):
        connection.cursor().executemany("INSERT INTO absent VALUES (?)", [(1,)] * 20_000)
    assert query("FROM t") == []


def test_only_a_large_call_goes_through_the_store(remote, proxy):
    cursor, rows = remote().cursor(), [(i, str(i)) for i in range(60_000)]
    cursor.execute("CREATE TABLE t (a INT, b TEXT)")
    assert cursor.executemany(INSERT, rows[:100]).rowcount == 100
    assert "PUT" not in [request.method for request in proxy.requests]
    proxy.requests.clear()
    assert cursor.executemany(INSERT, iter(rows[100:])).rowcount == len(rows) - 100
    assert INSERT not in [request.sql for request in proxy.requests]
    assert cursor.execute("FROM t").fetchall() == rows


def test_a_long_values_list_goes_through_the_store_if_it_is_plain(remote, proxy):
    cursor, rows = remote().cursor(), [(i, str(i)) for i in range(5000)]
    cursor.execute("CREATE TABLE t (a INT PRIMARY KEY, b TEXT)")
    sql, flat = INSERT + ", (?, ?)" * 4999, [value for row in rows for value in row]
    assert (cursor.execute(sql, flat).rowcount, cursor.description) == (5000, None)
    assert "LOAD" in [request.sql for request in proxy.requests]
    with pytest.raises(IntegrityError):
        cursor.execute(sql, flat)
    assert cursor.execute("FROM t").fetchall() == rows
    cursor.execute("DELETE FROM t")
    assert cursor.execute(sql + " RETURNING *", flat).fetchall() == rows


def test_the_cursor_can_cancel_the_statement_that_ends_the_load(remote, proxy):
    cursor, was_told = remote(autocommit=True).cursor(), threading.Event()
    cursor.execute("CREATE TEMP TABLE t (a INT, b INT)")

    def rule(request):
        if request.sql == "LOAD":
            cursor.cancel()
            was_told.wait(10)
        reply = request.forward()
        if request.url.endswith("/cancel"):
            was_told.set()
        return reply

    proxy.rule = rule
    with pytest.raises(OperationalError, match="cancelled"):
        cursor.executemany(INSERT, [(1, 2)] * 10_000)
    assert cursor.execute("FROM t").fetchall() == []
