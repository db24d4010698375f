"""Parameters, updates, transactions and types."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

import cloudfetch_dbapi
from cloudfetch_dbapi import DatabaseError, DataError, NotSupportedError, ProgrammingError
from cloudfetch_dbapi.backends.flight.parameters import positional
from cloudfetch_dbapi.contract.query import Query
from cloudfetch_dbapi.kit import with_sql_types
from cloudfetch_dbapi.sql import GENERIC
from cloudfetch_dbapi.sql.statements import StatementKind
from cloudfetch_dbapi.types import describe

MOMENT = datetime(2024, 2, 29, 1, 2, 3, 4)
ZONED = MOMENT.replace(tzinfo=timezone(timedelta(hours=2)))


def stored(server):
    return server.database.sql("FROM t ORDER BY ALL").fetchall()


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("select 'insert'", StatementKind.SELECT),
        ("(SELECT 1) UNION (SELECT 2)", StatementKind.SELECT),
        ("-- select\n/* select */ Insert into t select 1", StatementKind.UPDATE),
        (
            "WITH a(x) AS (SELECT 1), update AS (SELECT 2) SELECT replace(x) FROM a",
            StatementKind.SELECT,
        ),
        ("WITH a AS (SELECT ')') DELETE FROM t", StatementKind.UPDATE),
        ("UPDATE t SET a = 'returning', \"returning\" = $$ returning $$", StatementKind.UPDATE),
        ("DELETE FROM t returning *", StatementKind.RETURNING),
        ("\ufeffCREATE TABLE t AS SELECT 1", StatementKind.UPDATE),
        ("SHOW TABLES", StatementKind.OTHER),
        ("", StatementKind.OTHER),
    ],
)
def test_queries_are_told_from_updates(sql, kind):
    assert GENERIC.kind_of(sql) is kind


def test_only_markers_are_rewritten():
    kept = """':a', ":a", `:a`, x::a, l[b:a], $q$:a$q$, E'\\':a', :c -- :a\n/* :a */"""
    query = Query(f"{kept} :b+:a=(:b)", [{"a": 1, "b": 2}], True)
    assert positional(query) == (f"{kept} ?+?=(?)", [[2, 1, 2]])


def test_values_come_back_as_they_went(cursor):
    values = [None, True, -(2**63), 10**30, 0.1, "ž\0'", b"\0\xff", Decimal("-1.50"), [1, None]]
    values += [MOMENT, ZONED, MOMENT.date(), MOMENT.time(), timedelta(1, 2, 3), np.int16(7)]
    cursor.execute("SELECT " + ", ".join("?" * len(values)), values)
    assert cursor.fetchone() == tuple(values)
    assert cursor.execute("SELECT ?", [UUID(int=1)]).fetchone() == (str(UUID(int=1)),)


@pytest.mark.parametrize(
    ("parameters", "error"),
    [
        ("text", ProgrammingError),
        ([object()], ProgrammingError),
        ([time(1, tzinfo=timezone.utc)], DataError),
        ([Decimal("NaN")], DataError),
        ([10**100], DataError),
        ([[1, "a"]], DataError),
    ],
)
def test_a_value_that_cannot_be_sent(cursor, parameters, error):
    with pytest.raises(error, match="parameter"):
        cursor.execute("SELECT ?", parameters)


def test_values_take_the_types_that_the_server_announced_unless_that_changes_them(server, cursor):
    kinds = [pa.int32(), pa.large_string(), pa.date32(), pa.int8(), pa.float32(), pa.date32()]
    server.parameter_schema = pa.schema([(f"p{i}", kind) for i, kind in enumerate(kinds)])
    values = (1, "a", None, 300, 0.1, MOMENT)
    assert cursor.execute("SELECT ?, ?, ?, ?, ?, ?", values).fetchone() == values
    assert server.bound[0].schema.types[:3] == kinds[:3]
    assert server.bound[0].schema.names == server.parameter_schema.names
    with pytest.raises(ProgrammingError, match="takes 6 parameters, but 1"):
        cursor.execute("SELECT ?, ?, ?, ?, ?, ?", [1])


def test_a_nul_does_not_cut_the_statement_short(server, cursor):
    with pytest.raises(ProgrammingError, match="NUL"):
        cursor.execute("SELECT 1 \0 WHERE false")


def test_executemany_sends_one_batch(server, cursor):
    cursor.execute("CREATE TABLE t (a INT, b TEXT)")
    cursor.executemany("INSERT INTO t VALUES (:a, :b)", [{"b": None, "a": 1}, {"a": 2, "b": "x"}])
    cursor.connection.commit()
    assert (cursor.rowcount, len(server.bound), stored(server)) == (2, 1, [(1, None), (2, "x")])
    assert not server.prepared


def test_executemany_does_not_convert_one_value_to_the_type_of_another(server, cursor):
    cursor.execute("CREATE TABLE t (a TEXT)")
    cursor.executemany("INSERT INTO t VALUES (?)", [[date(2024, 1, 1)], [MOMENT], [1], [1.5]])
    cursor.connection.commit()
    assert stored(server) == [("1",), ("1.5",), ("2024-01-01",), ("2024-02-29 01:02:03.000004",)]


