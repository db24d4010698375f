"""Ways around the changes to a table that DuckDB refuses within a migration's transaction."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from alembic.ddl import base
from sqlalchemy import event, inspect
from sqlalchemy.schema import AddConstraint, CreateIndex

from cloudfetch_dbapi.sql import DUCKDB

from . import syntax
from .system_views import SystemViews

_MAY_UPDATE = re.compile(r"\b(UPDATE|MERGE|REPLACE)\b", re.IGNORECASE)


class Alterations:
    """The preparations for each of a migration's statements, on its connection."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._updated: set[str] = set()  # every name in the transaction's updates
        event.listen(connection, "after_cursor_execute", self._note_update)
        for end in ("commit", "rollback"):
            event.listen(connection, end, lambda _: self._updated.clear())

    def is_needless(self, change: Any) -> bool:
        """Tell whether a column is to get the type it has, as when a `String` gets longer.

        DuckDB would refuse even that for a column with an index or a constraint.
        """
        if not isinstance(change, base.ColumnType):
            return False
        columns = inspect(self._connection).get_columns(change.table_name, change.schema)
        stored = {syntax.fold(column["name"]): column["type"] for column in columns}
        old = stored.get(syntax.fold(change.column_name))
        return old is not None and is_same_type(old, change.type_, self._connection.dialect)

    @contextmanager
    def allowing(self, change: Any) -> Iterator[None]:
        """Prepare for a block that makes a change. Outside a transaction it is not safe to."""
        if self._connection.connection.autocommit:
            yield
            return
        if table := _scanned_table(change):
            self._settle_updates(*table, change)
        if _is_blocked_by_indexes(change):
            with self._without_indexes(change):
                yield
        else:
            yield
        if isinstance(change, base.RenameTable) and syntax.fold(change.table_name) in self._updated:
            self._updated.add(syntax.fold(change.new_table_name))

    def _note_update(self, _: Any, cursor: Any, statement: str, *rest: Any) -> None:
        if _MAY_UPDATE.search(statement):
            self._updated |= _names(statement)

    def _settle_updates(self, schema: str | None, table: str, change: Any) -> None:
        """Rewrite the change's updated columns, or DuckDB complains of "outstanding updates"."""
        if syntax.fold(table) not in self._updated:
            return
        source = syntax.qualified_name(schema, table)
        sql = "SELECT DISTINCT column_name FROM pragma_storage_info(?) WHERE has_updates"
        updated = self._connection.exec_driver_sql(sql, (source,)).scalars().all()
        used = _names(str(change.compile(dialect=self._connection.dialect)))
        for column in (DUCKDB.quote(name) for name in updated if syntax.fold(name) in used):
            with self._without_indexes(base.AlterTable(table, schema)):
                sql = f"ALTER TABLE {source} ALTER {column} TYPE USING {column}"
                self._connection.exec_driver_sql(sql)

    @contextmanager
    def _without_indexes(self, change: Any) -> Iterator[None]:
        """Drop a table's indexes, which block ALTER TABLE, and create them again afterwards."""
        views = SystemViews(self._connection)
        tables = views.relations(change.schema, [change.table_name], "indexes")
        indexes = tables[-1].details if tables else []
        for index in indexes:
            name = syntax.qualified_name(change.schema, index["index_name"])
            self._connection.exec_driver_sql(f"DROP INDEX {name}")
        yield
        for index in indexes:
            self._connection.exec_driver_sql(_index_after(change, index))


def is_same_type(old: Any, new: Any, dialect: Any) -> bool:
    """Tell whether DuckDB stores two types alike."""
    stored = {(t.compile(dialect), getattr(t, "collation", None)) for t in (old, new)}
    return len(stored) == 1


def _names(sql: str) -> set[str]:
    return {syntax.fold(DUCKDB.unquote(token)) for token in syntax.tokens(sql)}


def _scanned_table(change: Any) -> tuple[str | None, str] | None:
    """Return the schema and the table whose rows a change must index or check, if it does."""
    if isinstance(change, CreateIndex | AddConstraint):
        table: Any = change.element.table
        return table.schema, table.name
    if isinstance(change, base.ColumnNullable) and not change.nullable:
        return change.schema, change.table_name
    return None


def _is_blocked_by_indexes(change: Any) -> bool:
    if isinstance(change, base.AddColumn):
        return not change.column.nullable
    kinds = base.ColumnName, base.ColumnNullable, base.ColumnType, base.DropColumn, base.RenameTable
    return isinstance(change, kinds)


def _index_after(change: Any, index: dict[str, Any]) -> str:
    """Return the SQL that makes an index again."""
    parts = ", ".join(index["expressions"])
    if isinstance(change, base.ColumnName):
        parts = syntax.with_name_replaced(parts, change.column_name, change.newname)
    table = syntax.qualified_name(
        change.schema, getattr(change, "new_table_name", change.table_name)
    )
    kind = "UNIQUE INDEX" if index["is_unique"] else "INDEX"
    return f"CREATE {kind} {DUCKDB.quote(index['index_name'])} ON {table} ({parts})"
