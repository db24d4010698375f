"""Frames hold exact values, in dtypes that the data does not change."""

import math
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cloudfetch_dbapi.convert.frames import to_pandas, to_polars
from cloudfetch_dbapi.errors import DataError, InterfaceError
from tests.convert.arrays import batch_of, huge, intervals, short_intervals

BIG = 1239162456494753670
DIGITS = Decimal("12345678901234567890.123456789012345678")
LAST = datetime(9999, 12, 31, 23, 59, 59)
NOON = datetime(2500, 7, 1, 12, tzinfo=timezone.utc)
TEXT = "string" if pd.__version__.startswith("2.") else "str"
SPAN = timedelta(days=2, microseconds=3)

# The Arrow type, a value, and the dtypes in pandas and polars.
CASES = [
    (pa.bool_(), True, "boolean", pl.Boolean),
    (pa.int64(), BIG, "Int64", pl.Int64),
    (pa.uint64(), 2**64 - 1, "UInt64", pl.UInt64),
    (pa.float32(), 0.5, "Float32", pl.Float32),
    (pa.string(), "é", TEXT, pl.String),
    (pa.large_string(), "", TEXT, pl.String),
    (pa.string_view(), "more than twelve bytes", TEXT, pl.String),
    (pa.dictionary(pa.int8(), pa.string()), "ok", TEXT, pl.Categorical),
    (pa.binary(), b"\xff", "object", pl.Binary),
    (pa.decimal128(38, 18), DIGITS, "decimal128(38, 18)[pyarrow]", pl.Decimal(38, 18)),
    (pa.decimal256(60, 0), Decimal(10**50 + 1), "object", pl.Object),
    (pa.date32(), date.max, "date32[day][pyarrow]", pl.Date),
    (pa.time64("us"), time.max, "object", pl.Time),
    (pa.timestamp("us"), LAST, "datetime64[us]", pl.Datetime("us")),
    (pa.timestamp("s"), LAST, "datetime64[s]", pl.Datetime("ms")),
    (pa.timestamp("us", "+05:30"), NOON, "datetime64[us, UTC+05:30]", pl.Datetime("us", "UTC")),
    (
        pa.timestamp("us", "Europe/Paris"),
        NOON,
        "datetime64[us, Europe/Paris]",
        pl.Datetime("us", "Europe/Paris"),
    ),
    (pa.duration("us"), SPAN, "timedelta64[us]", pl.Duration("us")),
    (pa.list_(pa.int64()), [BIG, None], "object", pl.List(pl.Int64)),
    (pa.struct({"n": pa.int64()}), {"n": BIG}, "object", pl.Struct({"n": pl.Int64})),
]


def table_of(array, sql_type=None):
    return pa.Table.from_batches([batch_of(array, sql_type)])


@pytest.mark.parametrize(
    ("kind", "value", "in_pandas", "in_polars"), CASES, ids=[str(case[0]) for case in CASES]
)
def test_values_and_dtypes(kind, value, in_pandas, in_polars):
    full, null = (table_of(pa.array([item], kind)) for item in (value, None))
    both = pa.concat_tables([full, null])
    for table in (full, null, both, both.slice(0, 0), pa.Table.from_batches([], full.schema)):
        assert str(to_pandas(table)["col"].dtype) == in_pandas
        assert to_polars(table)["col"].dtype == in_polars
    column = to_pandas(both)["col"]
    assert column.tolist()[0] == value
    assert column.isna().tolist() == [False, True]
    assert to_polars(both)["col"].to_list() == [value, None]


def test_nan_is_not_null():
    table = table_of(pa.array([math.nan, None]))
    nan, null = to_pandas(table)["col"]
    assert math.isnan(nan)
    assert null is pd.NA
    assert repr(to_polars(table)["col"].to_list()) == "[nan, None]"


def test_nanoseconds_survive():
    table = table_of(pa.array([1001], pa.timestamp("ns")))
    assert to_pandas(table)["col"][0].value == 1001
    assert to_polars(table)["col"].to_physical()[0] == 1001


@pytest.mark.parametrize(
    ("array", "sql_type", "expected"),
    [
        (huge(10**37 + 1, None), "HUGEINT", [10**37 + 1, None]),
        (pa.array([str(UUID(int=5))]), "UUID", [UUID(int=5)]),
        (intervals((0, 2, 3000)), None, [SPAN]),
        (intervals((1, 0, 0)), None, [pa.MonthDayNano((1, 0, 0))]),
        (pa.array([[("a", BIG)]], pa.map_(pa.string(), pa.int64())), None, [{"a": BIG}]),
        (pa.nulls(1), None, [None]),
    ],
)
def test_other_types_are_in_pandas_as_in_rows(array, sql_type, expected):
    column = to_pandas(table_of(array, sql_type))["col"]
    assert column.dtype == object
    assert repr(column.tolist()) == repr(expected)


def test_a_pandas_frame_can_be_changed():
    frame = to_pandas(pa.table({"n": [1], "x": [0.5], "at": [LAST], "s": ["a"], "b": [True]}))
    changed = [2, 1.5, datetime(2020, 1, 1), "b", False]
    for index, value in enumerate(changed):
        frame.iloc[0, index] = value
    assert frame.iloc[0].tolist() == changed


def test_intervals_are_durations_in_polars():
    spans = intervals((0, 2, 3000), None)
    assert to_polars(table_of(spans))["col"].to_list() == [SPAN, None]
    assert to_polars(table_of(spans[:0]))["col"].dtype == pl.Duration("us")
    nested = pa.ListArray.from_arrays([0, 2], spans)
    assert to_polars(table_of(nested))["col"].to_list() == [[SPAN, None]]
    years = pa.Table.from_batches([short_intervals(b"tiM", pa.array([12], pa.int32()))])
    assert to_pandas(years)["col"].tolist() == [pa.MonthDayNano((12, 0, 0))]
    for table in (table_of(intervals((1, 0, 0))), table_of(intervals((0, 2 * 10**8, 0))), years):
        with pytest.raises(DataError, match="column 'col' holds an interval with months"):
            to_polars(table)


def test_a_union_is_an_object_column():
    members = [pa.array([1, 2]), pa.array(["a", "b"])]
    table = table_of(pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), members))
    assert to_pandas(table)["col"].tolist() == to_polars(table)["col"].to_list() == [1, "b"]


def test_repeated_names():
    names = ["a", "a", "a_1", "", "a"]
    table = pa.table([[n] for n in range(5)], names=names)
    assert list(to_pandas(table).columns) == names
    assert to_pandas(table).iloc[0].tolist() == [0, 1, 2, 3, 4]
    assert to_polars(table).to_dicts() == [{"a": 0, "a_2": 1, "a_1": 2, "": 3, "a_3": 4}]


@pytest.mark.parametrize(("library", "convert"), [("pandas", to_pandas), ("polars", to_polars)])
def test_a_missing_library_is_named(monkeypatch, library, convert):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InterfaceError, match=rf"pip install 'cloudfetch\[{library}\]'"):
        convert(pa.table({"a": [1]}))
