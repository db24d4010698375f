"""Conversion of a column to a polars Series, whose dtype depends only on the schema."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timezone
from typing import Any

import polars
import pyarrow as pa

from ...arrow import layout
from ...arrow.bounds import unrepresentable_error
from ..rows.scalars import time_zone
from .columns import row_values


def polars_column(table: pa.Table) -> Any:
    """Return a table's one column as a Series."""
    kinds = list(layout.walk(table.schema.field(0).type))
    if not all(map(_polars_has, kinds)):
        return polars.Series(row_values(table), dtype=polars.Object)
    if any(map(_is_interval, kinds)):
        table = _with_durations(table)
    if any(map(_has_unnamed_zone, kinds)):
        table = _retyped(table, _in_named_zone)
    frame: Any = polars.from_arrow(table, rechunk=False)
    return frame.to_series()


def _polars_has(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):
        return bool(kind.bit_width <= 128 and 0 <= kind.scale <= kind.precision)
    if isinstance(kind, pa.StructType):
        return len({member.name for member in kind}) == int(kind.num_fields)
    return not isinstance(
        kind, pa.UnionType | pa.RunEndEncodedType | pa.ListViewType | pa.LargeListViewType
    )


def _is_interval(kind: pa.DataType) -> bool:
    return bool(pa.types.is_interval(kind) or kind.id in layout.SHORT_INTERVALS)


def _with_durations(table: pa.Table) -> pa.Table:
    field = table.schema.field(0)
    wanted = layout.map_leaves(
        field, lambda leaf: leaf.with_type(pa.duration("us")) if _is_interval(leaf.type) else leaf
    )
    # Without their SQL types, the values around the intervals keep forms that pyarrow takes back.
    values = row_values(_retyped(table, lambda leaf: leaf.remove_metadata()))
    try:
        return pa.Table.from_arrays([pa.array(values, wanted.type)], [field.name])
    except (pa.ArrowException, TypeError, OverflowError):
        what = "an interval with months, or of over 292,000 years, which polars cannot hold"
        raise unrepresentable_error(field, what) from None


def _has_unnamed_zone(kind: pa.DataType) -> bool:
    zone = kind.tz if isinstance(kind, pa.TimestampType) else None
    return zone not in (None, "UTC") and isinstance(time_zone(str(zone)), timezone)


def _in_named_zone(field: pa.Field) -> pa.Field:
    if _has_unnamed_zone(field.type):
        return field.with_type(pa.timestamp(field.type.unit, "UTC"))
    return field


def _retyped(table: pa.Table, change: Callable[[pa.Field], pa.Field]) -> pa.Table:
    schema = pa.schema([layout.map_leaves(field, change) for field in table.schema])
    return pa.Table.from_batches(
        [layout.reinterpret(batch, change) for batch in table.to_batches()], schema
    )
