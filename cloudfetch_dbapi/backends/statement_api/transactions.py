"""What `commit` and `rollback` mean on a server that has no transactions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...chunks.query import Query
from ...chunks.spark_sql import is_read
from ...errors import OUTCOME_UNKNOWN, DatabaseError, NotSupportedError


class Writes:
    """Remembers whether anything was written that the user may think can still be undone."""

    def __init__(self) -> None:
        self._pending = False

    @contextmanager
    def watching(self, query: Query) -> Iterator[None]:
        before = self._pending
        self._pending = before or not (query.autocommit or is_read(query.sql))
        try:
            yield
        except DatabaseError as error:
            # A statement that the server reports as failed has left nothing to undo.
            if error.sqlstate != OUTCOME_UNKNOWN and len(query.parameter_sets) == 1:
                self._pending = before
            raise

    def commit(self) -> None:
        self._pending = False

    def rollback(self) -> None:
        pending, self._pending = self._pending, False
        if pending:
            raise NotSupportedError(
                "this server has no transactions, so what was written since the last commit "
                "stays written; call commit() after a write, or set autocommit=true",
                sqlstate="0A000",
            )
