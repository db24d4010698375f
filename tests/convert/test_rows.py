"""Both row builders against values written out by hand."""

import decimal
import gc
import struct
import subprocess
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from cloudfetch_dbapi.arrow.sql_types import typed_field
from cloudfetch_dbapi.convert.rows import COMPILED, RowBuilder
from cloudfetch_dbapi.convert.rows.python import PythonBuilder
from cloudfetch_dbapi.errors import DataError, InternalError
from tests.convert.arrays import INFINITY, NESTINGS, batch_of, huge, intervals, short_intervals
from tests.support import eventually

ID = UUID("6ba7b810-9dad-11d1-80b4-00c04fd430c8")
BIG = 1239162456494753670
DIGITS = Decimal("12345678901234567890.123456789012345678")
NEW_YORK = ZoneInfo("America/New_York")


@pytest.fixture(params=[RowBuilder, PythonBuilder], ids=["default", "python"])
def builder(request):
    return request.param


def values_of(builder, batch):
    return [value for (value,) in builder(batch.schema).build(batch)]


def zone(**offset):
    return timezone(timedelta(**offset))


def test_the_compiled_builder_is_the_one_under_test():
    assert COMPILED, "build the extension: pip install -e ."


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.null(), []),
        (pa.bool_(), [True, False]),
        (pa.int8(), [-128, 127]),
        (pa.int64(), [BIG, -(2**63)]),
        (pa.uint32(), [2**32 - 1]),
        (pa.uint64(), [2**64 - 1]),
        (pa.float32(), [0.5, float("-inf")]),
        (pa.float64(), [float("nan"), -0.0, 0.1]),
        (pa.string(), ["", "a", "é", "a\0b", "naïve text", "eight ok🦆"]),
        (pa.string_view(), ["twelve bytes", "thirteen byte", "é" * 20]),
        (pa.large_binary(), [b"", b"\xff\0"]),
        (pa.binary(2), [b"ab"]),
        (pa.decimal128(38, 18), [DIGITS, DIGITS.copy_negate(), Decimal("0E-18")]),
        (pa.decimal128(5, 2), [Decimal("1.50"), Decimal("-0.01")]),
        (pa.decimal128(5, -2), [Decimal("12E2")]),
        (pa.decimal256(76, 1), [Decimal("9" * 75 + ".9")]),
        (pa.date32(), [date.min, date(1900, 3, 1), date(2000, 2, 29), date.max]),
        (pa.date64(), [date(1969, 12, 31)]),
        (pa.time32("ms"), [time(23, 59, 59, 999000)]),
        (pa.time64("ns"), [time.min, time.max]),
        (pa.timestamp("s"), [datetime(9999, 12, 31, 23, 59, 59)]),
        (pa.timestamp("us"), [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 1)]),
        (pa.timestamp("ns"), [datetime(1969, 1, 2, 3, 4, 5, 6)]),
        (pa.timestamp("us", "UTC"), [datetime.max.replace(tzinfo=timezone.utc)]),
        (pa.timestamp("ms", "-05:30"), [datetime(2020, 1, 1, tzinfo=zone(hours=-5.5))]),
        (pa.duration("ns"), [timedelta(microseconds=-1)]),
        (pa.dictionary(pa.int8(), pa.string()), ["sad", "ok", "sad"]),
        (pa.list_(pa.struct({"d": pa.date32()})), [[{"d": date(2011, 11, 1)}, None], []]),
        (pa.list_(pa.int64(), 2), [[BIG, None]]),
        (pa.large_list_view(pa.int8()), [[1], [], [2, 3]]),
        (pa.map_(pa.string(), pa.int8()), [{"b": 1, "a": None}, {}]),
        (pa.map_(pa.list_(pa.list_(pa.int8())), pa.int8()), [{((1, 2), ()): 3}]),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_values_come_back_as_they_went_in(builder, kind, values):
    batch = batch_of(pa.array([None, *values, None], kind))
    assert repr(values_of(builder, batch.slice(1))) == repr([*values, None])


CONVERTED = [
    (huge(-(2**127), 2**127 - 1, -1, 2**63), "HUGEINT", [-(2**127), 2**127 - 1, -1, 2**63]),
    (huge(2**128 - 1, 2**64 - 1, 7), "UHUGEINT", [2**128 - 1, 2**64 - 1, 7]),
    (pa.array(["-12", "1" + "0" * 5000]), "BIGNUM", [-12, 10**5000]),
    (pa.array([str(ID)]), "UUID", [ID]),
    (pa.array([str(ID)]).dictionary_encode(), "UUID", [ID]),
    (pa.array(["0101"]), "BIT", ["0101"]),
    (pa.array([{"a": 1, "b": "x"}]), "TUPLE(INTEGER, VARCHAR)", [(1, "x")]),
    (pa.array([struct.pack("e", 1.5)], pa.binary(2)).view(pa.float16()), None, [1.5]),
    (intervals((0, -2, 3000), (1, 2, 3)), None, [timedelta(-2, 0, 3), pa.MonthDayNano((1, 2, 3))]),
    (pa.RunEndEncodedArray.from_arrays([2, 3], [7, None]).slice(1), None, [7, None]),
    (pa.array([0], pa.timestamp("s", "PST")), None, [datetime.fromtimestamp(0, timezone.utc)]),
]