def test_executemany_refuses_uneven_sets(cursor):
    with pytest.raises(ProgrammingError, match="same length"):
        cursor.executemany("INSERT INTO t VALUES (?)", [[1], [1, 2]])


def test_updates_are_counted_and_returning_gives_rows(cursor):
    assert cursor.execute("CREATE TABLE t (a INT)").rowcount == -1
    assert cursor.execute("INSERT INTO t FROM range(5)").rowcount == 5
    assert cursor.execute("UPDATE t SET a = a + 10 WHERE a < ?", [2]).rowcount == 2
    assert cursor.execute("DELETE FROM t WHERE false").rowcount == 0
    assert cursor.execute("DELETE FROM t WHERE a > 9 RETURNING a").rowcount == 2
    assert sorted(cursor.fetchall()) == [(10,), (11,)]


def test_a_reply_with_no_columns_is_no_result(server, cursor):
    server.get_flight_info = lambda context, descriptor: flight.FlightInfo(
        pa.schema([]), descriptor, [], -1, -1
    )
    assert (cursor.execute("SET threads = 1").description, cursor.rowcount) == (None, -1)


def test_load_falls_back_to_inserts(server, cursor):
    table = pa.table({"a": [1, 2, None], "b": ["x", None, "it's"]})
    assert cursor.connection.load("t", table, mode="create") == 3
    cursor.connection.commit()
    assert stored(server) == [(1, "x"), (2, None), (None, "it's")]


def test_a_write_is_unseen_until_commit_and_undone_by_close(server, cursor):
    server.database.execute("CREATE TABLE t (a INT)")
    cursor.execute("INSERT INTO t VALUES (1)")
    assert stored(server) == []
    cursor.connection.commit()
    cursor.execute("INSERT INTO t VALUES (2)")
    cursor.connection.close()
    assert stored(server) == [(1,)]
    assert server.actions.count("BeginTransaction") == server.actions.count("EndTransaction")


def test_a_connection_closes_while_its_cursors_are_collected(server):
    for _ in range(5):
        with cloudfetch_dbapi.connect(server.url) as connection:
            for number in range(3):
                connection.cursor().execute("SELECT ?", [number])
        assert not server.prepared


def test_an_idle_commit_or_rollback_sends_nothing(server, cursor):
    cursor.connection.commit()
    cursor.connection.rollback()
    assert server.actions == []


def test_the_connection_outlives_a_failed_commit(server, cursor):
    server.database.execute("CREATE TABLE t (a INT PRIMARY KEY)")
    earlier = cursor.connection.cursor().execute("FROM range(5000)")
    cursor.execute("INSERT INTO t VALUES (1)")
    server.database.execute("INSERT INTO t VALUES (1)")
    with pytest.raises(DatabaseError, match="(?i)constraint"):
        cursor.connection.commit()
    cursor.execute("INSERT INTO t VALUES (2)").connection.commit()
    assert stored(server) == [(1,), (2,)]
    assert len(earlier.fetchall()) == 5000


def test_without_transactions_only_a_rollback_of_writes_is_an_error(server, cursor_on):
    server.transactions = False
    cursor = cursor_on(server.url)
    cursor.execute("SELECT 1").connection.rollback()
    with pytest.raises(ProgrammingError):
        cursor.execute("DELETE FROM absent")
    cursor.connection.rollback()
    with pytest.raises(NotSupportedError, match="no transactions"):
        cursor.execute("CREATE TABLE t (a INT)").connection.rollback()
    cursor.connection.rollback()


def test_catalog_and_schema_are_session_options(server):
    with pytest.raises(NotSupportedError, match="did not set the schema"):
        cloudfetch_dbapi.connect(server.url, schema="shop")
    asked = []
    server._setsessionoptions = lambda body: asked.append(body) or b""
    cloudfetch_dbapi.connect(server.url, catalog="memory", schema="shop").close()
    assert b"memory" in asked[0] and b"shop" in asked[1]


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (pa.uint8(), "UTINYINT"),
        (pa.string_view(), "VARCHAR"),
        (pa.dictionary(pa.int8(), pa.string()), "VARCHAR"),
        (pa.binary(3), "BLOB"),
        (pa.decimal256(50, 2), "DECIMAL(50,2)"),
        (pa.timestamp("ns", "UTC"), "TIMESTAMP WITH TIME ZONE"),
        (pa.duration("s"), "INTERVAL"),
        (pa.large_list(pa.date64()), "DATE[]"),
        (pa.map_(pa.string(), pa.struct({"a": pa.time32("s")})), "MAP(VARCHAR, STRUCT(a TIME))"),
    ],
)
def test_arrow_types_have_sql_names(kind, code):
    assert describe(with_sql_types(pa.schema({"a": kind}))[0]).type_code == code
