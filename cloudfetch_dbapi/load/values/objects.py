"""Conversion of Python objects to an Arrow array, with every value kept.

pyarrow's own conversion picks one type for mixed values and bends the rest to it. Here each Python
type is converted alone, to the type in the table if there is one, and the parts are then joined.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import pyarrow as pa

from ...arrow.sql_types import MAX_DECIMAL_DIGITS, holds_json, sql_type, typed_field
from ...wire.json_text import to_json
from ...wire.parameters import PLAIN_TYPES, plain_value
from . import casts, targets
from .casts import LossyConversion, is_list

_NONE = type(None)
_FLAT = {
    _NONE: pa.null(),
    bool: pa.bool_(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    timedelta: pa.duration("us"),
    pa.MonthDayNano: pa.month_day_nano_interval(),
}


def to_column(name: str, values: list[Any], target: pa.Field | None) -> tuple[pa.Field, pa.Array]:
    """Convert a whole column, whose field can tell the engine of a type that Arrow lacks."""
    kinds = set(map(type, values)) - {_NONE}
    if target is None and kinds == {UUID}:
        texts = [value and str(value) for value in values]
        return typed_field(name, pa.string(), "UUID"), pa.array(texts, pa.string())
    is_variant = target is not None and sql_type(target) == "VARIANT"
    if is_variant and (len(kinds) > 1 or kinds & {dict, list, tuple}):
        texts = [None if value is None else to_json(value, native_only=True) for value in values]
        return typed_field(name, pa.string(), "VARIANT"), pa.array(texts, pa.string())
    array = _array(values, target, kinds)
    return pa.field(name, array.type), array


def _array(values: list[Any], target: pa.Field | None, kinds: set[type] | None = None) -> pa.Array:
    kinds = kinds or set(map(type, values)) - {_NONE}
    if (array := _from_numpy(values, kinds)) is not None:
        return array if target is None else targets.prepare(array, target)
    if not kinds <= PLAIN_TYPES:
        values = [list(v) if isinstance(v, set) else plain_value(v) for v in values]
        kinds = set(map(type, values)) - {_NONE}
    if float in kinds and not _holds_nan(kinds, target):  # NaN is pandas' mark for a missing value
        values = [None if type(v) is float and math.isnan(v) else v for v in values]
        kinds = set(map(type, values)) - {_NONE}
    if len(kinds) <= 1 or kinds == {list, tuple}:
        return _of_one_type(values, next(iter(kinds), _NONE), target)
    if target is None and kinds == {int, Decimal}:
        return _decimals([None if value is None else Decimal(value) for value in values])
    if target is None and kinds == {int, float}:
        if changed := [v for v in values if type(v) is int and float(v) != v]:
            raise LossyConversion(f"it mixes floats with {changed[0]}, which a float cannot hold")
        return pa.array([None if value is None else float(value) for value in values])
    rows: dict[type, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        rows[type(value)].append(row)
    parts = [_of_one_type([values[row] for row in rows[kind]], kind, target) for kind in rows]
    order = list(chain.from_iterable(rows.values()))
    positions = sorted(range(len(order)), key=order.__getitem__)
    return targets.joined(parts, target and target.type).take(positions)


def _holds_nan(kinds: set[type], target: pa.Field | None) -> bool:
    """Tell whether values of these Python types end up where NaN is a value."""
    if target is None:
        return kinds <= {int, float}
    return pa.types.is_floating(target.type) or holds_json(target) or sql_type(target) == "VARIANT"


def _from_numpy(values: list[Any], kinds: set[type]) -> pa.Array | None:
    """Convert numpy's numbers, or vectors of them, in their own type if they share one."""
    numpy = sys.modules.get("numpy")
    if (
        not numpy
        or len(kinds) != 1
        or not issubclass(next(iter(kinds)), numpy.ndarray | numpy.number)
    ):
        return None
    present = [value for value in values if value is not None]
    (dtype, dimensions), *others = {(value.dtype, value.ndim) for value in present}
    if others or dtype.kind not in "iuf" or dtype.itemsize > 8 or dtype == numpy.float16:
        return None
    if kinds == {numpy.ndarray} and dimensions == 1:
        return pa.ListArray.from_arrays(_offsets(values), pa.array(numpy.concatenate(present)))
    is_scalar = isinstance(present[0], numpy.number)
    return pa.array(values, pa.from_numpy_dtype(dtype)) if is_scalar else None


def _of_one_type(values: list[Any], kind: type, target: pa.Field | None) -> pa.Array:
    if target is None:
        return _alone(values, kind)
    wanted = target.type
    if holds_json(target) and kind is not str:  # text is JSON already
        return pa.array([None if v is None else to_json(v) for v in values], pa.large_string())
    if kind in (list, tuple):
        if pa.types.is_struct(wanted):
            return _structs([_by_position(value, wanted) for value in values], wanted)
        if pa.types.is_map(wanted):  # pairs, which is how pyarrow gives a map to pandas
            return _maps(values, wanted)
        return _lists(values, wanted.value_field if is_list(wanted) else target)
    if kind is dict:
        if pa.types.is_struct(wanted):
            return _structs(values, wanted)
        if pa.types.is_map(wanted):
            return _maps([value and value.items() for value in values], wanted)
        # The engine prints a struct, so each dict must come out of one with only its own keys.
        if targets.holds_text(target) and targets.python_values(array := _dicts(values)) == values:
            return array
        raise LossyConversion(
            f"it holds {sql_type(target) or wanted}, but the data has dicts; convert them first"
        )
    if _goes_as_text(values, kind, target):
        write: Any = targets.number_text if kind is Decimal else str
        values, kind = [None if value is None else write(value) for value in values], str
    return targets.prepare(_alone(values, kind), target)


