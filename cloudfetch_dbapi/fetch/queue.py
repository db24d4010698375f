"""The download queue, which turns a result's parts into checked batches, in order.

One lock guards the slots. Whoever holds it finishes by passing the head's batches on to the reader
and starting the work that the scheduler asks for.

A fetch never takes that lock and starts no worker, because Ctrl-C can stop the reader's thread
between any two steps. It only makes changes that are safe to repeat, and wakes the dispatcher: a
thread that reschedules on the reader's behalf, and when it is time to hedge a request.
"""

from __future__ import annotations

import math
import queue  # its names are looked up late, as gevent may yet replace them
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from .._util.cancel import SIGNAL_TICK, CancelToken
from .._util.lifetime import on_bare_thread
from .._util.workers import Workers
from ..contract.parts import BatchStream, InlinePart, LinkPart, Part, PartSource, StreamPart
from ..contract.stats import Stats
from ..errors import (
    IO_FAILED,
    Error,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
)
from ..net.http import HttpClient
from ..net.pace import DECODERS, Pace
from ..options import Options
from . import scheduler
from .files import evict
from .log import log_failure
from .memory import PROCESS_MEMORY
from .slots import Job, Shared, Slot, State, make_slot
from .waits import WaitClock

JOIN_TIMEOUT = 1.0  # seconds for which the threads of a stopped queue are waited for
_DELIVERY = {InlinePart: "inline", LinkPart: "links", StreamPart: "streams"}


class WouldBlock(Exception):
    """The answer of a non-blocking read whose rows have not arrived yet."""


class Delivery(NamedTuple):
    """Batches for the reader, which hold the rows from `start` up to `end`."""

    start: int
    end: int
    batches: Sequence[pa.RecordBatch]
    size: int
    total_size: int  # of this delivery and all before it


class Feed:
    """What the queues of one result share. A scroll or a failed fetch replaces the queue."""

    def __init__(
        self, source: PartSource, options: Options, http: HttpClient, stats: Stats | None = None
    ) -> None:
        self.source, self.options, self.http = source, options, http
        self.stats = stats or Stats()
        # Called on any thread when a read that would have blocked is worth trying again.
        self.on_readable: Callable[[], object] | None = None
        self._openers: list[object] = []

    def open_once(self, opener: object, part: StreamPart) -> BatchStream:
        """Open a stream that can be read only once. Only the first queue that tries may do so."""
        if opener not in self._openers:
            self._openers.append(opener)
        if self._openers[0] is not opener:
            raise NotSupportedError("the server lets this result be read only once")
        return part.open()


