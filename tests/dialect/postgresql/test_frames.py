"""pandas, polars, and our own functions for frames."""

from datetime import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql as pg

from sqlalchemy_dialect import bulk_load, read_arrow, read_pandas

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("driver", ["embedded", "served"])]

DATA = {
    "id": [1, 2**62 + 1],
    "Place name": ["L'Aquila 50%", None],
    "price": [0.1, None],
    "open": [True, False],
    "at": [datetime(2024, 2, 29, 1, 2, 3, 4), None],
}


@pytest.mark.parametrize("method", [None, "multi", bulk_load])
def test_pandas_writes_and_reads(engine, method):
    frame = pd.DataFrame(DATA)
    for _ in range(2):
        assert frame.to_sql("t", engine, index=False, if_exists="replace", method=method) == 2
    pd.testing.assert_frame_equal(pd.read_sql_table("t", engine), frame)
    query = sa.text("SELECT * FROM t WHERE id > :least")
    pd.testing.assert_frame_equal(pd.read_sql(query, engine, params={"least": 0}), frame)


def test_pandas_does_not_round_a_large_integer_beside_a_null(engine):
    frame = pd.read_sql(f"VALUES ({2**62 + 1}), (NULL)", engine)
    assert int(frame["column1"][0]) == 2**62 + 1


def test_polars_writes_and_reads(engine):
    frame = pl.DataFrame(DATA)
    assert frame.write_database("t", engine) == 2
    assert pl.read_database("SELECT * FROM t", engine).equals(frame)


def test_polars_reads_nested_arrays_and_arrays_of_decimals(engine):
    sql = "SELECT ARRAY[[1], [2]] AS a, '{0.1}'::numeric(4, 1)[] AS b"
    assert pl.read_database(sql, engine).rows() == [([[1], [2]], [Decimal("0.1")])]


def test_a_select_is_read_without_rows(engine):
    query = sa.select(sa.cast(sa.literal(Decimal("1.10")), sa.Numeric(4, 2)).label("price"))
    assert read_arrow(query, engine).to_pylist() == [{"price": Decimal("1.10")}]
    assert read_pandas(query, engine)["price"].tolist() == [Decimal("1.10")]


def test_a_bulk_load_takes_postgresqls_types_and_a_schema_with_a_dot(db):
    kinds = {"extra": pg.JSONB, "tags": pg.ARRAY(sa.Text), "span": pg.INT4RANGE, "h": pg.HSTORE}
    rows = [({"a": [1]}, ["x", None], pg.Range(1, 5), {"k": "v"}), ("text", [], None, None)]
    db.exec_driver_sql('CREATE SCHEMA "a.b"')
    frame = pd.DataFrame(rows, columns=list(kinds))
    frame.to_sql("t", db, schema="a.b", index=False, dtype=kinds, method=bulk_load)
    assert db.execute(sa.text('TABLE "a.b".t').columns(**kinds)).all() == rows


def test_a_bulk_load_keeps_to_a_read_only_connection(engine):
    frame = pd.DataFrame(DATA)
    frame.to_sql("t", engine, index=False)
    read_only = engine.execution_options(postgresql_readonly=True)
    with read_only.connect() as db, pytest.raises(engine.dialect.dbapi.Error, match="read-only"):
        db.connection.load("t", frame)
