"""The decoder in Python, for installs with no compiler. decoder.c must agree with it."""

from __future__ import annotations

import struct
import uuid
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from .plan import Format, Plan, Problem, Undecodable

# PostgreSQL counts from the year 2000, and Arrow from 1970.
_EPOCH_DAYS = 10_957
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400 * 10**6
_MAX_DIMENSIONS = 6
_SIGNS = {0: "", 0x4000: "-"}
_NOT_FINITE = {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}
_EMPTY, _LOWER_INCLUDED, _UPPER_INCLUDED, _NO_LOWER, _NO_UPPER = 1, 2, 4, 8, 16
# Floats are moved as integers, which keeps every bit of a NaN.
_INTEGERS = {Format.FIXED2: pa.int16(), Format.FIXED4: pa.int32(), Format.FIXED8: pa.int64()}


class PythonDecoder:
    """A decoder of rows of binary values, which collects them until they are taken as arrays."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._plans = plans
        self._rows: list[list[Any]] = []

    def append(self, row: list[bytes | None]) -> None:
        """Decode one row, or raise `Undecodable`."""
        values: list[Any] = []
        try:
            for plan, data in zip(self._plans, row, strict=True):
                values.append(_decode(plan, data))
        except _Refused as refused:
            raise Undecodable(len(values), refused.args[0]) from None
        except struct.error:
            raise Undecodable(len(values), Problem.DAMAGED) from None
        self._rows.append(values)

    def take(self) -> tuple[int, list[pa.Array]]:
        """Return the number of rows since the last call, and an array for each column."""
        rows, self._rows = self._rows, []
        return len(rows), [
            pa.array([row[index] for row in rows], _built_as(plan)).view(plan.type)
            for index, plan in enumerate(self._plans)
        ]


class _Refused(Exception):
    """A value has a `Problem`."""


def _require(condition: object, problem: Problem = Problem.DAMAGED) -> None:
    if not condition:
        raise _Refused(problem)


def _built_as(plan: Plan) -> pa.DataType:
    """Return a type with the plan's layout, whose values pyarrow takes without any check."""
    children = list(map(_built_as, plan.children))
    if pa.types.is_struct(plan.type):
        return pa.struct(zip((member.name for member in plan.type), children, strict=True))
    if children:
        return pa.list_(children[0])
    return pa.binary() if plan.type == pa.string() else _INTEGERS.get(plan.format, plan.type)


def _decode(plan: Plan, data: bytes | None) -> Any:
    return None if data is None else _DECODERS[plan.format](plan, data)


def _time(count: int, bits: int, scale: int, epoch: int) -> int:
    limit = 2 ** (bits - 1)
    _require(-limit < count < limit - 1, Problem.INFINITE)
    _require(-limit <= (count := count * scale + epoch) < limit, Problem.OUT_OF_RANGE)
    return count


def _interval(plan: Plan, data: bytes) -> tuple[int, int, int]:
    microseconds, days, months = struct.unpack(">qii", data)
    return months, days, _time(microseconds, 64, 1000, 0)


def _numeric(data: bytes) -> tuple[str, str, str, int]:
    """Return a NUMERIC's sign, its digits before and after the point, and its scale."""
    count, weight, sign, scale = struct.unpack_from(">HhHH", data)
    digits = struct.unpack(f">{count}H", data[8:])  # of base 10,000
    if sign in _NOT_FINITE:
        return _NOT_FINITE[sign], "", "", 0
    _require(sign in _SIGNS and (not digits or (digits[0] and digits[-1] and max(digits) < 10**4)))
    text, point = "".join(f"{digit:04}" for digit in digits), 4 * (weight + 1)
    text = ("0" * -point + text).ljust(point := max(point, 0), "0")
    return _SIGNS[sign], text[:point].lstrip("0") or "0", text[point:], scale


def _numeric_text(plan: Plan, data: bytes) -> bytes:
    sign, whole, fraction, scale = _numeric(data)
    return (sign + whole + (f".{fraction[:scale].ljust(scale, '0')}" if scale else "")).encode()