class PartQueue:
    """A result's batches, from the part that holds `first_row` on, fetched ahead of one reader.

    `take`, `get` and `abandon` are the reader's, and may be interrupted anywhere. Any thread may
    call `stop`.
    """

    def __init__(self, feed: Feed, first_row: int) -> None:
        self.is_repeatable = True  # until a stream that can be read only once is listed
        self.end_row: int | None = None  # after the last delivery; None before the first part
        self._feed, self._first_row = feed, first_row

        # Between the reader and the other threads. Each change to these is one atomic step.
        self._ready: deque[Delivery] = deque()  # once asked for, the first is with the reader
        self._freed = 0  # bytes of the deliveries that the reader has moved past
        self._has_asked = False
        self._has_news = True  # the dispatcher has not yet heard what the reader last did
        self._is_started = False
        self._has_ended = False  # nothing more will be added to `_ready`
        self._error: Exception | None = None  # raised once `_ready` is empty
        self._cancel = CancelToken()
        self._wake_reader: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wake_dispatcher: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._dispatcher: threading.Thread | None = None
        self._launching = threading.Lock()
        self._launched: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopping = threading.RLock()

        self._lock = threading.RLock()  # guards all that follows
        pace = Pace(feed.options.max_streams)
        self._shared = Shared(feed.source, feed.http, feed.stats, pace, self._locked)
        self._slots: deque[Slot] = deque()  # from the head on
        self._active: list[Slot] = []  # those of them that are not done
        self._entered: Slot | None = None  # the last head whose row offset was checked
        self._delivered = 0  # bytes
        self._parts: Iterator[Part] | None = None
        self._listed = 0
        self._is_listing = self._has_listed_all = False
        self._listing_error: Exception | None = None
        self._pools: _Pools | None = None  # while the dispatcher runs
        self._wake_at = math.inf
        self._waits = WaitClock(feed.stats)
        self._reserved = 0  # bytes, for the work under way
        self.allowance = 0  # bytes; the memory limit, unless the process has too little room

    @property
    def is_stopped(self) -> bool:
        return self._cancel.is_set

    @property
    def claimed(self) -> int:
        """The bytes that it holds, or may come to hold before it next reschedules."""
        if self.is_stopped:
            return 0
        buffered = self._shared.produced - self._freed
        return buffered if self._has_ended else max(self.allowance, buffered + self._reserved)

    def list_first_part(self) -> None:
        """List the part that is at hand after `execute`, so that a small result needs no thread."""
        # Any other exception may come from a signal handler, and must reach the caller now.
        first = self._list_part(Error)
        if first is not None:
            self._feed.stats.delivery = _DELIVERY[type(first)]
            if first.row_count is not None and first.row_count == self._feed.source.row_count:
                self._list_part(Error)

    def start(self) -> None:
        """Begin to fetch ahead. `take` does so too."""
        if not (self._is_started or self._has_ended or self.is_stopped):
            if not on_bare_thread(self._launch):
                raise InterfaceError("cannot start a thread to fetch the result")
            self._is_started = True

    def take(self, row: int) -> Delivery | None:
        """Return the first delivery that ends after `row`, or None after the last.

        This never blocks: it raises `WouldBlock`, and the feed's `on_readable` is called later.
        A delivery stays in the queue, and counts against the memory limit, until a later row is
        asked for. So a caller that is interrupted asks again, and gets the same delivery.
        """
        if not self._advance(row):
            raise WouldBlock
        return self._front()

    def get(self, row: int) -> Delivery | None:
        """Do as `take` does, but wait for the delivery."""
        while not self._advance(row):
            with suppress(queue.Empty):
                self._wake_reader.get(timeout=SIGNAL_TICK)
        return self._front()

    def abandon(self) -> None:
        """Have the dispatcher stop the queue, for a reader that will use another."""
        self._cancel.set(InterfaceError("the download queue was replaced"))
        self._ready = deque()
        _wake(self._wake_dispatcher)

    def stop(self, reason: Exception) -> None:
        """End all work at once. From now on `take` raises `reason`."""
        self._cancel.set(reason)
        _wake(self._wake_dispatcher)
        self._stop_slots()
        self._ready = deque()
        self._notify_reader()

    def join(self, timeout: float) -> bool:
        """Wait for the threads of a stopped queue, and return whether they have ended."""
        if self._is_started and self._dispatcher is None:
            try:
                self._launched.get(timeout=max(0, timeout))
            except queue.Empty:
                return False
        dispatcher = self._dispatcher
        if dispatcher and timeout > 0 and dispatcher is not threading.current_thread():
            dispatcher.join(timeout)
        return not (dispatcher and dispatcher.is_alive())

    # On the reader's thread

    def _advance(self, row: int) -> bool:
        """Free the deliveries before `row`, and return whether there is an answer for it."""
        has_ended, ready = self._has_ended, self._ready  # in this order, so that none is missed
        self._has_asked = True
        while (is_ready := bool(ready)) and ready[0].end <= row:
            self._has_news = True
            self._freed = ready[0].total_size
            ready.popleft()
        if self._has_news and not has_ended:
            self.start()
            _wake(self._wake_dispatcher)
            self._has_news = False
        return is_ready or has_ended or self.is_stopped

    def _front(self) -> Delivery | None:
        ready = self._ready
        self._cancel.check()
        if ready:
            return ready[0]
        if self._error:
            raise self._error
        return None

    # The dispatcher

    def _launch(self) -> None:
        if not self._launching.acquire(blocking=False):
            return  # `start` was interrupted, and called again
        try:
            thread = threading.Thread(target=self._dispatch, name="cloudfetch-queue", daemon=True)
            thread.start()
            self._dispatcher = thread
        except Exception as error:
            self._crash(error)
        self._launched.put(None)

    def _dispatch(self) -> None:
        self._pools = pools = _Pools(self._feed.options.max_streams)
        self._run(self._reschedule_until_ended)
        self._run(self._stop_slots)
        self._parts = None
        pools.close(JOIN_TIMEOUT)

    def _reschedule_until_ended(self) -> None:
        while not (self._has_ended or self.is_stopped):
            with self._lock:
                self._wake_at = wake_at = self._reschedule()
            timeout = None if wake_at == math.inf else max(0, wake_at - time.monotonic())
            with suppress(queue.Empty):
                self._wake_dispatcher.get(timeout=timeout)

    def _stop_slots(self) -> None:
        with self._stopping:
            with self._lock:
                slots, self._slots, self._active = self._slots, deque(), []
                for slot in slots:
                    slot.stop()
                self._shared.buffers.clear()
            for slot in slots:
                slot.close()

    # Work on any thread

    def _run(self, job: Job) -> None:
        try:
            job()
        except BaseException as error:
            self._crash(error)

    def _crash(self, error: BaseException) -> None:
        """Fail the fetch with an exception that no slot has dealt with."""
        log_failure("the download queue", error)
        with self._lock:
            self._end(_internal_error(error))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the lock for a worker's report, and then reschedule."""
        with self._lock:
            yield
            try:
                self._wake_dispatcher_by(self._reschedule())
            except Exception as error:
                self._crash(error)  # and not the worker's own job, which would try again

    def _list_part(self, caught: type[Exception] = Exception) -> Part | None:
        part = slot = None
        try:
            if self._parts is None:
                self._parts = iter(self._feed.source.parts(self._first_row))
            if (part := next(self._parts, None)) is not None:
                slot = make_slot(self._listed, self._guarded(part), self._shared)
        except caught as error:
            if not self.is_stopped:
                log_failure("listing the parts", error)
            part, self._listing_error = None, error
        with self._lock:
            self._is_listing = False
            if slot is None:
                self._has_listed_all = True
            elif not (self._has_ended or self.is_stopped):
                self._listed += 1
                self._shared.produced += sum([output.size for output in slot.outputs])
                self._slots.append(slot)
                self._active.append(slot)
            self._wake_dispatcher_by(self._reschedule())
        return part

    def _guarded(self, part: Part) -> Part:
        if not isinstance(part, StreamPart) or part.repeatable:
            return part
        self.is_repeatable = False
        return replace(part, open=partial(self._feed.open_once, self, part))

    # With the lock held

    def _reschedule(self) -> float:
        """Deliver what is ready, and start what can start. Return when to do so again."""
        if not (self._has_ended or self.is_stopped):
            self._deliver()
        if self._has_ended or self.is_stopped or self._pools is None:
            self._waits.note(False, None)
            return math.inf
        shared, options, ready = self._shared, self._feed.options, len(self._ready)
        self._active = [slot for slot in self._active if slot.state is not State.DONE]
        self._reserved = sum([slot.reserved for slot in self._active])
        reader_waits = self._has_asked and not ready
        self._waits.note(reader_waits, self._slots[0].state if self._slots else None)
        PROCESS_MEMORY.allot(self, options.memory_limit)
        state = scheduler.QueueState(
            slots=self._active,
            pace=shared.pace,
            memory_limit=self.allowance,
            max_streams=options.max_streams,
            buffered=shared.produced - self._freed,
            unread=max(0, ready - 1) if self._has_asked else ready,
            requests=shared.requests,
            largest_batch=shared.largest_batch,
            largest_file=shared.largest_file,
            reader_waits=reader_waits,
            can_list=not (self._is_listing or self._has_listed_all),
        )
        if paths := shared.page_cache.due(self._freed):
            self._pools.evictor.submit(evict, paths)
        plan = scheduler.schedule(state, time.monotonic())
        for action in plan.actions:
            self._carry_out(action, self._pools)
        return plan.wake_at

    def _wake_dispatcher_by(self, wake_at: float) -> None:
        if wake_at < self._wake_at:
            self._wake_at = wake_at
            _wake(self._wake_dispatcher)

    def _carry_out(self, action: scheduler.Action, pools: _Pools) -> None:
        match action:
            case scheduler.ReadBatch(slot, size):
                pools.network.submit(self._run, slot.begin_read(size))
            case scheduler.Download(link, length):
                pools.network.submit(self._run, link.begin_request(length))
            case scheduler.Hedge(link, slow):
                pools.network.submit(self._run, link.begin_hedge(slow))
            case scheduler.Decode(link):
                pools.decoders.submit(self._run, link.begin_decode())
            case scheduler.LookUpLink(link):
                pools.lookups.submit(self._run, link.begin_lookup())
            case scheduler.ListPart():
                self._is_listing = True
                pools.lister.submit(self._run, self._list_part)

    def _deliver(self) -> None:
        """Pass the head's batches on to the reader, and move on to the next slot if it is done."""
        while self._slots:
            head = self._slots[0]
            if head is not self._entered and (gap := self._enter(head)):
                self._end(gap)
                return
            while head.outputs:
                output, start = head.outputs.popleft(), self.end_row or 0
                self.end_row = end = start + output.rows
                self._delivered += output.size
                delivery = Delivery(start, end, output.batches, output.size, self._delivered)
                self._ready.append(delivery)
                if len(self._ready) <= 1:
                    self._notify_reader()
            if head.state is State.FAILED:
                self._end(head.error)
            if head.state is not State.DONE:
                return
            self._slots.popleft()
        if self._has_listed_all:
            self._end(self._listing_error or self._count_error())

    def _enter(self, head: Slot) -> Exception | None:
        """Begin a new head. Return an error if it does not start where the last one ended."""
        self._entered, offset = head, head.row_offset
        if self.end_row is None and (offset or 0) <= self._first_row:
            self.end_row = offset or 0
        elif offset not in (None, self.end_row):
            due = self._first_row if self.end_row is None else self.end_row
            message = f"the server's next chunk starts at row {offset:,}, where {due:,} was due"
            return OperationalError(message, sqlstate=IO_FAILED)
        return None

    def _count_error(self) -> Exception | None:
        total, rows = self._feed.source.row_count, self.end_row
        if rows is None:  # with no part at all, the first row lies at or past the end
            rows = min(self._first_row, total or 0)
        if total in (None, rows):
            return None
        message = f"the result ended after {rows:,} rows, but the server counted {total:,}"
        return OperationalError(message, sqlstate=IO_FAILED)

    def _end(self, error: Exception | None) -> None:
        if not self._has_ended:
            # A caller's loop would take a StopIteration for the end of the rows.
            self._error = _internal_error(error) if isinstance(error, StopIteration) else error
            self._has_ended = True
        _wake(self._wake_dispatcher)
        self._notify_reader()

    def _notify_reader(self) -> None:
        _wake(self._wake_reader)
        try:
            if on_readable := self._feed.on_readable:
                on_readable()
        except Exception as error:  # as when its event loop has closed, so that nobody waits
            log_failure("the callback for a readable result", error)


class _Pools:
    """The worker threads of one queue, by their job."""

    def __init__(self, max_streams: int) -> None:
        self.lister = Workers("list", 1)
        self.lookups = Workers("link", scheduler.LINK_LOOKUPS)
        self.network = Workers("download", 2 * max_streams)
        self.decoders = Workers("decode", DECODERS)
        self.evictor = Workers("evict", 1)

    def close(self, timeout: float) -> None:
        pools = (self.decoders, self.network, self.lookups, self.lister)
        deadline = time.monotonic() + timeout
        self.evictor.close()  # nothing needs to wait for a slow disk
        for pool in pools:
            pool.close()
        for pool in pools:
            pool.close(deadline - time.monotonic())


def _wake(sleeper: queue.SimpleQueue[None]) -> None:
    """Wake the thread that waits on `sleeper`. Unlike setting an `Event`, this is one step."""
    if sleeper.empty():
        sleeper.put(None)


def _internal_error(cause: BaseException) -> InternalError:
    error = InternalError(f"the download queue failed: {cause!r}", sqlstate="XX000")
    error.__cause__ = cause
    return error
