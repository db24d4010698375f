"""The clock by which leases and deadlines run out."""

from __future__ import annotations

import time


class Clock:
    """A clock that counts only the time in which the endpoint was running.

    It is ticked often. A long gap means that the process was stopped or starved, when no renewal
    could have arrived and no statement could have stopped, so the gap counts as `longest_step`.
    """

    def __init__(self, longest_step: float) -> None:
        self.now = 0.0
        self._longest_step = longest_step
        self._ticked_at = time.monotonic()

    def tick(self) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic()
        self.now += min(self._ticked_at - before, self._longest_step)