@pytest.mark.parametrize(("array", "name", "expected"), CONVERTED, ids=range(len(CONVERTED)))
def test_values_take_the_python_type_of_their_sql_type(builder, array, name, expected):
    values = values_of(builder, batch_of(array, name))
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


def test_time_with_zone_keeps_its_offset(builder):
    texts = ["12:00:00.5+02:00", "12:00:00+02", "00:00:01.000001-15:59:59"]
    expected = [
        time(12, 0, 0, 500000, zone(hours=2)),
        time(12, tzinfo=zone(hours=2)),
        time(0, 0, 1, 1, zone(hours=-16, seconds=1)),
    ]
    batch = batch_of(pa.array(texts), "TIME WITH TIME ZONE")
    assert repr(values_of(builder, batch)) == repr(expected)


def test_the_repeated_hour_of_a_zone_is_told_apart(builder):
    batch = batch_of(pa.array([1636263000, 1636266600], pa.timestamp("s", NEW_YORK.key)))
    expected = [datetime(2021, 11, 7, 1, 30, tzinfo=NEW_YORK, fold=fold) for fold in (0, 1)]
    assert repr(values_of(builder, batch)) == repr(expected)


def test_short_intervals(builder):
    months = short_intervals(b"tiM", pa.array([14, 0, None], pa.int32()))
    assert values_of(builder, months) == [pa.MonthDayNano((14, 0, 0)), timedelta(0), None]
    days = short_intervals(b"tiD", pa.array([struct.pack("ii", 2, -5)], pa.binary(8)))
    assert values_of(builder, days) == [timedelta(days=2, milliseconds=-5)]


def test_arrow_uuid_whether_or_not_pyarrow_knows_it(builder):
    field = pa.field("a", pa.binary(16), metadata={"ARROW:extension:name": "arrow.uuid"})
    schema = pa.schema([field])
    batch = pa.record_batch([[ID.bytes]], schema=schema)
    read = pa.ipc.read_record_batch(batch.serialize(), pa.ipc.read_schema(schema.serialize()))
    assert values_of(builder, batch) == values_of(builder, read) == [ID]


def test_nested_fields_have_sql_types_too(builder):
    key = typed_field("key", pa.string(), "UUID").with_nullable(False)
    item = typed_field("item", pa.decimal128(38, 0), "HUGEINT")
    schema = pa.schema({"col": pa.map_(key, pa.list_(item))})
    batch = pa.record_batch([[[(str(ID), [Decimal(5)])]]], schema=schema)
    assert repr(values_of(builder, batch)) == repr([{ID: [5]}])


def test_every_date_that_python_has():
    days = range(date.min.toordinal(), date.max.toordinal() + 1)
    array = pa.array(range(-719162, -719162 + len(days)), pa.int32()).view(pa.date32())
    rows = RowBuilder(batch_of(array).schema)
    for start in range(0, len(days), 50_000):
        expected = zip(map(date.fromordinal, days[start : start + 50_000]))
        assert rows.build(batch_of(array.slice(start, 50_000))) == list(expected)


