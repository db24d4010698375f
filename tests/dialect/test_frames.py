"""pandas, polars, dask and Arrow on a SQLAlchemy engine."""

from datetime import date
from decimal import Decimal

import dask.dataframe
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sqlalchemy as sa
from sqlalchemy import exc, orm, select, text

import cloudfetch_dbapi
from sqlalchemy_dialect import bulk_load, read_arrow, read_pandas

SALES = """CREATE TABLE sales AS
    SELECT range AS id, 'n' || range AS name, range / 4 AS weight FROM range(100) ORDER BY id"""
METHODS = pytest.mark.parametrize("method", [None, "multi", bulk_load])


@pytest.fixture
def sales(engine):
    with engine.begin() as db:
        db.exec_driver_sql(SALES)
    return sa.Table("sales", sa.MetaData(), autoload_with=engine)


def expected(stop=100):
    return [{"id": i, "name": f"n{i}", "weight": i / 4} for i in range(stop)]


def test_pandas_reads(engine, sales):
    frames = [
        pd.read_sql("sales", engine),
        pd.read_sql_table("sales", engine),
        pd.read_sql(select(sales), engine),
        pd.read_sql("FROM sales WHERE id < ?", engine, params=(100,)),
        pd.read_sql(text("FROM sales WHERE id < :n"), engine, params={"n": 100}),
        pd.concat(pd.read_sql_table("sales", engine, chunksize=30)),
    ]
    assert [frame.to_dict("records") for frame in frames] == [expected()] * len(frames)


@METHODS
def test_to_sql_stores_each_dtype(engine, method):
    frame = pd.DataFrame(
        {
            "big": pd.array([1239162456494753670, None], dtype="Int64"),
            "float": [0.1, None],
            "a text": ["it's", None],
            "flag": [True, False],
            "day": [date(2024, 1, 1), None],
            "at": pd.to_datetime(["2024-01-01 01:02:03.000004", None]),
            "zoned": pd.to_datetime(["2024-01-01 01:00+01:00", None]),
            "empty": [None, None],
        }
    )
    for mode, total in (("fail", 2), ("append", 4), ("replace", 2)):
        assert frame.to_sql("t", engine, if_exists=mode, method=method) == 2
        assert read_arrow(text("FROM t"), engine).num_rows == total
    stored = read_arrow(text("SELECT * EXCLUDE (index) FROM t"), engine)
    assert stored.to_pylist() == pa.Table.from_pandas(frame).to_pylist()


@METHODS
def test_to_sql_of_50_rows_by_16_columns(engine, method):
    frame = pd.DataFrame({f"c{column}": range(column, column + 50) for column in range(16)})
    assert frame.to_sql("t", engine, index=False, method=method, chunksize=20) == 50
    pd.testing.assert_frame_equal(pd.read_sql_table("t", engine), frame)


@METHODS
def test_to_sql_follows_dtype_and_schema(engine, method):
    with engine.begin() as db:
        db.exec_driver_sql("""ATTACH ':memory:' AS "my-catalog"; CREATE SCHEMA "my-catalog".s""")
    values = {"doc": {"a": [1]}, "price": Decimal("12345678901234567890.12")}
    kinds = {"doc": sa.JSON, "price": sa.Numeric(38, 2)}
    pd.DataFrame([values]).to_sql(
        "a.b", engine, schema="my-catalog.s", index=False, dtype=kinds, method=method
    )
    table = sa.Table("a.b", sa.MetaData(), schema="my-catalog.s", autoload_with=engine)
    with engine.connect() as db:
        assert db.execute(select(table)).mappings().all() == [values]


def test_bulk_load_is_part_of_the_transaction(engine, statements, sales):
    frame = pd.DataFrame(expected())
    with engine.connect() as db:
        db.begin()
        frame.to_sql("sales", db, if_exists="append", index=False, method=bulk_load)
        assert len(read_arrow(select(sales), db)) == 200
        db.rollback()
    assert len(read_arrow(select(sales), engine)) == 100
    assert not any("INSERT" in sql for sql in statements)


def test_a_failed_bulk_load_stores_no_chunk(engine):
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE t (x INT PRIMARY KEY)")
    failure = pytest.raises((exc.IntegrityError, pd.errors.DatabaseError))
    with failure as caught, engine.begin() as db:
        pd.DataFrame({"x": [1, 2, 1]}).to_sql(
            "t", db, if_exists="append", index=False, method=bulk_load, chunksize=2
        )
    assert "uplicate key" in f"{caught.value} {caught.value.__cause__}"
    assert len(read_arrow(text("FROM t"), engine)) == 0


def test_polars_reads(engine, sales):
    with engine.connect() as db, orm.Session(engine) as session:
        frames = [pl.read_database(select(sales), source) for source in (engine, db, session)]
        frames.append(
            pl.concat(pl.read_database("FROM sales", db, iter_batches=True, batch_size=9))
        )
        frames.append(pl.read_database("FROM sales", db.connection.dbapi_connection))
        frames.append(pl.DataFrame(db.connection.cursor().execute("FROM sales")))
    assert [frame.to_dicts() for frame in frames] == [expected()] * len(frames)


