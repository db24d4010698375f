"""A part's place in the download queue: the memory it holds, and the work that makes it batches.

The queue decides when work starts. Methods named `run_*` are that work, and take the queue's lock
only to report; every other method is called with the lock held.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from ..chunks import codec
from ..chunks.codec import DamagedChunk
from ..chunks.parts import (
    BatchStream,
    InlinePart,
    LinkPart,
    Part,
    PartSource,
    StreamPart,
    first_rows,
)
from ..errors import IO_FAILED, LIMIT_EXCEEDED, OperationalError
from ..net.http import HttpClient
from ..net.stop import Stopped
from .download import Download, RangeIgnored, Span
from .links import LinkKeeper
from .pace import Pace
from .stats import Stats
from .validate import validate

_USUAL_CHUNK_SIZE = 21_000_000


@dataclass
class Shared:
    """What the slots of one queue have in common."""

    source: PartSource
    http: HttpClient
    stats: Stats
    pace: Pace
    locked: Callable[[], AbstractContextManager[None]]  # the queue reschedules on leaving it
    requests: int = 0  # under way
    ranges: bool = True  # until the store ignores one
    # What the latest chunk measured, as the estimate for one whose sizes are not given.
    stored_size: int | None = None
    decoded_size: int = _USUAL_CHUNK_SIZE


@dataclass(frozen=True)
class Parcel:
    """Batches that are handed over, and freed, together."""

    batches: Sequence[pa.RecordBatch]
    size: int

    @classmethod
    def of(cls, batches: Sequence[pa.RecordBatch]) -> Parcel:
        return cls(batches, sum(batch.get_total_buffer_size() for batch in batches))


class Slot:
    def __init__(self, part: Part, shared: Shared) -> None:
        self.row_offset, self.row_count = part.row_offset, part.row_count
        self.parcels: deque[Parcel] = deque()
        self.started = False
        self.finished = False  # no more parcels will come
        self.error: Exception | None = None
        self._shared = shared

    @property
    def held(self) -> int:
        """The bytes that the slot holds, or has reserved for work under way."""
        return sum(parcel.size for parcel in self.parcels)

    def stop(self) -> None:
        self.parcels.clear()

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        validate(batch)
        return self._shared.source.conform(batch)

    def _check_count(self, rows: int) -> None:
        if self.row_count not in (None, rows):
            raise DamagedChunk(f"it has {rows:,} rows, not {self.row_count:,}")

    def _fail(self, error: Exception) -> None:
        if isinstance(error, DamagedChunk):
            where = "" if self.row_offset is None else f" that starts at row {self.row_offset:,}"
            error = OperationalError(f"the chunk{where} is damaged: {error}", sqlstate=IO_FAILED)
        self.error = self.error or error


class InlineSlot(Slot):
    def __init__(self, part: InlinePart, shared: Shared) -> None:
        super().__init__(part, shared)
        self.started = True
        try:
            batches = [self._checked(batch) for batch in part.batches]
            self._check_count(sum(batch.num_rows for batch in batches))
        except DamagedChunk as error:
            self._fail(error)
        else:
            self.parcels.append(Parcel.of(batches))
            self.finished = True


class LinkSlot(Slot):
    def __init__(self, part: LinkPart, shared: Shared) -> None:
        super().__init__(part, shared)
        self._part = part
        self.links = LinkKeeper(part.link, part.renew)
        self.needs_link = part.link is None
        self.download: Download | None = None
        self.decoding = False
        self._attempts = 0

    @property
    def stored_size(self) -> int:
        exact = self.download.size if self.download else self._part.stored_size
        return exact or self._shared.stored_size or self.decoded_size

    @property
    def decoded_size(self) -> int:
        return self._part.decoded_size or self._shared.decoded_size

    @property
    def held(self) -> int:
        if self.download is None:
            return super().held
        return self.stored_size + (self.decoded_size if self.decoding else 0)

    @property
    def has_arrived(self) -> bool:
        return self.finished or (self.download is not None and self.download.is_complete)

    def start(self) -> None:
        shared, size = self._shared, self._part.stored_size
        self.started = True
        self._attempts += 1
        if (largest := max(size or 0, self._part.decoded_size or 0)) > codec.MAX_DECODED_SIZE:
            limit = f"{codec.MAX_DECODED_SIZE:,}"
            message = f"a chunk of {largest:,} bytes is over the limit of {limit}"
            self._fail(OperationalError(message, sqlstate=LIMIT_EXCEEDED))
        else:
            self.download = Download(
                self.links, size or None, shared.http, shared.locked, ranges=shared.ranges
            )

    def stop(self) -> None:
        super().stop()
        download, self.download, self.decoding = self.download, None, False
        for span in download.spans if download else ():
            span.stop.set()

    def run_request(self, download: Download, span: Span) -> None:
        error: Exception | None = None
        try:
            download.fetch(span)
        except Exception as caught:
            error = caught
        shared = self._shared
        with shared.locked():
            shared.stats.bytes += span.received
            shared.stats.retries += span.faults
            download.spans.discard(span)
            if error is None:
                self._request_succeeded(download, span)
            elif download is self.download and not isinstance(error, Stopped):
                self._attempt_failed(error)
            shared.requests -= 1

    def _request_succeeded(self, download: Download, span: Span) -> None:
        shared = self._shared
        shared.stored_size = download.size
        if not span.faults:
            shared.pace.record(span.received, time.monotonic() - span.began, shared.requests)
        if rival := span.rival:
            download.stop(rival)
            span.rival = None

    def run_decode(self, download: Download) -> None:
        outcome: Parcel | Exception
        began = time.monotonic()
        try:
            outcome = self._decode(download.buffer)
        except Exception as error:
            outcome = error
        download.buffer, seconds = None, time.monotonic() - began
        with self._shared.locked():
            if download is not self.download:
                return
            if isinstance(outcome, Exception):
                self._attempt_failed(outcome)
                return
            self.download, self.decoding, self.finished = None, False, True
            self.parcels.append(outcome)
            self._shared.decoded_size = outcome.size
            self._shared.pace.record_decode(download.size or 0, seconds)
            self._shared.stats.chunks += 1

    def _decode(self, data: pa.Buffer) -> Parcel:
        part = self._part
        batches = codec.decode(
            data, expected_checksum=part.checksum, decoded_size=part.decoded_size
        )
        if part.may_be_padded and part.row_count is not None:
            batches = first_rows(batches, part.row_count)
        self._check_count(sum(batch.num_rows for batch in batches))
        return Parcel.of([self._checked(batch) for batch in batches])

    def _attempt_failed(self, error: Exception) -> None:
        self.stop()
        if isinstance(error, RangeIgnored):
            self._shared.ranges = False
        if isinstance(error, DamagedChunk) and self._attempts < self._shared.http.policy.attempts:
            self._shared.stats.retries += 1
            self.start()
        else:
            self._fail(error)


class StreamSlot(Slot):
    """Reads one batch each time the queue finds room for it."""

    def __init__(self, part: StreamPart, shared: Shared) -> None:
        super().__init__(part, shared)
        self._open = part.open
        self._stream: BatchStream | None = None
        self._next: Callable[[], pa.RecordBatch | None] | None = None
        self._rows = 0
        self._stopped = False
        self.reserved: int | None = None  # the bytes set aside for the read under way
        self.largest_batch = 0

    @property
    def held(self) -> int:
        return super().held + (self.reserved or 0)

    def stop(self) -> None:
        super().stop()
        self._stopped = True
        self._close()

    def run_read(self) -> None:
        outcome: Parcel | Exception | None
        try:
            outcome = self._read()
        except Exception as error:
            outcome = error
        with self._shared.locked():
            self.reserved = None
            if isinstance(outcome, Parcel) and not self._stopped:
                self.parcels.append(outcome)
                self.largest_batch = max(self.largest_batch, outcome.size)
                self._shared.stats.bytes += outcome.size
                return
            self._close()
            if isinstance(outcome, Exception):
                self._fail(outcome)
            else:
                self.finished = True
                self._shared.stats.chunks += 1

    def _read(self) -> Parcel | None:
        if self._next is None:
            stream = self._open()
            with self._shared.locked():
                self._stream = stream
                if self._stopped:
                    return None
            batches = iter(stream)
            self._next = lambda: next(batches, None)
        if (batch := self._next()) is None:
            self._check_count(self._rows)
            return None
        self._rows += batch.num_rows
        return Parcel.of([self._checked(batch)])

    def _close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()


def make_slot(part: Part, shared: Shared) -> Slot:
    if isinstance(part, InlinePart):
        return InlineSlot(part, shared)
    if isinstance(part, LinkPart):
        return LinkSlot(part, shared)
    return StreamSlot(part, shared)
