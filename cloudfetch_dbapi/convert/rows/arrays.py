"""Conversion of an Arrow array of any type, nested ones included, to a list of Python values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import pyarrow as pa

from ...arrow import layout
from ...arrow.bounds import UnrepresentableValue, unrepresentable_error
from ...arrow.layout import SHORT_INTERVALS
from ...arrow.sql_types import row_form, sql_type
from .forms import finisher
from .scalars import Converter, scalar_converter, uuid_converter


def column_converter(field: pa.Field, index: int) -> Callable[[pa.RecordBatch], list[Any]]:
    """Return a function that converts column `index` of a batch. It raises only `DataError`."""
    inner = _converter(field)
    has_short_intervals = any(kind.id in SHORT_INTERVALS for kind in layout.walk(field.type))

    def convert(batch: pa.RecordBatch) -> list[Any]:
        try:
            if has_short_intervals:
                return inner(layout.reinterpret(batch.select([index]), _intervals_as_bytes)[0])
            return inner(batch.column(index))
        except UnrepresentableValue as error:
            raise unrepresentable_error(field, str(error)) from None

    return convert


def _intervals_as_bytes(field: pa.Field) -> pa.Field:
    """Retype year-month and day-time intervals, for which older pyarrow has no array class."""
    is_short = field.type.id in SHORT_INTERVALS
    return field.with_type(pa.binary(field.type.bit_width // 8)) if is_short else field


def _converter(field: pa.Field) -> Converter:
    inner = _by_type(field)
    if (finish := finisher(row_form(field))) is None:
        return inner

    def convert(array: pa.Array) -> list[Any]:
        try:
            return [None if value is None else finish(value) for value in inner(array)]
        except (ArithmeticError, ValueError, RecursionError) as error:
            raise UnrepresentableValue(f"a value which Python cannot hold ({error})") from None

    return convert


def _by_type(field: pa.Field) -> Converter:
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        return _extension(field)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _lookup(field)
    if isinstance(kind, pa.MapType):
        return _map(kind)
    if isinstance(kind, pa.StructType):
        return _struct(field)
    if isinstance(kind, pa.UnionType):
        return _union(kind)
    if layout.is_list(kind):
        return _list(kind)
    # pyarrow leaves an extension type that it does not know in the field's metadata.
    if (
        kind == pa.binary(16)
        and (field.metadata or {}).get(b"ARROW:extension:name") == b"arrow.uuid"
    ):
        return uuid_converter()
    return scalar_converter(field)


class _OnDemand:
    """A lazy list of a child array's values, which converts only those that are asked for."""

    def __init__(self, convert: Converter, array: pa.Array) -> None:
        self._convert = convert
        self._array = array

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return self._convert(self._array[at])
        return self._convert(self._array.slice(at, 1))[0]


def _child(convert: Converter, array: pa.Array) -> list[Any] | _OnDemand:
    try:
        return convert(array)
    except UnrepresentableValue:
        return _OnDemand(convert, array)  # the bad value may be one that no row refers to


def _extension(field: pa.Field) -> Converter:
    is_uuid = field.type.extension_name == "arrow.uuid"
    inner = uuid_converter() if is_uuid else _converter(field.with_type(field.type.storage_type))
    if field.type.extension_name == "arrow.bool8":
        return lambda array: [None if n is None else n != 0 for n in inner(_storage(array))]
    return lambda array: inner(_storage(array))


def _storage(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _lookup(field: pa.Field) -> Converter:
    inner = _converter(field.with_type(field.type.value_type))
    mutable = getattr(field.type.value_type, "storage_type", field.type.value_type).num_fields > 0

    def convert(array: pa.Array) -> list[Any]:
        source, positions = layout.lookups(array)
        # Convert each row separately if rows would otherwise share one list or dict, or if the
        # dictionary is much longer than this slice of the column.
        singly = mutable or len(source) > 8 * len(array)
        values = _OnDemand(inner, source) if singly else _child(inner, source)
        return [None if at is None else values[at] for at in positions]

    return convert


def _list(kind: pa.DataType) -> Converter:
    inner = _converter(kind.field(0))
    may_overlap = isinstance(kind, pa.ListViewType | pa.LargeListViewType)

    def convert(array: pa.Array) -> list[Any]:
        source, spans = layout.spans(array)
        items = _OnDemand(inner, source) if may_overlap else _child(inner, source)
        return [span and items[span[0] : span[1]] for span in spans]

    return convert


def _map(kind: pa.MapType) -> Converter:
    convert_keys, convert_items = _converter(kind.key_field), _converter(kind.item_field)

    def convert(array: pa.Array) -> list[Any]:
        entries, spans = layout.spans(array)
        keys, items = (
            _child(convert_keys, entries.field(0)),
            _child(convert_items, entries.field(1)),
        )
        return [span and _dict(keys[span[0] : span[1]], items[span[0] : span[1]]) for span in spans]

    return convert


def _dict(keys: list[Any], items: list[Any]) -> dict[Any, Any]:
    try:
        result = dict(zip(keys, items, strict=True))
    except TypeError:
        result = dict(zip(map(_hashable, keys), items, strict=True))
    if len(result) != len(keys):
        raise UnrepresentableValue("a map or struct with keys that are equal in Python")
    return result


def _hashable(key: object) -> object:
    if isinstance(key, list) or type(key) is tuple:
        return tuple(map(_hashable, key))
    if not isinstance(key, Hashable):
        raise UnrepresentableValue(
            "a map with structs or maps as keys, which a Python dict cannot have"
        )
    return key


def _struct(field: pa.Field) -> Converter:
    names = [member.name for member in field.type]
    converters = [_converter(member) for member in field.type]
    is_tuple = (sql_type(field) or "").startswith("TUPLE")

    def convert(array: pa.Array) -> list[Any]:
        members = [_child(inner, array.field(index)) for index, inner in enumerate(converters)]
        rows = (
            [member[row] for member in members] if valid else None
            for row, valid in enumerate(layout.validity(array))
        )
        if is_tuple:
            return [None if values is None else tuple(values) for values in rows]
        return [None if values is None else _dict(names, values) for values in rows]

    return convert


def _union(kind: pa.UnionType) -> Converter:
    converters = [_converter(member) for member in kind]

    def convert(array: pa.Array) -> list[Any]:
        members = [_child(inner, array.field(index)) for index, inner in enumerate(converters)]
        return [members[member][at] for member, at in layout.choices(array)]

    return convert
