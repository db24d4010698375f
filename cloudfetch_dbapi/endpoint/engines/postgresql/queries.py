"""A query whose rows are streamed: how it starts, ends, and is given up.

PostgreSQL can stop a query only by cancelling it, which aborts its transaction. So inside the
user's transaction a query runs under a savepoint, and giving it up goes back to that. Doing so
would undo what its functions had done, so a query that may have effects is always run to its end.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from ...._util.cancel import CancelToken
from ....sql import POSTGRESQL
from ....sql.lexer import Token
from . import binding, libpq, plans
from .batches import BatchMaker, Decoded, Unreadable
from .catalog import Catalog
from .columns import Column, columns_of, time_zone
from .parallel_scan import ParallelScan, Scanner
from .plain_scans import plain_scan
from .reading import RowReader
from .source import Connection, first_row
from .transaction import Transaction

_SAVEPOINT = "SAVEPOINT cloudfetch_query"
_WRITES_LOST = "a query on a view that calls a volatile function was closed before its end"


class StreamedQuery:
    """One query, which occupies its connection from `start` until it has ended or is closed."""

    def __init__(
        self,
        connection: Connection,
        transaction: Transaction,
        sql: str,
        values: Sequence[object],
        autocommit: bool,
    ) -> None:
        self.schema = pa.schema([])
        self.has_effects = False
        # The transaction is only the engine's own, to keep the query on one server connection.
        self.is_alone = autocommit and not transaction.is_open
        self._connection, self._transaction = connection, transaction
        self._sql, self._values = sql, values
        self._has_savepoint = False
        self._reader: RowReader | ParallelScan | None = None
        self._first: Decoded | None = None
        self._is_over = False

    def start(
        self, settings: Sequence[str], catalog: Catalog, scanner: Scanner, cancel: CancelToken
    ) -> None:
        """Run some SET commands, start the query, and wait for its first rows."""
        connection, values = self._connection, libpq.bind(self._connection, self._values)
        needs_savepoint = not self.is_alone
        commands = [*self._transaction.opening(), *settings, *[_SAVEPOINT] * needs_savepoint]
        described = libpq.describe(connection, commands, self._sql, values)
        self._has_savepoint = needs_savepoint
        binding.require_count(described.nparams, len(self._values))
        self.has_effects = (self.is_alone and bool(settings)) or (
            "(" in self._sql and _calls_with_effects(connection, list(POSTGRESQL.tokens(self._sql)))
        )
        if self.has_effects:  # and its functions see the transaction as they would with psycopg
            self._release()
        columns = columns_of(described, catalog, time_zone(connection))
        scan = self._in_parallel(scanner, columns, cancel)
        self._reader = scan or RowReader(connection, columns).start(self._sql, values)
        self._first = self._reader.read()
        self._batches = BatchMaker(columns, self._first)
        self.schema = self._batches.schema

    @property
    def has_ended(self) -> bool:
        """Whether the server has sent all the rows."""
        return self._reader is not None and self._reader.has_ended

    def read(self) -> pa.RecordBatch | None:
        """Return the next batch, which may be empty, or None after the last."""
        assert self._reader is not None
        rows, self._first = self._first, None
        if rows is None and self.has_ended:
            return None
        return self._batches.batch(rows or self._reader.read())

    def finish(self) -> None:
        """Keep the effects of a query that has ended."""
        assert self._reader is not None
        if not self._is_over:
            self._reader.stop()
            self._is_over = True
            if self.is_alone:
                self._transaction.commit()
            else:
                self._release()

    def fail(self, error: BaseException) -> None:
        """End a query that has raised. Only its own failure or a cancel aborts the transaction."""
        is_sound = (
            isinstance(error, Unreadable) if self._reader else not self._transaction.is_aborted
        )
        if is_sound and not self.has_effects:
            self.give_up()
        elif not self._is_over and self._stop():
            self._transaction.abort(error)  # a parallel scan fails on another connection

    def give_up(self) -> None:
        """Stop the query, and leave the user's transaction fit to go on."""
        if self._is_over or not self._stop() or not self._has_savepoint:
            return
        if was_cancelled := self._transaction.is_aborted:
            self._transaction.run(f"ROLLBACK TO {_SAVEPOINT}")
        self._release()
        if was_cancelled and self._may_have_written():
            self._transaction.abort(_WRITES_LOST)

    def plan_has_effects(self, connection: Connection) -> bool:
        """Look in the plan, which shows the calls that views hide from the query's own text."""
        plan = plans.explain(connection, self._sql, self._values)
        return _calls_with_effects(connection, plans.tokens_of(plan))

    def _release(self) -> None:
        if self._has_savepoint:
            self._has_savepoint = False
            self._transaction.run(f"RELEASE {_SAVEPOINT}")

    def _stop(self) -> bool:
        """Free the connection, and return whether a transaction is still open."""
        self._is_over = True
        if self._reader:
            self._reader.stop()
        if self.is_alone:
            self._transaction.rollback()
        return self._transaction.is_open

    def _may_have_written(self) -> bool:
        (number,) = first_row(self._connection, "SELECT pg_catalog.txid_current_if_assigned()")
        return number is not None and self.plan_has_effects(self._connection)

    def _in_parallel(
        self, scanner: Scanner, columns: Sequence[Column], cancel: CancelToken
    ) -> ParallelScan | None:
        if scanner.size < 2 or not (scan := plain_scan(self._connection, self._sql, self._values)):
            return None
        snapshot = None
        if scan.keeps_snapshot:
            if self._transaction.has_savepoints:
                return None
            self._release()  # a snapshot cannot be exported under a savepoint
            snapshot = first_row(self._connection, "SELECT pg_catalog.pg_export_snapshot()")[0]
            self._transaction.run(_SAVEPOINT)
            self._has_savepoint = True
        return scanner.open(self._connection, scan, snapshot, columns, cancel)


def _calls_with_effects(connection: Connection, tokens: Sequence[Token]) -> bool:
    return any(function.may_have_effects for function in plans.functions_in(connection, tokens))
