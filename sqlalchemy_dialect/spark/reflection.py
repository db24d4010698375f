"""Reflection by SHOW and DESCRIBE: open-source Spark has no information schema."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sqlalchemy import exc, types, util
from sqlalchemy.engine import reflection

from cloudfetch_dbapi.sql import SPARK

from .type_names import parse_type

# A reflection method's keyword arguments, which include the Inspector's cache.
Info = dict[str, Any]

_NO_TABLE, _NO_SCHEMA = "42P01", "42704"


@dataclass(frozen=True)
class _Description:
    """The result of DESCRIBE: rows of a name, a value and a comment, in titled sections."""

    rows: Sequence[Sequence[Any]]

    @property
    def columns(self) -> list[Sequence[Any]]:
        """The rows that describe columns, which come before the first section."""
        return list(takewhile(lambda row: row[1], self.rows))

    def section(self, title: str) -> dict[str, Sequence[Any]]:
        """Return the rows under a title, by name."""
        rest = iter(self.rows[len(self.columns) :])
        if not any(row[0] == title and not row[1] for row in rest):
            return {}
        return {row[0]: row for row in takewhile(lambda row: row[0], rest)}

    def detail(self, name: str) -> str | None:
        """Return a property of the table or view, such as its comment."""
        details = self.section("# Detailed Table Information")
        details = details or self.section("# Detailed View Information")
        return details[name][1] if name in details else None


class SparkInspector(reflection.Inspector):
    """An Inspector that also lists Spark's catalogs."""

    def get_catalog_names(self) -> list[str]:
        """Return the catalogs. Open-source Spark lists only those that the session has used."""
        with self._operation_context() as connection:
            return [row[0] for row in connection.exec_driver_sql("SHOW CATALOGS")]


def _empty_reflector(answer: Any) -> Any:
    """Make a reflection method for something that Spark lacks. It still checks the table exists."""

    def get(self: Any, connection: Any, table_name: str, schema: Any = None, **kw: Any) -> Any:
        self._describe(connection, table_name, schema, kw)
        return answer()

    return get


class SparkReflection:
    """A mixin with the reflection methods of `SparkDialect`."""

    identifier_preparer: Any

    get_pk_constraint = _empty_reflector(lambda: {"name": None, "constrained_columns": []})
    get_foreign_keys = get_indexes = _empty_reflector(list)
    get_unique_constraints = get_check_constraints = _empty_reflector(list)

    def get_schema_names(self, connection: Any, **kw: Any) -> list[str]:
        names = [row[0] for row in _rows(connection, "SHOW SCHEMAS", kw)]
        return [name if "." in name else SPARK.unquote(name) for name in names]

    def has_schema(self, connection: Any, schema_name: str, **kw: Any) -> bool:
        sql = f"DESCRIBE SCHEMA {self.identifier_preparer.quote_schema(schema_name)}"
        return bool(_rows(connection, sql, kw))

    def get_table_names(self, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        views = set(self.get_view_names(connection, schema, **kw))
        return [name for name in self._show("TABLES", connection, schema, kw) if name not in views]

    def get_view_names(self, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        return self._show("VIEWS", connection, schema, kw)

    def get_temp_view_names(
        self, connection: Any, schema: str | None = None, **kw: Any
    ) -> list[str]:
        return self._show("VIEWS", connection, schema, kw, temporary=True)

    def get_temp_table_names(
        self, connection: Any, schema: str | None = None, **kw: Any
    ) -> list[str]:
        return []

    get_materialized_view_names = get_sequence_names = get_temp_table_names

    def has_table(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        self._ensure_has_table_connection(connection)  # type: ignore[attr-defined]
        return bool(_rows(connection, self._describe_sql(table_name, schema), kw))

    def get_columns(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        description = self._describe(connection, table_name, schema, kw)
        defaults = description.section("# Column Default Values")

        def whole(name: str, kind: str) -> str:
            if " more field" not in kind:
                return kind
            # The description of a table cuts a long struct short, and that of a column does not.
            column = self.identifier_preparer.quote_identifier(name)
            rows = _rows(connection, f"DESCRIBE {self._name(table_name, schema)} {column}", kw)
            return str(dict(rows)["data_type"])

        return [
            {
                "name": name,
                "type": _type(name, whole(name, kind)),
                "nullable": True,  # DESCRIBE does not say, and a table of files checks nothing
                "default": defaults[name][2] if name in defaults else None,
                "autoincrement": False,
                "comment": comment or None,
            }
            for name, kind, comment in description.columns
        ]

    def get_table_comment(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        return {
            "text": self._describe(connection, table_name, schema, kw).detail("Comment") or None
        }

    def get_view_definition(
        self, connection: Any, view_name: str, schema: str | None = None, **kw: Any
    ) -> str:
        if text := self._describe(connection, view_name, schema, kw).detail("View Text"):
            return text
        raise exc.NoSuchTableError(self._name(view_name, schema))

    def _show(
        self, what: str, connection: Any, schema: str | None, kw: Info, temporary: bool = False
    ) -> list[str]:
        place = f" IN {self.identifier_preparer.quote_schema(schema)}" if schema else ""
        return [
            row[1] for row in _rows(connection, f"SHOW {what}{place}", kw) if row[2] == temporary
        ]

    def _describe(self, connection: Any, name: str, schema: str | None, kw: Info) -> _Description:
        if rows := _rows(connection, self._describe_sql(name, schema), kw):
            return _Description(rows)
        raise exc.NoSuchTableError(f"{schema}.{name}" if schema else name)

    def _describe_sql(self, name: str, schema: str | None) -> str:
        return f"DESCRIBE TABLE EXTENDED {self._name(name, schema)}"

    def _name(self, name: str, schema: str | None) -> str:
        preparer = self.identifier_preparer
        prefix = f"{preparer.quote_schema(schema)}." if schema else ""
        return prefix + str(preparer.quote_identifier(name))


def _rows(connection: Any, sql: str, kw: Info) -> list[Any]:
    """Return a statement's rows, cached for each Inspector. A missing object gives no rows."""
    cache = {} if kw.get("info_cache") is None else kw["info_cache"]
    if sql not in cache:
        try:
            cache[sql] = [tuple(row) for row in connection.exec_driver_sql(sql)]
        except exc.DBAPIError as error:
            if not _is_not_found(error.orig):
                raise
            cache[sql] = []
    rows: list[Any] = cache[sql]
    return rows


def _is_not_found(error: Any) -> bool:
    # A catalog that cannot hold views refuses to list them.
    return error.sqlstate in (_NO_TABLE, _NO_SCHEMA) or "does not support views" in str(error)


def _type(column: str, sql: str) -> Any:
    try:
        return parse_type(sql)
    except ValueError:
        util.warn(f"Did not recognize type {sql!r} of column {column!r}")
        return types.NullType()
