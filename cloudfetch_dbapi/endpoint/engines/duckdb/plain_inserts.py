"""A plain `INSERT ... VALUES (...)` for many rows at once.

It runs over an Arrow table of the values or, failing that, with many rows of markers.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from ....arrow.from_python import exact_table
from ....arrow.sql_types import sql_type
from ....sql.inserts import Insert, list_items
from ....sql.lexer import Token, TokenKind, replace_tokens
from ..protocol import Done
from .binding import Bound, exact

_MARKERS_A_STEP = 2000

Step = Callable[[], Done]
Columns = Sequence[tuple[str | int, Sequence[Any]]]  # for each marker, its label and its values


def steps(connection: duckdb.DuckDBPyConnection, insert: Insert, columns: Columns) -> list[Step]:
    """Bind the rows, and return the calls that insert them in order."""
    labels, values = zip(*columns, strict=True)
    is_selectable = all(map(_is_selectable, list_items(insert.row[1:-1])))
    # In a SELECT, two calls of one sequence would not take turns.
    is_selectable &= insert.row_text.lower().count("nextval") < 2
    if is_selectable and (table := exact_table(values)) is not None:
        return [partial(_insert_table, connection, insert, table)]
    bound = [
        exact(connection, label, value)
        for row in zip(*values, strict=True)
        for label, value in zip(labels, row, strict=True)
    ]
    size = max(1, _MARKERS_A_STEP // len(labels)) * len(labels)
    starts = range(0, len(bound), size)
    return [partial(_insert_rows, connection, insert, bound[at : at + size]) for at in starts]


def _is_selectable(item: Sequence[Token]) -> bool:
    """Whether a value of the row means the same in a SELECT, with a column for its marker.

    In most expressions it does not, as DuckDB fits a marker's type to what is around it.
    """
    shape = ["?" if token.kind is TokenKind.MARKER else token.upper for token in item]
    if "?" not in shape:
        return "DEFAULT" not in shape
    is_cast = shape[:2] == ["?", "::"] or shape[:4] == ["CAST", "(", "?", "AS"]
    return shape == ["?"] or (is_cast and shape.count("?") == 1)


def _insert_rows(connection: duckdb.DuckDBPyConnection, insert: Insert, values: Bound) -> Done:
    rows = [insert.positional_row] * (len(values) // len(insert.markers))
    return Done(connection.execute(f"{insert.head} VALUES {','.join(rows)}", values).rowcount)


def _insert_table(connection: duckdb.DuckDBPyConnection, insert: Insert, table: pa.Table) -> Done:
    name = f"parameters_{uuid.uuid4().hex}"
    columns = (
        f" {name}.{field.name}::{kind} " if (kind := sql_type(field)) else f" {name}.{field.name} "
        for field in table.schema
    )
    selected = replace_tokens(insert.sql[: insert.row[-1].start], insert.markers, columns)
    sql = f"{insert.head} SELECT {selected[insert.row[0].end :]} FROM {name}"
    connection.register(name, table)
    count = connection.execute(sql).rowcount
    connection.unregister(name)
    return Done(count)
