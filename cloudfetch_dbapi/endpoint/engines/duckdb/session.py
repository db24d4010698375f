"""One DuckDB connection: its transaction, its open result and its interruption."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import duckdb

from ....contract.query import LoadTarget, Parameters, Query
from ....errors import (
    CANCELLED,
    TRANSACTION_ABORTED,
    DataError,
    InternalError,
    OperationalError,
    ProgrammingError,
)
from ..protocol import ChunkTarget, Done, Piece, Rows, Staged
from . import binding, inserts, loads, statements
from .failures import translated
from .results import Result
from .text import colon_markers, identifier, with_dollar_names, words


class DuckDBSession:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        catalog: str | None,
        schema: str | None,
        time_zone: str | None,
        sandboxed: bool,
    ) -> None:
        self._sandboxed = sandboxed
        self._connection = connection
        self._in_transaction = False
        self._last_failure = ""  # in this transaction
        self._result: Result | None = None
        self._cancelled = False
        self._interruptible = False
        self._lock = threading.Lock()  # guards the two flags above
        self._busy = threading.RLock()  # held while a thread is using the connection
        try:
            self._configure(catalog, schema, time_zone)
        except BaseException:
            connection.close()
            raise

    @property
    def in_transaction(self) -> bool:
        return self._in_transaction

    def execute(self, query: Query, target: ChunkTarget | None = None) -> Rows | Done:
        self._cancelled = False
        with self._busy, translated():
            self._close_result()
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

    def load(self, target: LoadTarget, staged: Staged) -> Done:
        self._cancelled = False
        with self._busy, translated():
            self._close_result()
            with self._transaction(target.autocommit), self._running():
                return loads.run(self._connection, target, staged)

    def interrupt(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._interruptible:
                with suppress(duckdb.ConnectionException):  # closed meanwhile
                    self._connection.interrupt()

    def close(self) -> None:
        # The engine closes its sessions from any thread, and they may be running.
        while not self._busy.acquire(timeout=0.02):
            self.interrupt()
        try:
            self._in_transaction = False
            with translated(), closing(self._connection):
                self._close_result()
        finally:
            self._busy.release()

    def _configure(self, catalog: str | None, schema: str | None, time_zone: str | None) -> None:
        if path := [identifier(name) for name in (catalog, schema) if name]:
            self._connection.execute(f"USE {'.'.join(path)}")
        if time_zone:
            try:
                self._connection.execute("SET SESSION TimeZone = ?", [time_zone])
            except duckdb.NotImplementedException as error:
                raise DataError(str(error), sqlstate="22009") from None

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Let `interrupt` reach DuckDB. It never reaches a BEGIN, a COMMIT or a ROLLBACK."""
        with self._lock:
            if self._cancelled:
                raise OperationalError("the statement was cancelled", sqlstate=CANCELLED)
            self._interruptible = True
        try:
            yield
        except Exception as error:
            if "transaction is aborted" not in str(error):
                self._last_failure = str(error).partition("\n")[0]
            raise
        finally:
            with self._lock:
                self._interruptible = False

    # Statements

    def _parse(self, query: Query) -> list[duckdb.Statement]:
        sql, first = query.sql, next(iter(query.parameter_sets), ())
        sql.encode()  # raises for a lone surrogate, of which DuckDB would say only "wrong type"
        if "\0" in sql:
            raise ProgrammingError("the statement holds a NUL character", sqlstate="42601")
        if isinstance(first, Mapping):
            sql = with_dollar_names(sql, first)
        try:
            script = self._connection.extract_statements(sql)
        except duckdb.ParserException as error:
            if 'near ":"' in str(error) and (markers := colon_markers(sql)):
                raise binding.missing(markers[0].text, first) from None
            raise
        for statement in script:
            statements.refuse_pinned_settings(statement)
            if self._sandboxed:
                statements.refuse_secrets(statement)
        return script

    def _run_script(
        self, script: Sequence[duckdb.Statement], parameters: Parameters, autocommit: bool
    ) -> Result | Done:
        outcome: Result | Done = Done()
        for statement, values in zip(script, _values(script, parameters), strict=True):
            if statement.type.name == "TRANSACTION":
                self._control(statement)
                outcome = Done()
                continue
            if not (autocommit or self._in_transaction) and statements.needs_transaction(statement):
                self._begin()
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
        with self._transaction(query.autocommit):
            try:
                for step in inserts.steps(self._connection, statement, rows):
                    with self._running():
                        counts.append(step().affected_rows)
            except BaseException:
                if counts:  # DuckDB has no savepoints, and half of the request must not be stored
                    self._abort()
                raise
        return Done(None if None in counts else sum(filter(None, counts)))

    def _pieces(self, result: Result) -> Generator[Piece, None, None]:
        try:
            yield None
            while True:
                with self._busy, translated(), self._running():
                    if self._result is not result:
                        raise InternalError("the result was closed", sqlstate="25000")
                    batch = result.read()
                if batch is None:
                    return
                yield batch
        finally:
            if self._result is result:
                with self._busy, translated():
                    self._close_result()

    def _close_result(self) -> None:
        result, self._result = self._result, None
        if result is not None:
            result.close()

    # Transactions

    @contextmanager
    def _transaction(self, autocommit: bool) -> Iterator[None]:
        """Join the open transaction, or open one that a failure rolls back."""
        if self._in_transaction:
            yield
            return
        self._begin()
        try:
            yield
        except BaseException:
            self._rollback()
            raise
        if autocommit:
            self._commit()

    def _control(self, statement: duckdb.Statement) -> None:
        verb, *modes = words(statement.query)
        if verb in ("commit", "end"):
            self._commit()
        elif verb in ("rollback", "abort"):
            self._rollback()
        elif not self._in_transaction:
            self._begin(statement.query)
        elif "read" in modes:  # a plain BEGIN in a transaction does nothing, as in PostgreSQL
            raise InternalError("a transaction is already open", sqlstate="25001")

    def _begin(self, sql: str = "BEGIN") -> None:
        self._connection.execute(sql)
        self._in_transaction, self._last_failure = True, ""

    def _commit(self) -> None:
        if not self._in_transaction:
            return
        if self._is_aborted():  # DuckDB's COMMIT would roll back and report success
            self._rollback()
            cause = f" ({self._last_failure})" if self._last_failure else ""
            raise InternalError(
                "the transaction was rolled back, because a statement in it failed or was "
                f"cancelled; none of its changes were stored{cause}",
                sqlstate=TRANSACTION_ABORTED,
            )
        try:
            self._connection.execute("COMMIT")
        except BaseException:
            with suppress(duckdb.Error):  # a failed commit has usually ended it already
                self._rollback()
            raise
        self._in_transaction = False

    def _rollback(self) -> None:
        if self._in_transaction:
            self._in_transaction = False
            self._connection.execute("ROLLBACK")

    def _abort(self) -> None:
        with suppress(duckdb.Error):
            self._connection.execute("SELECT error('abort the transaction')").fetchall()

    def _is_aborted(self) -> bool:
        try:
            self._connection.execute("SELECT 1").fetchall()
        except duckdb.TransactionException:
            return True
        return False


def _values(script: Sequence[duckdb.Statement], parameters: Parameters) -> list[binding.Bound]:
    """Names serve every statement of a script. Positions serve the last."""
    values = []
    for statement in script:
        given = parameters if isinstance(parameters, Mapping) or statement is script[-1] else ()
        markers = set() if statement.type.name == "PREPARE" else statement.named_parameters
        values.append(binding.select(markers, given))
    return values
