"""What the conversions to pandas and to polars share. A column is a table of one column."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from ..rows import RowBuilder


def row_values(table: pa.Table) -> list[Any]:
    """Return the values of a table's one column, as rows would have them."""
    builder = RowBuilder(table.schema)
    return [value for batch in table.to_batches() for (value,) in builder.build(batch)]
