"""Damaged buffers are refused; values that are merely out of range are another check's business."""

import struct

import pyarrow as pa
import pytest

from cloudfetch_dbapi.arrow.bounds import check_ranges
from cloudfetch_dbapi.arrow.sql_types import typed_field
from cloudfetch_dbapi.chunks.codec import DamagedChunk
from cloudfetch_dbapi.errors import DataError
from cloudfetch_dbapi.fetch import validate as module
from tests.convert.arrays import INFINITY, NESTINGS, batch_of, huge

MIDNIGHT = 86400 * 10**6


@pytest.fixture(params=[module.COMPILED, False], ids=["default", "python"])
def validate(request, monkeypatch):
    monkeypatch.setattr(module, "COMPILED", request.param)
    return module.validate


def damaged(array, old, new):
    """Return the array as a batch read from a stream in which some bytes were changed."""
    sink, batch = pa.BufferOutputStream(), batch_of(array)
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    data = sink.getvalue().to_pybytes()
    assert data.count(old) == 1
    return pa.ipc.open_stream(data.replace(old, new)).read_next_batch()


def ints(*numbers, code="i"):
    return struct.pack(f"{len(numbers)}{code}", *numbers)


WORDS = ["one", "three", "seventeen letters"]
CODES = pa.DictionaryArray.from_arrays(pa.array([2, 1, 2], pa.int32()), WORDS)
DAMAGE = {
    "falling offsets": (pa.array(WORDS), ints(3, 8, 25), ints(8, 3, 25)),
    "offset past the end": (pa.array(WORDS), ints(3, 8, 25), ints(3, 2**30, 25)),
    "last offset past the end": (pa.array(WORDS), ints(3, 8, 25), ints(3, 8, 2**30)),
    "negative offset": (pa.array(WORDS, pa.binary()), ints(3, 8, 25), ints(-9, 8, 25)),
    "large offsets": (
        pa.array(WORDS, pa.large_string()),
        ints(3, 8, 25, code="q"),
        ints(3, 2**40, 25, code="q"),
    ),
    "split character": (pa.array(["abé", "three", "x"]), ints(4, 9, 10), ints(3, 9, 10)),
    "view": (pa.array(WORDS, pa.string_view()), b"seve" + ints(0, 0), b"seve" + ints(5, 0)),
    "dictionary index": (CODES, ints(2, 1, 2), ints(2, 3, 2)),
    "dictionary text": (CODES, b"three", b"thr\xffe"),
    "list offsets": (pa.array([[1] * 3, [1] * 5, [1] * 17]), ints(3, 8, 25), ints(3, 99, 25)),
    "null count": (pa.array([*[7] * 76, None]), ints(77, 1, code="q"), ints(77, 2, code="q")),
    "text after 24:00": (
        pa.StructArray.from_arrays([pa.array([MIDNIGHT], pa.time64("us")), ["three"]], "ab"),
        b"three",
        b"thr\xffe",
    ),
    **{
        f"text in a {name}": (nest(pa.array(WORDS)), b"letters", b"lett\xc3rs")
        for name, nest in NESTINGS.items()
    },
}


@pytest.mark.parametrize(("array", "old", "new"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_found(validate, array, old, new):
    validate(damaged(array, old, old))
    with pytest.raises(DamagedChunk):
        validate(damaged(array, old, new))


def test_a_bad_byte_is_found_wherever_it_is(validate):
    for size in (1, 7, 8, 9, 63, 64, 65, 203):
        for at in range(size):
            data = pa.array([b"skip", b"a" * at + b"\x80" + b"a" * (size - at - 1)])
            with pytest.raises(DamagedChunk):
                validate(batch_of(data.view(pa.string()).slice(1)))


OUT_OF_RANGE = {
    "date": pa.array([0, 2**31 - 1, -(2**31) + 1], pa.date32()),
    "timestamp": pa.array([0, -INFINITY, INFINITY], pa.timestamp("ns", "UTC")),
    "time": pa.array([0, MIDNIGHT, MIDNIGHT], pa.time64("us")),
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_values_out_of_range_are_not_damage(validate, nest):
    for values in (*OUT_OF_RANGE.values(), huge(1, 2**127 - 1, -(2**127))):
        with_text = pa.StructArray.from_arrays([values, ["é", None, ""]], "ab")
        assert validate(batch_of(values)) is None
        assert validate(batch_of(nest(with_text)).slice(1)) is None


@pytest.mark.parametrize("values", OUT_OF_RANGE.values(), ids=OUT_OF_RANGE)
@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_ranges_are_checked_in_the_values_that_rows_show(nest, values):
    batch = batch_of(nest(values))
    check_ranges(batch.slice(0, 2))
    check_ranges(batch.slice(3))
    for bad in (batch.slice(2), batch_of(values.slice(1, 1))):
        with pytest.raises(DataError, match="column 'col' holds .*CAST"):
            check_ranges(bad)


@pytest.mark.parametrize(
    ("name", "fitting", "too_long"),
    [
        ("HUGEINT", [10**38 - 1, 1 - 10**38, -1, None], [10**38, -(10**38), -(2**127)]),
        ("UHUGEINT", [10**38 - 1, 0], [10**38, 2**127, 2**128 - 1]),
    ],
)
def test_integers_of_more_than_38_digits(name, fitting, too_long):
    check_ranges(batch_of(huge(*fitting), name))
    kind = pa.list_(typed_field("item", pa.decimal128(38, 0), name))
    for number in too_long:
        values = huge(*fitting, number)
        nested = pa.ListArray.from_arrays([0, len(values)], values, kind)
        for batch in (batch_of(values, name), batch_of(nested)):
            with pytest.raises(DataError, match=f"a {name} of more than 38 digits"):
                check_ranges(batch)


def test_infinity_is_not_seen_across_two_values():
    check_ranges(batch_of(pa.array([-256, 0x7F, 0x7F000000], pa.date32())))
