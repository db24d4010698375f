"""Reflection for DuckDB: rows of its system views as the dicts that an Inspector returns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import exc, util
from sqlalchemy.engine import reflection

from cloudfetch_dbapi.sql import DUCKDB

from ..common.versions import SQLALCHEMY
from . import syntax
from .ddl import is_autoincrement_sequence
from .system_views import Relation, SystemViews
from .type_names import parse_type

Info = dict[str, Any]  # a row of a system view, or an answer in the form that SQLAlchemy expects
# A function that makes a reflection method's answer from a relation and the name of its schema.
Shape = Callable[[Relation, "str | None"], Any]


class DuckDBInspector(reflection.Inspector):
    """An Inspector that also lists DuckDB's catalogs, and the schemas of each."""

    def get_catalog_names(self) -> list[str]:
        """Return the attached databases."""
        with self._operation_context() as connection:
            return SystemViews(connection, self.info_cache).catalogs()

    def get_schema_names(self, catalog: str | None = None, **kw: Any) -> list[str]:
        """Return the current catalog's schemas, or those of another as `catalog.schema`."""
        with self._operation_context() as connection:
            return self.dialect.get_schema_names(
                connection, catalog=catalog, info_cache=self.info_cache
            )


def _columns(relation: Relation, schema: str | None) -> list[Info]:
    collations = _collations(relation)
    return [_column(row, collations.get(row["column_name"])) for row in relation.details]


def _column(row: Info, collation: str | None) -> Info:
    default, computed = row["column_default"], row["generation_expression"]
    counts = (default or "").startswith("nextval(")
    column = {
        "name": row["column_name"],
        "type": parse_type(row["data_type"]),
        "nullable": row["is_nullable"],
        # Without our own default, a copy of the table gets a sequence of its own.
        "default": None if computed or (counts and is_autoincrement_sequence(default)) else default,
        "autoincrement": counts,
        "comment": row["column_comment"],
    }
    if collation:
        column["type"].collation = collation
    if computed:  # DuckDB wraps it in a cast to the column's type
        cast = re.fullmatch(rf"CAST\((.*) AS {re.escape(row['data_type'])}\)", computed, re.DOTALL)
        column["computed"] = {"sqltext": cast[1] if cast else computed, "persisted": False}
    return column


def _collations(relation: Relation) -> dict[str, str]:
    """Return each column's collation, which DuckDB keeps only in the table's SQL."""
    found = {}
    has_any = relation.kind == "TABLE" and " COLLATE " in relation.sql
    for definition in syntax.arguments(syntax.tokens(relation.sql)) if has_any else []:
        match definition:
            case [column, "VARCHAR", "COLLATE", name, *rest]:
                while rest[:1] == ["."]:
                    name, rest = f"{name}.{rest[1]}", rest[2:]
                found[DUCKDB.unquote(column)] = DUCKDB.unquote(name)
    return found


def _constraints(relation: Relation, kind: str) -> Iterator[tuple[str, list[str], Info]]:
    for row in relation.details:
        if row["constraint_type"] == kind:
            yield row["constraint_name"], list(row["constraint_column_names"]), row


def _primary_key(relation: Relation, schema: str | None) -> Info:
    name, columns, _ = next(_constraints(relation, "PRIMARY KEY"), (None, [], None))
    return {"name": name, "constrained_columns": columns}


def _foreign_keys(relation: Relation, schema: str | None) -> list[Info]:
    return [
        {
            "name": name,
            "constrained_columns": columns,
            "referred_schema": schema,  # a key cannot leave its schema
            "referred_table": row["referenced_table"],
            "referred_columns": list(row["referenced_column_names"]),
            "options": {},
        }
        for name, columns, row in _constraints(relation, "FOREIGN KEY")
    ]


def _unique_constraints(relation: Relation, schema: str | None) -> list[Info]:
    unique = _constraints(relation, "UNIQUE")
    return [{"name": name, "column_names": columns} for name, columns, _ in unique]


def _check_constraints(relation: Relation, schema: str | None) -> list[Info]:
    checks = _constraints(relation, "CHECK")
    return [{"name": name, "sqltext": row["expression"]} for name, _, row in checks]


def _indexes(relation: Relation, schema: str | None) -> list[Info]:
    indexes = []
    for index in map(_index, relation.details):
        if "expressions" in index and SQLALCHEMY < (2, 0):
            util.warn(f"Skipped unsupported reflection of expression-based index {index['name']}")
        else:
            indexes.append(index)
    return indexes


def _index(row: Info) -> Info:
    parts = row["expressions"]
    names = [None if part.startswith("(") else DUCKDB.unquote(part) for part in parts]
    index = {"name": row["index_name"], "column_names": names, "unique": row["is_unique"]}
    if None in names:
        index["expressions"] = [name or part[1:-1] for name, part in zip(names, parts, strict=True)]
    return index | {"dialect_options": {}}


