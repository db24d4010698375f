"""Parameters to their wire form and back."""

import enum
import json
from collections import OrderedDict, namedtuple
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal, localcontext
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudfetch_dbapi.errors import DataError, ProgrammingError
from cloudfetch_dbapi.wire.parameters import decode_parameters, encode_parameters

EAST = timezone(timedelta(hours=5, minutes=30))


def sent(parameters):
    return decode_parameters(json.loads(json.dumps(encode_parameters(parameters))))


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (True, "BOOLEAN", "true"),
        (-(2**31), "INT", "-2147483648"),
        (2**31, "BIGINT", "2147483648"),
        (0.1, "DOUBLE", "0.1"),
        (float("nan"), "DOUBLE", "NaN"),
        (float("-inf"), "DOUBLE", "-Infinity"),
        ("", "STRING", ""),
        (Decimal("-1.50"), "DECIMAL(3,2)", "-1.50"),
        (Decimal("1e-7"), "DECIMAL(7,7)", "0.0000001"),
        (Decimal("1e5"), "DECIMAL(6,0)", "100000"),
        (date(1, 2, 3), "DATE", "0001-02-03"),
        (datetime(2020, 1, 2, 3, 4, 5, 6), "TIMESTAMP_NTZ", "2020-01-02 03:04:05.000006"),
        (datetime(2020, 1, 2, tzinfo=EAST), "TIMESTAMP", "2020-01-02 00:00:00+05:30"),
    ],
)
def test_the_documented_form(value, kind, text):
    assert encode_parameters([value]) == [{"ordinal": 1, "type": kind, "value": text}]
    assert encode_parameters({"a": value}) == [{"name": "a", "type": kind, "value": text}]


def test_null_has_no_value():
    assert encode_parameters([None]) == [{"ordinal": 1, "type": "VOID"}]


ZONES = st.sampled_from([None, timezone.utc, EAST, timezone(timedelta(seconds=-3601))])
KEYS = st.one_of(st.text(), st.integers(), st.binary(), st.uuids(), st.dates(), st.booleans())
VALUES = st.recursive(
    st.one_of(
        KEYS,
        st.none(),
        st.floats(),
        st.integers(-(10**60), 10**60),
        st.decimals().filter(lambda value: not value.is_finite() or value.as_tuple().exponent <= 0),
        st.datetimes(timezones=ZONES).map(lambda value: value.replace(fold=0)),
        st.times(timezones=ZONES).map(lambda value: value.replace(fold=0)),
        st.timedeltas(),
        st.tuples(*[st.integers(-(2**31), 2**31 - 1)] * 3).map(pa.MonthDayNano),
    ),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(VALUES, max_size=4))
def test_every_value_comes_back(values):
    assert repr(sent(values)) == repr(values)


def test_the_programs_decimal_context_does_not_round():
    with localcontext() as context:
        context.prec = 2
        values = [Decimal("1234567890123456789012345678.0123456789"), Decimal("1e40")]
        assert repr(sent(values)) == repr(values)


class Colour(str, enum.Enum):
    RED = "red"


class Loud(str):
    def __str__(self):
        return self.upper()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Colour.RED, "red"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (Loud("a"), "a"),
        (bytearray(b"a"), b"a"),
        (memoryview(b"abc")[::2], b"ac"),
        (OrderedDict(a=1), {"a": 1}),
        (namedtuple("Pair", "a b")(1, "x"), (1, "x")),
        (pd.NaT, None),
        (pd.NA, None),
        (pd.Timestamp("2020-01-02 03:04:05.000006"), datetime(2020, 1, 2, 3, 4, 5, 6)),
        (pd.Timestamp("2020-01-02", tz="Asia/Kolkata"), datetime(2020, 1, 2, tzinfo=EAST)),
        (pd.Timestamp(1), pa.scalar(1, pa.timestamp("ns"))),
        (pd.Timestamp(1, tz="Asia/Tokyo"), pa.scalar(1, pa.timestamp("ns", "UTC"))),
        (pd.Timedelta(hours=-1), timedelta(hours=-1)),
        (pd.Timedelta(1), pa.MonthDayNano([0, 0, 1])),
        (np.bool_(True), True),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.float64(0.1), 0.1),
        (np.str_("a"), "a"),
        (np.datetime64("NaT", "ns"), None),
        (np.datetime64("2020-01-02"), date(2020, 1, 2)),
        (np.datetime64("2020-01-02", "ns"), datetime(2020, 1, 2)),
        (np.timedelta64(1000, "ns"), timedelta(microseconds=1)),
        (np.array([[1], [2]]), [[1], [2]]),
        (pa.scalar(time(1)), time(1)),
        (type("Id", (UUID,), {})(int=1), UUID(int=1)),
    ],
)
def test_subclasses_and_other_libraries(value, expected):
    (got,) = sent([value])
    assert (type(got), got) == (type(expected), expected)


