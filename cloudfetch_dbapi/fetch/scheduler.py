"""The scheduler: a pure function that decides which work the download queue starts next.

It starts the earliest parts first, within the memory limit. It changes nothing, takes no lock and
reads no clock: the queue gives it a state and the time, and carries out the actions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from ..net.pace import DECODERS, Pace
from .download import Request
from .slots import LinkSlot, Slot, State, StreamSlot

DECODED_AHEAD = DECODERS  # chunks; the rest wait compressed
HEDGED_AHEAD = DECODED_AHEAD + 2  # chunks; a later one still has time to catch up
LISTED_AHEAD = 32  # parts; asking for more would make the server produce further ahead
LINK_LOOKUPS = 16
OPEN_STREAMS = 8


@dataclass(slots=True)
class QueueState:
    """What the scheduler knows of a queue."""

    slots: Sequence[Slot]  # those that are not done, in order; the first is the head
    pace: Pace
    memory_limit: int
    max_streams: int
    buffered: int = 0  # bytes of checked batches that the reader has not yet let go of
    unread: int = 0  # deliveries that lie between the reader and the head
    requests: int = 0  # under way
    largest_batch: int = 0  # bytes, of any stream so far
    largest_file: int = 0  # bytes; an embedded chunk takes its room as soon as it is listed
    reader_waits: bool = False
    can_list: bool = False  # there may be more parts, and none is being listed


@dataclass(slots=True)
class Decode:
    """The action of decoding a chunk that has arrived."""

    slot: LinkSlot


@dataclass(slots=True)
class Download:
    """The action of requesting the next `length` bytes of a chunk. None means all of them."""

    slot: LinkSlot
    length: int | None


@dataclass(slots=True)
class Hedge:
    """The action of sending a second request for the bytes that a slow one still lacks."""

    slot: LinkSlot
    slow: Request


@dataclass(slots=True)
class LookUpLink:
    """The action of asking the server for a chunk's link before its download needs it."""

    slot: LinkSlot


@dataclass(slots=True)
class ReadBatch:
    """The action of reading a stream's next batch, with `size` bytes reserved for it."""

    slot: StreamSlot
    size: int


@dataclass(slots=True)
class ListPart:
    """The action of asking the backend for the next part."""


Action = Decode | Download | Hedge | LookUpLink | ReadBatch | ListPart


@dataclass(slots=True)
class Plan:
    """The actions to take now, and the time at which a request will be slow enough to hedge."""

    actions: list[Action] = field(default_factory=list)
    wake_at: float = math.inf


def schedule(state: QueueState, now: float) -> Plan:
    """Return the work to start at the time `now`."""
    planner = _Planner(state)
    if planner.links:
        planner.add_decodes()
        planner.add_hedges(now)
    planner.add_transfers()
    planner.watch_new_requests(now)
    planner.add_preparations()
    return planner.plan


