"""Checking and running one parsed statement, whose outcome is rows, a count or nothing."""

from __future__ import annotations

import re

import duckdb

from ....errors import NotSupportedError, ProgrammingError
from ..protocol import Done
from .binding import Bound
from .results import RelationReader
from .text import PINNED_SETTINGS, unquoted, without_semicolon, words

_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO")
_SESSION_COMMANDS = ("SET", "VARIABLE_SET", "ATTACH", "DETACH", "LOAD", "VACUUM", "ANALYZE")
_COMMANDS = (*_SESSION_COMMANDS, "CREATE", "CREATE_FUNC", "ALTER", "DROP", "PREPARE")
# IMPORT DATABASE runs a script that is not checked here.
_MAKES_SECRETS = re.compile(
    r"\bcreate (or replace )?((local |global )?temp(orary)? |persistent )?secret\b"
    r'|\bimport database\b|\bpragma "?import_database\b'
)


def needs_transaction(statement: duckdb.Statement) -> bool:
    """Return whether a statement opens a transaction when autocommit is off.

    A transaction would hold back a checkpoint, and its rollback would undo an ATTACH.
    """
    kind = statement.type.name
    if kind in ("CALL", "PRAGMA"):
        return not any(word.endswith("checkpoint") for word in words(statement.query)[:2])
    return kind not in _SESSION_COMMANDS


def refuse_pinned_settings(statement: duckdb.Statement) -> None:
    if statement.type.name not in ("SET", "PRAGMA", "EXPLAIN", "PREPARE"):
        return
    for name in map(unquoted, words(statement.query)):
        if name in PINNED_SETTINGS:
            raise NotSupportedError(
                f"the setting {name} cannot be changed: the endpoint depends on it",
                sqlstate="0A000",
            )


def refuse_secrets(statement: duckdb.Statement) -> None:
    """Refuse to create secrets: DuckDB's sandbox would let one expose the environment."""
    if statement.type.name not in ("CREATE", "PRAGMA", "EXPLAIN", "PREPARE"):
        return
    text = " ".join(word for word in words(statement.query) if not word.endswith("'"))
    if _MAKES_SECRETS.search(text):
        raise ProgrammingError(
            "a served endpoint allows neither CREATE SECRET nor IMPORT DATABASE", sqlstate="42501"
        )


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
    kind = statement.type.name
    if kind in _COMMANDS or (kind in _WRITES and not _has_returning(statement.query)):
        return run_for_effect(connection, statement, values)
    # A query that only reads has not run yet. Any other has, and the relation holds its rows.
    relation = connection.sql(without_semicolon(statement.query), params=values or None)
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
    return "returning" in sql.lower() and "returning" in _outer_words(sql)


def _outer_words(sql: str) -> list[str]:
    outer, depth = [], 0
    for word in words(sql):
        depth += (word == "(") - (word == ")")
        if depth == 0:
            outer.append(word)
    return outer


def _is_status(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> bool:
    """Whether a lone column named Count or Success is DuckDB's report, and not the user's own."""
    kind, outer = statement.type.name, _outer_words(statement.query)
    if kind == "EXECUTE":
        prepared = connection.execute(
            "SELECT statement FROM duckdb_prepared_statements() WHERE lower(name) = ?",
            [unquoted(outer[1])],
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
