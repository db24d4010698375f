"""A session on DuckDB: who uses its connection, its open result, and its move to another."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import duckdb
import pyarrow as pa

from ...._util.cancel import CancelToken
from ...._util.log import error_summary
from ....contract.query import LoadTarget, Query
from ....errors import DataError, Error, InternalError
from ....sql import DUCKDB
from ..protocol import ChunkTarget, Done, MustDrain, Piece, Rows, SetAsideResult, StagedChunks
from ..transactions import only_ends_transaction
from .execution import INTERRUPT_INTERVAL, Executor, Shared, interrupt
from .failures import translated
from .results import RelationReader
from .rights import Rights
from .set_aside import require_own_databases
from .snapshots import Snapshot

# DuckDB measures a query's progress only for its bar.
_MEASURE_PROGRESS = "SET enable_progress_bar_print = false; SET enable_progress_bar = true"
_LARGE_RESULT = 4 * 2**20  # bytes, past which a result may well be left unread
_LARGE_AMID_COMMITS = 32 * 2**10  # bytes; a standby costs time, but it must not come too late


class DuckDBSession:
    """An `EngineSession` on one DuckDB connection, which streams one result at a time.

    `connect` opens another session with the same rights.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        shared: Shared,
        rights: Rights,
        snapshot: Snapshot,
        connect: Callable[[], DuckDBSession],
    ) -> None:
        self._connection, self._shared, self._snapshot = connection, shared, snapshot
        self._rights, self._connect = rights, connect
        self._executor = Executor(connection, shared, rights, snapshot)
        self._opened_with: tuple[str | None, str | None, str | None] = (None, None, None)
        self._has_successor = False
        self._standby: list[DuckDBSession] = []  # at most one; whichever thread pops it has it
        self._result: RelationReader | None = None
        self._busy = threading.RLock()  # held while a thread is using the connection
        with suppress(duckdb.InvalidInputException):  # the user has locked the configuration
            connection.execute(_MEASURE_PROGRESS)

    @property
    def in_transaction(self) -> bool:
        return self._executor.in_transaction and not self._shared.health.failure

    @property
    def percent_done(self) -> float | None:
        try:
            percent = self._connection.query_progress()
        except duckdb.ConnectionException:  # it has been closed meanwhile
            return None
        return min(percent, 100.0) if percent >= 0 else None

    @property
    def has_state(self) -> bool:
        # A database in memory is empty once reopened, which a new session would not notice.
        # Nor would it notice that a fatal error has taken this one's transaction.
        health = self._shared.health
        return health.is_in_memory or bool(health.failure) or not self._executor.state.is_pristine

    def holds_locks(self) -> bool:
        return False

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        with self._using():
            self._begin(cancel)
            outcome = self._executor.execute(query)
            if isinstance(outcome, Done):
                return outcome
            self._result = outcome
        pieces = self._pieces(outcome)
        next(pieces)  # a generator that has not started would skip its clean-up when closed
        return Rows(outcome.schema, pieces)

    def load(self, target: LoadTarget, staged: StagedChunks, cancel: CancelToken) -> Done:
        with self._using():
            self._begin(cancel)
            return self._executor.load(target, staged)

    def register(self, name: str, table: pa.Table | None) -> None:
        with self._using():
            self._close_result()
            self._executor.between_statements()
            self._executor.state.register(name, table, in_transaction=self.in_transaction)

    def successor(self, sql: str, result: SetAsideResult) -> DuckDBSession:
        continues = self.in_transaction and not only_ends_transaction(sql)
        self._require_movable(continues)
        try:
            with translated(), ExitStack() as undo:
                new = self._same_snapshot() if continues else self._connect()
                undo.callback(new.close)
                require_own_databases(new._connection)
                if not self._executor.state.has_own_settings:
                    new.configure(*self._opened_with)
                new._executor.state.copy_from(self._executor.state, in_transaction=continues)
                if self._result is None:
                    raise MustDrain("it has just ended")  # a failure may have aborted the work
                undo.pop_all()
        except Error as error:
            raise MustDrain(f"the session cannot be copied ({error_summary(error)})") from None
        client = new._executor.client = self._executor.client
        self._has_successor = True
        self._close_standby()
        self._shared.set_aside.add(self, result, client, self._executor.record.latest_commit)
        return new

    def close(self) -> None:
        # The engine closes its sessions from any thread, and they may be running.
        while not self._busy.acquire(timeout=INTERRUPT_INTERVAL):
            self._executor.cancel.set()
        try:
            self._executor.transaction.abandon()
            with translated(), closing(self._connection):
                self._close_result()
        finally:
            self._shared.set_aside.discard(self)
            self._busy.release()

    def configure(self, catalog: str | None, schema: str | None, time_zone: str | None) -> None:
        """Apply the options that the client has opened the session with."""
        self._opened_with = catalog, schema, time_zone
        if path := [DUCKDB.quote(name) for name in (catalog, schema) if name]:
            self._connection.execute(f"USE {'.'.join(path)}")
        if time_zone:
            try:
                self._connection.execute("SET SESSION TimeZone = ?", [time_zone])
            except duckdb.NotImplementedException as error:
                raise DataError(str(error), sqlstate="22009") from None

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Give this thread the connection for a block, and translate the block's errors."""
        health = self._shared.health
        with self._busy, health.watching(), translated(), self._snapshot.on_this_thread():
            try:
                yield
            except duckdb.TransactionException as error:
                self._rights.explain(error)
                raise
            finally:
                if self._result is None:  # DuckDB reads ahead for a result that is open
                    self._snapshot.end()

    def _begin(self, cancel: CancelToken) -> None:
        self._executor.cancel = cancel
        self._close_result()
        self._snapshot.begin(cancel)

    # The open result

    def _pieces(self, result: RelationReader) -> Generator[Piece, None, None]:
        size = 0
        large = _LARGE_AMID_COMMITS if self._shared.commits.are_recent else _LARGE_RESULT
        try:
            yield None
            while True:
                with self._using():
                    if self._result is not result:
                        raise InternalError("the result was closed", sqlstate="25000")
                    with self._executor.running():
                        batch = result.read()
                    if batch is None:
                        self._close_result()
                        return
                if size < large <= (size := size + batch.get_total_buffer_size()):
                    self._open_standby()
                yield batch
        finally:
            if self._result is result and not self._shared.health.failure:  # else `close` does it
                with self._using():
                    self._close_result()

    def _close_result(self) -> None:
        result, self._result = self._result, None
        if result is not None:
            self._snapshot.abandon()  # so that closing does not wait for a silent lake
            if not result.has_ended:
                # Closing waits for a scan to find its next row. With no read under way, an
                # interrupt leaves the transaction as it is.
                interrupt(self._connection)
            try:
                result.close()
                if not self._shared.health.failure:
                    self._executor.end_statement()
            finally:
                self._snapshot.end()
                self._close_standby()

    # Moving to another connection

    def _require_movable(self, continues: bool) -> None:
        if self.in_transaction:
            self._executor.record.require_movable(continues=continues)
        self._executor.state.require_copyable()

    def _same_snapshot(self) -> DuckDBSession:
        """Return a new session, in a transaction that sees just what the open one does."""
        if standby := self._take_standby():
            return standby
        with ExitStack() as undo:
            new = self._connect()
            undo.callback(new.close)
            new._executor.transaction.begin(self._executor.record.begin_sql)
            new._executor.record = self._executor.record.repeat_on(
                new._connection, self._shared.commits
            )
            undo.pop_all()
        return new

    def _open_standby(self) -> None:
        """Prepare a successor's transaction now, before another session's commit rules that out."""
        with self._busy, suppress(MustDrain, Error), translated():
            if self.in_transaction and self._result is not None and not self._has_successor:
                self._require_movable(continues=True)
                self._standby.append(self._same_snapshot())

    def _take_standby(self) -> DuckDBSession | None:
        try:
            return self._standby.pop()
        except IndexError:
            return None

    def _close_standby(self) -> None:
        if standby := self._take_standby():
            standby.close()
