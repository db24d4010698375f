"""Queries on DuckDB's system views, such as `duckdb_tables()`, for reflection and DDL."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import exc

from . import syntax


def _folded(sql: str) -> str:
    return f"translate({sql}, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"


_RELATIONS = """(
    SELECT database_oid, schema_oid, table_oid AS oid, table_name AS name, 'TABLE' AS kind,
        temporary, comment, sql
    FROM duckdb_tables()
    UNION ALL
    SELECT database_oid, schema_oid, view_oid, view_name, 'VIEW', temporary, comment, sql
    FROM duckdb_views() WHERE NOT internal
)"""

# For each kind of detail: its table function, the fields to read, and their order.
_DETAILS = {
    "columns": (
        "duckdb_columns()",
        "column_name, data_type, is_nullable, column_default, generation_expression, "
        "d.comment AS column_comment",
        "column_index",
    ),
    "constraints": (
        "duckdb_constraints()",
        "constraint_type, constraint_name, constraint_column_names, expression, "
        "referenced_table, referenced_column_names",
        "constraint_name",
    ),
    "indexes": (
        "duckdb_indexes()",
        "index_name, is_unique, CAST(expressions AS VARCHAR[]) AS expressions",
        "index_name",
    ),
}


@dataclass
class Relation:
    """A table or a view, with its columns, its constraints or its indexes."""

    name: str
    kind: str
    temporary: bool
    comment: str | None
    sql: str
    details: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class SystemViews:
    """A reader of DuckDB's system views. Each query is one request, unless it is in `cache`."""

    connection: Any
    cache: dict[Any, Any] | None = None

    def catalogs(self) -> list[str]:
        """Return the names of the attached databases."""
        return self._names("SELECT database_name FROM duckdb_databases() WHERE NOT internal")

    def schemas(self, catalog: str | None) -> list[str]:
        """Return the names of the schemas in a catalog, by default the current one."""
        wanted = "current_database()" if catalog is None else "?"
        sql = f"""SELECT schema_name FROM duckdb_schemas()
            WHERE parent_schema IS NULL AND {_folded("database_name")} = {_folded(wanted)}"""
        return self._names(sql, () if catalog is None else (catalog,))

    def has_schema(self, schema: str) -> bool:
        """Return whether the schema exists."""
        return bool(self._rows(*_schemas(schema)))

    def sequences(self, schema: str | None) -> list[str]:
        """Return the names of the sequences in a schema."""
        sql, values = _schemas(schema)
        return self._names(
            f"SELECT sequence_name FROM duckdb_sequences() WHERE schema_oid IN ({sql})", values
        )

    def column_sequences(self, schema: str | None, table: str) -> dict[str, str]:
        """For each column whose default is `nextval`, return the sequence's name in SQL."""
        found = {}
        for relation in self.relations(schema, [table], "columns")[-1:]:
            for row in relation.details:
                match syntax.tokens(row["column_default"] or ""):
                    case ["nextval", "(", literal, ")"]:
                        name = syntax.string_value(literal)
                        first, *rest = syntax.schema_parts(name)  # a bare one is beside the table
                        found[row["column_name"]] = (
                            name if rest else syntax.qualified_name(schema, first)
                        )
        return found

    def relations(
        self, schema: str | None, names: Sequence[str] | None = None, detail: str | None = None
    ) -> list[Relation]:
        """Return a schema's tables and views, with the rows of one kind of `detail`.

        Temporary ones come last, and only when no schema is given.
        """
        schemas, values = _schemas(schema)
        fields, source, order = "", f"{_RELATIONS} r", ""
        if detail:
            function, fields, order = _DETAILS[detail]
            fields = f"d.table_oid IS NOT NULL AS found, {fields}"
            source += f" LEFT JOIN {function} d ON d.table_oid = r.oid"
        where = f"r.schema_oid IN ({schemas})"
        if names:
            where += f" AND list_contains(?, {_folded('r.name')})"
            values += (tuple(map(syntax.fold, names)),)
        sql = f"""SELECT r.name, r.kind, r.temporary, r.comment, r.sql, {fields}
            FROM {source} WHERE {where} ORDER BY r.temporary, r.name, {order}"""
        found: dict[tuple[str, bool], Relation] = {}
        for row in self._rows(sql, values):
            relation = Relation(*list(row.values())[:5])
            relation = found.setdefault((relation.name, relation.temporary), relation)
            if row.get("found"):
                relation.details.append(row)
        return list(found.values())

    def _names(self, sql: str, values: tuple[Any, ...] = ()) -> list[str]:
        return sorted(name for row in self._rows(sql, values) for name in row.values())

    def _rows(self, sql: str, values: tuple[Any, ...]) -> list[dict[str, Any]]:
        cache = {} if self.cache is None else self.cache
        if (sql, values) not in cache:
            result = self.connection.exec_driver_sql(sql, [values])
            cache[sql, values] = [dict(row) for row in result.mappings()]
        return cache[sql, values]  # type: ignore[no-any-return]


def _schemas(schema: str | None) -> tuple[str, tuple[Any, ...]]:
    """Return a query for the ids of the schemas where DuckDB looks for `schema.name`."""
    query = "SELECT oid FROM duckdb_schemas() WHERE parent_schema IS NULL AND ({})".format
    here = "database_name = current_database()"
    if not schema:
        return query(f"database_name = 'temp' OR {here} AND schema_name = current_schema()"), ()
    is_catalog, is_schema = f"{_folded('database_name')} = ?", f"{_folded('schema_name')} = ?"
    match [syntax.fold(part) for part in syntax.schema_parts(schema)]:
        case [name]:  # a schema here, or the default schema of a catalog
            either = f"{here} AND {is_schema} OR {is_catalog} AND schema_name = 'main'"
            return query(either), (name, name)
        case [catalog, name]:
            return query(f"{is_catalog} AND {is_schema}"), (catalog, name)
    raise exc.ArgumentError(f"a schema is 'schema' or 'catalog.schema', not {schema!r}")
