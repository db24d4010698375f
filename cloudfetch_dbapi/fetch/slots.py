"""Slots: each is one part's place in the download queue, and turns that part into batches.

Only a slot changes its own state; docs/architecture.md has the diagram. A method named `begin_*`
carries out one of the scheduler's actions, and returns the job for a worker thread. Jobs take the
queue's lock only to report. Every other method is called with the lock held.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

import pyarrow as pa

from .._util.log import fetch_logger
from ..chunks import codec
from ..chunks.codec import DamagedChunk
from ..contract.parts import (
    BatchStream,
    FileLink,
    InlinePart,
    LinkPart,
    Part,
    PartSource,
    StreamPart,
    first_rows,
)
from ..contract.stats import Stats
from ..errors import IO_FAILED, LIMIT_EXCEEDED, OperationalError
from ..net.http import HttpClient
from ..net.links import LinkKeeper
from ..net.pace import Pace
from .buffers import BufferPool
from .download import ChunkDownload, RangeIgnored, Request
from .files import PageCache, read_file
from .log import cause_of, log_failure
from .validate import validate

Job = Callable[[], None]

_USUAL_CHUNK_SIZE = 21_000_000


class State(Enum):
    """The stage that a slot has reached."""

    WAITING = auto()  # listed, and not yet started
    DOWNLOADING = auto()
    DOWNLOADED = auto()  # the compressed chunk waits for room to be decoded
    DECODING = auto()
    READING = auto()  # a batch of a stream is being read
    PAUSED = auto()  # an open stream waits for room for its next batch
    DONE = auto()
    FAILED = auto()
    STOPPED = auto()


# Where a slot may go next, besides FAILED and STOPPED. The states left out are final.
_NEXT_STATES = {
    State.WAITING: (State.DOWNLOADING, State.READING, State.DONE),
    State.DOWNLOADING: (State.DOWNLOADED, State.DOWNLOADING),
    State.DOWNLOADED: (State.DECODING,),
    State.DECODING: (State.DONE, State.DOWNLOADING),
    State.READING: (State.PAUSED, State.DONE),
    State.PAUSED: (State.READING,),
}


@dataclass
class Shared:
    """What the slots of one queue have in common."""

    source: PartSource
    http: HttpClient
    stats: Stats
    pace: Pace
    locked: Callable[[], AbstractContextManager[None]]  # the queue reschedules on leaving it
    buffers: BufferPool = field(default_factory=BufferPool)
    page_cache: PageCache = field(default_factory=PageCache)
    requests: int = 0  # under way
    open_streams: int = 0
    produced: int = 0  # bytes of all the checked batches so far
    largest_batch: int = 0  # bytes, of any stream so far
    largest_file: int = 0  # bytes, of any chunk of an embedded result so far
    uses_ranges: bool = True  # until the store ignores one
    # What the latest chunk measured, as the estimate for one whose sizes are not given.
    stored_size: int | None = None
    decoded_size: int = _USUAL_CHUNK_SIZE


class Output:
    """Checked batches that are handed over, and freed, together."""

    __slots__ = ("batches", "rows", "size")

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self.batches = batches
        self.rows: int = sum([batch.num_rows for batch in batches])
        self.size: int = sum([batch.get_total_buffer_size() for batch in batches])


class Slot:
    """One part's place in the queue: its state, the memory it has reserved, and its output."""

    def __init__(self, index: int, part: Part, shared: Shared) -> None:
        self.index = index  # among the parts that the queue has listed
        self.row_offset, self.row_count = part.row_offset, part.row_count
        self.outputs: deque[Output] = deque()  # the queue empties it once the slot is the head
        self.error: Exception | None = None
        self._state = State.WAITING
        self._shared = shared

    def __str__(self) -> str:
        if self.row_offset is None:
            return f"part {self.index}"
        return f"the part at row {self.row_offset}"

    @property
    def state(self) -> State:
        return self._state

    @property
    def reserved(self) -> int:
        """The bytes set aside for work under way. Its outputs are not among them."""
        return 0

    def stop(self) -> None:
        """End the slot's work and drop its batches. `close` must follow."""
        self.outputs.clear()
        if self._state in _NEXT_STATES:
            self._move_to(State.STOPPED)

    def close(self) -> None:
        """Release what may block or raise on release. This is called without the lock."""

    def _move_to(self, state: State) -> None:
        allowed = _NEXT_STATES.get(self._state)
        if not allowed or not (state in allowed or state in (State.FAILED, State.STOPPED)):
            raise RuntimeError(f"a slot cannot go from {self._state.name} to {state.name}")
        self._state = state

    def _emit(self, output: Output) -> None:
        if output.rows:
            self.outputs.append(output)
            self._shared.produced += output.size

    def _fail(self, error: Exception) -> None:
        log_failure(str(self), error)
        if isinstance(error, DamagedChunk):
            where = "" if self.row_offset is None else f" that starts at row {self.row_offset:,}"
            error = OperationalError(f"the chunk{where} is damaged: {error}", sqlstate=IO_FAILED)
        self.error = error
        self._move_to(State.FAILED)

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        validate(batch)
        return self._shared.source.conform(batch)

    def _check_count(self, rows: int) -> None:
        if self.row_count not in (None, rows):
            raise DamagedChunk(f"it has {rows:,} rows, not {self.row_count:,}")