def test_an_array_is_a_parameter_list():
    assert sent(np.array([1, 2])) == [1, 2]


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ("ab", ProgrammingError, "not str"),
        (b"ab", ProgrammingError, "not bytes"),
        ({1, 2}, ProgrammingError, "not set"),
        (5, ProgrammingError, "not int"),
        ({1: 2}, ProgrammingError, "name"),
        ([1, object()], ProgrammingError, "parameter 2 .* object"),
        ({"a": [1j]}, ProgrammingError, "parameter 'a' .* complex"),
        (["a\ud800"], DataError, "parameter 1 .* lone surrogate at index 1"),
        ([{"\udc00": 1}], DataError, "lone surrogate"),
        ([np.timedelta64(1, "M")], DataError, "parameter 1"),
    ],
)
def test_what_cannot_be_sent(parameters, error, message):
    with pytest.raises(error, match=message):
        encode_parameters(parameters)


def test_a_list_that_holds_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(DataError, match="parameter 1"):
        encode_parameters([loop])


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (None, "1", "1"),
        ("STRING", None, None),
        ("VOID", None, None),
        ("BOOLEAN", "True", True),
        ("boolean", "false", False),
        ("TINYINT", "-128", -128),
        ("FLOAT", "0.1", 0.10000000149011612),
        ("DECIMAL(5, 2)", "1.005", Decimal("1.01")),
        ("DECIMAL", "1.005", Decimal("1.005")),
        ("DATE", "2020-01-02", date(2020, 1, 2)),
        ("TIMESTAMP", "2020-01-02 03:04:05", datetime(2020, 1, 2, 3, 4, 5)),
        (
            "TIMESTAMP",
            "2020-01-02T03:04:05.5Z",
            datetime(2020, 1, 2, 3, 4, 5, 500000, timezone.utc),
        ),
        ("BINARY", "é", b"\xc3\xa9"),
    ],
)
def test_what_other_clients_send(kind, text, expected):
    item = {"name": None, "value": text} | ({"type": kind} if kind else {})
    assert repr(decode_parameters([item])) == repr([expected])


def test_ordinals_give_the_order():
    items = [{"ordinal": 2, "value": "b"}, {"ordinal": 1, "value": "a"}]
    assert decode_parameters(items) == ["a", "b"]


@pytest.mark.parametrize(
    "items",
    [
        {},
        [1],
        [{"name": "a"}, {"ordinal": 1}],
        [{"name": "a"}, {"name": "a"}],
        [{"name": ["a"]}],
        [{"ordinal": 2}],
        [{"ordinal": 1}, {}],
        [{"value": 1}],
        [{"type": ["INT"]}],
        [{"type": "ARRAY"}],
        [{"type": "DECIMAL(39,0)", "value": "1"}],
    ],
)
def test_malformed_lists(items):
    with pytest.raises(ProgrammingError):
        decode_parameters(items)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("INT", "x"),
        ("TINYINT", "128"),
        ("BOOLEAN", "maybe"),
        ("DECIMAL(3,2)", "10"),
        ("FLOAT", "1e39"),
        ("DATE", "2020-02-30"),
        ("STRING", "\ud800"),
        ("BASE64", "!"),
        ("MONTH_DAY_NANO", "1 2"),
        ("LIST", ""),
        ("LIST", "[1]"),
        ("LIST", '[["STRING", 1]]'),
        ("LIST", "[" * 100_000),
        ("DICT", '[["INT", "1"]]'),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_malformed_values(kind, text):
    with pytest.raises(DataError, match="parameter 'a' is not a valid"):
        decode_parameters([{"name": "a", "type": kind, "value": text}])
