"""A session's transaction. The server keeps its state, and SQL may change that in many ways."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg.pq import TransactionStatus

from .failures import committing
from .source import Connection


class Transaction:
    """The transaction of a connection. `settings` are the commands that each one starts with."""

    def __init__(self, connection: Connection, settings: Sequence[str]) -> None:
        self.settings = settings
        self.cause = ""  # why it was aborted
        self.has_savepoints = False  # of the user's own, as far as the SQL shows
        self._connection = connection

    @property
    def is_open(self) -> bool:
        """Whether a transaction has begun and not ended. An aborted one is still open."""
        return self._status not in (TransactionStatus.IDLE, TransactionStatus.UNKNOWN)

    @property
    def is_aborted(self) -> bool:
        return self._status == TransactionStatus.INERROR

    def opening(self) -> list[str]:
        """Return the commands that open a transaction, or none if one is open."""
        if self.is_open:
            return []
        self.has_savepoints = False
        return ["BEGIN", *self.settings]

    def run(self, *commands: str) -> None:
        """Run commands that have no parameters, in one round trip."""
        if commands:
            self._connection.execute("; ".join(commands))

    def commit(self) -> None:
        with committing(self._connection):
            self.run("COMMIT")

    def rollback(self) -> None:
        if self.is_open:
            self.run("ROLLBACK")

    def abort(self, cause: object) -> None:
        """Make the open transaction fail, if it has not, so that it cannot be committed."""
        self.note_failure(cause)
        if self._status == TransactionStatus.INTRANS:
            with suppress(psycopg.DataError):
                self.run("SELECT 'cloudfetch aborts this transaction'::pg_catalog.int4")

    def note_failure(self, cause: object) -> None:
        """Remember the first reason why the transaction was aborted, for later errors to name."""
        self.cause = self.cause or str(cause).partition("\n")[0]

    @contextmanager
    def atomic(self, autocommit: bool) -> Iterator[None]:
        """Run a block in the open transaction, or in a new one that `autocommit` also ends."""
        is_own = autocommit and not self.is_open
        self.run(*self.opening())
        try:
            yield
        except BaseException:
            if is_own:
                self.rollback()
            raise
        if is_own:
            self.commit()

    @property
    def _status(self) -> int:
        return self._connection.pgconn.transaction_status
