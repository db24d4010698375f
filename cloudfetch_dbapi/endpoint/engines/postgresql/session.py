"""A session on PostgreSQL, which runs statements and loads on one connection."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import psycopg
import pyarrow as pa
from psycopg.pq import TransactionStatus

from ...._util.cancel import CancelToken
from ...._util.log import error_summary
from ....contract.query import LoadTarget, Query
from ....errors import TRANSACTION_ABORTED, Error, InternalError, NotSupportedError
from ....sql import POSTGRESQL
from ....sql.statements import Effects
from ..protocol import ChunkTarget, Done, MustDrain, Piece, Rows, SetAsideResult, StagedChunks
from ..transactions import only_ends_transaction, refused_commit
from . import binding, libpq, statements
from .batches import BatchMaker, Unreadable
from .catalog import Catalog
from .columns import columns_of, time_zone
from .failures import committing, translated
from .parallel_scan import Scanner
from .queries import StreamedQuery
from .reading import decode_text
from .set_aside import SessionRecord, SetAsideResults, require_no_effects
from .source import Connection, first_row
from .statements import Script
from .transaction import Transaction

_CLOSE_INTERVAL = 0.05
_HOLDS_LOCKS = """SELECT EXISTS (SELECT FROM pg_catalog.pg_locks
    WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())"""
_SAVEPOINT = re.compile(r"\bsavepoint\b", re.IGNORECASE)


class PostgreSQLSession:
    """An `EngineSession` on one PostgreSQL connection, which streams one result at a time.

    `settings` are the commands that each transaction starts with. `connect` opens another session
    with the same options.
    """

    percent_done = None

    def __init__(
        self,
        connection: Connection,
        settings: Sequence[str],
        scanner: Scanner,
        set_aside: SetAsideResults,
        connect: Callable[[], PostgreSQLSession],
    ) -> None:
        self._connection, self._scanner = connection, scanner
        self._set_aside, self._connect = set_aside, connect
        self._record = SessionRecord()
        self._process = connection.info.backend_pid
        self._transaction = Transaction(connection, settings)
        self._catalog = Catalog(connection)
        self._interrupter = libpq.interrupter_of(connection)
        self._cancel = CancelToken()  # of the latest statement
        self._query: StreamedQuery | None = None
        self._busy = threading.RLock()  # held while a thread is using the connection

    @property
    def in_transaction(self) -> bool:
        return self._transaction.is_open and not (self._query and self._query.is_alone)

    @property
    def has_state(self) -> bool:
        return not self._record.has_only_read

    def holds_locks(self) -> bool:
        with self._using_connection():
            return bool(first_row(self._connection, _HOLDS_LOCKS)[0])

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        if not query.parameter_sets:
            return Done(0)
        sql, sets = binding.numbered(query.sql, query.parameter_sets)
        script = statements.parse(sql)
        with self._statement(cancel):
            self._record.note(script, self._transaction.is_open)
            if len(sets) > 1:
                self._record.has_only_read = False
                return self._run_many(sql, sets, query.autocommit)
            if script.query is None:
                return self._run_to_end(script, sets[0], query.autocommit)
            self._query = streamed = StreamedQuery(
                self._connection, self._transaction, script.query, sets[0], query.autocommit
            )
            try:
                with self._reading(streamed):
                    streamed.start(script.settings, self._catalog, self._scanner, cancel)
            finally:
                self._record.has_only_read &= not streamed.has_effects
        pieces = self._pieces(streamed)
        next(pieces)  # a generator that has not started would skip its clean-up when closed
        return Rows(streamed.schema, pieces, streamed.has_effects)

    def load(self, target: LoadTarget, staged: StagedChunks, cancel: CancelToken) -> Done:
        from . import loads  # slow to import, and most sessions only read

        self._record.has_only_read = False
        with self._statement(cancel), self._transaction.atomic(target.autocommit):
            try:
                with self._running():
                    return loads.run(self._connection, self._catalog, target, staged, cancel)
            except Error as error:  # such as a value that is refused once the old table is dropped
                self._transaction.abort(error)
                raise

    def successor(self, sql: str, result: SetAsideResult) -> PostgreSQLSession:
        query = self._query
        continues = self.in_transaction and not only_ends_transaction(sql)
        self._record.require_movable(continues=continues)
        if query is None:
            raise MustDrain("it has just ended")
        try:
            with ExitStack() as undo:
                new = self._connect()
                undo.callback(new.close)
                with translated(new._connection):
                    require_no_effects(new._connection, self._process, query, continues=continues)
                    if continues:
                        new._transaction.run(*new._transaction.opening())
                if self._query is not query:
                    raise MustDrain("it has just ended")  # a failure may have aborted the work
                undo.pop_all()
        except Error as error:
            raise MustDrain(f"no second connection is to be had ({error_summary(error)})") from None
        self._set_aside.add(self, self._process, result)
        return new

    def close(self) -> None:
        # The engine closes its sessions from any thread, and they may be running.
        while not self._busy.acquire(timeout=_CLOSE_INTERVAL):
            self._cancel.set()
        with ExitStack() as steps, translated(self._connection):
            steps.callback(self._busy.release)
            steps.callback(self._set_aside.discard, self)
            steps.callback(self._connection.close)
            self._give_up_query()
            self._transaction.rollback()  # so that its locks are gone when this returns

    # Around every statement

    @contextmanager
    def _statement(self, cancel: CancelToken) -> Iterator[None]:
        with self._using_connection():
            self._cancel = cancel
            self._give_up_query()
            libpq.require_alive(self._connection)
            if not self._transaction.is_aborted:
                self._transaction.cause = ""
            yield

    @contextmanager
    def _using_connection(self) -> Iterator[None]:
        """Translate the block's errors, and tell later statements why a transaction was aborted."""
        transaction = self._transaction
        with self._busy:
            try:
                with translated(self._connection):
                    yield
                    self._require_utf8()
            except Error as error:
                if error.sqlstate != TRANSACTION_ABORTED:
                    transaction.note_failure(error)
                elif transaction.cause and transaction.is_aborted:
                    error.args = (f"{error} ({transaction.cause})",)
                raise

    def _running(self) -> AbstractContextManager[None]:
        """Let a cancel interrupt the block, which is never a BEGIN, a COMMIT or a ROLLBACK."""
        return self._interrupter.interruptible(self._cancel)

    def _require_utf8(self) -> None:
        status = self._connection.pgconn.parameter_status(b"client_encoding")
        if status != b"UTF8" and not self._transaction.is_aborted:
            self._connection.execute(b"SET client_encoding = 'UTF8'")
            message = "client_encoding cannot be changed: results are always Unicode"
            raise NotSupportedError(message, sqlstate="0A000")

    # Queries

    @contextmanager
    def _reading(self, query: StreamedQuery) -> Iterator[None]:
        """Wrap a step of a query, and end the query if that step was its last or has failed."""
        try:
            with translated(self._connection), self._running():
                yield
        except BaseException as error:
            self._query = None
            query.fail(error)
            raise
        if query.has_ended:
            query.finish()

    def _pieces(self, query: StreamedQuery) -> Generator[Piece, None, None]:
        try:
            yield None
            while True:
                with self._using_connection():
                    if self._query is not query:
                        raise InternalError("the result was closed", sqlstate="25000")
                    with self._reading(query):
                        batch = query.read()
                if batch is None:
                    return
                yield batch
        finally:
            if self._query is query:
                with self._using_connection():
                    self._give_up_query()

    def _give_up_query(self) -> None:
        query, self._query = self._query, None
        if query is not None:
            query.give_up()

    # Other statements

    def _run_to_end(self, script: Script, values: list[object], autocommit: bool) -> Rows | Done:
        transaction, effects = self._transaction, POSTGRESQL.effects_of(script.sql)
        if transaction.settings and (effects.begins or effects.ends_transaction) and script.is_many:
            raise NotSupportedError(
                "behind a pool, the schema and the settings last for one transaction, so a script "
                "cannot begin or end one; send BEGIN, COMMIT and ROLLBACK by themselves",
                sqlstate="0A000",
            )
        # With RETURNING, a row that cannot be read must undo the write.
        is_atomic = not autocommit or transaction.settings or script.has_returning
        is_atomic = is_atomic and script.verb not in statements.CONTROLS
        with transaction.atomic(autocommit) if is_atomic else nullcontext():
            transaction.has_savepoints |= bool(_SAVEPOINT.search(script.sql))
            was_open = transaction.is_open
            cursor = self._send(script, values, effects)
            if cursor.statusmessage == "ROLLBACK" and script.verb not in ("ROLLBACK", "ABORT"):
                raise refused_commit(transaction.cause)
            if transaction.is_open and (not was_open or effects.ends_transaction):  # AND CHAIN
                transaction.run(*transaction.settings)
            while cursor.nextset():
                pass
            try:
                return self._outcome(cursor)
            except Unreadable as error:
                if effects.writes and not transaction.is_open:
                    error.args = (f"{error} (the statement itself has taken effect)",)
                elif effects.writes:
                    transaction.abort(error)
                raise

    def _send(self, script: Script, values: list[object], effects: Effects) -> psycopg.Cursor:
        may_commit = effects.commits or (effects.writes and not self._transaction.is_open)
        must_finish = script.verb in statements.CONTROLS and not script.is_many
        with (
            (committing if may_commit else translated)(self._connection),
            nullcontext() if must_finish else self._running(),
        ):
            try:
                return self._connection.execute(script.sql.encode(), values or None)
            finally:
                if self._connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    self._connection.close()  # a COPY that waits for a client has gone unnoticed

    def _outcome(self, cursor: psycopg.Cursor) -> Rows | Done:
        result = cursor.pgresult
        if result is None or not result.nfields:
            return Done(cursor.rowcount if cursor.rowcount >= 0 else None)
        self._require_utf8()
        columns = columns_of(result, self._catalog, time_zone(self._connection))
        decoded = decode_text(self._connection, result, columns)
        maker = BatchMaker(columns, decoded[0])
        batches: list[pa.RecordBatch] = list(map(maker.batch, decoded))
        return Rows(maker.schema, (batch for batch in batches))

    def _run_many(self, sql: str, sets: list[list[object]], autocommit: bool) -> Done:
        with self._transaction.atomic(autocommit), self._connection.cursor() as cursor:
            try:
                with translated(self._connection), self._running():
                    cursor.executemany(sql.encode(), self._until_cancelled(sets))
            except Error as error:  # half of the request must not be stored
                self._transaction.abort(error)
                raise
            return Done(cursor.rowcount if cursor.rowcount >= 0 else None)

    def _until_cancelled(self, sets: list[list[object]]) -> Iterator[list[object]]:
        for values in sets:
            self._cancel.check()
            yield values
