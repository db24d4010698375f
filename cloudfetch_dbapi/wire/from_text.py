"""Parsing of the Statement API's text values into typed Arrow arrays."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

import pyarrow as pa

from ..arrow.bounds import unrepresentable_error
from ..arrow.sql_types import sql_type
from .column_types import holds_months

_SECOND = 10**6
_MONTHS = {"YEAR": 12, "MONTH": 1}
_MICROSECONDS = {
    "DAY": 86_400 * _SECOND,
    "HOUR": 3600 * _SECOND,
    "MINUTE": 60 * _SECOND,
    "SECOND": _SECOND,
}
_LITERAL = re.compile(r"INTERVAL '(.*)' (\w+)(?: TO \w+)?")
_AMOUNT = re.compile(r"(-?\d+(?:\.\d+)?) (YEAR|MONTH|DAY|HOUR|MINUTE|SECOND)S? ?")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError
    return members


# Numbers stay text, so that none loses a digit on its way through a float.
_JSON = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=str, parse_int=str, parse_constant=str
)


def from_text(field: pa.Field, texts: Sequence[str | None]) -> pa.Array:
    """Parse one column's values. A nested value is JSON, whose numbers may be in quotes."""
    try:
        return _array(field, texts)
    except (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError):
        raise unrepresentable_error(field, f"text that is no {sql_type(field)}") from None


def _array(field: pa.Field, values: Sequence[Any]) -> pa.Array:
    kind, types = field.type, pa.types
    if types.is_nested(kind):
        return _nested(kind, [_JSON.decode(v) if isinstance(v, str) else v for v in values])
    if read := _reader(field):
        return pa.array([None if text is None else read(text) for text in values], kind)
    if types.is_time(kind):
        moments = [text and f"1970-01-01T{text}" for text in values]
        return pa.array(moments, pa.string()).cast(pa.timestamp("us")).cast(kind)
    return pa.array(values, pa.string()).cast(kind)


def _reader(field: pa.Field) -> Callable[[str], object] | None:
    kind, types = field.type, pa.types
    if holds_months(field):
        return lambda text: _ansi_interval(text, _MONTHS)
    if types.is_duration(kind):
        return lambda text: _ansi_interval(text, _MICROSECONDS)
    if types.is_interval(kind):
        return _calendar_interval
    if types.is_binary(kind):
        return lambda text: base64.b64decode(text, validate=True)
    return str if types.is_null(kind) else None


def _nested(kind: pa.DataType, values: list[Any]) -> pa.Array:
    present = [value for value in values if value is not None]
    if not all(type(value) is (list if pa.types.is_list(kind) else dict) for value in present):
        raise TypeError
    if isinstance(kind, pa.StructType):
        return _structs(kind, values)
    ends = accumulate((len(value or ()) for value in values), initial=0)
    # A null offset makes a null row.
    offsets = pa.array(
        [None if value is None else end for value, end in zip([*values, ()], ends, strict=True)],
        pa.int32(),
    )
    items = [item for value in present for item in value]
    if isinstance(kind, pa.ListType):
        return pa.ListArray.from_arrays(offsets, _inner(kind.value_field, items), kind)
    paired = _inner(kind.item_field, [item for value in present for item in value.values()])
    return pa.MapArray.from_arrays(offsets, _inner(kind.key_field, items), paired, kind)


def _structs(kind: pa.StructType, values: list[Any]) -> pa.Array:
    if {name for value in values for name in value or ()} - {member.name for member in kind}:
        raise ValueError
    members = [_inner(m, [(value or {}).get(m.name) for value in values]) for m in kind]
    nulls = pa.array([value is None for value in values], pa.bool_())
    return pa.StructArray.from_arrays(members, fields=list(kind), mask=nulls)


def _inner(field: pa.Field, values: list[Any]) -> pa.Array:
    return _array(field, [json.dumps(v) if type(v) is bool else v for v in values])


def _ansi_interval(text: str, units: dict[str, int]) -> int:
    """Read `INTERVAL '27:15' HOUR TO MINUTE`, or the bare `1 03:15:00` with every field."""
    names = list(units)
    if literal := _LITERAL.fullmatch(text):
        text, names = literal[1], names[names.index(literal[2]) :]
    amounts = re.split(r"[- :]", text.removeprefix("-"))
    if literal:
        names = names[: len(amounts)]
    total = sum(Fraction(amount) * units[name] for amount, name in zip(amounts, names, strict=True))
    return _whole(-total if text.startswith("-") else total)


def _calendar_interval(text: str) -> tuple[int, int, int]:
    """Read `1 years 2 months 3 days 4.5 seconds`."""
    if _AMOUNT.sub("", text.upper()):
        raise ValueError
    amounts = {unit: Fraction(amount) for amount, unit in _AMOUNT.findall(text.upper())}
    days = _whole(amounts.pop("DAY", 0))
    months = sum(amounts.get(unit, 0) * size for unit, size in _MONTHS.items())
    rest = sum(amounts.get(unit, 0) * size for unit, size in _MICROSECONDS.items())
    return _whole(months), days, _whole(rest * 1000)


def _whole(number: Fraction | int) -> int:
    if number.denominator != 1:
        raise ValueError
    return number.numerator
