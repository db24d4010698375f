"""Preparing Arrow values for a column of an existing table, so that storing them changes none.

Values get the column's own type where Arrow can convert them. The others, such as text for a date,
are left to the engine, after a check for whatever it would round or drop.
"""

from __future__ import annotations

import math
import warnings
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.sql_types import holds_json, sql_type
from ...wire.json_text import to_json
from . import casts, nested_text
from .casts import LossyConversion, exact, is_bytes, is_list, is_number, is_text, refuse
from .widening import wider

# A time with an offset or the name of a zone, other than UTC's.
OTHER_ZONE = r"(?i):[\d.]+(\s*(utc|gmt)?[+-][0:]*[1-9]|\s+(?:[a-z_]+/|[a-z]{1,2}[sde]t\b))"
_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
# DuckDB escapes these when it casts between text and bytes. Spark's cast is plain UTF-8.
_ESCAPED_IN_TEXT = r"""[^ -~]|[\\'"]"""
_ESCAPED_IN_BYTES = r"[^\x00-\x7f]|\\"


def holds_text(target: pa.Field) -> bool:
    """Tell whether the column's values are text as they stand, unlike JSON or VARIANT."""
    is_textual = is_text(target.type) or pa.types.is_dictionary(target.type)
    return is_textual and not holds_json(target) and sql_type(target) != "VARIANT"


def prepare(array: pa.Array, target: pa.Field) -> pa.Array:
    """Return values of a `widening.plain` type in the form in which they are sent."""
    given, kind = array.type, target.type
    if pa.types.is_null(given):
        return pa.nulls(len(array), kind) if is_number(kind) or is_text(kind) else array
    if isinstance(given, pa.BaseExtensionType):
        is_plain = given.extension_name in ("arrow.json", "arrow.fixed_shape_tensor")
        return prepare(array.storage, target) if is_plain and not is_text(kind) else array
    if is_text(given):
        return _prepare_text(array, target)
    if holds_json(target):
        values = python_values(array)
        return pa.array([None if v is None else to_json(v) for v in values], pa.large_string())
    if holds_text(target):
        return _as_text(array, target)
    if is_list(given) and is_list(kind):
        return casts.with_items(array, lambda items: prepare(items, kind.value_field))
    if pa.types.is_struct(kind) and (pa.types.is_struct(given) or pa.types.is_map(given)):
        return _prepare_struct(array, target)
    if pa.types.is_map(kind) and (pa.types.is_struct(given) or pa.types.is_map(given)):
        return _prepare_map(array, kind)
    return array if given == kind else _prepare_flat(array, kind)


def _prepare_flat(array: pa.Array, kind: pa.DataType) -> pa.Array:
    given, types = array.type, pa.types
    if types.is_boolean(given) and is_number(kind):
        return exact(array.cast(pa.int8()), kind)
    if is_number(given) and types.is_boolean(kind):
        numbers = exact(array, pa.int64())
        refuse(array, pc.invert(pc.is_in(numbers, pa.array([0, 1, None]))), "booleans")
        return numbers.cast(kind)
    if given == pa.float64() and kind == pa.float32():
        return _single_precision(array)
    if given == pa.float64() and types.is_decimal(kind):
        return exact(_without_float_error(array, kind.scale), kind)
    if is_number(given) and is_number(kind):
        return exact(array, kind)
    if types.is_timestamp(kind) and (types.is_timestamp(given) or types.is_date(given)):
        # The engine knows the session's zone, so it is the one to add or remove a zone.
        return exact(array, pa.timestamp(kind.unit, getattr(given, "tz", None)))
    if types.is_timestamp(given) and types.is_date(kind):
        local = pc.local_timestamp(array) if given.tz else array
        days = local.cast(pa.date32())
        refuse(array, pc.not_equal(days.cast(local.type), local), "dates")
        return days
    if types.is_time(kind) and types.is_timestamp(given):
        refuse(array, array.is_valid(), "times of day")
    if types.is_time(kind) and types.is_time(given):
        return exact(array, kind)
    return array


def _single_precision(array: pa.Array) -> pa.Array:
    """Return the nearest 32-bit floats, with a warning if one prints differently.

    Few fractions are exact in a FLOAT, so whoever declares one expects that. A whole number that
    changes may be an identifier, and is refused, as is a number beyond the type's range.
    """
    result = array.cast(pa.float32())
    is_inexact = pc.and_(pc.not_equal(result.cast(array.type), array), pc.is_finite(array))
    inexact, printed = array.filter(is_inexact), result.filter(is_inexact).cast(pa.string())
    rounded = inexact.filter(pc.not_equal(printed.cast(array.type), inexact))
    if len(rounded):
        vanishes = pc.equal(rounded.cast(pa.float32()), 0)
        refuse(rounded, pc.or_(pc.equal(rounded, pc.trunc(rounded)), vanishes), "32-bit floats")
        warnings.warn(
            "a load rounds 64-bit floats to the 32 bits of a FLOAT column; make the column a "
            "DOUBLE to keep every digit, or convert the data to float32 first",
            stacklevel=1,  # so that Python shows it once, and not for each batch
        )
    return result


