"""The choice of the Arrow type for a column: one that engines read and that fits every batch."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from ...arrow.sql_types import MAX_DECIMAL_DIGITS
from ...errors import NotSupportedError
from .casts import LossyConversion, is_bytes, is_list, is_number, is_text

_PLAINER = {
    pa.string_view(): pa.large_string(),  # a slice of a view or a dictionary carries all its data
    pa.binary_view(): pa.large_binary(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.duration("ns"): pa.duration("us"),  # SQL has microseconds, and the cast refuses the rest
}
_EXTENSIONS = ("arrow.uuid", "arrow.json", "arrow.bool8", "arrow.fixed_shape_tensor")
_UNITS = ["s", "ms", "us", "ns"]
_INTEGERS = [pa.int16(), pa.int32(), pa.int64()]
EMPTY_MAP = pa.map_(pa.string(), pa.null())  # the type of dicts that are all empty


def plain(kind: pa.DataType, column: str) -> pa.DataType:
    """Return an equivalent type that every engine reads, with no dictionary, view or the like."""
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name in _EXTENSIONS:
            return kind
        raise _no_sql_type(column, kind)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain(kind.value_type, column)
    if pa.types.is_decimal(kind):
        if kind.precision > MAX_DECIMAL_DIGITS or not 0 <= kind.scale <= kind.precision:
            raise _no_sql_type(column, kind)
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_struct(kind) and not kind.num_fields:
        return EMPTY_MAP
    return _PLAINER.get(kind) or _with_children(kind, lambda child: plain(child, column))


def declarable(kind: pa.DataType) -> pa.DataType:
    """Return the type for a new table's column. The NULL type becomes text, to hold values."""
    if pa.types.is_struct(kind) and len({f.name.lower() for f in kind}) < kind.num_fields:
        raise LossyConversion(f"SQL cannot tell apart the fields of {kind}")
    return pa.string() if pa.types.is_null(kind) else _with_children(kind, declarable)


def _with_children(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    def child(field: pa.Field) -> pa.Field:
        return field.with_type(change(field.type))

    if pa.types.is_struct(kind):
        return pa.struct(map(child, kind))
    if pa.types.is_map(kind):
        return pa.map_(child(kind.key_field), child(kind.item_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(child(kind.value_field))
    if is_list(kind):
        return pa.list_(child(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def _no_sql_type(column: str, kind: pa.DataType) -> NotSupportedError:
    return NotSupportedError(
        f"column {column!r} has the type {kind}, which SQL lacks; convert it first",
        sqlstate="0A000",
    )


def wider(first: pa.DataType, second: pa.DataType, target: pa.DataType | None) -> pa.DataType:
    """Return a type for the values of both types. `casts.exact` must still check each value.

    `target` is the type in the table, or None for a new table. Numbers are widened only for a new
    table: otherwise the engine could convert them differently, such as 1 to the text 1.0.
    """
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second

    def both(test: Callable[[pa.DataType], bool]) -> bool:
        return test(first) and test(second)

    if both(is_text):
        return first
    if both(is_bytes):
        return pa.large_binary() if pa.types.is_fixed_size_binary(first) else first
    if both(is_list):
        inner = target.value_type if target is not None and is_list(target) else target
        item = wider(first.value_type, second.value_type, inner)
        return pa.large_list(item) if pa.types.is_large_list(first) else pa.list_(item)
    if both(pa.types.is_map):
        key = item = target
        if target is not None and pa.types.is_map(target):
            key, item = target.key_type, target.item_type
        if EMPTY_MAP in (first, second) and first.key_type != second.key_type:
            return second if first == EMPTY_MAP else first
        key = wider(first.key_type, second.key_type, key)
        return pa.map_(key, wider(first.item_type, second.item_type, item))
    if both(pa.types.is_struct) and (target is None or pa.types.is_struct(target)):
        return _wider_struct(first, second, target)
    if both(pa.types.is_timestamp):
        if (first.tz is None) != (second.tz is None):
            raise LossyConversion("it mixes values with and without a time zone")
        return pa.timestamp(max(first.unit, second.unit, key=_UNITS.index), first.tz)
    if both(pa.types.is_time) or both(pa.types.is_duration):
        return max(first, second, key=lambda kind: _UNITS.index(kind.unit))
    if target is None:
        if both(is_number):
            return _wider_number(first, second)
        if both(lambda kind: pa.types.is_struct(kind) or kind == EMPTY_MAP):
            return second if first == EMPTY_MAP else first
    elif _is_read_from_text(target):
        other = second if is_text(first) else first
        if (is_text(first) or is_text(second)) and _is_read_from_text(other):
            return pa.large_string()
    raise LossyConversion(f"it mixes {first} and {second}")


def _is_read_from_text(kind: pa.DataType) -> bool:
    tests = (pa.types.is_boolean, pa.types.is_date, pa.types.is_timestamp, pa.types.is_time)
    return is_number(kind) or any(test(kind) for test in tests)


def _wider_struct(
    first: pa.StructType, second: pa.StructType, target: pa.StructType | None
) -> pa.DataType:
    members = {field.name: field.type for field in first}
    for field in second:
        inner = None if target is None else target.field(field.name).type
        members[field.name] = wider(members.get(field.name, pa.null()), field.type, inner)
    return pa.struct(members)


def _wider_number(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    kinds = (first, second)
    if any(map(pa.types.is_floating, kinds)):
        if any(map(pa.types.is_decimal, kinds)):
            raise LossyConversion("it mixes floats and decimals")
        return pa.float64()
    if all(map(pa.types.is_integer, kinds)):
        if pa.types.is_signed_integer(first) == pa.types.is_signed_integer(second):
            return max(kinds, key=lambda kind: kind.bit_width)
        bits = max(kind.bit_width + pa.types.is_unsigned_integer(kind) for kind in kinds)
        return next((kind for kind in _INTEGERS if kind.bit_width >= bits), pa.decimal128(20, 0))
    decimals = [kind if pa.types.is_decimal(kind) else pa.decimal128(20, 0) for kind in kinds]
    scale = max(kind.scale for kind in decimals)
    whole = max(kind.precision - kind.scale for kind in decimals)
    return pa.decimal128(min(whole + scale, MAX_DECIMAL_DIGITS), scale)
