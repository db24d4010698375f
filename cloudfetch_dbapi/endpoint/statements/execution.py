"""Running one statement on an engine, from its start to its line in the log."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

from ..._util.cancel import cancelled_error
from ...errors import Error, InternalError
from ..engines.protocol import ChunkTarget, Done, EngineSession, Piece, Rows, Staged
from ..settings import Settings
from .delivery import Delivery
from .results import Result, State
from .shaping import INLINE_LIMIT, changed_rows, truncated, within_inline_limit
from .staging import Load, read_staged
from .storage import Storage
from .submission import Submission

logger = logging.getLogger("cloudfetch.endpoint")


class Production:
    def __init__(
        self, result: Result, submission: Submission, storage: Storage, settings: Settings
    ) -> None:
        result.format, result.may_link = submission.format, submission.may_link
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

    def run(self, engine: EngineSession) -> None:
        result, began = self._result, time.monotonic()
        error = self._attempt(engine)
        if self._load:
            self._storage.unstage(result.id)
        if error and self._may_touch_store:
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
                self._produce(engine)
        except Error as error:
            # The traceback would keep the batches in its frames alive.
            return type(error)(*error.args, sqlstate=error.sqlstate)
        except Exception as error:
            logger.exception("statement %s met a fault in the endpoint", self._result.id)
            return InternalError(f"the endpoint failed: {type(error).__name__}: {error}")
        return None

    def _produce(self, engine: EngineSession) -> None:
        result = self._result
        self._raise_if_unwanted()
        with result.changing():
            result.state = State.RUNNING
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
        """An engine's tasks can write only LZ4 Arrow, and know of no limit."""
        if not self._result.compressed or self._limits != (None, None):
            return None
        return self._storage.target(self._result, self._threshold)

    def _shaped(self, pieces: Iterable[Piece]) -> Iterable[Piece]:
        if self._limits != (None, None):
            pieces = truncated(pieces, self._result, *self._limits)
        return pieces if self._result.may_link else within_inline_limit(pieces)

    def _run_load(self, engine: EngineSession, load: Load) -> Done:
        place = self._storage.target(self._result, 0)
        read = partial(read_staged, self._storage.store, place.folder, load, self._settings.writers)
        staged = Staged(load.schema, load.chunks, place, read)
        return engine.load(load.target, staged, self._result.cancel_token)

    def _deliver(self, rows: Rows, in_transaction: bool) -> None:
        result = self._result
        with result.changing():
            result.schema, result.in_transaction = rows.schema, in_transaction
        self._may_touch_store = True
        delivery = Delivery(
            result, self._storage, self._settings, self._threshold, self._between_pieces
        )
        delivery.deliver(self._shaped(rows.pieces))
        with result.changing():
            result.row_count = result.row_count or result.offsets[-1]

    def _between_pieces(self) -> None:
        """Pause for a slow reader. A paused query is closed, which spares its transaction."""
        self._result.wait_for_reader(self._settings.read_ahead)
        self._raise_if_unwanted()

    def _raise_if_unwanted(self) -> None:
        self._result.cancel_token.check()
        if self._result.released:
            raise cancelled_error()

    def _cancel_if_released(self) -> None:
        # An interrupt aborts a transaction, so a mere release interrupts only outside one.
        result = self._result
        if result.released and self._query.autocommit and not result.in_transaction:
            result.cancel_token.set()


def _log(result: Result, seconds: float) -> None:
    # Neither SQL nor messages: both can hold a tenant's data.
    logger.info(
        "statement=%s state=%s sqlstate=%s rows=%s chunks=%d bytes=%d seconds=%.3f",
        result.folder,
        result.state.value,
        (result.error and result.error.sqlstate) or "-",
        "-" if result.row_count is None else result.row_count,
        len(result.chunks),
        result.stored_bytes,
        seconds,
    )