def _comment(relation: Relation, schema: str | None) -> Info:
    return {"text": relation.comment}


def _system_views(connection: Any, options: Info) -> SystemViews:
    return SystemViews(connection, options.get("info_cache"))


def _reflector(detail: str | None, shape: Shape) -> tuple[Any, Any]:
    """Return a dialect's two methods for one kind of information: of one table, and of many."""

    def many(
        self: Any,
        connection: Any,
        *,
        schema: str | None = None,
        filter_names: Sequence[str] | None = None,
        scope: Any = None,
        kind: Any = None,
        **kw: Any,
    ) -> list[tuple[tuple[str | None, str], Any]]:
        found = {
            syntax.fold(relation.name): relation  # a temporary table hides a lasting one
            for relation in _system_views(connection, kw).relations(schema, filter_names, detail)
            if _is_in(kind, relation.kind)
            and _is_in(scope, "TEMPORARY" if relation.temporary else "DEFAULT")
        }
        return [
            ((schema, name), shape(found[syntax.fold(name)], schema))
            for name in filter_names or [relation.name for relation in found.values()]
            if syntax.fold(name) in found
        ]

    def one(
        self: Any, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        for _, info in many(self, connection, schema=schema, filter_names=[table_name], **kw):
            return info
        raise _no_such_table(schema, table_name)

    return one, many


def _is_in(flags: Any, name: str) -> bool:
    return flags is None or type(flags)[name] in flags


def _lister(kind: str, temporary: bool) -> Any:
    def names(self: Any, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        relations = _system_views(connection, kw).relations(schema)
        return [r.name for r in relations if (r.kind, r.temporary) == (kind, temporary)]

    return names


def _no_such_table(schema: str | None, name: str) -> exc.NoSuchTableError:
    return exc.NoSuchTableError(f"{schema}.{name}" if schema else name)


class DuckDBReflection:
    """A mixin with the reflection methods of `DuckDBDialect`."""

    get_columns, get_multi_columns = _reflector("columns", _columns)
    get_pk_constraint, get_multi_pk_constraint = _reflector("constraints", _primary_key)
    get_foreign_keys, get_multi_foreign_keys = _reflector("constraints", _foreign_keys)
    get_unique_constraints, get_multi_unique_constraints = _reflector(
        "constraints", _unique_constraints
    )
    get_check_constraints, get_multi_check_constraints = _reflector(
        "constraints", _check_constraints
    )
    get_indexes, get_multi_indexes = _reflector("indexes", _indexes)
    get_table_comment, get_multi_table_comment = _reflector(None, _comment)

    get_table_names = _lister("TABLE", temporary=False)
    get_view_names = _lister("VIEW", temporary=False)
    get_temp_table_names = _lister("TABLE", temporary=True)
    get_temp_view_names = _lister("VIEW", temporary=True)

    def get_materialized_view_names(
        self, connection: Any, schema: str | None = None, **kw: Any
    ) -> list[str]:
        return []

    def get_view_definition(
        self, connection: Any, view_name: str, schema: str | None = None, **kw: Any
    ) -> str:
        for relation in reversed(_system_views(connection, kw).relations(schema, [view_name])):
            if relation.kind == "VIEW":
                return relation.sql
        raise _no_such_table(schema, view_name)

    def get_schema_names(self, connection: Any, **kw: Any) -> list[str]:
        catalog = kw.get("catalog")
        prefix = [] if catalog is None else [catalog]
        names = _system_views(connection, kw).schemas(catalog)
        return [syntax.schema_name(*prefix, name) for name in names]

    def get_sequence_names(
        self, connection: Any, schema: str | None = None, **kw: Any
    ) -> list[str]:
        return _system_views(connection, kw).sequences(schema)

    def has_schema(self, connection: Any, schema_name: str, **kw: Any) -> bool:
        return _system_views(connection, kw).has_schema(schema_name)

    def has_table(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        self._ensure_has_table_connection(connection)  # type: ignore[attr-defined]
        return bool(_system_views(connection, kw).relations(schema, [table_name]))

    def has_multi_table(
        self, connection: Any, table_names: Sequence[str], schema: str | None = None, **kw: Any
    ) -> list[tuple[tuple[str | None, str], bool]]:
        found = {
            syntax.fold(r.name)
            for r in _system_views(connection, kw).relations(schema, table_names)
        }
        return [((schema, name), syntax.fold(name) in found) for name in table_names]

    def has_sequence(
        self, connection: Any, sequence_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        names = self.get_sequence_names(connection, schema, **kw)
        return syntax.fold(sequence_name) in map(syntax.fold, names)
