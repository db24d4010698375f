"""A table's columns, defaults and constraints, as DuckDB's catalog gives them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import duckdb

from ....sql import DUCKDB
from ....sql.inserts import names_in

# A name of two parts starts with a schema or with a database.
_TABLES = """
    SELECT table_oid, database_name, schema_name,
        (database_name, schema_name) = (current_database(), current_schema())
    FROM duckdb_tables() JOIN duckdb_databases() USING (database_name)
    WHERE lower(table_name) = $1[-1] AND CASE len($1)
        WHEN 1 THEN in_search_path(database_name, schema_name)
        WHEN 2 THEN $1[1] IN (lower(database_name), lower(schema_name))
        ELSE $1[:2] = [lower(database_name), lower(schema_name)] END AND type = 'duckdb'"""
_COLUMNS = """SELECT column_name, column_default, is_nullable, is_generated FROM duckdb_columns()
    WHERE (table_oid, database_name) = ($1, $2) ORDER BY column_index"""
_CONSTRAINTS = """SELECT constraint_type, constraint_column_names FROM duckdb_constraints()
    WHERE (table_oid, database_name) = ($1, $2)"""
_INDEXES = """SELECT expressions::VARCHAR[], is_unique FROM duckdb_indexes()
    WHERE (table_oid, database_name) = ($1, $2)"""
_SEQUENCES = """SELECT database_name, schema_name, sequence_name FROM duckdb_sequences()
    WHERE lower(sequence_name) = lower($1)"""
_UNIQUE = ("PRIMARY KEY", "UNIQUE")


@dataclass(frozen=True)
class TableRules:
    """What decides whether a row can be written to a table. Columns' names are in lower case."""

    # The columns that take values, in order, each with its default as SQL for this session.
    defaults: Mapping[str, str]
    unique_keys: Sequence[frozenset[str]]
    not_null: frozenset[str]
    has_other_checks: bool  # such as a CHECK, a foreign key or a generated column


class Place(NamedTuple):
    """Where a table is in DuckDB's catalog."""

    oid: int
    database: str
    schema: str
    is_current_schema: bool


def place_of(connection: duckdb.DuckDBPyConnection, table: Sequence[str]) -> Place | None:
    """Return a table's place, or None unless the name fits just one of DuckDB's own tables."""
    found = connection.execute(_TABLES, [[part.lower() for part in table]]).fetchall()
    return Place(*found[0]) if len(found) == 1 else None


def rules_of(connection: duckdb.DuckDBPyConnection, place: Place) -> TableRules | None:
    """Return a table's rules, or None if they cannot be told for certain."""
    columns, constraints, indexes = (
        connection.execute(sql, [place.oid, place.database]).fetchall()
        for sql in (_COLUMNS, _CONSTRAINTS, _INDEXES)
    )
    keys = [names for kind, names in constraints if kind in _UNIQUE]
    for expressions, is_unique in indexes:
        if not (names := names_in(list(DUCKDB.tokens(",".join(expressions))), ",", '"')):
            return None
        keys += [names] * is_unique
    defaults = {}
    for name, default, _, is_generated in columns:
        needs_full_name = "nextval" in (default or "") and not place.is_current_schema
        if needs_full_name and not (default := _with_full_name(connection, default)):
            return None
        if not name.isascii() and name != name.lower():  # DuckDB folds the case of ASCII alone
            return None
        if not is_generated:
            defaults[name.lower()] = default or "NULL"
    return TableRules(
        defaults,
        list(dict.fromkeys(frozenset(map(str.lower, names)) for names in keys)),
        frozenset(name.lower() for name, _, is_nullable, _ in columns if not is_nullable),
        len(defaults) < len(columns)
        or any(c[0] not in (*_UNIQUE, "NOT NULL") for c in constraints),
    )


def _with_full_name(connection: duckdb.DuckDBPyConnection, default: str) -> str | None:
    """Spell out a default's sequence, which DuckDB looks for from the table's own schema."""
    match = re.fullmatch(r"nextval\('(?:\w+\.)*(\w+)'\)", default)
    found = connection.execute(_SEQUENCES, [match[1]]).fetchall() if match else []
    return f"nextval({DUCKDB.string_literal(DUCKDB.quote(*found[0]))})" if len(found) == 1 else None
