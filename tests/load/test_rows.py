"""Dicts, datasets and other drivers' cursors as the source of a load."""

import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from cloudfetch_dbapi import DataError, ProgrammingError

COUNT = 3000
ROWS = [(n, f"row {n}") for n in range(COUNT)]


def test_a_list_of_dicts(connection, query, types):
    rows = [{"a": 1}] * COUNT + [{"b": date(2024, 1, 2), "a": 2.5, "c": {"k": [1]}}]
    assert connection.load("t", rows, "create") == COUNT + 1
    assert types() == {"a": "DOUBLE", "b": "DATE", "c": "STRUCT(k BIGINT[])"}
    assert query(f"FROM t OFFSET {COUNT - 1}") == [
        (1, None, None),
        (2.5, date(2024, 1, 2), {"k": [1]}),
    ]


def test_dicts_take_the_table_s_types(connection, query):
    query("CREATE TABLE t (n INT DEFAULT 7, s STRUCT(a INT, b INT), d DECIMAL(9,2))")
    connection.load("t", iter([{"s": {"a": 1}, "d": 1.5}, {"s": {"b": 2}, "d": Decimal("0.1")}]))
    assert query("FROM t") == [
        (7, {"a": 1, "b": None}, Decimal("1.5")),
        (7, {"a": None, "b": 2}, Decimal("0.1")),
    ]


def test_an_iterator_cannot_add_a_key_late(connection):
    with pytest.raises(DataError, match="key 'b'"):
        connection.load("t", iter([{"a": 1}] * COUNT + [{"b": 2}]), "create")
    with pytest.raises(ProgrammingError, match="tuple among rows"):
        connection.load("t", [{"a": 1}, (2,)], "create")


def test_a_dataset_and_a_scanner(connection, query, tmp_path):
    table = pa.table({"a": [1, 2, 3], "part": ["x", "x", "y"]})
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["part"], partitioning_flavor="hive"
    )
    dataset = ds.dataset(tmp_path, partitioning="hive")
    connection.load("t", dataset.filter(ds.field("a") > 1), "create")
    connection.load("t", dataset.scanner(columns=["a"], filter=ds.field("a") == 1))
    assert query("FROM t") == [(2, "x"), (3, "y"), (1, None)]


@pytest.mark.parametrize("row_factory", [None, sqlite3.Row])
def test_the_remaining_rows_of_a_sqlite_cursor(connection, query, row_factory):
    with closing(sqlite3.connect(":memory:")) as other:
        other.row_factory = row_factory
        with pytest.raises(ProgrammingError, match="no result"):
            connection.load("t", other.execute("CREATE TABLE old (a, b)"), "create")
        assert connection.load("t", other.execute("SELECT * FROM old"), "create") == 0
        other.executemany("INSERT INTO old VALUES (?, ?)", ROWS)
        (cursor := other.execute("SELECT * FROM old")).fetchone()
        connection.load("t", cursor, "replace")
    assert query("FROM t") == ROWS[1:]


@pytest.mark.filterwarnings("ignore:Arrow output")
def test_a_duckdb_cursor(connection, query, types):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as other:
        sql = f"SELECT range::INT AS a, 'row ' || range AS b FROM range({COUNT})"
        connection.load("t", other.cursor().execute(sql), "create")
        assert (query("FROM t"), types()) == (ROWS, {"a": "INTEGER", "b": "VARCHAR"})
        (cursor := other.cursor().execute(sql)).fetchone()
        connection.load("t", cursor, "replace")
        assert query("FROM t") == ROWS[1:]


@pytest.mark.parametrize("value", ["~0::UHUGEINT", "['12:00:00+02'::TIMETZ]", "'101'::BIT"])
def test_values_that_a_duckdb_cursor_would_change_are_refused(connection, value):
    with (
        duckdb.connect(config={"autoinstall_known_extensions": False}) as other,
        pytest.raises(DataError, match="column 'v' .* cast it to VARCHAR"),
    ):
        connection.load("t", other.execute(f"SELECT {value} AS v"), "create")


def test_an_adbc_cursor(connection, query):
    adbc = pytest.importorskip("adbc_driver_duckdb.dbapi")
    with adbc.connect() as other, other.cursor() as cursor:
        cursor.execute(f"SELECT range AS a, 'row ' || range AS b FROM range({COUNT})")
        connection.load("t", cursor, "create")
        assert query("FROM t") == ROWS
        cursor.execute(f"SELECT range AS a, 'row ' || range AS b FROM range({COUNT})")
        cursor.fetchone()
        connection.load("t", cursor, "replace")
        assert query("FROM t") == ROWS[1:]


@pytest.mark.servers
@pytest.mark.parametrize("name", ["", "on_the_server"])
def test_a_psycopg_cursor(connection, query, postgresql, name):
    import psycopg

    sql = f"""SELECT n, n * 1.25 AS d, '{UUID(int=5)}'::uuid AS u, '{{"k": 1}}'::jsonb AS j,
        ARRAY[n] AS l, '\\xff'::bytea AS b FROM generate_series(1, {COUNT}) AS n"""
    with (
        psycopg.connect(
            postgresql.url(user="postgres"), row_factory=psycopg.rows.dict_row
        ) as other,
        other.cursor(name) as cursor,
    ):
        assert connection.load("t", cursor.execute(sql), "create") == COUNT
    assert query(f"FROM t WHERE n = {COUNT}") == [
        (COUNT, Decimal("3750.00"), UUID(int=5), {"k": 1}, [COUNT], b"\xff")
    ]
