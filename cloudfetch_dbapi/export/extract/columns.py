"""The columns of an extract as its state records them, and how they differ between two runs."""

from __future__ import annotations

import pyarrow as pa

from ...arrow.sql_types import sql_type

Columns = list[list[str]]  # the name and the SQL type of each


def columns_of(schema: pa.Schema) -> Columns:
    """Return the columns of a result."""
    return [[column.name, sql_type(column) or str(column.type)] for column in schema]


def breaking_change(old: Columns, new: Columns) -> str | None:
    """Describe the first change other than a new column, or return None if there is none."""
    types = {column[0]: column[1] for column in new}
    for name, kind in old:
        if name not in types:
            return f"{name!r} is gone"
        if [name, kind] not in new:
            return f"{name!r} was {kind} and is {types[name]}"
    return None if [column for column in new if column in old] == old else "their order differs"
