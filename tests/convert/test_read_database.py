"""`polars.read_database` on the driver's own connections and cursors."""

from decimal import Decimal

import polars as pl
import pytest

import cloudfetch_dbapi

LISTS = """
SELECT [i, 2]::FLOAT[2] AS vector, [[i], []]::INT[][] AS nested, [1.5]::DECIMAL(4, 1)[] AS prices,
    INTERVAL 1 DAY AS span, md5('a')::UUID AS id, MAP {1: 2} AS m, to_timestamp(i) AS moment
FROM range(?) t(i)
"""


def read(connection, rows, **how):
    return pl.read_database(LISTS, connection, execute_options={"parameters": [rows]}, **how)


@pytest.mark.parametrize("rows", [0, 3])
def test_a_result_is_what_fetch_polars_gives(connection, cursor, rows):
    expected = cursor.execute(LISTS, [rows]).fetch_polars()
    for frame in (read(connection, rows), read(cursor, rows)):
        assert frame.schema == expected.schema
        assert frame.equals(expected)
    assert expected["prices"].to_list() == [[Decimal("1.5")]] * rows


def test_batches_have_the_size_and_the_dtypes_that_were_asked_for(cursor):
    how = {"iter_batches": True, "batch_size": 2, "schema_overrides": {"id": pl.Binary}}
    frames = list(read(cursor, 5, **how))
    assert [len(frame) for frame in frames] == [2, 2, 1]
    assert pl.concat(frames)["vector"].to_list() == [[i, 2] for i in range(5)]
    assert frames[0].schema["id"] == pl.Binary


def test_a_sum_and_a_union_of_integers_are_integers(cursor):
    frame = pl.read_database("SELECT sum(3) AS total, union_value(a := 1) AS u", cursor)
    assert frame.schema == {"total": pl.Int128, "u": pl.Int64}
    assert frame.rows() == [(3, 1)]


@pytest.mark.servers
def test_postgresqls_own_types_are_read_as_rows_have_them(postgresql):
    source = postgresql.url(postgresql.new_database())
    sql = """SELECT sum(1.5) AS total, '{"a": 1}'::jsonb AS doc, ARRAY[[1], [2]] AS grid"""
    with cloudfetch_dbapi.connect("cloudfetch_postgresql://", source=source) as connection:
        assert pl.read_database(sql, connection).rows() == [(1.5, {"a": 1}, [[1], [2]])]
