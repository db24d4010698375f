"""The watch over a running child, which kills it if it takes too much memory or hangs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from .channel import ChannelClosed
from .process import FROZEN_AFTER, ChildProcess

STUCK_AFTER = 5  # seconds since its cancel, once the tenant has given a statement up

_FASTEST_GROWTH = 4e9  # bytes a second, which sets how often memory is measured
_SHORTEST_PAUSE, _BUSY_PAUSE, _IDLE_PAUSE = 0.01, 0.2, 1.0


async def watch_memory(process: ChildProcess, limit: Callable[[], int | None]) -> None:
    """Measure a child until cancelled, and more often the nearer it is to its limit.

    The kernel's limits will not do. They count address space, of which threads reserve far more
    than they use, and native code often aborts when an allocation fails.
    """
    while True:
        process.measure()
        pause = _IDLE_PAUSE
        if most := limit():
            if process.memory > most:
                process.kill(f"went over its memory limit of {most:,} bytes")
            pause = min(pause, (most - process.memory) / _FASTEST_GROWTH)
        await asyncio.sleep(max(pause, _SHORTEST_PAUSE))


async def watch_status(
    process: ChildProcess, lease: float, is_used: Callable[[], bool], on_status: Callable[[], None]
) -> None:
    """Ask a child for its status until cancelled, and kill it if it or a statement hangs.

    The child's leases age only while it is asked several times in each.
    """
    with suppress(ChannelClosed):
        while await refresh_status(process):
            on_status()
            if process.status.stuck_for > STUCK_AFTER:
                process.kill("was stopped, as a statement would not stop after a cancel or timeout")
            is_active = is_used() or process.status.running or process.status.is_draining
            await asyncio.sleep(min(_BUSY_PAUSE if is_active else _IDLE_PAUSE, lease / 8))
        process.kill(f"was stopped, as it had not answered for {FROZEN_AFTER} s")


async def refresh_status(process: ChildProcess) -> bool:
    """Update a child's status, or return False if it gives no answer."""
    answer = asyncio.ensure_future(process.commands.call(("status",)))
    try:
        # In steps, so that a pause of this process or of the whole machine counts as one second.
        for _ in range(FROZEN_AFTER):
            if (await asyncio.wait([answer], timeout=1))[0]:
                process.status = answer.result()
                return True
        return False
    finally:
        if not answer.cancel():
            answer.exception()  # or asyncio would log it as overlooked
