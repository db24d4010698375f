"""`executemany` on DuckDB, which batches the parameter sets where the result is the same.

DuckDB takes about as long to insert one row as a thousand. A plain `INSERT ... VALUES (...)` is
therefore run over an Arrow table of the values or, failing that, with many rows of markers.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from ....arrow.from_python import exact_table
from ....arrow.sql_types import sql_type
from ....sql import DUCKDB
from ....sql.inserts import Insert
from ....sql.lexer import Token
from ..protocol import Done
from .binding import Bound, bind, exact
from .statements import run_for_effect

_FEWEST_ROWS = 8  # fewer are quicker one by one
_MARKERS_A_STEP = 2000

Step = Callable[[], Done]


def steps(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Any]
) -> Iterator[Step]:
    """Yield the calls that together run a statement for every set of parameters."""
    is_worthwhile = statement.type.name == "INSERT" and len(rows) >= _FEWEST_ROWS
    insert = DUCKDB.repeatable_insert(statement.query) if is_worthwhile else None
    keys = _keys(insert.markers) if insert else []
    if insert and isinstance(rows[0], dict) and set(keys) != rows[0].keys():
        insert = None  # one name in two spellings
    if insert is None or not keys or _rows_see_each_other(connection, insert):
        # Binding them all first means that a bad value fails before anything is written.
        for values in [bind(connection, row) for row in rows]:
            yield partial(run_for_effect, connection, statement, values)
        return
    columns = [[row[key] for row in rows] for key in keys]
    if insert.has_only_markers and (table := exact_table(columns)) is not None:
        yield partial(_insert_table, connection, insert, table)
        return
    labels = [key + 1 if isinstance(key, int) else key for key in keys]
    bound = [
        exact(connection, label, row[key])
        for row in rows
        for label, key in zip(labels, keys, strict=True)
    ]
    size = max(1, _MARKERS_A_STEP // len(labels)) * len(labels)
    for start in range(0, len(bound), size):
        yield partial(_insert_rows, connection, insert, bound[start : start + size])


def _keys(markers: Sequence[Token]) -> list[Any]:
    """Return, for each marker, its index or its name in a parameter set."""
    keys: list[Any] = []
    highest = 0
    for marker in markers:
        label = marker.text[1:] or str(highest + 1)
        keys.append(int(label) - 1 if label.isdecimal() else label)
        highest = max(highest, int(label)) if label.isdecimal() else highest
    return keys


def _rows_see_each_other(connection: duckdb.DuckDBPyConnection, insert: Insert) -> bool:
    return bool(connection.execute(DUCKDB.row_dependency_query, insert.table[-1:]).fetchall())


def _insert_rows(connection: duckdb.DuckDBPyConnection, insert: Insert, values: Bound) -> Done:
    rows = [insert.positional_row] * (len(values) // len(insert.markers))
    return Done(connection.execute(f"{insert.head} VALUES {','.join(rows)}", values).rowcount)


def _insert_table(connection: duckdb.DuckDBPyConnection, insert: Insert, table: pa.Table) -> Done:
    name = f"parameters_{uuid.uuid4().hex}"
    selected = ", ".join(
        f"{field.name}::{kind}" if (kind := sql_type(field)) else field.name
        for field in table.schema
    )
    connection.register(name, table)
    count = connection.execute(f"{insert.head} SELECT {selected} FROM {name}").rowcount
    connection.unregister(name)
    return Done(count)
