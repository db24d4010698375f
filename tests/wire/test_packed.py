"""The packed form of parameters gives an engine the same values as the usual form."""

import json
from datetime import timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudfetch_dbapi.errors import ProgrammingError
from cloudfetch_dbapi.wire.packed import pack, unpack

from .test_parameters import sent

VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.decimals(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, timezone(timedelta(hours=-3, seconds=1))])),
    st.times(),
    st.binary(),
    st.lists(st.integers()),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=6))
def test_it_gives_what_the_usual_form_gives(pairs):
    rows = pairs * 50
    for sets in (rows, [sum(rows, ())], [{"a": a, "b": b} for a, b in rows]):
        received = unpack(json.loads(json.dumps(pack(sets), allow_nan=False)))
        assert repr(received) == repr(list(map(sent, sets)))


def test_names_may_come_in_any_order():
    sets = [{"a": 1, "b": 2}, {"b": 3, "a": 4}] * 50
    assert unpack(pack(sets)) == sets


@pytest.mark.parametrize(
    ("usual", "last"),
    [
        ((1,), (1, 2)),
        ((1,), {"a": 1}),
        ((1,), "a"),
        ((1,), (object(),)),
        (("a",), ("\ud800",)),
        ({"a": 1}, {"b": 1}),
        ({1: 1}, {1: 1}),
    ],
    ids=range(7),
)
def test_anything_unusual_is_left_to_the_usual_form(usual, last):
    assert pack([*[usual] * 100, last]) is None


@pytest.mark.parametrize(
    "change",
    [
        {"width": 0},
        {"width": 3},
        {"width": 1.0},
        {"width": None},
        {"names": ["a", "a"]},
        {"names": ["a", "b", "b"]},
        {"names": "ab"},
        {"order": [0]},
        {"order": [0, 1]},
        {"order": [0, []]},
        {"groups": [7]},
        {"groups": [{"type": "date", "values": ["x", "y"]}]},
        {"groups": [{"type": "decimal", "values": ["x", "y"]}]},
        {"groups": [{"type": "integer", "values": [1, [2]]}]},
        {"groups": [{"type": "string", "values": ["\ud800", ""]}]},
        {"groups": [{"type": "other", "values": [1, 2]}]},
        {"groups": [{"type": "unknown", "values": [1, 2]}]},
    ],
    ids=ascii,
)
def test_a_malformed_form_is_refused(change):
    packed = {"width": 2, "groups": [{"type": "integer", "values": [1, 2]}], "order": [0, 0]}
    assert unpack(packed) == [[1, 2]]
    with pytest.raises(ProgrammingError):
        unpack(packed | change)
