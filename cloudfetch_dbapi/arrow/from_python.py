"""Conversion of `executemany` parameters to Arrow columns, where that changes no value."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa

from .sql_types import MAX_DECIMAL_DIGITS, decimal_shape, typed_field

_ARROW_TYPES = {
    bool: pa.bool_(),
    float: pa.float64(),
    str: pa.large_string(),
    bytes: pa.large_binary(),
    date: pa.date32(),
}


def exact_table(columns: Sequence[Sequence[Any]]) -> pa.Table | None:
    """Return the values as a table with the columns c0, c1 and so on.

    Return None if no Arrow type holds a column's values unchanged. The caller must then bind the
    rows one at a time.
    """
    arrays, fields = [], []
    for index, values in enumerate(columns):
        try:
            array = _array(values)
        except (OverflowError, UnicodeError, pa.ArrowInvalid):
            return None
        if array is None:
            return None
        name, is_uuid = f"c{index}", array.type == pa.string()  # other text is a large_string
        fields.append(typed_field(name, array.type, "UUID") if is_uuid else (name, array.type))
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _array(values: Sequence[Any]) -> pa.Array | None:
    """Return an array whose type each value would also have as a single parameter, or None."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) != 1:
        return None if kinds else pa.nulls(len(values))
    kind = kinds.pop()
    if kind in _ARROW_TYPES:
        return pa.array(values, _ARROW_TYPES[kind])
    present = [value for value in values if value is not None]
    if kind is int:
        is_small = min(present) >= -(2**31) and max(present) < 2**31
        return pa.array(values, pa.int32() if is_small else pa.int64())
    if kind is UUID:
        return pa.array([value and str(value) for value in values], pa.string())
    if kind is timedelta:
        parts = [
            None if v is None else (0, v.days, v.seconds * 10**9 + v.microseconds * 1000)
            for v in values
        ]
        return pa.array(parts, pa.month_day_nano_interval())
    if kind is datetime and len(naive := {value.utcoffset() is None for value in present}) == 1:
        return pa.array(values, pa.timestamp("us", None if naive.pop() else "UTC"))
    if kind is Decimal and present[0].is_finite() and all(map(present[0].same_quantum, present)):
        precision, scale = decimal_shape(max(map(Decimal.copy_abs, present)))
        if precision <= MAX_DECIMAL_DIGITS:
            return pa.array(values, pa.decimal128(precision, scale))
    return None