def test_polars_reads_lists_whose_type_names_it_misreads(engine):
    sql = "SELECT [0.5, 2]::FLOAT[2] AS a, [[1], []] AS b, [1.5]::DECIMAL(4, 1)[] AS c, 1 AS d"
    row = [0.5, 2.0], [[1], []], [Decimal("1.5")], 1
    with engine.connect() as db, orm.Session(engine) as session:
        frames = [pl.read_database(sql, source) for source in (engine, db, session)]
        frames += pl.read_database(sql, db, iter_batches=True, batch_size=9)
        assert db.execute(text(sql)).cursor.description[0].type_code == "FLOAT[2]"
    assert [frame.rows() for frame in frames] == [[row]] * 4


def test_polars_does_not_take_the_dtype_of_such_a_list_from_its_first_rows(engine):
    sql = "SELECT CASE range WHEN 200 THEN [0.5, 2] END::FLOAT[2] AS a FROM range(201)"
    assert pl.read_database(sql, engine)["a"].to_list() == [None] * 200 + [[0.5, 2.0]]


def test_dask_reads_a_table_in_partitions(tmp_path):
    path = tmp_path / "sales.duckdb"
    with cloudfetch_dbapi.connect(f"cloudfetch:///{path}") as connection:
        connection.cursor().execute(SALES)
    frame = dask.dataframe.read_sql_table("sales", f"cloudfetch:///{path}", "id", npartitions=4)
    assert frame.npartitions == 4
    assert frame.compute().reset_index().to_dict("records") == expected()


@pytest.mark.parametrize("options", [{}, {"stream_results": True}, {"yield_per": 7}])
def test_a_select_goes_to_arrow_and_pandas_with_no_rows(engine, sales, monkeypatch, options):
    query = select(sales).where(sales.c.id.in_(range(10)), sales.c.name != sa.bindparam("name"))
    with engine.connect() as db:
        for method in ("fetchone", "fetchmany", "fetchall"):
            monkeypatch.delattr(cloudfetch_dbapi.Cursor, method)
        for bind in (engine, db):
            bind = bind.execution_options(**options)
            assert read_arrow(query, bind, {"name": "n9"}).to_pylist() == expected(9)
            assert read_pandas(query, bind, {"name": "n9"}).to_dict("records") == expected(9)


def test_an_orm_select_gives_its_columns(engine, sales):
    class Sale:
        pass

    orm.registry().map_imperatively(Sale, sales, primary_key=[sales.c.id])
    table = read_arrow(select(Sale).where(Sale.id < 0), engine)
    assert (table.num_rows, table.column_names) == (0, ["id", "name", "weight"])


def test_reading_raises_sqlalchemys_errors(engine):
    late = "SELECT if(range < 900000, range, error('too far')) FROM range(1000000)"
    with pytest.raises(exc.DBAPIError, match="too far"):
        read_arrow(text(late), engine)
    with pytest.raises(exc.ResourceClosedError, match="returns no rows"):
        read_pandas(text("CREATE TABLE t (x INT)"), engine)
    with pytest.raises(exc.ArgumentError, match="not one for sqlite"):
        read_arrow(text("SELECT 1"), sa.create_engine("sqlite://"))
    with pytest.raises(exc.ArgumentError, match="Engine or a Connection, not Session"):
        read_arrow(text("SELECT 1"), orm.Session(engine))


def test_read_pandas_takes_dtypes(engine):
    query = sa.text("SELECT 1.5 AS price")
    assert read_pandas(query, engine, dtypes="numpy")["price"].dtype == "float64"
    with pytest.raises(sa.exc.ProgrammingError, match="dtypes must be"):
        read_pandas(query, engine, dtypes="float")


@pytest.mark.parametrize("how", [{}, {"method": "multi"}, {"chunksize": 1}])
def test_to_sql_of_a_duplicate_key_fails_as_on_sqlite(engine, how):
    def failure(engine):
        with engine.begin() as db:
            db.exec_driver_sql("CREATE TABLE t (id INT PRIMARY KEY)")
        with pytest.raises((pd.errors.DatabaseError, sa.exc.IntegrityError)) as raised:
            pd.DataFrame({"id": [1, 1]}).to_sql("t", engine, if_exists="append", index=False, **how)
        return raised.type, type(raised.value.__cause__).__name__

    sqlite = sa.create_engine("sqlite://")
    assert failure(engine) == failure(sqlite)
    sqlite.dispose()
    assert pd.read_sql_table("t", engine).empty


def test_a_bulk_load_of_a_duplicate_key_reports_that(engine):
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE t (id INT PRIMARY KEY)")
    with pytest.raises(sa.exc.IntegrityError):
        pd.DataFrame({"id": [1, 1]}).to_sql(
            "t", engine, if_exists="append", index=False, method=bulk_load
        )


def test_a_commit_after_a_failure_that_the_program_caught_still_raises(db):
    db.exec_driver_sql("CREATE TABLE t (id INT PRIMARY KEY)")
    try:
        db.exec_driver_sql("INSERT INTO t VALUES (1), (1)")
    except sa.exc.IntegrityError:
        with pytest.raises(sa.exc.InternalError, match="rolled back"):
            db.commit()
    assert not sa.inspect(db.engine).has_table("t")
