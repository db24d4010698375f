"""The endpoint's side of a client's session."""

from __future__ import annotations

import logging
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

import pyarrow as pa

from ..._util.cancel import CancelToken
from ..._util.workers import Workers, wait_until_done
from ...errors import Error, NotSupportedError
from ..engines.protocol import EngineSession, MustDrain, Registers
from .results import StatementResult
from .runner import StatementRunner

logger = logging.getLogger("cloudfetch.endpoint")

MOST_SET_ASIDE = 16  # results of one session; each holds a thread and an engine connection
_STOP_WAIT = 0.1  # seconds
_REMEMBERED_IDS = 256


@dataclass(frozen=True)
class Client:
    """Who a session belongs to."""

    name: str | None = None  # as it describes itself
    address: str | None = None
    lease_id: str | None = None


def new_id(node: int | None) -> str:
    """Make the id of a session or a statement. On a node, it starts with the node's number."""
    digits = uuid.uuid4().hex
    return digits if node is None else f"{node:04x}{digits[4:]}"


class ServerSession:
    """A client's session: an engine connection, and a thread that runs its statements in turn.

    If a statement comes while a result is still streaming, that result is *set aside*: it keeps the
    connection and the thread, and the session goes on with new ones. Where the engine cannot do
    that, the result is *drained*: the statement waits until all of it has been stored.

    The tenant calls these methods with its lock held.
    """

    def __init__(self, session_id: str, engine: EngineSession, client: Client) -> None:
        self.id, self.client = session_id, client
        self.opened_at = time.monotonic()
        self.results: dict[str, StatementResult] = {}
        # Statements that must not start: a late copy of their request would run them again.
        self.retired_ids: deque[str] = deque(maxlen=_REMEMBERED_IDS)
        self.engine = engine
        self._thread = Workers("session", 1)
        self._used_at = time.time()
        self._latest: StatementResult | None = None  # of the last job that the thread was given
        self._in_the_way: _Streaming | None = None  # on `engine`, but on an earlier thread
        self._set_aside: list[_Streaming] = []
        self._has_locks: Future[bool] | None = None  # if it was asked since its last statement
        self._closing: Future[None] | None = None

    @property
    def is_running(self) -> bool:
        return any(not result.has_ended for result in self.results.values())

    def is_known_to_hold_locks(self) -> bool:
        """Tell whether an idle session holds locks. The first call only has its thread ask."""
        self._has_locks = answer = self._has_locks or self._thread.submit(self.engine.holds_locks)
        return answer.done() and not answer.exception() and answer.result()

    def idle_for(self) -> float:
        """Return the seconds since its last use. A request is a use, and a paused query is not."""
        uses = [result.used_at for result in self.results.values()]
        return time.time() - max([self._used_at, *uses])

    def touch(self) -> None:
        self._used_at = time.time()

    def start(self, runner: StatementRunner) -> Future[None]:
        """Queue a statement."""
        result = runner.result
        for earlier in self.results.values() if runner.sql == "ROLLBACK" else ():
            if earlier.released and not earlier.has_ended:
                earlier.cancel()  # no transaction is left to spare
        self.results[result.id] = result

        def run() -> None:
            with suppress(Error):  # it was cancelled, which the runner reports
                # The slot comes first, as a result that is drained runs on this statement's turn.
                runner.wait_for_slot(self.engine, has_open_query=self._in_the_way is not None)
                self._free_engine(runner.sql, result.cancel_token)
            runner.run(self.engine)

        return self._queue(run, result)

    def register(self, name: str, table: pa.Table | None, cancel: CancelToken) -> Future[None]:
        """Queue a call of the engine's `register`."""

        def run() -> None:
            self._free_engine("", cancel)
            cancel.check()
            if not isinstance(self.engine, Registers):
                raise NotSupportedError("this engine cannot register data", sqlstate="0A000")
            self.engine.register(name, table)

        return self._queue(run, None)

    def forget(self, result: StatementResult) -> None:
        """Drop a result, and remember its id so that the statement cannot run again."""
        self._used_at = max(self._used_at, result.used_at)
        if self.results.pop(result.id, None):
            self.retired_ids.append(result.id)

    def cancel(self, reason: Error | None = None) -> None:
        for result in self.results.values():
            result.cancel(reason)

    def end(self) -> None:
        """Roll back and disconnect, after the statements already started."""
        self._closing = self._closing or self._thread.submit(self._close)
        self._thread.close()

    def join(self, wait: float) -> bool:
        """Wait for up to `wait` seconds after `end`, and return whether it has disconnected."""
        self._thread.close(wait)
        return self._closing is not None and self._closing.done()

    def _queue(self, job: Callable[[], None], result: StatementResult | None) -> Future[None]:
        self.touch()
        self._has_locks = None
        latest, self._latest = self._latest, result
        if latest and latest.is_streaming:  # so it is the thread's only job
            self._in_the_way = _Streaming(latest, self._thread)
            self._thread = Workers("session", 1)
        elif latest and not latest.has_ended:
            latest.drain()  # its client has not waited for it, and so is not reading it
        return self._thread.submit(job)

    # These run on the session's thread.

    def _free_engine(self, sql: str, cancel: CancelToken) -> None:
        """Set aside or drain the result that occupies the engine, if one does."""
        if (streaming := self._in_the_way) is None:
            return
        cancel.check()
        result = streaming.result
        if result.released:  # it stops after its next piece, which may be far off
            wait_for([streaming.last_job], _STOP_WAIT)
        try:
            if not (result.has_ended or result.cancel_token.is_set):
                self._set_result_aside(streaming, sql)
        except MustDrain as reason:
            streaming.drain(str(reason), cancel)
        except Exception:
            logger.exception("statement %s could not be set aside", result.id)
            streaming.drain("the endpoint met a fault", cancel)
        if not result.is_set_aside:
            streaming.wait(cancel)
        streaming.thread.close()
        self._in_the_way = None

    def _set_result_aside(self, streaming: _Streaming, sql: str) -> None:
        self._set_aside = [each for each in self._set_aside if not each.last_job.done()]
        if len(self._set_aside) >= MOST_SET_ASIDE:
            raise MustDrain(f"the session already has {MOST_SET_ASIDE} unread results")
        old, self.engine = self.engine, self.engine.successor(sql, streaming)
        streaming.set_aside(old)
        self._set_aside.append(streaming)

    def _close(self) -> None:
        for streaming in filter(None, [self._in_the_way, *self._set_aside]):
            streaming.result.cancel()
        if self._in_the_way:
            self._in_the_way.thread.close()
            self._in_the_way.wait(CancelToken())
        try:
            self.engine.close()
        finally:
            for streaming in self._set_aside:
                streaming.wait(CancelToken())


