"""Measurement of a link's speed, from the transfers that cross it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SMALLEST_SAMPLE = 2**17  # bytes; a smaller transfer shows the latency, and not the speed
ENOUGH = 2**20  # bytes of samples, before which the speed is unknown
# A sample fades once about this many bytes, or seconds of transfer, have followed it.
_MEMORY_BYTES, _MEMORY_SECONDS = 64e6, 2.0


@dataclass(eq=False)
class Transfer:
    """One transfer that is being timed. Its owner sets `size` as soon as it knows that."""

    size: int = 0
    seconds: float = 0  # its share of the link's time so far


class LinkMeter:
    """The total speed of a link in one direction, over all the transfers that share it.

    Transfers that run at once split the time evenly, and idle time counts for nothing. So the speed
    is what the link can carry, even if a slow query or a slow reader leaves it mostly unused.
    """

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._running: set[Transfer] = set()
        self._shared_until = 0.0
        self._sampled = 0
        self._bytes = self._seconds = 0.0  # sums of the samples, in which old ones have faded

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def speed(self) -> float | None:
        """The bytes a second, or None until enough has been transferred to tell."""
        if self._sampled < ENOUGH:
            return None
        with self._lock:
            self._share_time()
            # Transfers that are overdue show that the link has slowed, long before they end.
            running = [transfer for transfer in self._running if transfer.size >= SMALLEST_SAMPLE]
            size = self._bytes + sum(transfer.size for transfer in running)
            seconds = self._seconds + sum(transfer.seconds for transfer in running)
            return min(self._bytes / self._seconds, size / seconds)

    @contextmanager
    def timing(self) -> Iterator[Transfer]:
        """Time one transfer. One that raises is no sample."""
        transfer = Transfer()
        with self._lock:
            self._share_time()
            self._running.add(transfer)
        try:
            yield transfer
        except BaseException:
            transfer.size = 0
            raise
        finally:
            with self._lock:
                self._share_time()
                self._running.remove(transfer)
                if transfer.size >= SMALLEST_SAMPLE:
                    self._add_sample(transfer.size, max(transfer.seconds, 1e-6))

    def _share_time(self) -> None:
        now = self._clock()
        for transfer in self._running:
            transfer.seconds += (now - self._shared_until) / len(self._running)
        self._shared_until = now

    def _add_sample(self, size: int, seconds: float) -> None:
        kept = math.exp(-size / _MEMORY_BYTES - seconds / _MEMORY_SECONDS)
        self._bytes, self._seconds = kept * self._bytes + size, kept * self._seconds + seconds
        self._sampled += size
