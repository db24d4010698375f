"""The endpoint's side of a client's session."""

from __future__ import annotations

import time
import uuid
from collections import deque

from ..._util.workers import Workers
from ..engines.protocol import EngineSession
from .results import StatementResult
from .runner import StatementRunner

_REMEMBERED_IDS = 256


class ServerSession:
    """A client's session: one engine connection, and a thread that runs its statements in turn.

    The tenant calls these methods with its lock held.
    """

    def __init__(self, engine: EngineSession) -> None:
        self.id = uuid.uuid4().hex
        self.results: dict[str, StatementResult] = {}
        # Statements that must not start: a late copy of their request would run them again.
        self.retired_ids: deque[str] = deque(maxlen=_REMEMBERED_IDS)
        self._engine = engine
        self._thread = Workers("session", 1)
        self._used_at = time.time()

    @property
    def is_running(self) -> bool:
        return any(not result.has_ended for result in self.results.values())

    def idle_for(self) -> float:
        """Return the seconds since its last use. A request is a use, and a paused query is not."""
        uses = [result.used_at for result in self.results.values()]
        return time.time() - max([self._used_at, *uses])

    def start(self, result: StatementResult, runner: StatementRunner, *, rolls_back: bool) -> None:
        """Queue a statement. Earlier ones stop waiting for their readers, so that it can run."""
        self._used_at = time.time()
        for earlier in self.results.values():
            if not earlier.has_ended:
                earlier.drain()
                if rolls_back and earlier.released:
                    earlier.cancel()  # no transaction is left to spare
        self.results[result.id] = result
        self._thread.submit(runner.run, self._engine)

    def forget(self, result: StatementResult) -> None:
        """Drop a result, and remember its id so that the statement cannot run again."""
        self._used_at = max(self._used_at, result.used_at)
        if self.results.pop(result.id, None):
            self.retired_ids.append(result.id)

    def cancel(self) -> None:
        for result in self.results.values():
            result.cancel()

    def end(self) -> None:
        """Roll back and disconnect, after the statements already started."""
        self._thread.submit(self._engine.close)
        self._thread.close()

    def join(self, wait: float) -> None:
        self._thread.close(wait)