class InlineSlot(Slot):
    """The slot of batches that came with the server's reply. It is done as soon as it is made."""

    def __init__(self, index: int, part: InlinePart, shared: Shared) -> None:
        super().__init__(index, part, shared)
        try:
            output = Output([self._checked(batch) for batch in part.batches])
            self._check_count(output.rows)
        except DamagedChunk as error:
            self._fail(error)
        else:
            if output.rows:
                self.outputs.append(output)
            self._move_to(State.DONE)


class FileSlot(Slot):
    """The slot of a chunk that the embedded endpoint wrote. It is done as soon as it is made.

    Its bytes have not left this machine, so only their sizes and counts are checked.
    """

    def __init__(self, index: int, part: LinkPart, shared: Shared) -> None:
        super().__init__(index, part, shared)
        data, began = read_file(part), time.thread_time()
        try:
            if data.size != part.stored_size:
                raise DamagedChunk(f"it has {data.size:,} bytes, not {part.stored_size:,}")
            batches = codec.decode(data, decoded_size=part.decoded_size)
            output = Output([shared.source.conform(batch) for batch in batches])
            self._check_count(output.rows)
        except DamagedChunk as error:
            self._fail(error)
            return
        shared.stats.chunks += 1
        shared.stats.bytes += data.size
        shared.stats.streams = 1
        shared.stats.codec = codec.codec_of(data)
        shared.stats.decode_seconds += time.thread_time() - began
        if part.link:
            shared.page_cache.add(part.link.url, output.size)
        shared.largest_file = max(shared.largest_file, output.size)
        self.outputs.append(output)
        self._move_to(State.DONE)


