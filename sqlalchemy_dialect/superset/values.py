"""The conversion to text of the values that Superset would lose or garble.

Superset infers an Arrow type for each column from its Python values. That fails on integers beyond
64 bits, drops the offset of a time, and shows a struct as Python source.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

Row = tuple[Any, ...]  # a row, as the driver gives it

_PLAIN = {bool, float, Decimal, str, bytes, date, datetime, timedelta}


def with_lossless_values(rows: list[Row]) -> list[Row]:
    """Return the rows, with text in the columns whose values Superset cannot keep."""
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    lossy = [index for index, values in enumerate(columns) if not _is_lossless(values)]
    for index in lossy:
        columns[index] = [None if value is None else _text(value) for value in columns[index]]
    return list(zip(*columns, strict=True)) if lossy else rows


def _is_lossless(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        return all(value is None or -(2**63) <= value < 2**63 for value in values)
    if kinds == {time}:
        return all(value is None or value.tzinfo is None for value in values)
    return len(kinds) <= 1 and kinds <= _PLAIN


def _text(value: object) -> str:
    if isinstance(value, pa.MonthDayNano):
        rest = timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
        return f"{value.months} months" + (f", {rest}" if rest else "")
    if isinstance(value, dict):
        pairs = (f"{_json(_text(key))}: {_json(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    return str(value)


def _json(value: object) -> str:
    # Not one json.dumps, which takes neither a Decimal as a number nor a date as a key.
    if isinstance(value, dict | list | tuple | Decimal) and not isinstance(value, pa.MonthDayNano):
        return _text(value)
    is_native = value is None or isinstance(value, int | float)
    return json.dumps(value if is_native else _text(value), ensure_ascii=False)
