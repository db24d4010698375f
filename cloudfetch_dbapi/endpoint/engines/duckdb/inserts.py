"""Runs a statement for many parameter sets, in few steps where that means the same.

DuckDB takes about as long to insert one row as a thousand. A plain `INSERT ... VALUES (...)` is
therefore run over an Arrow table of the values or, failing that, with many rows of markers.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import duckdb
import pyarrow as pa

from ....arrow.from_python import exact_table
from ....arrow.sql_types import sql_type
from ..protocol import Done
from .binding import Bound, bind, exact
from .statements import run_for_effect
from .text import Token, tokenize, unquoted

_FEWEST_ROWS = 8  # fewer are quicker one by one
_MARKERS_A_STEP = 2000
# Any other call may be a macro that reads the table.
_CALLS = frozenset(
    """cast try_cast coalesce nullif lower upper trim now nextval uuid uuidv4 uuidv7
    gen_random_uuid decimal numeric varchar""".split()  # noqa: SIM905
)

Step = Callable[[], Done]


@dataclass(frozen=True)
class _Insert:
    head: str  # the text before VALUES
    table: str
    texts: list[str]  # the row's text before, between and after its markers
    keys: list[Any]  # for each marker, its index or name in a parameter set

    @property
    def is_bare(self) -> bool:
        return [text.strip() for text in self.texts] == ["(", *"," * (len(self.keys) - 1), ")"]


def steps(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Any]
) -> Iterator[Step]:
    is_worthwhile = statement.type.name == "INSERT" and len(rows) >= _FEWEST_ROWS
    insert = _parse(statement.query) if is_worthwhile else None
    if insert and isinstance(rows[0], dict) and set(insert.keys) != rows[0].keys():
        insert = None  # one name in two spellings
    if insert is None or _rows_see_each_other(connection, insert.table):
        # Binding them all first means that a bad value fails before anything is written.
        for values in [bind(connection, row) for row in rows]:
            yield partial(run_for_effect, connection, statement, values)
        return
    columns = [[row[key] for row in rows] for key in insert.keys]
    if insert.is_bare and (table := exact_table(columns)) is not None:
        yield partial(_insert_table, connection, insert, table)
        return
    labels = [key + 1 if isinstance(key, int) else key for key in insert.keys]
    bound = [
        exact(connection, label, row[key])
        for row in rows
        for label, key in zip(labels, insert.keys, strict=True)
    ]
    size = max(1, _MARKERS_A_STEP // len(labels)) * len(labels)
    for start in range(0, len(bound), size):
        yield partial(_insert_rows, connection, insert, bound[start : start + size])


def _parse(sql: str) -> _Insert | None:
    """Recognise `INSERT INTO table [(columns)] VALUES (one row that reads no table)`."""
    tokens = [token for token in tokenize(sql) if token.text != ";"]
    words = [token.word for token in tokens]
    if words[:2] != ["insert", "into"] or "values" not in words:
        return None
    at = words.index("values")
    target, row = words[2:at], tokens[at + 1 :]
    name = target[: target.index("(")] if "(" in target else target
    is_name = len(name) % 2 == 1 and set(name[1::2]) <= {"."}
    if not is_name or target.count("(") > 1 or target[-1] not in (")", name[-1]):
        return None
    if not row or not _is_plain_row(row):
        return None
    texts, keys = _split_at_markers(sql, row)
    return _Insert(sql[: tokens[at].start], unquoted(name[-1]), texts, keys) if keys else None


def _is_plain_row(row: Sequence[Token]) -> bool:
    depth = 0
    for index, token in enumerate(row):
        depth += (token.text == "(") - (token.text == ")")
        if (depth == 0) != (index == len(row) - 1):
            return False
        before = row[index - 1] if index else token
        if before.text == "$":
            continue
        if token.word in ("select", "from", "table", "pivot", "unpivot", "describe", "summarize"):
            return False
        if token.text == "(" and before.kind != "operator" and before.word not in _CALLS:
            return False
    return True


def _split_at_markers(sql: str, row: Sequence[Token]) -> tuple[list[str], list[Any]]:
    texts, done, last = [], row[0].start, 0
    keys: list[Any] = []
    for token, after in pairwise(row):
        if token.text not in ("?", "$"):
            continue
        texts.append(sql[done : token.start].strip(" "))
        is_labelled = token.text == "$" or after.text.isdigit()
        label = unquoted(after.text) if is_labelled else str(last + 1)
        keys.append(int(label) - 1 if label.isdigit() else label)
        last = max(last, int(label)) if label.isdigit() else last
        done = after.end if is_labelled else token.end
    return [*texts, sql[done : row[-1].end].strip(" ")], keys


def _rows_see_each_other(connection: duckdb.DuckDBPyConnection, table: str) -> bool:
    """A trigger, or a foreign key to the table itself, tells one statement from many."""
    found = connection.execute(
        """SELECT 1 FROM duckdb_triggers() WHERE lower(table_name) = $1
           UNION ALL SELECT 1 FROM duckdb_constraints()
           WHERE lower(table_name) = $1 AND lower(referenced_table) = $1""",
        [table],
    )
    return bool(found.fetchall())


def _insert_rows(connection: duckdb.DuckDBPyConnection, insert: _Insert, values: Bound) -> Done:
    rows = [" ? ".join(insert.texts)] * (len(values) // len(insert.keys))
    return Done(connection.execute(f"{insert.head} VALUES {','.join(rows)}", values).rowcount)


def _insert_table(connection: duckdb.DuckDBPyConnection, insert: _Insert, table: pa.Table) -> Done:
    name = f"parameters_{uuid.uuid4().hex}"
    selected = ", ".join(
        f"{field.name}::{kind}" if (kind := sql_type(field)) else field.name
        for field in table.schema
    )
    connection.register(name, table)
    count = connection.execute(f"{insert.head} SELECT {selected} FROM {name}").rowcount
    connection.unregister(name)
    return Done(count)
