"""The runner, which takes one statement from its start on an engine to its stored result."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

from ..._util.cancel import cancelled_error
from ...errors import Error, InternalError
from ..engines.protocol import ChunkTarget, Done, EngineSession, Piece, Rows, StagedChunks
from ..settings import Settings
from .delivery import INLINE_LIMIT, ResultWriter, changed_rows, truncated, within_inline_limit
from .results import StatementResult, StatementState
from .staging import read_staged
from .storage import TenantStorage
from .submission import LoadRequest, Submission

logger = logging.getLogger("cloudfetch.endpoint")


class StatementRunner:
    """The job that runs one statement or load, and records its progress in a `StatementResult`."""

    def __init__(
        self,
        result: StatementResult,
        submission: Submission,
        storage: TenantStorage,
        settings: Settings,
    ) -> None:
        result.format, result.may_link = submission.format, submission.may_link
        result.encoder.codecs, result.encoder.link_speed = submission.codecs, submission.link_speed
        if not submission.may_link:
            # All in one chunk: Databricks' Python connector reads no further.
            settings = replace(settings, chunk_size=2 * INLINE_LIMIT)
        self._result, self._storage, self._settings = result, storage, settings
        self._extended = submission.extended
        self._limits = submission.row_limit, submission.byte_limit
        self._query, self._load = submission.query, submission.load
        inline = submission.may_inline and not submission.query.keep
        self._threshold = settings.inline_threshold if inline else 0
        self._may_touch_store = False

    @property
    def sql(self) -> str:
        return self._query.sql

    def run(self, engine: EngineSession) -> None:
        """Run on the session's thread. A failure is recorded in the result, and is not raised."""
        result, began = self._result, time.monotonic()
        error = self._attempt(engine)
        if self._load:
            self._storage.unstage(result.id)
        if error and self._may_touch_store:
            with result.changing():
                result.error = error  # a reader that misses a deleted chunk will ask why
            self._storage.delete(result.folder)
        with result.changing():
            result.in_transaction = engine.in_transaction
            result.end(error)
            orphaned = result.released and result.chunks and not error
        if orphaned:
            self._storage.delete(result.folder)
        _log(result, time.monotonic() - began)

    def _attempt(self, engine: EngineSession) -> Error | None:
        try:
            with self._result.watched(self._cancel_if_released):
                self._execute(engine)
        except Error as error:
            # The traceback would keep the batches in its frames alive.
            return type(error)(*error.args, sqlstate=error.sqlstate)
        except Exception as error:
            logger.exception("statement %s met a fault in the endpoint", self._result.id)
            return InternalError(f"the endpoint failed: {type(error).__name__}: {error}")
        return None

    def _execute(self, engine: EngineSession) -> None:
        result = self._result
        self._raise_if_unwanted()
        with result.changing():
            result.state = StatementState.RUNNING
            result.measure_progress = lambda: engine.percent_done
        load, query = self._load, self._query
        outcome: Rows | Done
        if load:
            outcome = self._run_load(engine, load)
        else:
            outcome = engine.execute(query, self._target(), result.cancel_token)
        if isinstance(outcome, Done) and outcome.affected_rows is not None and not self._extended:
            outcome = changed_rows(query.sql, outcome.affected_rows)
        if isinstance(outcome, Done):
            with result.changing():
                result.row_count = outcome.affected_rows
            return
        with closing(outcome.pieces):
            self._deliver(outcome, engine.in_transaction)
        if result.kept:
            self._storage.keep(result)

    def _target(self) -> ChunkTarget | None:
        """Return where the engine may store chunks itself, or None if it must yield batches.

        An engine writes only Arrow, and applies no row or byte limit.
        """
        if not self._result.compressed or self._limits != (None, None):
            return None
        return self._storage.target(self._result, self._threshold)

    def _limited(self, pieces: Iterable[Piece]) -> Iterable[Piece]:
        if self._limits != (None, None):
            pieces = truncated(pieces, self._result, *self._limits)
        return pieces if self._result.may_link else within_inline_limit(pieces)

    def _run_load(self, engine: EngineSession, load: LoadRequest) -> Done:
        place = self._storage.target(self._result, 0)
        read = partial(read_staged, self._storage.store, place.folder, load, self._settings.writers)
        staged = StagedChunks(load.schema, load.chunks, place, read)
        return engine.load(load.target, staged, self._result.cancel_token)

    def _deliver(self, rows: Rows, in_transaction: bool) -> None:
        result = self._result
        with result.changing():
            result.schema, result.in_transaction = rows.schema, in_transaction
            result.has_effects = rows.has_effects
        if rows.has_effects:
            result.drain()
        self._may_touch_store = True
        writer = ResultWriter(
            result, self._storage, self._settings, self._threshold, self._between_pieces
        )
        writer.deliver(self._limited(rows.pieces))
        for _ in rows.pieces if rows.has_effects else ():  # those beyond a limit
            pass
        with result.changing():
            result.row_count = result.row_count or result.offsets[-1]

    def _between_pieces(self) -> None:
        """Pause for a slow reader. A paused query is closed, which spares its transaction."""
        if self._result.chunks:
            time.sleep(0)  # under gevent, its reader cannot run until this thread waits
        self._result.wait_for_reader(self._settings.read_ahead)
        self._raise_if_unwanted()

    def _raise_if_unwanted(self) -> None:
        self._result.cancel_token.check()
        if self._result.released:
            raise cancelled_error()

    def _cancel_if_released(self) -> None:
        # An interrupt aborts a transaction, so a mere release interrupts only outside one.
        result = self._result
        is_outside = result.is_set_aside or (self._query.autocommit and not result.in_transaction)
        if result.released and is_outside:
            result.cancel_token.set()


def _log(result: StatementResult, seconds: float) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    codecs = Counter(chunk.codec for chunk in result.chunks)
    # Neither SQL nor messages: both can hold a tenant's data.
    logger.info(
        "statement=%s state=%s sqlstate=%s rows=%s chunks=%d bytes=%d seconds=%.3f codecs=%s",
        result.folder,
        result.state.value,
        (result.error and result.error.sqlstate) or "-",
        "-" if result.row_count is None else result.row_count,
        len(result.chunks),
        result.stored_bytes,
        seconds,
        ",".join(f"{codec}:{count}" for codec, count in codecs.items()) or "-",
    )
