"""What `commit` and `rollback` mean on a server where each statement commits by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...contract.query import Query
from ...errors import OUTCOME_UNKNOWN, DatabaseError, Error, NotSupportedError
from ...sql import SPARK
from .keywords import autocommit_set_by, begins_transaction, ends_transaction


class Writes:
    """A record of whether anything was written that the user may think can still be undone."""

    def __init__(self) -> None:
        self._pending = False

    @contextmanager
    def watching(self, query: Query) -> Iterator[None]:
        """Wrap a statement, and note it if it writes without autocommit."""
        before = self._pending
        self._pending = before or not (query.autocommit or SPARK.is_read(query.sql))
        try:
            yield
        except DatabaseError as error:
            # A statement that the server reports as failed has left nothing to undo.
            if error.sqlstate != OUTCOME_UNKNOWN and len(query.parameter_sets) == 1:
                self._pending = before
            raise

    def commit(self) -> None:
        """Forget the writes, which are stored already."""
        self._pending = False

    def rollback(self) -> None:
        """Raise `NotSupportedError` if anything was written since the last commit."""
        pending, self._pending = self._pending, False
        if pending:
            raise NotSupportedError(
                "the driver opens no transactions on this server, so what was written since the "
                "last commit stays written; call commit() after a write, or set autocommit=true",
                sqlstate="0A000",
            )


class ExplicitTransactions:
    """The transactions that the user's SQL opens, tracked so that `commit` and `rollback` work.

    `run` sends a statement, through `watching` like any other.
    """

    def __init__(self, run: Callable[[str], None]) -> None:
        self.is_open = False
        self._run = run
        self._autocommits = True  # until `SET AUTOCOMMIT = FALSE` makes each statement open one
        self._outside = Writes()  # made with no transaction open

    @contextmanager
    def watching(self, query: Query) -> Iterator[None]:
        """Wrap a statement, and note whether it opens or ends a transaction."""
        if (autocommits := autocommit_set_by(query.sql)) is not None:
            yield
            self._autocommits = autocommits
        elif ends_transaction(query.sql):
            yield
            self.is_open = False
        elif self.is_open or not self._autocommits:
            self.is_open = True
            yield
        elif begins_transaction(query.sql):
            self.is_open = True  # also if the reply never comes
            try:
                yield
            except DatabaseError as error:
                self.is_open = error.sqlstate == OUTCOME_UNKNOWN
                raise
        else:
            with self._outside.watching(query):
                yield

    def commit(self) -> None:
        """Send COMMIT if a transaction is open."""
        self._outside.commit()
        if not self.is_open:
            return
        try:
            self._run("COMMIT")
        except DatabaseError as error:
            # After a failed COMMIT, Databricks refuses every statement until a ROLLBACK.
            if not (error.sqlstate or "").startswith("08"):
                with suppress(Error):
                    self._run("ROLLBACK")
            raise

    def rollback(self) -> None:
        """Send ROLLBACK if a transaction is open, and raise for any write made outside one."""
        if self.is_open:
            self._run("ROLLBACK")
        self._outside.rollback()
