"""Values that a type's conversion could change: in arithmetic, and in pandas' own readers."""

from datetime import date, datetime, timezone
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import func, select

from sqlalchemy_dialect.common.versions import SQLALCHEMY
from tests.support.flight import FlightServer


@pytest.fixture(params=["duckdb", "flight"])
def either(request, engine):
    """An engine of the DuckDB dialect, or of the Flight one."""
    if request.param == "duckdb":
        yield engine
        return
    with FlightServer() as server:
        engine = sa.create_engine(server.url, future=True)
        yield engine
        engine.dispose()


def table_of(engine, columns, rows, *declared):
    with engine.begin() as db:
        db.exec_driver_sql(f"CREATE TABLE t ({columns})")
        db.exec_driver_sql(f"INSERT INTO t VALUES {rows}")
    return sa.Table("t", sa.MetaData(), *declared, autoload_with=engine)


def test_a_result_is_not_rounded_to_its_operands_scale(either):
    columns = "a DECIMAL(10,2), b DECIMAL(10,2), tiny DECIMAL(12,6), f DOUBLE, n INT"
    money = [sa.Column(name, sa.Numeric(10, 2)) for name in "ab"]
    t = table_of(either, columns, "(1, 300, 0.000004, 1e-12, 7)", *money).c
    expected = [
        (t.a / t.b, 1 / 300),
        (t.a / 300, 1 / 300),
        (t.n / t.b, 7 / 300),
        (t.a / t.tiny, 250_000),
        (t.a / Decimal("0.004"), 250),
        (t.a / t.f, 1e12),
        (t.a * t.tiny, 4e-6),
        (t.a * t.f, 1e-12),
        (t.a + t.tiny, 1.000004),
        (t.n / 3, 7 / 3),
        (func.avg(t.a / t.b, type_=t.a.type), 1 / 300),
        (func.sum(t.a) / func.sum(t.b), 1 / 300),
        (func.coalesce(t.a / t.b, 0), 1 / 300),
        (sa.cast(t.a / t.b, sa.Float), 1 / 300),
        (sa.type_coerce(t.f, sa.Float(asdecimal=True)), 1e-12),
    ]
    if SQLALCHEMY >= (2, 0):
        expected += [(t.n // 2, 3), (t.b // t.n, 42)]
    with either.connect() as db:
        for expression, value in expected:
            result = db.scalar(select(expression))
            assert float(result) == pytest.approx(value, rel=1e-15, abs=0), expression
        assert db.scalar(select(t.a / t.b)) == Decimal(str(1 / 300))
        assert repr(db.scalar(select(t.a * Decimal("0.3") / Decimal("0.1")))) == "Decimal('3.00')"
        assert repr(db.scalar(select(t.b / t.a))) == "Decimal('300.00')"


@pytest.mark.parametrize("text", ["0.1", "16777216", "1.0000001", "Infinity"])
def test_a_32_bit_float_keeps_its_digits_as_a_decimal(db, text):
    number = sa.literal_column(f"'{text}'::FLOAT", sa.Numeric(10, 2))
    assert db.scalar(select(number)) == Decimal(text)


def read_table(engine, **options):
    frames = pd.read_sql_table("t", engine, **options)
    column = (pd.concat(frames) if "chunksize" in options else frames).x
    return [None if pd.isna(value) else value for value in column.tolist()]


@pytest.mark.parametrize("nulls", ["", "(NULL), "])
@pytest.mark.parametrize(
    ("kind", "number"),
    [
        ("BIGINT", -(2**53) - 1),
        ("UBIGINT", 2**64 - 1),
        ("HUGEINT", 2**64 - 1),
        ("HUGEINT", -(2**127) + 1),
        ("UHUGEINT", 2**128 - 1),
        ("BIGNUM", 10**60),
    ],
    ids=lambda value: str(value)[:8],
)
def test_pandas_reads_a_large_integer(engine, kind, number, nulls):
    table = table_of(engine, f"x {kind}", f"{nulls}('{number}'), ('1')")
    values = [None, number, 1] if nulls else [number, 1]
    assert read_table(engine) == read_table(engine, chunksize=3) == values
    assert pd.read_sql("FROM t", engine).x.tolist()[-2] == number
    assert isinstance(table.c.x.type, sa.Integer)
    with engine.connect() as db:  # other callers get what they always did
        assert [x for (x,) in db.execute(select(table)).all()] == values


@pytest.mark.parametrize("rows", ["(1)", "(NULL)"])
@pytest.mark.parametrize("backend", [{}, {"dtype_backend": "numpy_nullable"}])
def test_pandas_reads_an_unsigned_integer_on_each_dialect(either, rows, backend):
    table_of(either, "x UBIGINT", f"({2**64 - 1}), {rows}")
    assert read_table(either, **backend) == [2**64 - 1, 1 if rows == "(1)" else None]


def test_ordinary_values_keep_their_usual_dtypes(engine):
    columns = "a HUGEINT, b BIGINT, c DATE, d TIMESTAMP, e TIMESTAMPTZ"
    day = "'2024-01-01'"
    table_of(engine, columns, f"(1, 1, {day}, {day}, {day}), (2, NULL, NULL, NULL, NULL)")
    assert [dtype.kind for dtype in pd.read_sql_table("t", engine).dtypes] == [*"ifMMM"]


@pytest.mark.parametrize(
    ("kind", "value", "read"),
    [
        ("DATE", date.max, datetime(9999, 12, 31)),
        ("TIMESTAMP", datetime(1500, 1, 1, 2), datetime(1500, 1, 1, 2)),
        ("TIMESTAMPTZ", *[datetime(9000, 1, 1, tzinfo=timezone.utc)] * 2),
    ],
)
def test_pandas_reads_a_distant_date(engine, kind, value, read):
    table_of(engine, f"x {kind}", f"('{value}'), (NULL)")
    assert read_table(engine) == [read, None]
