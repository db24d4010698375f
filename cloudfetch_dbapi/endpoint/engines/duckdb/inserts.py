"""`executemany` on DuckDB, which batches the parameter sets where the result is the same.

DuckDB takes about as long to insert one row as a thousand. So plain inserts and upserts are run
for many rows at once, and other statements once for each row.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import duckdb

from ....sql import DUCKDB
from ....sql.inserts import Insert
from ....sql.lexer import Token
from ....sql.upserts import parse_upsert
from . import plain_inserts, upserts
from .binding import bind
from .plain_inserts import Columns, Step
from .statements import run_for_effect

_FEWEST_ROWS = 8  # fewer are quicker one by one
_FEWEST_UPSERTS = 20


def steps(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Any]
) -> list[Step]:
    """Return the calls that together run a statement for every set of parameters.

    All the values are bound first, so that a bad one fails before anything is written.
    """
    is_worthwhile = statement.type.name == "INSERT" and len(rows) >= _FEWEST_ROWS
    for batched in (_as_inserts, _as_upserts) if is_worthwhile else ():
        if found := batched(connection, statement, rows):
            return found
    return _one_by_one(connection, statement, rows)


def _one_by_one(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Any]
) -> list[Step]:
    return [partial(run_for_effect, connection, statement, bind(connection, row)) for row in rows]


def _as_inserts(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Any]
) -> list[Step] | None:
    insert = DUCKDB.repeatable_insert(statement.query)
    columns = _by_marker(insert.markers, rows) if insert else None
    if not insert or not columns or _rows_see_each_other(connection, insert):
        return None
    return plain_inserts.steps(connection, insert, columns)


def _as_upserts(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Any]
) -> list[Step] | None:
    upsert = parse_upsert(statement.query) if len(rows) >= _FEWEST_UPSERTS else None
    columns = _by_marker([*upsert.insert.markers, *upsert.clause_markers], rows) if upsert else None
    if not upsert or not columns or _rows_see_each_other(connection, upsert.insert):
        return None
    # The first row runs as it was written, so that a mistake in the SQL gets DuckDB's own error.
    first = _one_by_one(connection, statement, rows[:1])
    rest = upserts.step(connection, upsert, [(label, values[1:]) for label, values in columns])
    return [*first, rest] if rest else None


def _by_marker(markers: Sequence[Token], rows: Sequence[Any]) -> Columns | None:
    """Return each marker's label and values, or None if one name has two spellings."""
    labels: list[Any] = []
    highest = 0
    for marker in markers:
        label = marker.text[1:] or str(highest + 1)
        labels.append(int(label) if label.isdecimal() else label)
        highest = max(highest, int(label)) if label.isdecimal() else highest
    if not isinstance(rows[0], dict):
        return [(label, [row[label - 1] for row in rows]) for label in labels]
    if set(labels) != rows[0].keys():
        return None
    return [(label, [row[label] for row in rows]) for label in labels]


def _rows_see_each_other(connection: duckdb.DuckDBPyConnection, insert: Insert) -> bool:
    return bool(connection.execute(DUCKDB.row_dependency_query, insert.table[-1:]).fetchall())
