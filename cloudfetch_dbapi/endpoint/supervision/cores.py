"""The sharing of cores between children, by the CPU affinity of their threads.

The kernel shares time between threads, so a tenant with 32 running statements would get 32 shares.
Affinity is the one means against this that needs no privilege and can be taken back: a lowered
priority cannot be raised again. Only Linux has it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """What one child wants of the cores."""

    running: int  # statements
    is_active: bool  # it is running statements, or has just had a call
    max_threads: int | None = None


def usable_cores() -> list[int]:
    """Return the cores of this process, or none if the system cannot confine a process."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []


def share(cores: Sequence[int], demands: Sequence[Demand]) -> list[frozenset[int]]:
    """Return the cores that each child may use.

    A child that runs more statements than it has cores is held to an equal share while others are
    active. The rest may use any core, up to their `max_threads`.
    """
    fair = max(1, len(cores) // max(1, sum(demand.is_active for demand in demands)))
    shares, first = [], 0
    for demand in demands:
        count = min(len(cores), demand.max_threads or len(cores))
        if demand.running > count:
            count = min(count, fair)
        shares.append(frozenset(cores[(first + n) % len(cores)] for n in range(count)))
        # An idle child takes no turn, so that the active ones overlap only if they must.
        first += count if demand.is_active else 0
    return shares


def confine(pid: int, cores: frozenset[int]) -> None:
    """Set the affinity of every thread of a process. New threads inherit it."""
    if sys.platform != "linux":
        return
    done: set[str] = set()
    with suppress(OSError):  # it has died
        for _ in range(3):  # a thread may start another before its own turn
            threads = set(os.listdir(f"/proc/{pid}/task")) - done
            for thread in threads:
                with suppress(OSError):  # it has ended, or the system forbids this
                    os.sched_setaffinity(int(thread), cores)
            done |= threads
