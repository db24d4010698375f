"""ON CONFLICT for DuckDB, from the `insert` of SQLAlchemy's PostgreSQL or SQLite dialect."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from sqlalchemy import Column, PrimaryKeyConstraint, UniqueConstraint, exc
from sqlalchemy.sql import compiler

# In DO UPDATE, DuckDB takes these keywords for the names of columns.
_AS_CALLS = {
    "current_timestamp": "get_current_timestamp()",
    "current_date": "current_date()",
    "current_time": "get_current_time()",
    "localtimestamp": "current_localtimestamp()",
    "localtime": "current_localtime()",
    "current_user": "current_user()",
    "session_user": "session_user()",
    "user": "user()",
}


class UpsertCompiler(compiler.SQLCompiler):
    """The part of DuckDB's compiler that writes ON CONFLICT."""

    updates_on_conflict = False

    def visit_on_conflict_do_nothing(self, clause: Any, **kw: Any) -> str:
        return str(_sqlite().visit_on_conflict_do_nothing(self, clause, **kw))

    def visit_on_conflict_do_update(self, clause: Any, **kw: Any) -> str:
        self.updates_on_conflict = True
        return str(_sqlite().visit_on_conflict_do_update(self, clause, **kw))

    def visit_function(self, func: Any, *args: Any, **kw: Any) -> str:
        sql: str = super().visit_function(func, *args, **kw)
        return _AS_CALLS.get(sql.lower(), sql) if self.updates_on_conflict else sql

    def _on_conflict_target(self, clause: Any, **kw: Any) -> str:
        """Return the columns in parentheses. SQLite's methods call this."""
        if clause.inferred_target_whereclause is not None:
            raise exc.CompileError("DuckDB has no partial indexes: leave out index_where")
        columns = clause.inferred_target_elements
        if name := getattr(clause, "constraint_target", None):
            columns = _key_columns(self.stack[-1]["selectable"].table, name)  # type: ignore[attr-defined]
        return f"({', '.join(map(self._target_column, columns))})" if columns else ""

    def _target_column(self, column: Any) -> str:
        if isinstance(column, str):
            return self.preparer.quote(column)
        return self.process(column, include_table=False, use_schema=False)


def _sqlite() -> Any:
    """Return SQLite's compiler class, whose upserts DuckDB understands. It is slow to import."""
    return import_module("sqlalchemy.dialects.sqlite.base").SQLiteCompiler


def _key_columns(table: Any, name: str) -> list[Column[Any]]:
    """Return the columns of a named key, as DuckDB has no ON CONFLICT ON CONSTRAINT."""
    for key in [*getattr(table, "constraints", ()), *getattr(table, "indexes", ())]:
        is_key = isinstance(key, PrimaryKeyConstraint | UniqueConstraint)
        if key.name == name and (is_key or getattr(key, "unique", False)):
            return list(key.columns)
    raise exc.CompileError(
        f"the Table {table.name!r} declares no key named {name!r}, and DuckDB cannot look one up "
        "by its name: give its columns as index_elements"
    )
