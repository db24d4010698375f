"""The exact text of each flat type. NULL stays NULL."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...convert.rows.scalars import SHORT_INTERVALS, Unfit, scalar_converter
from .strings import TEXT, concat, found

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_BYTE_ESCAPES = {
    byte: f"\\x{byte:02X}" for byte in range(256) if not 32 <= byte < 127 or chr(byte) in "\\'\""
}
_NO_FRACTION = {"ms": ".000", "us": ".000000", "ns": ".000000000"}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def scalar_text(array: pa.Array) -> pa.Array:
    kind, types = array.type, pa.types
    if kind.id in SHORT_INTERVALS:
        read = scalar_converter(pa.field("", kind))
        return _each(_short_interval, read(array.view(pa.binary(kind.bit_width // 8))))
    if types.is_interval(kind):
        return _each(lambda value: _interval(*value), array.to_pylist())
    if types.is_duration(kind):
        counts = array.cast(pa.int64()).to_pylist()
        return _each(lambda count: _clock(count * _NANOSECONDS[kind.unit]), counts)
    if types.is_temporal(kind):
        return _temporal(array)
    if types.is_decimal(kind):
        return _decimal(array)
    if kind in _BINARY or types.is_fixed_size_binary(kind):
        return _each(
            lambda data: data.decode("latin-1").translate(_BYTE_ESCAPES), array.to_pylist()
        )
    return _float(array) if types.is_floating(kind) else array.cast(TEXT)


def _each(write: Callable[[Any], str], values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else write(value) for value in values], TEXT)


def _float(array: pa.Array) -> pa.Array:
    """Arrow writes 1.0 as 1, and a reader would take that, or -0, for an integer."""
    texts = (array.cast(pa.float32()) if array.type == pa.float16() else array).cast(TEXT)
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return pc.if_else(is_whole, concat(texts, ".0"), texts) if is_whole.true_count else texts


def _decimal(array: pa.Array) -> pa.Array:
    texts = array.cast(TEXT)
    if found(texts, "E"):  # Arrow writes small values, and zero, as 1E-8
        return _each(lambda text: f"{Decimal(text):f}", texts.to_pylist())
    return texts


def _temporal(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        return concat(_temporal(array.view(pa.timestamp(kind.unit))), "+00:00")
    texts = array.cast(TEXT)
    if found(texts, "<"):  # Arrow writes "<value out of range>"
        raise Unfit("a year beyond 32,767, which cannot be written")
    if zeros := _NO_FRACTION.get(getattr(kind, "unit", "")):
        return pc.replace_substring(texts, zeros, "")
    return texts


def _short_interval(value: Any) -> str:
    if isinstance(value, timedelta):
        return _interval(0, 0, value // timedelta(microseconds=1) * 1000)
    return _interval(*value)


def _interval(months: int, days: int, nanoseconds: int) -> str:
    counts = [f"{count} {unit}" for count, unit in [(months, "months"), (days, "days")] if count]
    return " ".join([*counts, _clock(nanoseconds)] if nanoseconds or not counts else counts)


def _clock(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (nanoseconds < 0) + text + f".{fraction:09}".rstrip(".0")