def _goes_as_text(values: list[Any], kind: type, target: pa.Field) -> bool:
    """Tell whether the engine should read values that no Arrow type would carry as they are."""
    if kind is int and sql_type(target) in ("HUGEINT", "UHUGEINT"):
        return any(value and abs(value) >= 10**MAX_DECIMAL_DIGITS for value in values)
    return kind in (int, Decimal, UUID, time) and targets.holds_text(target)


def _alone(values: list[Any], kind: type) -> pa.Array:
    """Convert values of one Python type to the Arrow type that is natural for it."""
    if kind in _FLAT:
        return pa.array(values, _FLAT[kind])
    if kind is int:
        try:
            return pa.array(values, pa.int64())
        except OverflowError:
            return pa.array(values, pa.decimal128(MAX_DECIMAL_DIGITS, 0))
    if kind is Decimal:
        return _decimals(values)
    if kind is UUID:
        return pa.array([value and value.bytes for value in values], pa.uuid())
    if kind in (list, tuple):
        return _lists(values, None)
    if kind is dict:
        return _dicts(values)
    if kind is pa.TimestampScalar:
        arrays = [pa.nulls(1) if value is None else pa.repeat(value, 1) for value in values]
        return targets.joined(arrays, None)
    are_naive = {value.utcoffset() is None for value in values if value is not None}
    if len(are_naive) > 1:
        raise LossyConversion("it mixes values with and without a time zone")
    if kind is datetime:
        return pa.array(values, pa.timestamp("us", None if True in are_naive else "UTC"))
    if False in are_naive:
        raise LossyConversion("Arrow has no time of day with a time zone; convert it to str")
    return pa.array(values, pa.time64("us"))


def _decimals(values: list[Any]) -> pa.Array:
    if not all(value is None or value.is_finite() for value in values):
        raise LossyConversion("a DECIMAL cannot hold NaN or infinity")
    array = pa.array(values)
    if array.type.precision > MAX_DECIMAL_DIGITS:
        raise LossyConversion(
            f"its decimals need {array.type.precision} digits; round them with quantize()"
        )
    return array


def _offsets(groups: Sequence[Any]) -> pa.Array:
    return casts.offsets_of(pa.array([None if g is None else len(g) for g in groups], pa.int64()))


def _lists(values: list[Any], item: pa.Field | None) -> pa.Array:
    items = list(chain.from_iterable(filter(None, values)))
    return pa.ListArray.from_arrays(_offsets(values), _array(items, item))


def _dicts(values: list[Any]) -> pa.Array:
    """Make structs if the keys can be the names of fields, and maps otherwise."""
    keys = list(dict.fromkeys(chain.from_iterable(filter(None, values))))
    names = {key.lower() for key in keys if isinstance(key, str) and key and "\0" not in key}
    if not keys or len(names) < len(keys):
        return _maps([value and value.items() for value in values], None)
    children = [
        _array([value.get(key) if value else None for value in values], None) for key in keys
    ]
    return casts.struct_array(keys, children, _nulls(values))


def _by_position(value: Sequence[Any] | None, kind: pa.StructType) -> dict[str, Any] | None:
    if value is None:
        return None
    if not isinstance(value, tuple) or len(value) != kind.num_fields:
        raise LossyConversion(f"it holds {kind}, but the data has {str(value)[:80]}")
    return {field.name: item for field, item in zip(kind, value, strict=True)}


def _structs(values: list[Any], kind: pa.StructType) -> pa.Array:
    keys = set(chain.from_iterable(filter(None, values)))
    names = {key: kind.field(targets.find_member(kind, key)).name for key in keys}
    if any(key != name for key, name in names.items()):
        renamed = [value and {names[key]: item for key, item in value.items()} for value in values]
        if any(old and len(old) != len(new) for old, new in zip(values, renamed, strict=True)):
            raise LossyConversion("two keys of a dict name the same field")
        values = renamed
    children = [_array([v.get(field.name) if v else None for v in values], field) for field in kind]
    return casts.struct_array([field.name for field in kind], children, _nulls(values))


def _maps(values: list[Any], kind: pa.MapType | None) -> pa.Array:
    """Convert values that are each a collection of (key, item) pairs."""
    pairs = list(chain.from_iterable(filter(None, values)))
    if not all(type(pair) in (tuple, list) and len(pair) == 2 for pair in pairs):
        raise LossyConversion("it holds maps, but the data has a list that is not of pairs")
    keys = _array([key for key, _ in pairs], kind and kind.key_field)
    items = _array([item for _, item in pairs], kind and kind.item_field)
    return casts.map_array(_offsets(values), keys, items)


def _nulls(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())
