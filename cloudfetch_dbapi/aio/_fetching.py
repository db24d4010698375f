"""Fetching for a task: waiting on the event loop, and never keeping that loop busy for long."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from operator import length_hint
from typing import TypeVar

from ..fetch.queue import WouldBlock
from ..fetch.result import ResultSet
from ._threads import Call, Turns

T = TypeVar("T")

# Building rows holds the GIL, so a thread would not help. It is done on the loop, in short steps.
_STEP = 0.002  # seconds
_FIRST_STEP = 64  # rows
_MOST_ON_THE_LOOP = 2000  # arrays to join into a table


class Fetcher:
    """The fetches of one result, made so that a cancelled one leaves the position where it was.

    The caller has the cursor's turn.
    """

    def __init__(self, result: ResultSet, turns: Turns) -> None:
        result.waits = False
        self.result, self._turns = result, turns
        self._step_rows = _FIRST_STEP
        self.pause_at = 0.0  # when other tasks are next due to run

    async def build(self, count: int | None) -> None:
        """Build the next `count` rows, or all, so that fetching them takes no time."""
        while count is None or length_hint(self.result.ready) < count:
            if not await self.on_loop(self._build_step):
                return

    async def gather(self, count: int | None) -> None:
        """Wait for the batches of the next `count` rows, or of all."""
        while await self.on_loop(partial(self.result.gather, count)):
            pass

    async def arrow(self, count: int | None, fetch: Callable[[], T]) -> T:
        """Wait for the next `count` rows, or all, and then make an Arrow fetch of them."""
        await self.gather(count)
        is_quick = self.result.held_arrays <= _MOST_ON_THE_LOOP
        return await (self.on_loop if is_quick else self.on_thread)(fetch)

    async def on_loop(self, fetch: Callable[[], T]) -> T:
        """Make a quick fetch, as soon as its rows have arrived."""
        if time.monotonic() > self.pause_at:
            await asyncio.sleep(0)
            self.pause_at = time.monotonic() + _STEP

        async def attempt() -> T:
            return fetch()

        try:
            return fetch()
        except WouldBlock:
            pass
        return await self._when_readable(attempt)

    async def on_thread(self, fetch: Callable[[], T]) -> T:
        """Make a slow Arrow fetch on a thread, as soon as its rows have arrived."""
        result, start = self.result, self.result.position

        def attempt() -> Awaitable[T]:
            call = Call(fetch, undo=lambda _: result.rewind(start))
            self._turns.hold_for(call)
            return call.run(grace=0)

        return await self._when_readable(attempt)

    async def _when_readable(self, attempt: Callable[[], Awaitable[T]]) -> T:
        readable = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, readable.set)
        self.result.on_readable(wake)
        try:
            while True:
                readable.clear()
                try:
                    return await attempt()
                except WouldBlock:
                    pass
                with progress.waiting() if (progress := self.result.progress) else nullcontext():
                    await readable.wait()
        finally:
            self.result.on_readable(None)

    def _build_step(self) -> int:
        began = time.perf_counter()
        built = self.result.build_ahead(self._step_rows)
        if built:
            fitting = built * _STEP / max(time.perf_counter() - began, 1e-6)
            self._step_rows = max(1, min(int(fitting), 4 * self._step_rows))
        return built