class LinkSlot(Slot):
    """The slot of a chunk in a store, which it downloads and then decodes."""

    def __init__(self, index: int, part: LinkPart, shared: Shared) -> None:
        super().__init__(index, part, shared)
        self.needs_link = part.link is None
        self._part = part
        self._links = LinkKeeper(part.link, part.renew, str(self))
        self._download: ChunkDownload | None = None
        self._attempts = 0
        self._began = 0.0
        if (largest := max(part.stored_size or 0, part.decoded_size or 0)) > codec.MAX_DECODED_SIZE:
            limit = f"{codec.MAX_DECODED_SIZE:,}"
            message = f"a chunk of {largest:,} bytes is over the limit of {limit}"
            self._fail(OperationalError(message, sqlstate=LIMIT_EXCEEDED))

    @property
    def stored_size(self) -> int:
        """The chunk's compressed bytes, or an estimate while they are unknown."""
        exact = self._download.size if self._download else self._part.stored_size
        return exact or self._shared.stored_size or self.decoded_size

    @property
    def decoded_size(self) -> int:
        """An estimate of the chunk's bytes once it is decoded."""
        return self._part.decoded_size or self._shared.decoded_size

    @property
    def reserved(self) -> int:
        if self._download is None:
            return 0
        return self.stored_size + (self.decoded_size if self._state is State.DECODING else 0)

    @property
    def uses_ranges(self) -> bool:
        return self._download.uses_ranges if self._download else self._shared.uses_ranges

    @property
    def unrequested(self) -> int | None:
        """The bytes that can be requested now, or None if a request must first find the size."""
        return self._download.unrequested if self._download else self._part.stored_size or None

    @property
    def hedgeable_requests(self) -> list[Request]:
        return self._download.hedgeable_requests() if self._download else []

    def stop(self) -> None:
        super().stop()
        self._drop_download()

    def begin_lookup(self) -> Job:
        self.needs_link = False
        return self._look_up_link

    def begin_request(self, length: int | None) -> Job:
        if self._state is State.WAITING:
            self._began = time.monotonic()
            self._start_attempt()
        assert self._download is not None
        return self._request_job(self._download, self._download.add_request(length))

    def begin_hedge(self, slow: Request) -> Job:
        assert self._download is not None
        hedge = self._download.add_hedge(slow)
        self._shared.pace.record_hedge(hedge.length)
        self._shared.stats.races += 1
        message = "%s: hedging a request that has %d of its %d bytes after %.3f s"
        fetch_logger.info(message, self, slow.received, slow.length, hedge.began - slow.began)
        return self._request_job(self._download, hedge)

    def begin_decode(self) -> Job:
        assert self._download is not None
        self._move_to(State.DECODING)
        return partial(self._run_decode, self._download)

    def _look_up_link(self) -> None:
        try:
            self._links.current()
        except Exception as error:  # the download asks again, and reports a failure that lasts
            fetch_logger.info("%s: looking up its link failed: %s", self, cause_of(error))

    def _start_attempt(self) -> None:
        shared, size = self._shared, self._part.stored_size or None
        self._move_to(State.DOWNLOADING)
        self._attempts += 1
        self._download = ChunkDownload(
            self._links,
            size,
            shared.http,
            shared.buffers,
            shared.locked,
            uses_ranges=shared.uses_ranges,
        )

    def _drop_download(self) -> None:
        download, self._download = self._download, None
        if download:
            download.cancel_all()

    def _attempt_failed(self, error: Exception) -> None:
        self._drop_download()
        if isinstance(error, DamagedChunk) and self._attempts < self._shared.http.policy.attempts:
            message = "%s: downloading it again after attempt %d, at %.3f s: %s"
            seconds = time.monotonic() - self._began
            fetch_logger.info(message, self, self._attempts, seconds, cause_of(error))
            self._shared.stats.retries += 1
            self._start_attempt()
        else:
            self._fail(error)

    def _request_job(self, download: ChunkDownload, request: Request) -> Job:
        shared = self._shared
        shared.requests += 1
        shared.stats.streams = max(shared.stats.streams, shared.requests)
        return partial(self._run_request, download, request)

    def _run_request(self, download: ChunkDownload, request: Request) -> None:
        error: Exception | None = None
        try:
            download.fetch(request)
        except Exception as caught:
            error = caught
        shared = self._shared
        with shared.locked():
            shared.stats.bytes += request.received
            shared.stats.retries += request.faults
            if error is None:
                self._request_succeeded(download, request)
            else:
                self._request_failed(download, request, error)
            shared.requests -= 1
            is_current = download is self._download and self._state is State.DOWNLOADING
            if is_current and download.is_complete:
                self._move_to(State.DOWNLOADED)

    def _request_succeeded(self, download: ChunkDownload, request: Request) -> None:
        shared = self._shared
        shared.stored_size = download.size
        if not request.faults:
            shared.pace.record(request.received, time.monotonic() - request.began, shared.requests)
        if twin := download.remove(request):
            download.cancel(twin)

    def _request_failed(self, download: ChunkDownload, request: Request, error: Exception) -> None:
        twin = download.remove(request)
        if request.cancel.is_set:
            return
        if isinstance(error, RangeIgnored):
            self._shared.uses_ranges = False
        if twin:
            message = "%s: one request of a hedged pair failed, and the other goes on: %s"
            fetch_logger.info(message, self, cause_of(error))
        else:
            self._attempt_failed(error)

    def _run_decode(self, download: ChunkDownload) -> None:
        outcome: Output | Exception
        shared, size, began = self._shared, download.size or 0, time.thread_time()
        buffer, download.buffer = download.buffer, None
        assert buffer is not None
        try:
            outcome = self._decode(buffer.slice(0, size))
        except Exception as error:
            outcome = error
        seconds = time.thread_time() - began
        with shared.locked():
            if self._state is State.STOPPED:
                return
            if isinstance(outcome, Exception):
                self._attempt_failed(outcome)
                return
            shared.stats.codec = codec.codec_of(buffer)
            shared.stats.decode_seconds += seconds
            if shared.stats.codec != codec.NONE:  # or the batches point into it
                shared.buffers.give_back(buffer)
            shared.decoded_size = outcome.size
            shared.pace.record_decode(size, seconds)
            shared.stats.chunks += 1
            message = "%s: %d rows in %d bytes, ready after %.3f s, of which decoding took %.3f s"
            fetch_logger.debug(
                message, self, outcome.rows, size, time.monotonic() - self._began, seconds
            )
            self._download = None
            self._emit(outcome)
            self._move_to(State.DONE)

    def _decode(self, data: pa.Buffer) -> Output:
        part = self._part
        batches = codec.decode(
            data, expected_checksum=part.checksum, decoded_size=part.decoded_size
        )
        if part.may_be_padded and part.row_count is not None:
            batches = first_rows(batches, part.row_count)
        self._check_count(sum(batch.num_rows for batch in batches))
        return Output([self._checked(batch) for batch in batches])


