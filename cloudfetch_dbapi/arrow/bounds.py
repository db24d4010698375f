"""Checks for values that DuckDB can hold and Arrow cannot, which other libraries would misread.

These are infinite dates and timestamps, the time 24:00:00, and 128-bit integers of 39 digits. Each
search first looks only at the most significant byte of each value, which is fast and nearly always
rules them out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import pyarrow as pa

from ..errors import DataError
from . import layout
from .sql_types import sql_type

_Found = dict[int, str]  # for each bad row, a description of its value

_MOST_DIGITS = 10**38
# The most significant bytes that an integer of 39 digits can have.
_TOP_BYTES = {"HUGEINT": re.compile(rb"[\x4b-\xb4]"), "UHUGEINT": re.compile(rb"[\x4b-\xff]")}
_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_PLAIN = {
    kind.id
    for kind in (pa.bool_(), pa.int32(), pa.int64(), pa.float64(), pa.string(), pa.large_string())
}


class UnrepresentableValue(Exception):
    """A value that a conversion cannot represent. The message completes "the column holds ..."."""


def check_ranges(batch: pa.RecordBatch) -> None:
    """Raise `DataError` if the batch, read as plain Arrow, would show a wrong value."""
    schema = batch.schema
    for index, kind in enumerate(schema.types):
        if kind.id in _PLAIN or not _at_risk(field := schema.field(index)):
            continue
        if found := _search(field, batch.column(index)):
            raise unrepresentable_error(field, f"{found[min(found)]}, which Arrow cannot hold")


def unrepresentable_error(column: pa.Field, what: str) -> DataError:
    """Make the error for a value that the client cannot represent, with advice on selecting it."""
    return DataError(
        f"column {column.name!r} holds {what}: "
        "select it as text, with CAST(... AS VARCHAR), or AS STRING on Spark",
        sqlstate="22000",
    )


def _at_risk(field: pa.Field) -> bool:
    """Tell whether the field's type, at any depth, can hold an out-of-range value."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        return _at_risk(field.with_type(kind.storage_type))
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _at_risk(field.with_type(kind.value_type))
    if isinstance(kind, pa.Decimal128Type):
        return sql_type(field) in _TOP_BYTES
    if isinstance(kind, pa.TimestampType | pa.Time32Type | pa.Time64Type) or kind == pa.date32():
        return True
    return any(_at_risk(kind.field(index)) for index in range(kind.num_fields))


def _search(field: pa.Field, array: pa.Array) -> _Found:
    """Return the rows that hold an out-of-range value, each with a description of it."""
    kind = field.type  # not the array's, whose nested fields may lack their SQL types
    if not _at_risk(field):
        return {}
    if isinstance(kind, pa.BaseExtensionType):
        return _search(field.with_type(kind.storage_type), array.storage)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _in_lookups(field, array)
    if isinstance(kind, pa.UnionType):
        return _in_union(kind, array)
    if layout.is_list(kind):
        return _in_lists(kind.field(0), array)
    found = _in_struct(kind, array) if isinstance(kind, pa.StructType) else _in_leaf(field, array)
    valid = layout.validity(array) if found else ()
    return {row: what for row, what in found.items() if valid[row]}


def _in_lookups(field: pa.Field, array: pa.Array) -> _Found:
    values, positions = layout.lookups(array)
    found = _search(field.with_type(field.type.value_type), values)
    return {row: found[at] for row, at in enumerate(positions) if at in found}


def _in_union(kind: pa.UnionType, array: pa.UnionArray) -> _Found:
    found = [_search(member, array.field(index)) for index, member in enumerate(kind)]
    choices = layout.choices(array) if any(found) else []
    return {
        row: found[member][at] for row, (member, at) in enumerate(choices) if at in found[member]
    }


def _in_lists(item: pa.Field, array: pa.Array) -> _Found:
    if not _search(item, array.values):
        return {}
    items, spans = layout.spans(array)
    found = _search(item, items)
    return {
        row: found[at]
        for row, span in enumerate(spans)
        if span
        for at in range(*span)
        if at in found
    }


def _in_struct(kind: pa.StructType, array: pa.StructArray) -> _Found:
    found: _Found = {}
    for index, member in enumerate(kind):
        found |= _search(member, array.field(index))
    return found


def _in_leaf(field: pa.Field, array: pa.Array) -> _Found:
    kind, width = array.type, array.type.bit_width // 8
    data = layout.raw(array, width)
    if isinstance(kind, pa.Decimal128Type):
        name = sql_type(field) or ""
        return dict.fromkeys(_too_long(data, name), f"a {name} of more than 38 digits")
    if isinstance(kind, pa.Time32Type | pa.Time64Type):
        return dict.fromkeys(_rows_equal(data, width, _DAY[kind.unit]), "the time 24:00:00")
    tops, infinity = data[width - 1 :: width], 2 ** (kind.bit_width - 1) - 1
    rows = [
        row
        for top, value in ((0x7F, infinity), (0x80, -infinity))
        if top in tops
        for row in _rows_equal(data, width, value)
    ]
    return dict.fromkeys(rows, "an infinite date or timestamp")


def _too_long(data: bytes, name: str) -> Iterator[int]:
    for match in _TOP_BYTES[name].finditer(data[15::16]):
        row = match.start()
        value = int.from_bytes(data[row * 16 : row * 16 + 16], "little", signed=name == "HUGEINT")
        if abs(value) >= _MOST_DIGITS:
            yield row


def _rows_equal(data: bytes, width: int, value: int) -> Iterator[int]:
    pattern, at = value.to_bytes(width, "little", signed=True), -1
    while (at := data.find(pattern, at + 1)) >= 0:
        if at % width == 0:
            yield at // width
