"""The execution context for DuckDB."""

from __future__ import annotations

from typing import Any

from sqlalchemy.schema import DropTable

from cloudfetch_dbapi.sql import DUCKDB

from ..base import CloudFetchExecutionContext
from ..common.grouping import share_parameters
from ..common.versions import SQLALCHEMY
from .ddl import is_autoincrement, is_autoincrement_sequence
from .system_views import SystemViews


class DuckDBExecutionContext(CloudFetchExecutionContext):
    """The state of one execution on DuckDB, which adjusts a statement just before it runs."""

    def pre_exec(self) -> None:
        share_parameters(self, DUCKDB)
        if getattr(self.compiled, "updates_on_conflict", False):
            # Of the rows in one statement that have the same key, DuckDB applies only the first.
            self.execution_options = self.execution_options.union({"insertmanyvalues_page_size": 1})
        # Drop a key's sequence with its table. DuckDB forgets OWNED BY when it closes a file.
        if isinstance(drop := getattr(self.compiled, "statement", None), DropTable):
            for name in filter(is_autoincrement_sequence, self._sequences(drop.element).values()):
                self.statement += f";\nDROP SEQUENCE {name}"

    def fire_sequence(self, seq: Any, type_: Any) -> Any:
        return self._next(self.identifier_preparer.format_sequence(seq), type_)

    def get_insert_default(self, column: Any) -> Any:
        """Draw a key before the INSERT, for a table on which RETURNING is turned off."""
        if is_autoincrement(column) and (
            sequence := self._sequences(column.table).get(column.name)
        ):
            return self._next(sequence, column.type)
        return super().get_insert_default(column)  # type: ignore[no-untyped-call]

    def _next(self, sequence: str, type_: Any) -> Any:
        sql = f"SELECT nextval({DUCKDB.string_literal(sequence)})"
        return self._execute_scalar(sql, type_)

    def _sequences(self, table: Any) -> dict[str, str]:
        connection: Any = self.root_connection
        if SQLALCHEMY < (2, 0) and connection.should_close_with_result:  # as in `engine.execute`
            connection = connection._branch()
        translated = self.execution_options.get("schema_translate_map") or {}
        schema = translated.get(table.schema, table.schema)
        return SystemViews(connection).column_sequences(schema, table.name)
