"""Checking and running one parsed statement, whose outcome is rows, a count or nothing."""

from __future__ import annotations

import re

import duckdb

from ....sql import DUCKDB
from ....sql.lexer import outside_parentheses
from ..protocol import Done
from .binding import Bound
from .results import RelationReader

_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO")
_SESSION_COMMANDS = ("SET", "VARIABLE_SET", "ATTACH", "DETACH", "LOAD", "VACUUM", "ANALYZE")
_COMMANDS = (*_SESSION_COMMANDS, "CREATE", "CREATE_FUNC", "ALTER", "DROP", "PREPARE")


def needs_transaction(statement: duckdb.Statement) -> bool:
    """Return whether a statement opens a transaction when autocommit is off.

    A transaction would hold back a checkpoint, and its rollback would undo an ATTACH.
    """
    kind = statement.type.name
    if kind in ("CALL", "PRAGMA"):
        return not any(word.endswith("checkpoint") for word in words(statement.query)[:2])
    return kind not in _SESSION_COMMANDS


def words(sql: str) -> list[str]:
    """Return the text of each token, in lower case."""
    return [token.text.lower() for token in DUCKDB.tokens(sql)]


def run_for_effect(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, values: Bound
) -> Done:
    """Run a statement to its end and drop its rows."""
    connection.execute(statement, values or None)
    count = connection.rowcount
    if count < 0 and statement.type.name in _WRITES:  # RETURNING gives a row for each change
        return Done(len(connection.fetchall()))
    connection.complete()
    has_count = statement.type.name == "CREATE" or statement.type.name not in _COMMANDS
    return Done(count if has_count and count >= 0 else None)


def run(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, values: Bound
) -> RelationReader | Done:
    """Run a statement, and return a reader of its rows, or else its count."""
    kind = statement.type.name
    if kind in _COMMANDS or (kind in _WRITES and not _has_returning(statement.query)):
        return run_for_effect(connection, statement, values)
    # A query that only reads has not run yet. Any other has, and the relation holds its rows.
    sql = DUCKDB.without_terminator(statement.query) if ";" in statement.query else statement.query
    relation = connection.sql(sql, params=values or None)
    if relation is None:
        return Done()
    names = relation.columns
    if kind != "SELECT" and names in (["Count"], ["Success"]) and _is_status(connection, statement):
        row = relation.fetchall() if names == ["Count"] else None
        return Done(row[0][0] if row else None)
    if _may_be_renamed(names) and _is_held(statement):
        # Held rows get unique names. Only this private call still gives the ones asked for.
        names = connection._bind(statement, with_writes=True, values=values or None)[0]
    return RelationReader(relation, names)


def _has_returning(sql: str) -> bool:
    return "returning" in sql.lower() and "returning" in outer_words(sql)


def outer_words(sql: str) -> list[str]:
    """Return the text of each token that is outside all parentheses, in lower case."""
    return [token.text.lower() for token in outside_parentheses(DUCKDB.tokens(sql))]


def _is_status(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> bool:
    """Whether a lone column named Count or Success is DuckDB's report, and not the user's own."""
    kind, outer = statement.type.name, outer_words(statement.query)
    if kind == "EXECUTE":
        prepared = connection.execute(
            "SELECT statement FROM duckdb_prepared_statements() WHERE lower(name) = ?",
            [DUCKDB.unquote(outer[1])],
        ).fetchall()
        return _is_status(connection, connection.extract_statements(prepared[0][0])[0])
    if kind == "MULTI":  # a statement with a PIVOT in it, or an ALTER in several steps
        changes = {"insert", "update", "delete", "merge", "create", "alter", "copy"}
        return not changes.isdisjoint(outer) and "returning" not in outer
    return kind != "SELECT" and "returning" not in outer


def _is_held(statement: duckdb.Statement) -> bool:
    if statement.type.name == "SELECT":
        return not {"returning", "nextval"}.isdisjoint(words(statement.query))
    return statement.type.name in (*_WRITES, "EXECUTE")


def _may_be_renamed(names: list[str]) -> bool:
    folded = {name.lower() for name in names}
    return any((match := re.fullmatch(r"(.+)_\d+", name)) and match[1] in folded for name in folded)
