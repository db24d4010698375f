"""The runner, which takes one statement from its start on an engine to its stored result."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ..._util.cancel import cancelled_error
from ...errors import CANCELLED, Error, InternalError
from ...sql import GENERIC
from ...sql.statements import Effects
from ..engines.protocol import ChunkTarget, Done, EngineSession, Piece, Rows
from ..engines.transactions import only_ends_transaction
from ..settings import Settings
from .accounting import Account
from .delivery import INLINE_LIMIT, ResultWriter, changed_rows, truncated, within_inline_limit
from .results import Activity, StatementResult, StatementState
from .slots import Locks, RunQueue, Ticket, TicketState
from .staging import staged_chunks
from .storage import TenantStorage
from .submission import Submission

logger = logging.getLogger("cloudfetch.endpoint")


@dataclass(frozen=True)
class RunnerContext:
    """What the runners of one tenant have in common."""

    storage: TenantStorage
    settings: Settings
    queue: RunQueue
    account: Account
    has_transactions: bool


class StatementRunner:
    """The job that runs one statement or load, and records its progress in a `StatementResult`.

    It holds one of the tenant's slots while it runs, and gives that up while it is paused. The
    statements with the same `client` share a turn in the queue.
    """

    def __init__(
        self,
        result: StatementResult,
        submission: Submission,
        context: RunnerContext,
        session_id: str,
        client: str,
    ) -> None:
        settings = context.settings
        result.format, result.may_link = submission.format, submission.may_link
        result.encoder.codecs, result.encoder.link_speed = submission.codecs, submission.link_speed
        if not submission.may_link:
            # All in one chunk: Databricks' Python connector reads no further.
            settings = replace(settings, chunk_size=2 * INLINE_LIMIT)
        self.result, self.sql = result, submission.query.sql
        self.is_submitted = submission.session_id is None
        self.ends_transaction = only_ends_transaction(self.sql)
        self._storage, self._settings = context.storage, settings
        self._queue, self._account, self._session_id = context.queue, context.account, session_id
        self._ticket = Ticket(client, self.sql, result.wake)
        self._extended = submission.extended
        self._limits = submission.row_limit, submission.byte_limit
        self._query, self._load = submission.query, submission.load
        inline = submission.may_inline and not submission.query.keep
        self._threshold = settings.inline_threshold if inline else 0
        self._may_touch_store = False
        self._is_in_engine = False
        self._is_undoable = context.has_transactions and not self._query.autocommit
        self._began: float | None = None
        self._stopwatch: tuple[float, float | None] = (0, None)  # seconds so far, and since when

    @property
    def running_time(self) -> float:
        """The seconds for which it has run, without those in which it was queued or paused."""
        seconds, since = self._stopwatch
        return seconds if since is None else seconds + time.monotonic() - since

    @property
    def may_be_stuck(self) -> bool:
        """Whether it is in a call of the engine that a cancel ought to end."""
        return self._is_in_engine and not self.ends_transaction

    @property
    def only_reads(self) -> bool:
        effects = self._effects
        return not (effects.writes or effects.begins or effects.ends_transaction)

    @property
    def may_take_effect(self) -> bool:
        """Whether it may change data even though its session is rolled back."""
        effects = self._effects
        is_undone = self._is_undoable and effects.is_undoable and not effects.ends_transaction
        return effects.writes and not is_undone

    @cached_property
    def _effects(self) -> Effects:
        return GENERIC.effects_of("INSERT" if self._load else self.sql)

    def wait_for_slot(self, engine: EngineSession, *, has_open_query: bool) -> None:
        """Wait on the session's thread for the statement's turn. Raise if it becomes unwanted."""
        if self.ends_transaction:
            return  # others may be waiting for its locks
        if has_open_query or engine.in_transaction:
            self._ticket.locks = Locks.LIKELY
        elif self._queue.is_full and engine.has_state:
            self._ticket.locks = Locks.POSSIBLE
        self._take_slot()

    def run(self, engine: EngineSession) -> None:
        """Run on the session's thread. A failure is recorded in the result, and is not raised."""
        result = self.result
        error = self._attempt(engine)
        self._queue.leave(self._ticket)
        has_reason = False
        if error and error.sqlstate == CANCELLED and result.cancel_reason:
            error, has_reason = result.cancel_reason, True
        if self._load:
            self._storage.unstage(result.id)
        if error and self._may_touch_store:
            with result.changing():
                result.error = result.error or error  # a reader that misses a chunk will ask why
            self._storage.delete(result.folder)
        with result.changing():
            if result.has_ended:
                return  # it was abandoned
            result.in_transaction = engine.in_transaction
            result.end(error, has_message=has_reason)
            orphaned = result.released and result.chunks and not error
        if orphaned:
            self._storage.delete(result.folder)
        self._report_end()

    def withdraw(self) -> bool:
        """End a cancelled statement from another thread, unless it has started. Say if it did."""
        result = self.result
        with result.changing():
            if result.has_started:
                return False
            reason = result.cancel_reason
            result.end(reason or cancelled_error(), has_message=reason is not None)
        self._report_end()
        return True

    def abandon(self, error: Error) -> bool:
        """End a statement from another thread while the engine still runs it. Say if it did.

        A query that its client cancelled ends as cancelled, as it would had it stopped in time.
        """
        result = self.result
        with result.changing():
            if result.has_ended or not self.may_be_stuck:
                return False
            result.end(error, has_message=result.cancel_reason is not None or not self.only_reads)
        self._queue.leave(self._ticket)
        self._report_end()
        return True

    def _report_end(self) -> None:
        seconds = 0 if self._began is None else time.monotonic() - self._began
        self._account.statement_ended(self.result, self._session_id, self.sql, seconds)

    def _attempt(self, engine: EngineSession) -> Error | None:
        try:
            with self.result.watched(self._cancel_if_released):
                self._execute(engine)
        except Error as error:
            # The traceback would keep the batches in its frames alive.
            return type(error)(*error.args, sqlstate=error.sqlstate)
        except Exception as error:
            logger.exception("statement %s met a fault in the endpoint", self.result.id)
            return InternalError(f"the endpoint failed: {type(error).__name__}: {error}")
        finally:
            self._is_in_engine = False
        return None

    def _execute(self, engine: EngineSession) -> None:
        result = self.result
        load, query = self._load, self._query
        with result.changing():
            self._raise_if_unwanted()
            result.state, result.waiting = StatementState.RUNNING, None
            result.measure_progress = lambda: engine.percent_done
        self._began = time.monotonic()
        self._stopwatch = 0, self._began
        self._is_undoable = self._is_undoable or engine.in_transaction
        outcome: Rows | Done
        if load:
            staged = staged_chunks(self._storage, result, load, self._settings.writers)
            self._is_in_engine = True
            outcome = engine.load(load.target, staged, result.cancel_token)
        else:
            self._is_in_engine = True
            outcome = engine.execute(query, self._target(), result.cancel_token)
        self._is_in_engine = False
        if isinstance(outcome, Done) and outcome.affected_rows is not None and not self._extended:
            outcome = changed_rows(query.sql, outcome.affected_rows)
        if isinstance(outcome, Done):
            with result.changing():
                result.row_count = outcome.affected_rows
            return
        try:
            self._deliver(outcome, engine.in_transaction)
        finally:
            self._is_in_engine = True
            outcome.pieces.close()
            self._is_in_engine = False
        with result.lock:
            if result.has_ended:  # it was abandoned, so its chunks must go
                raise cancelled_error()
        if result.kept:
            self._storage.keep(result)

    def _target(self) -> ChunkTarget | None:
        """Return where the engine may store chunks itself, or None if it must yield batches.

        An engine writes only Arrow, and applies no row or byte limit.
        """
        if not self.result.compressed or self._limits != (None, None):
            return None
        return self._storage.target(self.result, self._threshold)

    def _limited(self, pieces: Iterable[Piece]) -> Iterable[Piece]:
        if self._limits != (None, None):
            pieces = truncated(pieces, self.result, *self._limits)
        return pieces if self.result.may_link else within_inline_limit(pieces)

    def _pulled(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Yield the pieces, and note when it is the engine that the thread waits for."""
        while True:
            self._is_in_engine = True
            try:
                piece = next(pieces, None)
            finally:
                self._is_in_engine = False
            if piece is None:
                return
            yield piece

    def _deliver(self, rows: Rows, in_transaction: bool) -> None:
        result = self.result
        with result.changing():
            result.schema, result.in_transaction = rows.schema, in_transaction
            result.has_effects = rows.has_effects
        if rows.has_effects:
            result.drain()
        self._may_touch_store = True
        writer = ResultWriter(
            result, self._storage, self._settings, self._threshold, self._between_pieces
        )
        writer.deliver(self._limited(self._pulled(rows.pieces)))
        for _ in self._pulled(rows.pieces) if rows.has_effects else ():  # those beyond a limit
            pass
        with result.changing():
            result.row_count = result.row_count or result.offsets[-1]

    def _between_pieces(self) -> None:
        """Pause for a slow reader. A paused query is closed, which spares its transaction."""
        if self.result.chunks:
            time.sleep(0)  # under gevent, its reader cannot run until this thread waits
        if self.result.must_pause(self._settings.read_ahead):
            self._pause()
        self._raise_if_unwanted()

    def _pause(self) -> None:
        result, seconds = self.result, self.running_time
        self._stopwatch, result.waiting = (seconds, None), Activity.PAUSED
        self._queue.leave(self._ticket)
        result.wait_for_reader(self._settings.read_ahead)
        self._ticket.locks, result.waiting = Locks.LIKELY, Activity.QUEUED
        self._take_slot()
        self._stopwatch, result.waiting = (seconds, time.monotonic()), None

    def _take_slot(self) -> None:
        ticket = self._ticket
        self._queue.enter(ticket)
        if ticket.state is not TicketState.RUNNING:
            self.result.wait_for_slot(lambda: ticket.state is TicketState.RUNNING)
            self._raise_if_unwanted()
            self._queue.skip(ticket)  # if it has no slot, then another statement waits for it

    def _raise_if_unwanted(self) -> None:
        self.result.cancel_token.check()
        if self.result.released:
            raise cancelled_error()

    def _cancel_if_released(self) -> None:
        # An interrupt aborts a transaction, so a mere release interrupts only outside one.
        result = self.result
        is_outside = result.is_set_aside or (self._query.autocommit and not result.in_transaction)
        if result.released and is_outside:
            result.cancel_token.set()
