"""A session on DuckDB, which runs statements and loads on one connection."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa

from ...._util.cancel import CancelToken
from ...._util.log import error_summary
from ....contract.query import LoadTarget, Parameters, Query
from ....errors import DataError, Error, InternalError, ProgrammingError
from ....sql import DUCKDB
from ..interrupts import Interrupter
from ..protocol import ChunkTarget, Done, MustDrain, Piece, Rows, SetAsideResult, StagedChunks
from ..transactions import Transaction, only_ends_transaction
from . import binding, guards, inserts, loads, many_rows, statements
from .commits import Change, Commits, change_of, change_of_load
from .failures import translated
from .results import RelationReader
from .session_state import SessionState
from .set_aside import SetAsideResults, TransactionRecord, require_own_databases
from .snapshots import Snapshot

_INTERRUPT_INTERVAL = 0.02
# DuckDB measures a query's progress only for its bar.
_MEASURE_PROGRESS = "SET enable_progress_bar_print = false; SET enable_progress_bar = true"
_LARGE_RESULT = 4 * 2**20  # bytes, past which a result may well be left unread
_LARGE_AMID_COMMITS = 32 * 2**10  # bytes; a standby costs time, but it must not come too late


@dataclass(frozen=True)
class Shared:
    """What the sessions of one engine have in common."""

    sandboxed: bool
    keeps_attached: bool
    commits: Commits
    set_aside: SetAsideResults
    connect: Callable[[], DuckDBSession]


class DuckDBSession:
    """An `EngineSession` on one DuckDB connection, which streams one result at a time."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, shared: Shared, snapshot: Snapshot
    ) -> None:
        self._connection, self._shared, self._snapshot = connection, shared, snapshot
        self._client = object()  # stands for the client's session, and passes to successors
        self._opened_with: tuple[str | None, str | None, str | None] = (None, None, None)
        self._state = SessionState(connection)
        self._transaction = Transaction(self._send_control, partial(_is_aborted, connection))
        self._record = TransactionRecord(shared.commits.latest)
        self._has_successor = False
        self._standby: list[DuckDBSession] = []  # at most one; whichever thread pops it has it
        self._interrupter = Interrupter(partial(_interrupt, connection), _INTERRUPT_INTERVAL)
        self._cancel = CancelToken()  # of the latest statement
        self._result: RelationReader | None = None
        self._busy = threading.RLock()  # held while a thread is using the connection
        with suppress(duckdb.InvalidInputException):  # the user has locked the configuration
            connection.execute(_MEASURE_PROGRESS)

    @property
    def in_transaction(self) -> bool:
        return self._transaction.is_open

    @property
    def percent_done(self) -> float | None:
        try:
            percent = self._connection.query_progress()
        except duckdb.ConnectionException:  # it has been closed meanwhile
            return None
        return min(percent, 100.0) if percent >= 0 else None

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        with self._using():
            self._cancel = cancel
            self._close_result()
            self._snapshot.begin(cancel)
            query = many_rows.by_column(query)
            script = self._parse(query)
            if not script or not query.parameter_sets:
                return Done(0 if script else None)
            if len(query.parameter_sets) > 1:
                return self._run_many(script, query)
            outcome = self._run_script(script, query.parameter_sets[0], query.autocommit)
            if isinstance(outcome, Done):
                return outcome
            self._result = outcome
        pieces = self._pieces(outcome)
        next(pieces)  # a generator that has not started would skip its clean-up when closed
        return Rows(outcome.schema, pieces)

    def load(self, target: LoadTarget, staged: StagedChunks, cancel: CancelToken) -> Done:
        with self._using():
            self._cancel = cancel
            self._close_result()
            self._snapshot.begin(cancel)
            self._between_statements()
            with self._transaction.atomic(target.autocommit), self._running():
                self._record.changes |= change_of_load(target)
                return loads.run(self._connection, target, staged)

    def register(self, name: str, table: pa.Table | None) -> None:
        with self._using():
            self._close_result()
            self._between_statements()
            self._state.register(name, table, in_transaction=self.in_transaction)

    def successor(self, sql: str, result: SetAsideResult) -> DuckDBSession:
        continues = self.in_transaction and not only_ends_transaction(sql)
        self._require_movable(continues)
        try:
            with translated(), ExitStack() as undo:
                new = self._same_snapshot() if continues else self._shared.connect()
                undo.callback(new.close)
                require_own_databases(new._connection)
                if not self._state.has_own_settings:
                    new.configure(*self._opened_with)
                new._state.copy_from(self._state, in_transaction=continues)
                if self._result is None:
                    raise MustDrain("it has just ended")  # a failure may have aborted the work
                undo.pop_all()
        except Error as error:
            raise MustDrain(f"the session cannot be copied ({error_summary(error)})") from None
        new._client, self._has_successor = self._client, True
        self._close_standby()
        self._shared.set_aside.add(self, result, self._client, self._record.latest_commit)
        return new

    def close(self) -> None:
        # The engine closes its sessions from any thread, and they may be running.
        while not self._busy.acquire(timeout=_INTERRUPT_INTERVAL):
            self._cancel.set()
        try:
            self._transaction.abandon()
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
        with self._busy, translated(), self._snapshot.on_this_thread():
            try:
                yield
            finally:
                if self._result is None:  # DuckDB reads ahead for a result that is open
                    self._snapshot.end()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Let a cancel interrupt the block, which is never a BEGIN, a COMMIT or a ROLLBACK."""
        with self._interrupter.interruptible(self._cancel):
            try:
                yield
            except Exception as error:
                if "transaction is aborted" not in str(error):
                    self._transaction.note_failure(error)
                raise

    # Statements

    def _parse(self, query: Query) -> list[duckdb.Statement]:
        sql, first = query.sql, next(iter(query.parameter_sets), ())
        sql.encode()  # raises for a lone surrogate, of which DuckDB would say only "wrong type"
        if "\0" in sql:
            raise ProgrammingError("the statement holds a NUL character", sqlstate="42601")
        if isinstance(first, Mapping):
            sql = DUCKDB.with_dollar_markers(sql, first)
        try:
            script = self._connection.extract_statements(sql)
        except duckdb.ParserException as error:
            if 'near ":"' in str(error) and (markers := DUCKDB.named_markers(sql)):
                raise binding.missing(markers[0].text[1:], first) from None
            raise
        for statement in script:
            guards.refuse_unknown_kinds(statement)
            guards.refuse_pinned_settings(statement)
            if self._shared.sandboxed:
                guards.refuse_secrets(statement)
                guards.refuse_progress_bar(statement)
            if self._shared.keeps_attached:
                guards.refuse_detaching(statement)
        return script

    def _run_script(
        self, script: Sequence[duckdb.Statement], parameters: Parameters, autocommit: bool
    ) -> RelationReader | Done:
        outcome: RelationReader | Done = Done()
        for statement, values in zip(script, _values(script, parameters), strict=True):
            self._between_statements()
            kind = statement.type.name
            if kind == "TRANSACTION":
                self._control(statement)
                outcome = Done()
                continue
            self._shared.set_aside.make_way(statement, self._client, self._cancel)
            if statement is script[-1] and kind == "SELECT":
                self._state.refresh(in_transaction=self.in_transaction)
            if not (autocommit or self.in_transaction) and statements.needs_transaction(statement):
                self._transaction.begin()
            self._snapshot.begin(self._cancel)
            run = statements.run if statement is script[-1] else statements.run_for_effect
            with self._recording(statement), self._running():
                outcome = run(self._connection, statement, binding.bind(self._connection, values))
            if kind == "SELECT" and (isinstance(outcome, Done) or outcome.has_run):
                with self._changing(Change.NEW_ROWS):  # as a view that calls `nextval` does
                    pass
        return outcome

    def _run_many(self, script: Sequence[duckdb.Statement], query: Query) -> Done:
        statement = script[0]
        if len(script) > 1 or statement.type.name == "TRANSACTION":
            raise ProgrammingError(
                "executemany takes one statement, which is not BEGIN, COMMIT or ROLLBACK",
                sqlstate="42601",
            )
        markers = statement.named_parameters
        rows = [binding.select(markers, parameters) for parameters in query.parameter_sets]
        counts: list[int | None] = []
        self._between_statements()
        self._shared.set_aside.make_way(statement, self._client, self._cancel)
        with self._transaction.atomic(query.autocommit), self._recording(statement):
            try:
                for step in inserts.steps(self._connection, statement, rows):
                    with self._running():
                        counts.append(step().affected_rows)
            except BaseException:
                if counts:  # DuckDB has no savepoints, and half of the request must not be stored
                    self._abort()
                raise
        return Done(None if None in counts else sum(filter(None, counts)))

    def _pieces(self, result: RelationReader) -> Generator[Piece, None, None]:
        size = 0
        large = _LARGE_AMID_COMMITS if self._shared.commits.are_recent else _LARGE_RESULT
        try:
            yield None
            while True:
                with self._using():
                    if self._result is not result:
                        raise InternalError("the result was closed", sqlstate="25000")
                    with self._running():
                        batch = result.read()
                    if batch is None:
                        self._close_result()
                        return
                if size < large <= (size := size + batch.get_total_buffer_size()):
                    self._open_standby()
                yield batch
        finally:
            if self._result is result:
                with self._using():
                    self._close_result()

    def _close_result(self) -> None:
        result, self._result = self._result, None
        if result is not None:
            self._snapshot.abandon()  # so that closing does not wait for a silent lake
            if not result.has_ended:
                # Closing waits for a scan to find its next row. With no read under way, an
                # interrupt leaves the transaction as it is.
                _interrupt(self._connection)
            try:
                result.close()
            finally:
                self._snapshot.end()
                self._close_standby()

    # Moving to another connection

    def _between_statements(self) -> None:
        if not self.in_transaction:
            self._state.after_transaction()
            self._record = TransactionRecord(self._shared.commits.latest)

    @contextmanager
    def _recording(self, statement: duckdb.Statement) -> Iterator[None]:
        """Record what the statement in a block does to the session and to the database."""
        succeeded = False
        try:
            with self._changing(change_of(statement)):
                self._record.note(statement.query)
                yield
            succeeded = True
        finally:
            self._state.note(statement, succeeded=succeeded)

    def _changing(self, change: Change) -> AbstractContextManager[None]:
        if not change:
            return nullcontext()
        self._record.changes |= change
        return nullcontext() if self.in_transaction else self._shared.commits.committing(change)

    def _require_movable(self, continues: bool) -> None:
        if self.in_transaction:
            self._record.require_movable(continues=continues)
        self._state.require_copyable()

    def _same_snapshot(self) -> DuckDBSession:
        """Return a new session, in a transaction that sees just what the open one does."""
        if standby := self._take_standby():
            return standby
        with ExitStack() as undo:
            new = self._shared.connect()
            undo.callback(new.close)
            new._transaction.begin(self._record.begin_sql)
            new._record = self._record.repeat_on(new._connection, self._shared.commits)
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

    # Transactions

    def _send_control(self, sql: str) -> None:
        """Send a BEGIN, a COMMIT or a ROLLBACK to DuckDB."""
        commits = self._shared.commits
        if sql not in ("COMMIT", "ROLLBACK"):
            self._record = TransactionRecord(commits.latest, sql)
        changes = self._record.changes
        with commits.committing(changes) if changes and sql == "COMMIT" else nullcontext():
            self._connection.execute(sql)
        if sql == "COMMIT":
            self._state.after_commit()

    def _control(self, statement: duckdb.Statement) -> None:
        """Run the user's own BEGIN, COMMIT or ROLLBACK."""
        verb, *modes = statements.words(statement.query)
        if verb in ("commit", "end"):
            self._transaction.commit()
        elif verb in ("rollback", "abort"):
            self._transaction.rollback()
        elif self.in_transaction and "read" in modes:  # the mode could not take effect
            raise InternalError("a transaction is already open", sqlstate="25001")
        else:
            self._transaction.begin(statement.query)

    def _abort(self) -> None:
        """Make the open transaction fail, so that it cannot be committed."""
        with suppress(duckdb.Error):
            self._connection.execute("SELECT error('abort the transaction')").fetchall()


def _is_aborted(connection: duckdb.DuckDBPyConnection) -> bool:
    try:
        connection.execute("SELECT 1").fetchall()
    except duckdb.TransactionException:
        return True
    return False


def _interrupt(connection: duckdb.DuckDBPyConnection) -> None:
    with suppress(duckdb.ConnectionException):  # it has been closed meanwhile
        connection.interrupt()


def _values(script: Sequence[duckdb.Statement], parameters: Parameters) -> list[binding.Bound]:
    """Return each statement's parameters. Named ones go to all, and positional ones to the last."""
    values = []
    for statement in script:
        given = parameters if isinstance(parameters, Mapping) or statement is script[-1] else ()
        markers = set() if statement.type.name == "PREPARE" else statement.named_parameters
        values.append(binding.select(markers, given))
    return values
