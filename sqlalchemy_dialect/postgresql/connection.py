"""The driver's connection, with the settings that SQLAlchemy expects a PostgreSQL driver to keep.

An isolation level is not set for the session, because a pool such as pgbouncer would hand it to
other clients. Each transaction begins with it instead.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudfetch_dbapi
from cloudfetch_dbapi.convert.rows.forms import Finishers, finishing
from cloudfetch_dbapi.rows import RowFactory, tuple_row
from cloudfetch_dbapi.sql import POSTGRESQL

# PostgreSQL refuses these inside a transaction.
_ENDS_PREPARED = re.compile(r"\s*(COMMIT|ROLLBACK)\s+PREPARED\b", re.IGNORECASE)
_PREPARES = re.compile(r"\s*PREPARE\s+TRANSACTION\b", re.IGNORECASE)
_TO_SAVEPOINT = re.compile(r"\s*ROLLBACK\s+(\w+\s+)?TO\b[^;]*[;\s]*$", re.IGNORECASE)


class Connection(cloudfetch_dbapi.Connection[Any]):
    """A connection that begins each transaction with its `modes`, and has `finishers` for rows."""

    finishers: Finishers
    modes: dict[str, str]  # clauses of BEGIN, by the setting that each comes from
    _has_begun = False

    @classmethod
    def adopt(cls, connection: Any, finishers: Finishers) -> None:
        """Make an open connection one of this class, as an engine's `creator` may have made it."""
        connection.__class__ = cls
        connection.finishers, connection.modes = finishers, {}

    def cursor(self, *, row_factory: RowFactory[Any] | None = None) -> Cursor:
        self._open_session()
        cursor = Cursor(self)
        cursor.row_factory = row_factory or self.row_factory
        return cursor

    def commit(self) -> None:
        self._has_begun = False
        super().commit()

    def rollback(self) -> None:
        self._has_begun = False
        super().rollback()

    def load(self, *args: Any, **options: Any) -> int:
        with self.running(""):
            return super().load(*args, **options)

    def isolation_level(self) -> str:
        """Return the level of the open transaction, or else of the next. This begins none."""
        if not self._has_begun and (clause := self.modes.get("level")):
            return clause.removeprefix("ISOLATION LEVEL ")
        autocommit, self._autocommit = self._autocommit, True  # the property would commit
        try:
            with super().cursor(row_factory=tuple_row) as cursor:
                return str(cursor.execute("SHOW transaction_isolation").fetchall()[0][0]).upper()
        finally:
            self._autocommit = autocommit

    @contextmanager
    def running(self, sql: str) -> Iterator[None]:
        """Wrap a statement. With no modes, the endpoint begins the transaction by itself."""
        has_modes = any(self.modes.values()) and not self.autocommit
        if has_modes and not self._has_begun and not _ENDS_PREPARED.match(sql):
            with super().cursor() as cursor:
                cursor.execute(" ".join(["BEGIN", *self.modes.values()]))
            self._has_begun = True
        if has_modes and _ends_transaction(sql):
            self._has_begun = False
        with finishing(self.finishers):
            yield


class Cursor(cloudfetch_dbapi.Cursor[Any]):
    """A cursor that runs its statements with its connection's settings."""

    _connection: Connection

    def execute(self, operation: str, *args: Any, **options: Any) -> Any:
        with self._connection.running(operation):
            return super().execute(operation, *args, **options)

    def executemany(self, operation: str, *args: Any, **options: Any) -> Any:
        with self._connection.running(operation):
            return super().executemany(operation, *args, **options)


def _ends_transaction(sql: str) -> bool:
    if _TO_SAVEPOINT.match(sql):
        return False
    return bool(_PREPARES.match(sql)) or POSTGRESQL.effects_of(sql).ends_transaction
