"""A tenant's running slots, and the fair queue in which statements wait for one."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum

# Seconds for which the queue must stand still before a statement is let past the limit. The time
# doubles with each one that is over it already.
DEADLOCK_WAIT = 2.0
_LONGEST_DEADLOCK_WAIT = 30.0


class TicketState(Enum):
    """Where a statement stands with the queue."""

    OUTSIDE = "outside"
    QUEUED = "queued"
    RUNNING = "running"


class Locks(IntEnum):
    """How likely a waiting statement's session is to hold a lock in the database."""

    NONE = 0
    POSSIBLE = 1  # it has state, which an advisory lock is
    LIKELY = 2  # it has a transaction or an open query


@dataclass(eq=False)
class Ticket:
    """One statement's claim to a slot. Only the queue changes its state."""

    client: str
    sql: str
    wake: Callable[[], object]  # called when it gets a slot that it has waited for
    locks: Locks = Locks.NONE
    state: TicketState = TicketState.OUTSIDE


class RunQueue:
    """The slots of one tenant. Clients take turns at free slots, each with its oldest statement.

    Any thread may call it.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._running: set[Ticket] = set()
        self._waiting: dict[str, deque[Ticket]] = {}  # by client, in the order of their turns
        self._still_since: float | None = None

    @property
    def is_full(self) -> bool:
        return len(self._running) >= self._limit

    def set_limit(self, limit: int) -> None:
        self._limit = limit
        self._fill_slots()

    def enter(self, ticket: Ticket) -> None:
        """Give a statement a slot, or else a place in the queue."""
        with self._lock:
            if self._waiting or self.is_full:
                ticket.state = TicketState.QUEUED
                self._waiting.setdefault(ticket.client, deque()).append(ticket)
            else:
                self._admit(ticket)

    def skip(self, ticket: Ticket) -> None:
        """Let a statement run now, even if that goes over the limit."""
        with self._lock:
            self._admit(ticket)

    def leave(self, ticket: Ticket) -> None:
        """Give up a slot, or a place in the queue."""
        with self._lock:
            self._dequeue(ticket)
            self._running.discard(ticket)
            ticket.state = TicketState.OUTSIDE
        if self._waiting:
            self._fill_slots()

    def break_deadlock(self, now: float, count_lock_waits: Callable[[list[str]], int]) -> None:
        """Let one statement past the limit, if the slots are full only as some wait for locks.

        This blocks while `count_lock_waits` does.
        """
        with self._lock:
            if not self._waiting:
                return
            if self._still_since is None:
                self._still_since = now
            waiting = (ticket for line in self._waiting.values() for ticket in line)
            holder = max(waiting, key=lambda ticket: ticket.locks)
            # Even one with no locks may be what the holder's client is waiting for.
            excess = max(len(self._running) - self._limit, 0)
            wait = DEADLOCK_WAIT * 2 ** min(excess, 10) if holder.locks else math.inf
            if now - self._still_since < min(wait, _LONGEST_DEADLOCK_WAIT):
                return
            self._still_since = now
            running = [ticket.sql for ticket in self._running]
        if len(running) - count_lock_waits(running) >= self._limit:
            return
        with self._lock:
            if holder.state is TicketState.QUEUED:
                self._admit(holder)
        holder.wake()

    def _fill_slots(self) -> None:
        admitted = []
        with self._lock:
            while self._waiting and not self.is_full:
                client = next(iter(self._waiting))
                self._waiting[client] = line = self._waiting.pop(client)  # its next turn is last
                admitted.append(line[0])
                self._admit(line[0])
                self._still_since = None
        for ticket in admitted:
            ticket.wake()

    def _admit(self, ticket: Ticket) -> None:
        self._dequeue(ticket)
        self._running.add(ticket)
        ticket.state = TicketState.RUNNING

    def _dequeue(self, ticket: Ticket) -> None:
        if ticket.state is TicketState.QUEUED:
            line = self._waiting[ticket.client]
            line.remove(ticket)
            if not line:
                del self._waiting[ticket.client]
            if not self._waiting:
                self._still_since = None
