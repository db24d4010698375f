"""A client's session: one engine connection, on a thread of its own, one statement at a time."""

from __future__ import annotations

import time
import uuid
from collections import deque

from ..._util.workers import Workers
from ..engines.protocol import EngineSession
from .execution import Production
from .results import Result

_REMEMBERED_IDS = 256


class Session:
    """The tenant calls these methods with its lock held."""

    def __init__(self, engine: EngineSession) -> None:
        self.id = uuid.uuid4().hex
        self.results: dict[str, Result] = {}
        # Statements that must not start: a late copy of their request would run them again.
        self.spent_ids: deque[str] = deque(maxlen=_REMEMBERED_IDS)
        self._engine = engine
        self._thread = Workers("session", 1)
        self._used_at = time.time()

    @property
    def is_running(self) -> bool:
        return any(not result.has_ended for result in self.results.values())

    def idle_for(self) -> float:
        """Asking about one of its results counts as use, and a paused query does not."""
        uses = [result.used_at for result in self.results.values()]
        return time.time() - max([self._used_at, *uses])

    def start(self, result: Result, production: Production, *, rolls_back: bool) -> None:
        self._used_at = time.time()
        for earlier in self.results.values():
            if not earlier.has_ended:
                earlier.drain()
                if rolls_back and earlier.released:
                    earlier.cancel()  # no transaction is left to spare
        self.results[result.id] = result
        self._thread.submit(production.run, self._engine)

    def forget(self, result: Result) -> None:
        self._used_at = max(self._used_at, result.used_at)
        if self.results.pop(result.id, None):
            self.spent_ids.append(result.id)

    def cancel(self) -> None:
        for result in self.results.values():
            result.cancel()

    def end(self) -> None:
        """Roll back and disconnect, after the statements already started."""
        self._thread.submit(self._engine.close)
        self._thread.close()

    def join(self, wait: float) -> None:
        self._thread.close(wait)
