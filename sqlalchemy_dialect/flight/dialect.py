"""The dialect class for Flight SQL servers, with its reflection."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
from sqlalchemy import exc

from cloudfetch_dbapi import DatabaseError, NotSupportedError
from cloudfetch_dbapi.rows import tuple_row

from ..base import CloudFetchDialect, with_driver
from .compiler import FlightCompiler, FlightPreparer, FlightTypeCompiler
from .types import COLSPECS, column_type


class FlightDialect(CloudFetchDialect):
    """The SQLAlchemy dialect for Arrow Flight SQL servers: `cloudfetch+flight://`.

    The protocol does not fix a flavour of SQL, so the first connection runs a few queries to learn
    how the server binds parameters, escapes strings and quotes names.
    """

    name = "cloudfetch"
    driver = "flight"
    statement_compiler = FlightCompiler
    type_compiler: Any = FlightTypeCompiler
    preparer = FlightPreparer
    colspecs = COLSPECS

    supports_statement_cache = True
    supports_sane_rowcount = False
    supports_sane_multi_rowcount = False
    supports_multivalues_insert = True
    transaction_level = "DEFAULT"

    binds_parameters = True
    backslash_escapes: bool | None = False  # None: the server would not tell
    apostrophe = r"\'"  # where a backslash escapes

    def initialize(self, connection: Any) -> None:
        super().initialize(connection)
        driver = connection.connection
        self.binds_parameters = _try(driver, "SELECT CAST(? AS INTEGER)", 1) == 1
        self.backslash_escapes = {"\\": True, r"\\": False}.get(str(_try(driver, r"SELECT '\\'")))
        # Tools that parse the SQL again, as Superset does, take \' for the end of the text.
        if self.backslash_escapes and _try(driver, r"SELECT '\u0027'") == "'":
            self.apostrophe = r"\u0027"
        if _try(driver, 'SELECT "a" FROM (SELECT 1 AS a) t') == "a":
            self.identifier_preparer = FlightPreparer(self, initial_quote="`", escape_quote="`")

    # Reflection. A server without the metadata calls, such as Sail, is asked in Spark's SQL.

    def get_schema_names(self, connection: Any, **options: Any) -> Any:
        with suppress(NotSupportedError):
            return list(_metadata(connection, "schemas"))
        return sorted(row[0] for row in connection.exec_driver_sql("SHOW DATABASES"))

    def get_table_names(self, connection: Any, schema: str | None = None, **options: Any) -> Any:
        tables = self._tables(connection, schema)
        return sorted(name for name, kind in tables.items() if "VIEW" not in kind)

    def get_view_names(self, connection: Any, schema: str | None = None, **options: Any) -> Any:
        tables = self._tables(connection, schema)
        return sorted(name for name, kind in tables.items() if "VIEW" in kind)

    def has_table(
        self, connection: Any, table_name: str, schema: str | None = None, **options: Any
    ) -> bool:
        return table_name in self._tables(connection, schema)

    def get_columns(
        self, connection: Any, table_name: str, schema: str | None = None, **options: Any
    ) -> Any:
        try:
            columns = _metadata(connection, "columns", table_name, schema)
        except NotSupportedError:
            columns = self._selected_columns(connection, table_name, schema)
        if columns is None:
            raise exc.NoSuchTableError(f"{schema}.{table_name}" if schema else table_name)
        return [
            {"name": c.name, "type": column_type(c), "nullable": c.nullable, "default": None}
            for c in columns
        ]

    def get_pk_constraint(self, *args: Any, **options: Any) -> Any:
        return {"constrained_columns": [], "name": None}

    def get_foreign_keys(self, *args: Any, **options: Any) -> list[Any]:
        return []

    def get_indexes(self, *args: Any, **options: Any) -> list[Any]:
        return []

    def _tables(self, connection: Any, schema: str | None) -> dict[str, str]:
        with suppress(NotSupportedError):
            return dict(_metadata(connection, "tables", schema))
        where = f" IN {self.identifier_preparer.quote_identifier(schema)}" if schema else ""
        return {row[1]: "TABLE" for row in connection.exec_driver_sql(f"SHOW TABLES{where}")}

    def _selected_columns(self, connection: Any, table: str, schema: str | None) -> pa.Schema:
        if not self.has_table(connection, table, schema):
            return None
        name = ".".join(
            map(self.identifier_preparer.quote_identifier, filter(None, [schema, table]))
        )
        with closing(connection.connection.cursor()) as cursor:
            return cursor.execute(f"SELECT * FROM {name} LIMIT 0").fetchall_arrow().schema


def _metadata(connection: Any, call: str, *args: str | None) -> Any:
    """Make one of the server's metadata calls."""
    return with_driver(connection.connection, lambda c: getattr(c.metadata(), call)(*args))


def _try(connection: Any, sql: str, *parameters: object) -> object:
    """Return a query's first value, or None if the server will not run it."""
    try:
        with closing(connection.cursor(row_factory=tuple_row)) as cursor:
            return cursor.execute(sql, parameters).fetchone()[0]
    except DatabaseError as error:
        if (error.sqlstate or "").startswith(("08", "28", "57")):
            raise  # a lost connection, a refused login or a timeout says nothing of the SQL
        return None
    finally:
        connection.rollback()
