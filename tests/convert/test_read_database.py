"""`polars.read_database` on the driver's own connections and cursors."""

from decimal import Decimal
from types import SimpleNamespace

import polars as pl
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi.convert.frames import read_database

LISTS = """
SELECT [i, 2]::FLOAT[2] AS vector, [[i], []]::INT[][] AS nested, [1.5]::DECIMAL(4, 1)[] AS prices
FROM range(?) t(i)
"""
WIDE = pl.List(pl.List(pl.Int64))
VALUES = [
    *(f"2::{name}" for name in ["TINYINT", "INT", "UINTEGER", "UBIGINT", "HUGEINT", "BIGNUM"]),
    *(f"'2024-02-29'::{name}" for name in ["DATE", "TIMESTAMP_S", "TIMESTAMP_NS", "TIMESTAMPTZ"]),
    *("0.1::FLOAT", "1.5", "true", "'a'", "'a'::BLOB", "'a'::ENUM('a')", "'{}'::JSON"),
    *("INTERVAL 1 DAY", "[1]", "[0.1::FLOAT]", "['a']", "union_value(a := 1)"),
    "md5('a')::UUID",
]


def assert_same_as_from_tuples(cursor, sql):
    """Compare with what polars makes of a driver that it does not know."""
    expected = pl.read_database(sql, SimpleNamespace(execute=cursor.execute))
    frame = pl.read_database(sql, cursor)
    assert frame.schema == expected.schema
    assert frame.rows() == expected.rows()


def read(connection, rows, **how):
    return pl.read_database(LISTS, connection, execute_options={"parameters": [rows]}, **how)


@pytest.mark.parametrize("rows", [0, 3])
def test_lists_that_polars_misreads_are_what_fetch_polars_gives(connection, cursor, rows):
    expected = cursor.execute(LISTS, [rows]).fetch_polars()
    for frame in (read(connection, rows), read(cursor, rows)):
        assert frame.schema == expected.schema
        assert frame.equals(expected)
    assert expected["prices"].to_list() == [[Decimal("1.5")]] * rows


def test_batches_have_the_size_and_the_dtypes_that_were_asked_for(cursor):
    how = {"iter_batches": True, "batch_size": 2, "schema_overrides": {"nested": WIDE}}
    frames = list(read(cursor, 5, **how))
    assert [len(frame) for frame in frames] == [2, 2, 1]
    assert pl.concat(frames)["vector"].to_list() == [[i, 2] for i in range(5)]
    assert frames[0].schema["nested"] == WIDE


def test_other_types_have_the_dtypes_that_polars_gives_their_tuples(cursor):
    cursor.execute("SET TimeZone = 'Asia/Tokyo'")
    columns = ", ".join(f"if(i = 0, NULL, {value}) AS c{n}" for n, value in enumerate(VALUES))
    assert_same_as_from_tuples(cursor, f"SELECT {columns} FROM range(2) t(i)")


def test_plain_columns_are_not_made_into_tuples(cursor, monkeypatch):
    sizes, row_values = [], read_database.row_values
    monkeypatch.setattr(
        read_database, "row_values", lambda t: sizes.append(len(t)) or row_values(t)
    )
    sql = "SELECT i::INT AS a, i::TEXT AS b, 1.5 AS c, now() AS d, [i] AS e FROM range(9) t(i)"
    assert pl.read_database(sql, cursor).shape == (9, 5)
    assert sizes == [1] * 5


def test_a_time_keeps_its_offset_and_a_struct_its_members(cursor):
    frame = pl.read_database("SELECT TIMETZ '01:02:03+02' AS t, {'a': 1} AS s", cursor)
    assert frame.rows() == [("01:02:03+02", {"a": 1})]


def test_a_polars_that_has_changed_its_table_reads_tuples(cursor, monkeypatch):
    drivers = pl.io.database._arrow_registry.ARROW_DRIVER_REGISTRY
    monkeypatch.setattr(read_database, "_METHODS", {})
    read_database._register_once.cache_clear()
    try:
        assert pl.read_database("SELECT 1", cursor).rows() == [(1,)]
        assert "cloudfetch_dbapi" not in drivers
    finally:
        read_database._register_once.cache_clear()


@pytest.mark.servers
def test_postgresqls_own_types_are_read_as_rows_have_them(postgresql):
    source = postgresql.url(postgresql.new_database())
    sql = """SELECT sum(1.5) AS total, '{"a": 1}'::jsonb AS doc, ARRAY[1] AS list, 1 AS n,
        0.1::real AS r, 1.5::numeric(4, 1) AS price, '1 day'::interval AS span, now() AS moment"""
    with cloudfetch_dbapi.connect("cloudfetch_postgresql://", source=source) as connection:
        assert_same_as_from_tuples(connection.cursor(), sql)
        assert pl.read_database("SELECT ARRAY[[1], [2]]", connection).rows() == [([[1], [2]],)]
        prices = pl.read_database("SELECT '{0.1}'::numeric(4, 1)[] AS prices", connection)
        assert prices.schema == {"prices": pl.List(pl.Decimal(4, 1))}
