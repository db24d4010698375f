"""Conversion of Arrow arrays of flat (not nested) types to Python values.

Dates, times and decimals are read as integers, because pyarrow's own conversions import pandas,
drop nanoseconds, and turn 24:00 into midnight.
"""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa

from ...arrow.bounds import UnrepresentableValue
from ...arrow.layout import SHORT_INTERVALS
from ...arrow.sql_types import row_form, sql_type

Converter = Callable[[pa.Array], list[Any]]

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=timezone.utc)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_OFFSET = re.compile(r"([+-])(\d\d)(?::?(\d\d))?(?::?(\d\d))?")
_TIME = re.compile(r"(\d\d):(\d\d):(\d\d)(?:\.(\d{1,9}))?(.+)")
TEXT = (pa.string(), pa.large_string(), pa.string_view())


def scalar_converter(field: pa.Field) -> Converter:
    """Return the function that converts arrays of this flat field to lists of values."""
    kind, types = field.type, pa.types
    if parse := text_parser(field):
        return _each(parse)
    if types.is_decimal(kind):
        return _each(_decimal_reader(field), pa.binary(kind.bit_width // 8))
    if row_form(field) == "shortest":
        return _shortest_floats
    if types.is_float16(kind):
        return _each(lambda data: struct.unpack("e", data)[0], pa.binary(2))
    if kind.id in SHORT_INTERVALS:
        return _each(_short_interval)
    if types.is_interval(kind):
        return _each(_interval)
    if types.is_temporal(kind):
        return _each(_temporal_reader(kind), pa.int32() if kind.bit_width == 32 else pa.int64())
    return _as_they_are


def uuid_converter() -> Converter:
    """Return the function that converts arrays of 16-byte values to lists of `UUID`."""
    return _each(lambda data: UUID(bytes=data))


def text_parser(field: pa.Field) -> Callable[[str], object] | None:
    """Return the parser for an SQL type that Arrow carries as text, such as UUID, or None."""
    return _PARSERS.get(sql_type(field) or "") if field.type in TEXT else None


def is_huge_integer(field: pa.Field) -> bool:
    """Tell whether a decimal field holds the raw bits of a HUGEINT or UHUGEINT."""
    return sql_type(field) in ("HUGEINT", "UHUGEINT") and not field.type.scale


def time_zone(name: str) -> tzinfo:
    """Return the time zone for a name or an offset in an Arrow type, or UTC if it is unknown."""
    if name in ("UTC", "Etc/UTC", "Z"):
        return timezone.utc
    try:
        return _fixed_zone(name) if name[0] in "+-" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        # Engines know names, such as PST, that Python does not. The instant is the same in UTC.
        return timezone.utc


def _as_they_are(array: pa.Array) -> list[Any]:
    values: list[Any] = array.to_pylist()
    return values


def _shortest_floats(array: pa.Array) -> list[Any]:
    """Return 32-bit floats as PostgreSQL prints them: 0.1, and not 0.10000000149011612."""
    values: list[Any] = array.cast(pa.string()).cast(pa.float64()).to_pylist()
    for row, value in enumerate(values):
        # Arrow's digits may lie halfway between two large floats, where PostgreSQL prints more.
        if value and abs(value) > 2**24 and _is_halfway(value):
            exact = array[row].as_py()
            longer = (float(f"{exact:.{count}g}") for count in range(1, 10))
            values[row] = next(x for x in longer if _narrowed(x) == exact and not _is_halfway(x))
    return values


def _is_halfway(value: float) -> bool:
    return _narrowed(value * (1 - 1e-15)) != _narrowed(value * (1 + 1e-15))


def _narrowed(value: float) -> float:
    return ctypes.c_float(value).value


def _each(read: Callable[[Any], object], stored_as: pa.DataType | None = None) -> Converter:
    def convert(array: pa.Array) -> list[Any]:
        values = (array if stored_as is None else array.view(stored_as)).to_pylist()
        try:
            return [None if value is None else read(value) for value in values]
        except (ArithmeticError, ValueError) as error:
            what = "an infinite or out-of-range" if pa.types.is_temporal(array.type) else "a bad"
            raise UnrepresentableValue(
                f"{what} value, which Python cannot hold ({error})"
            ) from None

    return convert


def _decimal_reader(field: pa.Field) -> Callable[[bytes], object]:
    if is_huge_integer(field):
        return partial(int.from_bytes, byteorder="little", signed=sql_type(field) == "HUGEINT")
    exponent = -field.type.scale
    # Only the constructor ignores the precision of the thread's decimal context.
    return lambda data: Decimal(f"{int.from_bytes(data, 'little', signed=True)}E{exponent}")


def _temporal_reader(kind: pa.DataType) -> Callable[[int], object]:
    if pa.types.is_date(kind):
        return _date if kind.bit_width == 32 else _date_of_milliseconds
    unit = _NANOSECONDS[kind.unit]
    if pa.types.is_time(kind):
        return lambda count: _time(count * unit)
    if pa.types.is_duration(kind):
        return lambda count: _elapsed(count * unit)
    if not kind.tz:
        return lambda count: _EPOCH + _elapsed(count * unit)
    zone = time_zone(kind.tz)
    return lambda count: (_EPOCH_UTC + _elapsed(count * unit)).astimezone(zone)


def _elapsed(nanoseconds: int) -> timedelta:
    if nanoseconds % 1000:
        raise UnrepresentableValue(
            "a value with nanoseconds, or an infinite one, which Python cannot hold"
        )
    return _MICROSECOND * (nanoseconds // 1000)


def _date(days: int) -> date:
    return date.fromordinal(_EPOCH_DAY + days)


def _date_of_milliseconds(count: int) -> date:
    days, rest = divmod(count, 86_400_000)
    if rest:
        raise UnrepresentableValue("a date with a time of day, which Python cannot hold")
    return _date(days)


def _time(nanoseconds: int) -> time:
    if not 0 <= nanoseconds < 86_400 * 10**9:
        raise UnrepresentableValue(
            "the time 24:00:00, or one outside the day, which Python cannot hold"
        )
    return (_EPOCH + _elapsed(nanoseconds)).time()


def _interval(value: pa.MonthDayNano) -> object:
    return value if value.months else timedelta(value.days) + _elapsed(value.nanoseconds)


def _short_interval(data: bytes) -> object:
    if len(data) == 4:
        return _interval(pa.MonthDayNano((*struct.unpack("i", data), 0, 0)))
    days, milliseconds = struct.unpack("ii", data)
    return timedelta(days=days, milliseconds=milliseconds)


def _fixed_zone(text: str) -> tzinfo:
    if not (match := _OFFSET.fullmatch(text)):
        raise ValueError("not an offset from UTC")
    sign, hours, minutes, seconds = match.groups("0")
    offset = timedelta(hours=int(hours), minutes=int(minutes), seconds=int(seconds))
    return timezone(-offset if sign == "-" else offset)


def _time_with_zone(text: str) -> time:
    if not (match := _TIME.fullmatch(text)):
        raise ValueError("not a time with an offset")
    hour, minute, second, fraction, offset = match.groups("")
    seconds = int(hour) * 3600 + int(minute) * 60 + int(second)
    return _time(seconds * 10**9 + int(fraction.ljust(9, "0"))).replace(tzinfo=_fixed_zone(offset))


_PARSERS: dict[str, Callable[[str], object]] = {
    "BIGNUM": lambda text: int(Decimal(text)),  # int() refuses text of more than 4,300 digits
    "TIME WITH TIME ZONE": _time_with_zone,
    "UUID": UUID,
}
