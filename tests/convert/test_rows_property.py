"""The two builders agree, over types, nulls and slices."""

import pyarrow as pa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cloudfetch_dbapi.arrow.sql_types import typed_field
from cloudfetch_dbapi.convert.rows import RowBuilder
from cloudfetch_dbapi.convert.rows.python import PythonBuilder
from cloudfetch_dbapi.errors import DataError
from cloudfetch_dbapi.fetch.validate import validate

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
ZONES = [None, "UTC", "+05:30", "America/New_York"]


def stored(kind, numbers=None, name=""):
    """Describe a fixed-width type by the integers that its bits may hold."""
    width = kind.bit_width // 8
    numbers = st.integers(0, 2**kind.bit_width - 1) if numbers is None else numbers
    data = numbers.map(lambda n: (n % 2**kind.bit_width).to_bytes(width, "little"))
    return kind, name, data, pa.binary(width)


def instants(unit):
    if unit == "ns":
        return st.integers(-(2**53), 2**53).map(lambda n: n * 1000)
    return st.integers(-62135596801 * PER_SECOND[unit], 253402300800 * PER_SECOND[unit])


INTEGERS = [getattr(pa, f"{u}int{bits}")() for u in ("", "u") for bits in (8, 16, 32, 64)]
WIDE = st.integers(-(2**127), 2**127 - 1) | st.integers(-(2**65), 2**65) | st.integers(-9, 9)
TEXT = st.text(max_size=30) | st.text("ab", max_size=30)
LEAVES = [
    *(stored(kind) for kind in [*INTEGERS, pa.float16(), pa.float32(), pa.float64()]),
    *(stored(pa.decimal128(38, scale), WIDE) for scale in (-3, 0, 2, 38)),
    *(stored(pa.decimal128(38, 0), WIDE, name) for name in ("HUGEINT", "UHUGEINT")),
    *(stored(getattr(pa, n)(9, 3)) for n in ("decimal32", "decimal64") if hasattr(pa, n)),
    stored(pa.decimal256(76, 5)),
    stored(pa.date32(), st.integers(-719163, 2932897)),
    stored(pa.time32("s"), st.integers(0, 86400)),
    stored(pa.time64("us"), st.integers(-1, 86400 * 10**6)),
    stored(pa.time64("ns"), st.integers(0, 86400 * 10**6).map(lambda n: n * 1000)),
    *(stored(pa.timestamp(unit, zone), instants(unit)) for unit in PER_SECOND for zone in ZONES),
    *(stored(pa.timestamp(unit)) for unit in PER_SECOND),
    *((kind, "", TEXT, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, "", st.binary(), kind) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
    (pa.string(), "UUID", st.uuids().map(str), pa.string()),
    (pa.bool_(), "", st.booleans(), pa.bool_()),
    (pa.null(), "", st.none(), pa.null()),
]


@st.composite
def columns(draw, length):
    kind, name, values, storage = draw(st.sampled_from(LEAVES))
    shape = draw(st.sampled_from(["flat", "flat", "dictionary", "list"]))
    skip = draw(st.integers(0, 9))
    values = values | st.none() if draw(st.booleans()) else values
    padded = [None] * skip + draw(st.lists(values, min_size=length, max_size=length))
    array = pa.array(padded, storage)
    array = (array if kind == storage else array.view(kind)).slice(skip)
    field = typed_field("col", kind, name)
    if shape == "dictionary":
        positions = st.none() | st.integers(0, length - 1)
        indices = draw(st.lists(positions, min_size=length, max_size=length))
        indices = pa.array(indices, draw(st.sampled_from(INTEGERS)))
        array = pa.DictionaryArray.from_arrays(indices, array)
    elif shape == "list":
        ends = st.lists(st.integers(0, length), min_size=length + 1, max_size=length + 1)
        array = pa.ListArray.from_arrays(sorted(draw(ends)), array, pa.list_(field))
    return field.with_type(array.type), array


@st.composite
def batches(draw):
    length = draw(st.integers(1, 12))
    fields, arrays = zip(*draw(st.lists(columns(length), min_size=1, max_size=3)), strict=True)
    return pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))


def outcome(builder, batch):
    try:
        return repr(builder.build(batch))
    except DataError as error:
        return f"DataError: {error}"


@settings(
    max_examples=700,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(batches(), st.integers(0, 12), st.integers(0, 12))
def test_the_builders_agree(batch, start, length):
    validate(batch)
    python, default = PythonBuilder(batch.schema), RowBuilder(batch.schema)
    part = batch.slice(min(start, len(batch)), length)
    for rows in (part, batch):
        assert outcome(default, rows) == outcome(python, rows)
    whole = outcome(python, batch)
    if not whole.startswith("DataError"):
        assert outcome(default, part) == repr(python.build(batch)[start : start + length])
        # Go past the point where the compiled builder starts to reuse values.
        for _ in range(300 // len(batch)):
            default.build(batch)
        assert outcome(default, batch) == whole
