"""Text for PostgreSQL's infinite dates, timestamps and intervals.

The endpoint refuses to put such a value in a result, and names its column. So the query runs again,
with that column cast to text.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from superset.db_engine_specs.exceptions import SupersetDBAPIDataError

from cloudfetch_dbapi import Cursor, DataError, Error
from cloudfetch_dbapi.sql import POSTGRESQL

T = TypeVar("T")

_REFUSAL = "holds an infinite date"
_HAS_WRITTEN = "SELECT pg_catalog.txid_current_if_assigned() IS NOT NULL"


def run_again_as_text(cursor: Cursor[Any], sql: str, error: Exception, fetch: Callable[[], T]) -> T:
    """Return what `fetch` gives once a query's infinite values are text, or else raise `error`."""
    if _REFUSAL not in str(error) or _may_have_written(cursor, sql):
        raise error
    query, names = f"({POSTGRESQL.without_terminator(sql)}\n) AS result", []
    with suppress(Error):  # it cannot be a subquery
        description = cursor.execute(f"SELECT * FROM {query} LIMIT 0").description
        names = [column.name for column in description or ()]
    as_text: set[str] = set()
    while refused := {name for name in names if f"{name!r} {_REFUSAL}" in str(error)} - as_text:
        as_text |= refused
        try:
            cursor.execute(_with_casts(query, names, as_text))
            return fetch()
        except (DataError, SupersetDBAPIDataError) as next_error:
            error = next_error
    raise error


def _may_have_written(cursor: Cursor[Any], sql: str) -> bool:
    """Tell whether a second run could repeat a write. A query can call a function that writes."""
    if cursor.connection.autocommit or POSTGRESQL.effects_of(sql).writes:
        return True
    try:
        return cursor.execute(_HAS_WRITTEN).fetchall() == [(True,)]
    except Error:  # its failure has aborted the transaction
        return True


def _with_casts(query: str, names: list[str], as_text: set[str]) -> str:
    aliases = [f"c{index}" for index in range(len(names))]  # as two columns may share a name
    values = [
        f"{alias}{'::pg_catalog.text' if name in as_text else ''} AS {POSTGRESQL.quote(name)}"
        for alias, name in zip(aliases, names, strict=True)
    ]
    return f"SELECT {', '.join(values)} FROM {query}({', '.join(aliases)})"