def _without_float_error(array: pa.Array, scale: int) -> pa.Array:
    """Round floats that miss `scale` decimal places only past their 15th digit, as 1.1 * 3 does."""
    if scale > 22:  # a float cannot hold such a power of ten
        return array
    factor = 10.0**scale
    rounded = pc.divide(pc.round(pc.multiply(array, factor)), factor)
    # In a very large number, the 15th digit is one that the column would keep.
    tolerance = pc.min_element_wise(pc.multiply(pc.abs(array), 1e-15), 0.001 / factor)
    return pc.if_else(pc.less_equal(pc.abs(pc.subtract(array, rounded)), tolerance), rounded, array)


def _prepare_text(array: pa.Array, target: pa.Field) -> pa.Array:
    """Refuse text that the engine would read, but not keep whole."""

    def refuse_matches(pattern: str, holds: object) -> None:
        refuse(array, pc.match_substring_regex(array, pattern), holds)

    kind, types = target.type, pa.types
    if is_bytes(kind) and sql_type(target) != "GEOMETRY":
        if sql_type(target) != "BINARY":
            refuse_matches(_ESCAPED_IN_BYTES, "bytes")
        return array.cast(pa.large_binary())
    while is_list(kind):  # text such as [1.5, 2]
        kind = kind.value_type
    is_float_list = types.is_floating(kind) and is_list(target.type)
    if types.is_struct(kind) or types.is_map(kind) or is_float_list:
        if (members := nested_text.split(array, target.type)) is not None:
            prepare(members, target)  # only for its checks
    elif types.is_floating(kind):
        _refuse_changed_float_text(array, kind)
    elif types.is_integer(kind) or types.is_decimal(kind) or sql_type(target) == "BIGNUM":
        _refuse_rounded_text(array, getattr(kind, "scale", 0))
    elif types.is_interval(kind):
        refuse_matches(r"(?i)\.\d{6}0*[1-9]\d*\s*(s|$)", "microseconds")
    elif types.is_date(kind):
        refuse_matches(r"\d[ T]+(0*[1-9]\d*:|\d+:[0:.]*[1-9])", "dates")
    elif types.is_timestamp(kind) or types.is_time(kind):
        refuse_matches(rf":\d+\.\d{{{_FRACTION_DIGITS[kind.unit]}}}0*[1-9]", kind)
        if types.is_time(kind):
            refuse_matches(r"\d-\d+-\d", "times of day")
        if not getattr(kind, "tz", None):
            refuse_matches(OTHER_ZONE, "no time zone")
    return array


def _refuse_changed_float_text(array: pa.Array, kind: pa.DataType) -> None:
    """Refuse text for a float that is out of its range, or is a whole number that would change."""
    digits = 16 if kind == pa.float64() else 8
    whole = pc.match_substring_regex(array, rf"^\s*[-+]?\d{{{digits},}}\s*$")
    extreme = pc.match_substring_regex(array, r"^\s*[-+]?(\d+\.?|\d*\.\d+)[eE][-+]?0*[1-9]\d+\s*$")
    texts = pc.utf8_trim_whitespace(array.filter(pc.or_(whole, extreme)))
    floats = texts.cast(pa.float64()).cast(kind)
    for text, stored, printed in zip(
        texts.to_pylist(), floats.to_pylist(), floats.cast(pa.string()).to_pylist(), strict=True
    ):
        number = Decimal(text)
        is_exact = number in (Decimal(stored), Decimal(printed))
        if not is_exact and ("e" not in text.lower() or stored == 0 or math.isinf(stored)):
            refuse(pa.array([text]), pa.array([True]), f"{kind.bit_width}-bit floats")


def _refuse_rounded_text(array: pa.Array, scale: int) -> None:
    holds = f"{scale} decimal places" if scale else "integers"
    suspects = array.filter(pc.match_substring_regex(array, rf"\.\d{{{scale}}}0*[1-9]|\d[eE]-"))
    # An exponent may still make a whole number of one, as in 1.5e3.
    for index, text in enumerate(suspects):
        try:
            _, digits, exponent = Decimal(text.as_py()).as_tuple()
            is_rounded = int(exponent) < -scale and any(digits[int(exponent) + scale :])
        except ArithmeticError:
            is_rounded = True
        if is_rounded:
            refuse(suspects.slice(index, 1), pa.array([True]), holds)


