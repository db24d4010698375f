"""The optional limit on the memory of all the download queues in a process."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet


class Claimant(Protocol):
    """A download queue, as the limit sees it."""

    allowance: int  # the bytes that it was last allowed to hold

    @property
    def claimed(self) -> int:
        """The bytes that it holds, or may come to hold without asking again."""


class ProcessMemory:
    """The queues of a process, and the limits that its open connections have set on them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no queues and no limits, as a forked child must."""
        self._lock = threading.Lock()
        self._limits: dict[object, int] = {}
        self._queues: WeakSet[Claimant] = WeakSet()

    @contextmanager
    def limited_to(self, limit: int) -> Iterator[None]:
        """Apply a limit for the length of a block. Of several limits, the lowest counts."""
        key = object()
        self._limits[key] = limit
        try:
            yield
        finally:
            self._limits.pop(key, None)

    def allot(self, queue: Claimant, wanted: int) -> None:
        """Set a queue's allowance to `wanted` bytes, or to half of what the others have left.

        Only half, because a queue whose reader has paused gives nothing back to a later one.
        """
        with self._lock:
            self._queues.add(queue)
            if limits := list(self._limits.values()):
                others = sum([other.claimed for other in self._queues if other is not queue])
                wanted = max(1, min(wanted, (min(limits) - others) // 2))
            queue.allowance = wanted


PROCESS_MEMORY = ProcessMemory()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS_MEMORY.reset)
