"""A session on DuckDB, which runs statements and loads on one connection."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

import duckdb

from ...._util.cancel import CancelToken
from ....contract.query import LoadTarget, Parameters, Query
from ....errors import (
    DataError,
    InternalError,
    ProgrammingError,
)
from ....sql import DUCKDB
from ..interrupts import Interrupter
from ..protocol import ChunkTarget, Done, Piece, Rows, StagedChunks
from ..transactions import Transaction
from . import binding, guards, inserts, loads, statements
from .failures import translated
from .results import RelationReader
from .snapshots import Snapshot

_INTERRUPT_INTERVAL = 0.02


class DuckDBSession:
    """An `EngineSession` on one DuckDB connection, which streams one result at a time."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        catalog: str | None,
        schema: str | None,
        time_zone: str | None,
        sandboxed: bool,
        keeps_attached: bool,
        snapshot: Snapshot,
    ) -> None:
        self._sandboxed, self._keeps_attached = sandboxed, keeps_attached
        self._snapshot = snapshot
        self._connection = connection
        self._transaction = Transaction(connection.execute, partial(_is_aborted, connection))
        self._interrupter = Interrupter(partial(_interrupt, connection), _INTERRUPT_INTERVAL)
        self._cancel = CancelToken()  # of the latest statement
        self._result: RelationReader | None = None
        self._busy = threading.RLock()  # held while a thread is using the connection
        try:
            self._configure(catalog, schema, time_zone)
        except BaseException:
            connection.close()
            raise

    @property
    def in_transaction(self) -> bool:
        return self._transaction.is_open

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        with self._using():
            self._cancel = cancel
            self._close_result()
            self._snapshot.begin(cancel)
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
            with self._transaction.atomic(target.autocommit), self._running():
                return loads.run(self._connection, target, staged)

    def close(self) -> None:
        # The engine closes its sessions from any thread, and they may be running.
        while not self._busy.acquire(timeout=_INTERRUPT_INTERVAL):
            self._cancel.set()
        try:
            self._transaction.abandon()
            with translated(), closing(self._connection):
                self._close_result()
        finally:
            self._busy.release()

    def _configure(self, catalog: str | None, schema: str | None, time_zone: str | None) -> None:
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
            if self._sandboxed:
                guards.refuse_secrets(statement)
            if self._keeps_attached:
                guards.refuse_detaching(statement)
        return script

    def _run_script(
        self, script: Sequence[duckdb.Statement], parameters: Parameters, autocommit: bool
    ) -> RelationReader | Done:
        outcome: RelationReader | Done = Done()
        for statement, values in zip(script, _values(script, parameters), strict=True):
            if statement.type.name == "TRANSACTION":
                self._control(statement)
                outcome = Done()
                continue
            if not (autocommit or self.in_transaction) and statements.needs_transaction(statement):
                self._transaction.begin()
            self._snapshot.begin(self._cancel)
            run = statements.run if statement is script[-1] else statements.run_for_effect
            with self._running():
                outcome = run(self._connection, statement, binding.bind(self._connection, values))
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
        with self._transaction.atomic(query.autocommit):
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
        try:
            yield None
            while True:
                with self._using(), self._running():
                    if self._result is not result:
                        raise InternalError("the result was closed", sqlstate="25000")
                    batch = result.read()
                if batch is None:
                    return
                yield batch
        finally:
            if self._result is result:
                with self._using():
                    self._close_result()

    def _close_result(self) -> None:
        result, self._result = self._result, None
        if result is not None:
            self._snapshot.abandon()  # so that closing does not wait for a silent lake
            try:
                result.close()
            finally:
                self._snapshot.end()

    # Transactions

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