def _as_text(array: pa.Array, target: pa.Field) -> pa.Array:
    given = array.type
    if is_bytes(given) and sql_type(target) != "UUID":
        text = array.cast(pa.large_binary()).cast(pa.large_string())
        if sql_type(target) != "STRING":
            refuse(array, pc.match_substring_regex(text, _ESCAPED_IN_TEXT), "text")
        return text
    if given == pa.float64() or pa.types.is_decimal(given):
        texts = [number_text(value) for value in array.to_pylist()]
        return _prepare_text(pa.array(texts, pa.large_string()), target)
    if pa.types.is_integer(given) or pa.types.is_boolean(given) or pa.types.is_date(given):
        return array.cast(pa.large_string())
    return array


def number_text(value: float | Decimal | None) -> str | None:
    """Return a number as text, with all its digits."""
    if value is None:
        return None
    return format(value, "f") if isinstance(value, Decimal) else repr(value)


def find_member(kind: pa.StructType, name: object) -> int:
    """Return the position of a struct's field, whose name may be in another letter case."""
    names = [field.name for field in kind]
    if name in names:
        return names.index(name)
    folded = [each.lower() for each in names]
    if isinstance(name, str) and name.lower() in folded:
        return folded.index(name.lower())
    raise LossyConversion(f"its struct has no field {name!r}; the fields are {', '.join(names)}")


def _prepare_struct(array: pa.Array, target: pa.Field) -> pa.Array:
    kind = target.type
    if pa.types.is_map(array.type):
        array = exact(array, pa.struct([(field.name, pa.null()) for field in kind]))
    is_tuple = (sql_type(target) or "").startswith("TUPLE")
    if is_tuple and array.type.num_fields != kind.num_fields:
        raise LossyConversion(
            f"it holds tuples of {kind.num_fields}, but the data has {array.type}"
        )
    members: dict[int, pa.Array] = {}
    for position, (field, child) in enumerate(zip(array.type, array.flatten(), strict=True)):
        index = position if is_tuple else find_member(kind, field.name)
        if members.setdefault(index, child) is not child:
            raise LossyConversion(f"the data gives the field {field.name!r} twice")
    absent = pa.nulls(len(array))
    children = [prepare(members.get(index, absent), field) for index, field in enumerate(kind)]
    if [(f.name, f.type) for f in array.type] == [
        (f.name, child.type) for f, child in zip(kind, children, strict=True)
    ]:
        return array
    return casts.struct_array([field.name for field in kind], children, array.is_null())


def _prepare_map(array: pa.Array, kind: pa.MapType) -> pa.Array:
    if pa.types.is_map(array.type):
        offsets, keys, items = casts.map_parts(array)
        items = prepare(items, kind.item_field)
    else:  # each field of a struct is an entry
        present, names = array.drop_null(), [field.name for field in array.type]
        rows, width = len(present), len(names)
        offsets = casts.offsets_of(pc.if_else(array.is_valid(), width, None))
        keys = pa.array(names * rows, pa.string())
        fields = [prepare(child, kind.item_field) for child in present.flatten()]
        order = [field * rows + row for row in range(rows) for field in range(width)]
        items = joined(fields, kind.item_type).take(pa.array(order, pa.int64()))
    return casts.map_array(offsets, prepare(keys, kind.key_field), items)


def joined(arrays: list[pa.Array], target: pa.DataType | None) -> pa.Array:
    """Return the arrays end to end, in a type that holds them all."""
    kind = pa.null()
    for array in arrays:
        kind = wider(kind, array.type, target)
    return pa.concat_arrays([exact(array, kind) for array in arrays])


def python_values(array: pa.Array) -> list[Any]:
    """Return an array's values, with each map as a dict and not as pyarrow's list of pairs."""
    values: list[Any] = array.to_pylist()
    return [_with_dicts(v, array.type) for v in values] if array.type.num_fields else values


def _with_dicts(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_map(kind):
        entries = {key: _with_dicts(item, kind.item_type) for key, item in value}
        if len(entries) < len(value):
            raise LossyConversion("a map has the same key twice")
        return entries
    if pa.types.is_struct(kind):
        return {field.name: _with_dicts(value[field.name], field.type) for field in kind}
    return [_with_dicts(item, kind.value_type) for item in value] if is_list(kind) else value