def test_decimals_ignore_the_context(builder):
    batch = batch_of(pa.array([DIGITS], pa.decimal128(38, 18)))
    with decimal.localcontext(decimal.Context(prec=2, Emax=1, Emin=-1, traps=[decimal.Rounded])):
        values = values_of(builder, batch)
    assert repr(values) == repr([DIGITS])


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (pa.array([2**31 - 1], pa.date32()), None),
        (pa.array([-719163], pa.date32()), None),
        (pa.array([2932897], pa.date32()), None),
        (pa.array([1], pa.date64()), None),
        (pa.array([INFINITY], pa.timestamp("s")), None),
        (pa.array([-INFINITY], pa.timestamp("us", "UTC")), None),
        (pa.array([INFINITY], pa.timestamp("ns")), None),
        (pa.array([253402300799], pa.timestamp("s", "Asia/Tokyo")), None),
        (pa.array([1001], pa.timestamp("ns")), None),
        (pa.array([86400 * 10**6], pa.time64("us")), None),
        (pa.array([1], pa.time64("ns")), None),
        (pa.array([INFINITY], pa.duration("s")), None),
        (intervals((0, 0, 1)), None),
        (intervals((0, 2**31 - 1, 0)), None),
        (pa.array(["24:00:00+00"]), "TIME WITH TIME ZONE"),
        (pa.array(["nonsense"]), "UUID"),
        (pa.array([[(1, 1), (1, 2)]], pa.map_(pa.int8(), pa.int8())), None),
        (pa.array([[({"a": 1}, 1)]], pa.map_(pa.struct({"a": pa.int8()}), pa.int8())), None),
        (pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"]), None),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_what_python_cannot_hold_is_an_error(builder, array, name):
    with pytest.raises(DataError, match="column 'col' holds .*CAST"):
        values_of(builder, batch_of(array, name))


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_only_values_that_a_row_shows_can_fail(builder, nest):
    batch = batch_of(nest(pa.array([0, 2**31 - 1, 2**31 - 1], pa.date32())))
    shown, hidden = values_of(builder, batch.slice(0, 2))
    assert "datetime.date(1970, 1, 1)" in repr(shown)
    assert hidden is None
    with pytest.raises(DataError):
        values_of(builder, batch.slice(2))


def test_rows_share_no_list(builder):
    array = pa.DictionaryArray.from_arrays(pa.array([0, 0]), pa.array([[1]]))
    first, second = values_of(builder, batch_of(array))
    assert first == second == [1]
    assert first is not second


def test_long_results_with_repeats_and_near_repeats():
    numbers = [n * n % 700 for n in range(9000)]
    columns = [
        [f"the same{n:03}the same" for n in numbers],
        [("é", "", "a", "a\0", "\0a", "Ã©")[n % 6] for n in numbers],
        [Decimal(f"{n % 3 * 2**64 - n % 5}E-2") for n in numbers],
        [date(1969, 1, 1) + timedelta(n) for n in numbers],
        [str(n) for n in range(9000)],
    ]
    batch = pa.record_batch(columns, names=list("abcde"))
    assert RowBuilder(batch.schema).build(batch) == list(zip(*columns, strict=True))


def test_rows_of_no_columns(builder):
    batch = batch_of(pa.array([1, 2])).select([])
    assert builder(batch.schema).build(batch) == [(), ()]


def test_a_batch_of_other_types_is_refused(builder):
    with pytest.raises(InternalError, match="int64"):
        builder(pa.schema({"col": pa.string()})).build(batch_of(pa.array([1])))


def test_a_cycle_through_a_row_can_be_collected():
    batch = batch_of(pa.array([[1]]))
    assert gc.is_tracked(RowBuilder(batch.schema).build(batch)[0])


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_build_leaves_the_collector_as_it_was(is_enabled):
    batch = batch_of(pa.array([0, 2**31 - 1], pa.date32()))
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(DataError):
            RowBuilder(batch.schema).build(batch)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_nothing_leaks_even_when_a_build_fails():
    count = 1000
    columns = [
        pa.array([f"text {n % 9}" for n in range(count)]),
        pa.array([f"é {n}" for n in range(count)]).dictionary_encode(),
        huge(*(2**100 * (n % 2) + n for n in range(count))),
        pa.array([[n] if n % 2 else None for n in range(count)]),
        pa.array([None, True] * (count // 2)),
        pa.array(range(count), pa.timestamp("s", NEW_YORK.key)),
        pa.array([*range(count - 1), 2**31 - 1], pa.date32()),
    ]
    batch = pa.record_batch(columns, names=list("abcdefg"))

    def usage_after(rounds):
        for _ in range(rounds):
            RowBuilder(batch.schema).build(batch.slice(0, count - 1))
            with pytest.raises(DataError):
                RowBuilder(batch.schema).build(batch)
        sys._clear_type_cache()  # it keeps the names of recent attribute lookups
        gc.collect()
        return sys.getallocatedblocks(), *map(sys.getrefcount, (None, True, NEW_YORK))

    # The counts are the whole process's, in which an earlier test's threads may still be ending.
    eventually(lambda: usage_after(20) == pytest.approx(usage_after(100), abs=50))


def test_rows_and_checks_load_no_heavy_library(tmp_path):
    columns = [
        pa.array([1000], pa.timestamp("ns", "Europe/Paris")),
        pa.array([[{"d": timedelta(1)}]], pa.list_(pa.struct({"d": pa.duration("ns")}))),
        pa.array([[date.max]]),
        pa.array(["é"]).dictionary_encode(),
    ]
    batch = pa.record_batch(columns, names=list("abcd"))
    with pa.ipc.new_stream(tmp_path / "batch", batch.schema) as writer:
        writer.write(batch)
    script = """
import sys, pyarrow as pa
from cloudfetch_dbapi.arrow.bounds import check_ranges
from cloudfetch_dbapi.convert import rows
from cloudfetch_dbapi.fetch import validate
[batch] = pa.ipc.open_stream(pa.OSFile(sys.argv[1]))
validate.validate(batch), check_ranges(batch)
for builder in rows.RowBuilder, rows.python.PythonBuilder:
    builder(batch.schema).build(batch)
print({"pandas", "pytz", "pyarrow.compute"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, tmp_path / "batch"]
    assert subprocess.check_output(command, text=True) == "set()\n"
