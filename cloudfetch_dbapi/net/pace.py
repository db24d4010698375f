"""Pacing: how many streams to run, how large their requests are, and when to hedge one."""

from __future__ import annotations

import math
import os
from collections import deque
from statistics import fmean, median

DECODERS = max(2, min(os.cpu_count() or 1, 8))
FEWEST_STREAMS = 3
FIRST_RANGE = 2**20  # small, so that the first measurements come soon
SMALLEST_RANGE = 3 * 2**20  # below this, the wait for the first byte outweighs the transfer
SHORTEST_REQUEST = 0.05  # seconds; splitting a quicker one would cost more than it saves
IN_FLIGHT = 1 / 2  # of the room, for all requests together
RECEIVE_COST = 0.5e-9  # CPU seconds to take a byte from a socket
USUAL_DECODE_COST = 1e-9  # CPU seconds to decode a compressed byte, until that is measured
RECENT = 16  # requests, of which the fastest shows what a stream can carry
GROWTH = 4.0  # while more streams do not slow each other
HEADROOM = 2.0  # once they do
GROWTH_TIME = 0.1  # seconds; quicker requests say little of the link, so they allow less growth
CONGESTED = 0.8  # of the best rate; below it, the streams slow each other
HEDGE_FACTOR = 2.5
HEDGE_GRACE = 0.15  # seconds; scheduling noise must not cause a hedged request
HEDGE_BUDGET = 0.05  # of the bytes downloaded


class Pace:
    """The measured throughput of a transfer, and the settings that follow from it.

    Total throughput, divided by the best rate of a single stream, is the number of streams that
    the network really fills. After each round of requests, a multiple of that number is run. This
    grows fast where each connection is limited on its own, and settles low where they share one
    bottleneck. It stops at the number that brings as much as the cores can receive and decode.
    """

    def __init__(self, max_streams: int) -> None:
        self._max_streams = max_streams
        self.streams = min(FEWEST_STREAMS, max_streams)
        self._round: list[tuple[float, float, int]] = []
        self._best_rate = 0.0
        self._recent_rates: deque[float] = deque([0], RECENT)
        self._usual: tuple[float, float] | None = None  # a request's rate and duration
        self._downloaded = 0
        self._hedged = 0
        self._decode_cost = USUAL_DECODE_COST

    def record_decode(self, size: int, seconds: float) -> None:
        """Note the CPU time that `size` compressed bytes took to decode."""
        self._decode_cost = (seconds / size + 3 * self._decode_cost) / 4

    def record(self, size: int, seconds: float, running: int) -> None:
        """Note a request that ended well while `running` were under way."""
        self._downloaded += size
        rate = size / max(seconds, 1e-6)
        self._recent_rates.append(rate)
        self._round.append((rate, seconds, running))
        full = len(self._round) >= max(2, self.streams // 2)
        if full or self._usual is None:
            rates, durations, concurrency = zip(*self._round, strict=True)
            self._usual = median(rates), median(durations)
            if full:
                self._adjust(*self._usual, fmean(concurrency))
                self._round.clear()

    def _adjust(self, rate: float, duration: float, running: float) -> None:
        # A round with few streams resets the best rate, in case the network has become slower.
        self._best_rate = rate if running <= FEWEST_STREAMS else max(self._best_rate, rate)
        filled = running * rate / self._best_rate
        factor = HEADROOM if rate < CONGESTED * self._best_rate else GROWTH
        capacity = DECODERS / (RECEIVE_COST + self._decode_cost)
        # By the fastest request: on a busy machine the others waited for a core, not for the link.
        useful = capacity / max(self._best_rate, *self._recent_rates)
        allowed = self.streams * GROWTH ** min(1, duration / GROWTH_TIME)
        wanted = math.ceil(min(factor * filled, useful, allowed))
        self.streams = min(max(wanted, FEWEST_STREAMS), self._max_streams)

    def range_size(self, room: int) -> int | None:
        """Return the most that one request asks for, so that all streams fit in `room` bytes.

        Early requests are small, so that the first row and the first measurements come soon.
        """
        if self._max_streams == 1:
            return None
        share = min(IN_FLIGHT * room, self._downloaded) / self.streams
        smallest = min(SMALLEST_RANGE, max(FIRST_RANGE, self._downloaded / 4))
        return int(max(share, smallest, SHORTEST_REQUEST * max(self._recent_rates)))

    def window(self, room: int, chunk_size: int) -> int:
        """Return the compressed bytes that keep the streams and the decoders busy."""
        request = min(self.range_size(room) or chunk_size, chunk_size)
        in_flight = min(self.streams * request, int(IN_FLIGHT * room))
        return min(room, in_flight + DECODERS * chunk_size)

    @property
    def hedge_budget(self) -> float:
        """The bytes that may still be hedged. While it is negative, no request is."""
        return HEDGE_BUDGET * self._downloaded - self._hedged

    def hedge_delay(self, size: int) -> float | None:
        """Return the seconds after which to hedge a request, or None before any has ended."""
        if self._usual is None:
            return None
        rate, duration = self._usual
        expected = max(duration, size / rate)
        return max(HEDGE_FACTOR * expected, expected + HEDGE_GRACE)

    def record_hedge(self, size: int) -> None:
        """Note a hedged request for `size` bytes."""
        self._hedged += size