def _decimal(plan: Plan, data: bytes) -> Decimal:
    sign, whole, fraction, _ = _numeric(data)
    _require(whole, Problem.NOT_FINITE)
    precision, scale, fraction = plan.type.precision, plan.type.scale, fraction.rstrip("0")
    fits = len(whole.lstrip("0")) <= precision - scale and len(fraction) <= scale
    _require(fits, Problem.OUT_OF_RANGE)
    return Decimal(f"{sign}{whole}.{fraction.ljust(scale, '0')}")


def _jsonb(plan: Plan, data: bytes) -> bytes:
    _require(data[:1] == b"\x01")  # the version of the format
    return data[1:]


class _Input:
    """The part of a nested value that has not been read yet."""

    def __init__(self, data: bytes, start: int = 0) -> None:
        self._data, self._at = data, start

    @property
    def left(self) -> int:
        return len(self._data) - self._at

    def integer(self) -> int:
        value: int = struct.unpack_from(">i", self._data, self._at)[0]
        self._at += 4
        return value

    def member(self, plan: Plan, *, may_be_null: bool = False) -> Any:
        """Decode a member that its length precedes."""
        if (size := self.integer()) == -1 and may_be_null:
            return None
        _require(0 <= size <= self.left)
        self._at += size
        return _decode(plan, self._data[self._at - size : self._at])


def _array(plan: Plan, data: bytes) -> tuple[list[int], list[Any]]:
    rest = _Input(data)
    count, _has_null, _item_type = rest.integer(), rest.integer(), rest.integer()
    _require(0 <= count <= _MAX_DIMENSIONS)
    dimensions, total = [], min(count, 1)
    for _ in range(count):
        size, _first_index = rest.integer(), rest.integer()
        _require(size >= 1 and (total := total * size) <= rest.left // 4)
        dimensions.append(size)
    item = plan.children[1].children[0]
    items = [rest.member(item, may_be_null=True) for _ in range(total)]
    _require(not rest.left)
    return dimensions, items


def _range(plan: Plan, data: bytes) -> tuple[Any, ...]:
    (flags,), rest = struct.unpack_from("B", data), _Input(data, 1)
    bounds = [
        None if flags & (_EMPTY | absent) else rest.member(plan.children[0])
        for absent in (_NO_LOWER, _NO_UPPER)
    ]
    _require(not rest.left)
    return *bounds, *(bool(flags & flag) for flag in (_LOWER_INCLUDED, _UPPER_INCLUDED, _EMPTY))


def _multirange(plan: Plan, data: bytes) -> list[Any]:
    rest = _Input(data)
    _require((count := rest.integer()) >= 0)
    ranges = [rest.member(plan.children[0]) for _ in range(count)]
    _require(not rest.left)
    return ranges


def _one(layout: str, data: bytes) -> Any:
    return struct.unpack(layout, data)[0]


_DECODERS: dict[Format, Callable[[Plan, bytes], Any]] = {
    Format.BOOLEAN: lambda _, data: _one("?", data),
    Format.FIXED2: lambda _, data: _one(">h", data),
    Format.FIXED4: lambda _, data: _one(">i", data),
    Format.FIXED8: lambda _, data: _one(">q", data),
    Format.DATE: lambda _, data: _time(_one(">i", data), 32, 1, _EPOCH_DAYS),
    Format.TIMESTAMP: lambda _, data: _time(_one(">q", data), 64, 1, _EPOCH_MICROSECONDS),
    Format.INTERVAL: _interval,
    Format.DECIMAL: _decimal,
    Format.NUMERIC_TEXT: _numeric_text,
    Format.BYTES: lambda _, data: data,
    Format.JSONB: _jsonb,
    Format.UUID: lambda _, data: str(uuid.UUID(bytes=_one("16s", data))).encode(),
    Format.ARRAY: _array,
    Format.RANGE: _range,
    Format.MULTIRANGE: _multirange,
}