class StreamSlot(Slot):
    """The slot of a stream, from which it reads one batch each time the queue finds room."""

    def __init__(self, index: int, part: StreamPart, shared: Shared) -> None:
        super().__init__(index, part, shared)
        self._open = part.open
        self._stream: BatchStream | None = None  # while it is open
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._rows = 0
        self._read_size = 0
        self._began = 0.0

    @property
    def reserved(self) -> int:
        return self._read_size if self._state is State.READING else 0

    def begin_read(self, size: int) -> Job:
        if self._state is State.WAITING:
            shared, self._began = self._shared, time.monotonic()
            shared.open_streams += 1
            shared.stats.streams = max(shared.stats.streams, shared.open_streams)
        self._move_to(State.READING)
        self._read_size = size
        return self._run_read

    def close(self) -> None:
        if error := self._close_stream():
            fetch_logger.info("%s: closing its stream failed: %s", self, cause_of(error))

    def _run_read(self) -> None:
        try:
            output = self._read()
        except Exception as error:
            self.close()
            self._end(error)
            return
        if output is None:
            # Some streams report only on closing that they were cut short.
            self._end(self._close_stream())
            return
        shared = self._shared
        with shared.locked():
            if self._state is State.READING:
                shared.largest_batch = max(shared.largest_batch, output.size)
                shared.stats.bytes += output.size
                self._emit(output)
                self._move_to(State.PAUSED)

    def _read(self) -> Output | None:
        if self._batches is None:
            if self._state is State.STOPPED:
                return None
            stream = self._open()
            with self._shared.locked():
                self._stream = stream
                if self._state is not State.READING:
                    return None  # it was stopped meanwhile
            self._batches = iter(stream)
        if (batch := next(self._batches, None)) is None:
            self._check_count(self._rows)
            return None
        self._rows += batch.num_rows
        return Output([self._checked(batch)])

    def _end(self, error: Exception | None) -> None:
        with self._shared.locked():
            self._shared.open_streams -= 1
            if self._state is State.STOPPED:
                return
            if error:
                self._fail(error)
                return
            self._shared.stats.chunks += 1
            seconds = time.monotonic() - self._began
            fetch_logger.debug("%s: %d rows from its stream in %.3f s", self, self._rows, seconds)
            self._move_to(State.DONE)

    def _close_stream(self) -> Exception | None:
        """Close the stream, once, and return what that raised."""
        with self._shared.locked():
            stream, self._stream = self._stream, None
        try:
            if stream is not None:
                stream.close()
        except Exception as error:
            return error
        return None


def make_slot(index: int, part: Part, shared: Shared) -> Slot:
    """Return the kind of slot that `part` needs."""
    if isinstance(part, InlinePart):
        return InlineSlot(index, part, shared)
    if isinstance(part, LinkPart):
        return (FileSlot if isinstance(part.link, FileLink) else LinkSlot)(index, part, shared)
    return StreamSlot(index, part, shared)
