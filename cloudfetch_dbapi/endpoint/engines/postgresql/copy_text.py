"""Arrow arrays as the text that PostgreSQL reads for a column, and batches as COPY's CSV."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ....arrow import layout
from ....arrow.formatting import TEXT, column_json, column_text
from ....errors import DataError
from ....wire.psycopg_values import quoted, range_text
from .binding import interval_text
from .catalog import DataType
from .columns import Column

_CSV = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
_RANGE_MEMBERS = ["lower", "upper", "lower_inc", "upper_inc", "isempty"]


def to_csv(batch: pa.RecordBatch, columns: Sequence[Column], zone: str) -> pa.Buffer:
    """Return a batch as CSV. Arrow quotes every string, so only a NULL is empty."""
    arrays = [
        array if _is_written_as_it_is(array.type) else text_for(column, field, array, zone)
        for column, field, array in zip(columns, batch.schema, batch.columns, strict=True)
    ]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.record_batch(arrays, batch.schema.names), sink, _CSV)
    return sink.getvalue()


def text_for(column: Column, field: pa.Field, array: pa.Array, zone: str) -> pa.Array:
    """Return the values for a table's column as text. `zone` is the session's."""
    try:
        return _text(column.type, field, array, zone)
    except (ValueError, pa.ArrowException) as error:
        message = f"column {field.name!r} cannot be loaded: {error}"
        raise DataError(message, sqlstate="22000") from None


def _is_written_as_it_is(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind)) or kind in (pa.string(), TEXT, pa.bool_())


def _text(target: DataType, field: pa.Field, array: pa.Array, zone: str) -> pa.Array:
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType) and kind.storage_type.num_fields:
        return _text(target, field.with_type(kind.storage_type), array.storage, zone)
    if target.name in ("json", "jsonb") and not _is_text(getattr(kind, "storage_type", kind)):
        return column_json(field, array)
    if layout.is_list(kind) and (target.item or target.name.endswith("multirange")):
        return _array_text(target, field, array, zone)
    if (
        target.name.endswith("range")
        and [member.name for member in _members(kind)] == _RANGE_MEMBERS
    ):
        lower, upper, *flags = array.flatten()
        bounds = [column_text(field.type.field(0), bound) for bound in (lower, upper)]
        rows = zip(*(member.to_pylist() for member in [*bounds, *flags]), strict=True)
        return pa.array([None if row[-1] is None else range_text(*row) for row in rows], TEXT)
    if kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind):
        prefix = "" if target.name == "uuid" else "\\x"
        return _each(lambda data: prefix + data.hex(), array)
    if kind.num_fields:
        raise ValueError(f"it holds {target.sql_name}, but the data has {kind}; convert it first")
    if types.is_duration(kind):  # in days and a time, as a parameter is
        return _each(_duration_text, array.cast(pa.duration("us")).cast(pa.int64()))
    if kind == pa.month_day_nano_interval():
        return _each(interval_text, array)
    if getattr(kind, "unit", None) == "ns":  # PostgreSQL would round, where this cast refuses
        coarser = pa.time64("us") if types.is_time(kind) else pa.timestamp("us", kind.tz)
        array = array.cast(coarser)
    if types.is_timestamp(kind) and kind.tz and target.name == "timestamp":
        # As a cast in SQL does. From text, the offset would only be dropped.
        array = pc.local_timestamp(array.cast(pa.timestamp(array.type.unit, zone)))
    return column_text(field.with_type(array.type), array)


def _duration_text(microseconds: int) -> str:
    days, rest = divmod(microseconds, 86_400 * 10**6)
    return interval_text(pa.MonthDayNano([0, days, rest * 1000]))


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), TEXT)


def _members(kind: pa.DataType) -> list[pa.Field]:
    return list(kind) if pa.types.is_struct(kind) else []


def _each(write: Callable[[Any], str], array: pa.Array) -> pa.Array:
    return pa.array([None if value is None else write(value) for value in array.to_pylist()], TEXT)


def _array_text(target: DataType, field: pa.Field, array: pa.Array, zone: str) -> pa.Array:
    """Write lists as arrays of any depth, or lists of ranges as multiranges."""
    items, spans = layout.spans(array)
    item_field, item_type = field.type.field(0), target.item
    is_dimension = layout.is_list(items.type) and not pa.types.is_map(items.type)
    if item_type and (not is_dimension or item_type.name.endswith("multirange")):
        members = _each(quoted, _text(item_type, item_field, items, zone))
    else:
        members = _text(target, item_field, items, zone)
    texts = members.fill_null("NULL").to_pylist()
    join = (item_type or target).delimiter.join
    return pa.array([span and "{" + join(texts[span[0] : span[1]]) + "}" for span in spans], TEXT)
