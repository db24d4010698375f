"""Timing of what a result's reader waits for."""

from __future__ import annotations

import time

from ..contract.stats import Stats
from .slots import State


class WaitClock:
    """A clock that adds each of the reader's waits to the stats. The queue's lock guards it."""

    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._since: float | None = None  # None while the reader is not waiting
        self._head: State | None = None

    def note(self, reader_waits: bool, head: State | None) -> None:
        """Record how things stand now. With no `head`, the server has listed no further part."""
        now = time.monotonic()
        if self._since is not None and self._head is None:
            self._stats.query_seconds += now - self._since
        elif self._since is not None and self._head not in (State.DOWNLOADED, State.DECODING):
            self._stats.network_seconds += now - self._since
        self._since, self._head = now if reader_waits else None, head