class _Planner:
    """A plan in the making, with the memory and the requests that it has spent so far."""

    def __init__(self, state: QueueState) -> None:
        self.plan = Plan()
        self.links = [slot for slot in state.slots if isinstance(slot, LinkSlot)]
        self._state, self._pace, self._limit = state, state.pace, state.memory_limit
        self._held = state.buffered + sum([slot.reserved for slot in state.slots])
        self._requests = state.requests
        self._started: set[Slot] = set()

    def add_decodes(self) -> None:
        for slot in self._links_within(DECODED_AHEAD):
            if slot.state is State.DECODING:
                continue
            has_room = self._is_urgent(slot) or self._held + slot.decoded_size <= self._limit
            if not has_room or slot.state is not State.DOWNLOADED:
                return  # a later chunk must not take the room of this one
            self._held += slot.decoded_size
            self.plan.actions.append(Decode(slot))

    def add_hedges(self, now: float) -> None:
        budget = self._pace.hedge_budget
        for slot in self._links_within(HEDGED_AHEAD):
            for request in slot.hedgeable_requests:
                delay = self._pace.hedge_delay(request.length)
                if delay is None or budget < 0:
                    return
                if (due := request.began + delay) > now:
                    self.plan.wake_at = min(self.plan.wake_at, due)
                elif self._requests < self._state.max_streams:
                    self._requests += 1
                    budget -= request.length - request.received
                    self.plan.actions.append(Hedge(slot, request))

    def add_transfers(self) -> None:
        """Start downloads and reads in order, up to the first part that has to wait."""
        compressed = pending = streams = 0
        for link in self.links:
            if link.state is not State.WAITING:
                compressed += link.stored_size
            if link.state in (State.WAITING, State.DOWNLOADING):
                pending += link.stored_size
        for slot in self._state.slots:
            if slot.state is State.FAILED:
                return
            if isinstance(slot, StreamSlot):
                streams += 1
                if streams > min(OPEN_STREAMS, self._state.max_streams):
                    return
                if not self._add_read(slot) and slot.state is State.WAITING:
                    return
            elif isinstance(slot, LinkSlot) and slot.unrequested != 0:
                room = self._download_room(slot)
                if slot.state is State.WAITING:
                    if not self._may_start(slot, compressed, room):
                        return
                    self._started.add(slot)
                    compressed += slot.stored_size
                    self._held += slot.stored_size
                self._add_requests(slot, min(room, pending))

    def watch_new_requests(self, now: float) -> None:
        """Wake when a request of this plan may be slow. If it stalls, nothing else may happen."""
        for action in self.plan.actions:
            if isinstance(action, Download) and (delay := self._pace.hedge_delay(0)) is not None:
                self.plan.wake_at = min(self.plan.wake_at, now + delay)
                return

    def add_preparations(self) -> None:
        """Look up the links that are needed next, and list more parts."""
        waiting = [slot for slot in self._state.slots if slot.state is State.WAITING]
        waiting = [slot for slot in waiting if slot not in self._started]
        links = (slot for slot in waiting if isinstance(slot, LinkSlot))
        self.plan.actions += [
            LookUpLink(slot) for slot in islice(links, LINK_LOOKUPS) if slot.needs_link
        ]
        state = self._state
        is_urgent = state.reader_waits and not state.slots
        has_room = is_urgent or self._held + state.largest_file < self._limit
        if state.can_list and len(waiting) < LISTED_AHEAD and has_room:
            self.plan.actions.append(ListPart())

    def _links_within(self, distance: int) -> list[LinkSlot]:
        """Return the link slots among the next `distance` things that the reader will need."""
        end = self._state.slots[0].index - self._state.unread + distance
        return [slot for slot in self.links[:distance] if slot.index < end]

    def _is_urgent(self, slot: Slot) -> bool:
        """Whether the reader waits for this slot, which then gets room whatever its size."""
        return self._state.reader_waits and slot is self._state.slots[0]

    def _download_room(self, slot: LinkSlot) -> int:
        """Return the share of the limit for compressed bytes. The rest is kept for decoding."""
        wanted = min(self._limit // 2, (DECODED_AHEAD + 1) * slot.decoded_size)
        return self._limit - max(wanted, slot.decoded_size)

    def _may_start(self, slot: LinkSlot, compressed: int, room: int) -> bool:
        if self._requests >= self._pace.streams:
            return False
        size = slot.stored_size
        fits_window = compressed + size <= self._pace.window(room, size)
        return self._is_urgent(slot) or (fits_window and self._held + size <= self._limit)

    def _add_requests(self, slot: LinkSlot, room: int) -> None:
        most = self._pace.range_size(room) if slot.uses_ranges else None
        left = slot.unrequested
        while left != 0 and self._requests < self._pace.streams:
            if left is None:  # the size is unknown, so one request finds it out
                length, left = most, 0
            else:
                length = left // math.ceil(left / most) if most else left
                left -= length
            self._requests += 1
            self.plan.actions.append(Download(slot, length))

    def _add_read(self, slot: StreamSlot) -> bool:
        if slot.state is State.READING:
            return False
        size = self._state.largest_batch or self._limit // (2 * OPEN_STREAMS)
        # Later streams leave a quarter of the limit to the one at the head.
        limit = self._limit if slot is self._state.slots[0] else self._limit * 3 // 4
        if self._held + size > limit and not self._is_urgent(slot):
            return False
        self._started.add(slot)
        self._held += size
        self.plan.actions.append(ReadBatch(slot, size))
        return True
