"""Running a session's statements and loads on its DuckDB connection, and their transactions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

import duckdb

from ...._util.cancel import CancelToken
from ....contract.query import LoadTarget, Parameters, Query
from ....errors import InternalError, ProgrammingError
from ....sql import DUCKDB
from ..interrupts import Interrupter
from ..protocol import Done, StagedChunks
from ..transactions import Transaction
from . import binding, inserts, loads, many_rows, spill, statements
from .commits import Change, Commits, change_of, change_of_load
from .health import Health
from .results import RelationReader
from .rights import Rights
from .session_state import SessionState
from .set_aside import SetAsideResults, TransactionRecord
from .snapshots import Snapshot

INTERRUPT_INTERVAL = 0.02
_BEGIN_READ_ONLY = "BEGIN TRANSACTION READ ONLY"


@dataclass(frozen=True)
class Shared:
    """What the sessions of one database have in common."""

    commits: Commits
    set_aside: SetAsideResults
    health: Health


class Executor:
    """The part of a session that runs SQL, and records what that has done. It takes no lock.

    If the rights demand it, every transaction is read-only. A statement outside a transaction then
    gets one of its own, which the client does not see, and which lasts until `end_statement`.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        shared: Shared,
        rights: Rights,
        snapshot: Snapshot,
    ) -> None:
        self._connection, self._shared = connection, shared
        self._rights, self._snapshot = rights, snapshot
        self.client = object()  # stands for the client's session, and passes to successors
        self.cancel = CancelToken()  # of the latest statement
        self.state = SessionState(connection)
        self.transaction = Transaction(self._send_control, partial(_is_aborted, connection))
        self.record = TransactionRecord(shared.commits.latest)
        self._interrupter = Interrupter(partial(interrupt, connection), INTERRUPT_INTERVAL)
        self._in_own_transaction = False

    @property
    def in_transaction(self) -> bool:
        return self.transaction.is_open

    def execute(self, query: Query) -> RelationReader | Done:
        """Run a query. After a reader has been closed, call `end_statement`."""
        query = many_rows.by_column(query)
        script = self._parse(query)
        if not script or not query.parameter_sets:
            return Done(0 if script else None)
        if len(query.parameter_sets) > 1:
            return self._run_many(script, query)
        try:
            outcome = self._run_script(script, query.parameter_sets[0], query.autocommit)
        except BaseException:
            self.end_statement("ROLLBACK")
            raise
        if isinstance(outcome, Done):
            self.end_statement()
        return outcome

    def load(self, target: LoadTarget, staged: StagedChunks) -> Done:
        self.between_statements()
        with self.transaction.atomic(target.autocommit), self.running():
            self.record.changes |= change_of_load(target)
            return loads.run(self._connection, target, staged)

    def end_statement(self, verb: str = "COMMIT") -> None:
        """End the statement's own transaction, if it has one. It may have temporary changes."""
        if self._in_own_transaction:
            self._in_own_transaction = False
            self._connection.execute(verb)

    def between_statements(self) -> None:
        """Start a new record, unless a transaction is open."""
        if not self.in_transaction:
            self.state.after_transaction()
            self.record = TransactionRecord(self._shared.commits.latest)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let a cancel interrupt the block, which is never a BEGIN, a COMMIT or a ROLLBACK."""
        with self._interrupter.interruptible(self.cancel):
            try:
                yield
            except Exception as error:
                if "transaction is aborted" not in str(error):
                    self.transaction.note_failure(error)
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
            self._rights.require(statement, self._connection)
        return script

    def _run_script(
        self, script: Sequence[duckdb.Statement], parameters: Parameters, autocommit: bool
    ) -> RelationReader | Done:
        outcome: RelationReader | Done = Done()
        for statement, values in zip(script, _values(script, parameters), strict=True):
            self.end_statement()
            self.between_statements()
            kind = statement.type.name
            if kind == "TRANSACTION":
                self._control(statement)
                outcome = Done()
                continue
            self._shared.set_aside.make_way(statement, self.client, self.cancel)
            if statement is script[-1] and kind == "SELECT":
                self.state.refresh(in_transaction=self.in_transaction)
            if not (autocommit or self.in_transaction) and statements.needs_transaction(statement):
                self.transaction.begin()
            if self._rights.in_read_only_transactions and not self.in_transaction:
                self._connection.execute(_BEGIN_READ_ONLY)
                self._in_own_transaction = True
            self._snapshot.begin(self.cancel)
            run = statements.run if statement is script[-1] else statements.run_for_effect
            with self._recording(statement), self.running():
                self._guard_spill_folder(statement, [values])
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
        self.between_statements()
        self._shared.set_aside.make_way(statement, self.client, self.cancel)
        with self.transaction.atomic(query.autocommit), self._recording(statement):
            try:
                with self.running():
                    self._guard_spill_folder(statement, rows)
                for step in inserts.steps(self._connection, statement, rows):
                    with self.running():
                        counts.append(step().affected_rows)
            except BaseException:
                if counts:  # DuckDB has no savepoints, and half of the request must not be stored
                    self._abort()
                raise
        return Done(None if None in counts else sum(filter(None, counts)))

    def _guard_spill_folder(
        self, statement: duckdb.Statement, rows: Sequence[binding.Bound]
    ) -> None:
        if self._rights.sandboxed:
            spill.refuse_writes(self._connection, statement, rows)

    # Recording

    @contextmanager
    def _recording(self, statement: duckdb.Statement) -> Iterator[None]:
        """Record what the statement in a block does to the session and to the database."""
        succeeded = False
        try:
            with self._changing(change_of(statement)):
                self.record.note(statement.query)
                yield
            succeeded = True
        finally:
            self.state.note(statement, succeeded=succeeded)

    def _changing(self, change: Change) -> AbstractContextManager[None]:
        if not change:
            return nullcontext()
        self.record.changes |= change
        return nullcontext() if self.in_transaction else self._committing(change)

    @contextmanager
    def _committing(self, change: Change) -> Iterator[None]:
        with self._shared.commits.committing(change), self._shared.health.committing():
            yield

    # Transactions

    def _send_control(self, sql: str) -> None:
        """Send a BEGIN, a COMMIT or a ROLLBACK to DuckDB."""
        if sql not in ("COMMIT", "ROLLBACK"):
            sql = _BEGIN_READ_ONLY if self._rights.in_read_only_transactions else sql
            self.record = TransactionRecord(self._shared.commits.latest, sql)
        changes = self.record.changes
        with self._committing(changes) if changes and sql == "COMMIT" else nullcontext():
            self._connection.execute(sql)
        if sql == "COMMIT":
            self.state.after_commit()

    def _control(self, statement: duckdb.Statement) -> None:
        """Run the user's own BEGIN, COMMIT or ROLLBACK."""
        verb, *modes = statements.words(statement.query)
        if verb in ("commit", "end"):
            self.transaction.commit()
        elif verb in ("rollback", "abort"):
            self.transaction.rollback()
        elif self.in_transaction and "read" in modes:  # the mode could not take effect
            raise InternalError("a transaction is already open", sqlstate="25001")
        else:
            self.transaction.begin(statement.query)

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


def interrupt(connection: duckdb.DuckDBPyConnection) -> None:
    """Interrupt a connection's query, from any thread."""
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