class _Streaming:
    """A result that was still streaming when its session's next statement came, and its thread.

    The engine knows it as a `SetAsideResult`.
    """

    def __init__(self, result: StatementResult, thread: Workers) -> None:
        self.result, self.thread = result, thread
        self.last_job: Future[None] = thread.submit(lambda: None)

    @property
    def is_wanted(self) -> bool:
        """Whether there are more rows to come, and a reader for them."""
        return not (self.result.has_ended or self.result.is_unwanted)

    def set_aside(self, engine: EngineSession) -> None:
        """Take over an engine connection, and close it when the result has ended."""
        self.last_job = self.thread.submit(engine.close)
        with self.result.changing():
            self.result.is_set_aside = True

    def drain(self, reason: str, cancel: CancelToken) -> None:
        if self.is_wanted:
            logger.warning(
                "a statement waits until the unread result of statement %s has been stored, "
                "because %s; to avoid the wait, close that result's cursor first",
                self.result.id,
                reason,
            )
        with self.unpaced():
            self.wait(cancel)

    def unpaced(self) -> AbstractContextManager[None]:
        return self.result.unpaced()

    def wait(self, cancel: CancelToken) -> None:
        """Wait until the thread has done all its work. Raise if `cancel` is set first."""
        wait_until_done(self.last_job, cancel)
