"""What the conversions to pandas and to polars share. A column is a table of one column."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timezone
from typing import Any

import pyarrow as pa

from ...arrow import layout
from ..rows import RowBuilder
from ..rows.scalars import time_zone


def row_values(table: pa.Table) -> list[Any]:
    """Return the values of a table's one column, as rows would have them."""
    builder = RowBuilder(table.schema)
    return [value for batch in table.to_batches() for (value,) in builder.build(batch)]


def is_interval(kind: pa.DataType) -> bool:
    """Tell whether a type is one of Arrow's three intervals."""
    return bool(pa.types.is_interval(kind) or kind.id in layout.SHORT_INTERVALS)


def with_known_zones(table: pa.Table) -> pa.Table:
    """Return a column with UTC in place of each time zone that Python has no name for."""
    kinds = layout.walk(table.schema.field(0).type)
    return retyped(table, _in_known_zone) if any(map(_has_unknown_zone, kinds)) else table


def _has_unknown_zone(kind: pa.DataType) -> bool:
    zone = kind.tz if isinstance(kind, pa.TimestampType) else None
    return zone not in (None, "UTC") and isinstance(time_zone(str(zone)), timezone)


def _in_known_zone(field: pa.Field) -> pa.Field:
    if _has_unknown_zone(field.type):
        return field.with_type(pa.timestamp(field.type.unit, "UTC"))
    return field


def retyped(table: pa.Table, change: Callable[[pa.Field], pa.Field]) -> pa.Table:
    """Return a table with `change` applied to its flat fields, without copying any buffer."""
    schema = pa.schema([layout.map_leaves(field, change) for field in table.schema])
    return pa.Table.from_batches(
        [layout.reinterpret(batch, change) for batch in table.to_batches()], schema
    )
