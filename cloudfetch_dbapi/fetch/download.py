"""One attempt to download a chunk: its buffer, and the Range requests that fill it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPResponse

import pyarrow as pa

from .._util.cancel import CancelToken
from ..chunks.codec import MAX_DECODED_SIZE, DamagedChunk
from ..contract.parts import Link
from ..net.http import HttpClient
from ..net.links import LinkKeeper
from ..net.transfer import check_status, with_retries
from .buffers import BufferPool

_READ_SIZE = 2**20


class RangeIgnored(DamagedChunk):
    """The error for a store that sends other bytes than the range that was asked for."""


@dataclass(eq=False)
class Request:
    """A request for a chunk's bytes from `start` up to `end`. No `end` means all of them."""

    start: int
    end: int | None
    received: int = 0
    faults: int = 0
    is_hedged: bool = False  # it is a hedged request, or has had one
    twin: Request | None = None  # the other request of a hedged pair, while both run
    began: float = field(default_factory=time.monotonic)
    cancel: CancelToken = field(default_factory=CancelToken)

    @property
    def position(self) -> int:
        return self.start + self.received

    @property
    def length(self) -> int:
        return (self.end or 0) - self.start


class ChunkDownload:
    """One attempt to download a chunk.

    `fetch` runs on a worker thread. Every other method is called with the queue's lock held.
    """

    def __init__(
        self,
        links: LinkKeeper,
        size: int | None,
        http: HttpClient,
        buffers: BufferPool,
        locked: Callable[[], AbstractContextManager[None]],
        *,
        uses_ranges: bool,
    ) -> None:
        self.buffer: pa.Buffer | None = None
        self.size = size
        self.uses_ranges = uses_ranges
        self._links, self._http, self._buffers, self._locked = links, http, buffers, locked
        self._requests: list[Request] = []  # those that may still write to the buffer
        self._requested = 0  # bytes
        self._etag: str | None = None

    @property
    def is_complete(self) -> bool:
        return self._requested == self.size and not self._requests

    @property
    def unrequested(self) -> int | None:
        """The bytes that can be requested now, or None if a request must first find the size."""
        if self.size is None:
            return 0 if self._requests else None
        return self.size - self._requested

    def add_request(self, length: int | None) -> Request:
        """Make the request for the next `length` bytes. None means the whole chunk."""
        request = Request(self._requested, None if length is None else self._requested + length)
        if self.size is not None:
            self._requested += request.length
        self._requests.append(request)
        return request

    def hedgeable_requests(self) -> list[Request]:
        """Return the requests that may be hedged if they are slow."""
        if self.size is None:
            return []
        # One that met a fault is left to its back-off, which the store may have set.
        running = (request for request in self._requests if request.received < request.length)
        return [request for request in running if not (request.is_hedged or request.faults)]

    def add_hedge(self, slow: Request) -> Request:
        """Make a second request for the bytes that `slow` still lacks."""
        start = slow.position if self.uses_ranges else 0
        hedge = Request(min(start, (slow.end or 1) - 1), slow.end, is_hedged=True, twin=slow)
        slow.is_hedged, slow.twin = True, hedge
        self._requests.append(hedge)
        return hedge

    def remove(self, request: Request) -> Request | None:
        """Forget a request that has ended, and return its twin if that still runs."""
        if request in self._requests:
            self._requests.remove(request)
        if twin := request.twin:
            request.twin = twin.twin = None
        return twin

    def cancel(self, request: Request) -> None:
        # One that is on a socket stays until its thread ends, as it may still write to the buffer.
        if not request.cancel.set():
            self.remove(request)

    def cancel_all(self) -> None:
        for request in list(self._requests):
            self.cancel(request)

    def fetch(self, request: Request) -> None:
        """Fill the request's share of the buffer, resuming after each passing fault."""
        furthest = 0

        def on_fault() -> bool:
            nonlocal furthest
            request.faults += 1
            progressed, furthest = request.received > furthest, max(furthest, request.received)
            return progressed

        attempt = partial(self._get, request)
        with_retries(attempt, self._links, self._http.policy, request.cancel, on_fault)

    def _get(self, request: Request, link: Link) -> None:
        if not self.uses_ranges:
            request.received = 0
        headers = dict(link.headers)
        if request.end is not None and (request.position, request.end) != (0, self.size):
            headers["Range"] = f"bytes={request.position}-{request.end - 1}"
        stall = self._http.policy.stall
        with self._http.request(
            "GET", link.url, headers, peer="store", cancel=request.cancel, timeout=stall
        ) as response:
            if response.status == 416:
                raise DamagedChunk("it is shorter than the server said")
            check_status(response, link)
            self._receive(request, response)

    def _receive(self, request: Request, response: HTTPResponse) -> None:
        size = self._whole_size(request, response)
        body = None
        if size is None:  # no Content-Length, as behind some proxies
            body = _read_to_end(response)
            size = len(body)
        self._check_same_object(request, size, response)
        view = memoryview(self.buffer).cast("B")  # type: ignore[arg-type]
        if body is not None:
            view[:size] = body
            request.received = size
        assert request.end is not None
        while request.position < request.end:
            step = view[request.position : min(request.position + _READ_SIZE, request.end)]
            if not (count := response.readinto(step)):
                raise ConnectionError("the body ended early")
            request.received += count

    def _whole_size(self, request: Request, response: HTTPResponse) -> int | None:
        if response.status == 206:
            match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.getheader("Content-Range", ""))
            if not match or int(match[1]) != request.position:
                raise RangeIgnored("the store sent other bytes than those asked for")
            return int(match[2])
        if self.size is not None and (request.position, request.end) != (0, self.size):
            raise RangeIgnored("the store ignores Range")
        return self.size if response.length is None else response.length

    def _check_same_object(self, request: Request, size: int, response: HTTPResponse) -> None:
        if not 0 < size <= MAX_DECODED_SIZE:
            raise DamagedChunk(f"its size, {size:,} bytes, is not from 1 to {MAX_DECODED_SIZE:,}")
        etag = response.getheader("ETag")
        if self.buffer is not None and (size, etag) == (self.size, self._etag):
            return  # true of most ranges, which then need no lock
        with self._locked():
            if self.size is None:
                partial_reply = response.status == 206 and request.end is not None
                self._requested = request.end = (
                    min(size, request.end or size) if partial_reply else size
                )
                self.size = size
            if size != self.size:
                raise DamagedChunk(f"it has {size:,} bytes, not {self.size:,}")
            if self.buffer is None:
                self.buffer, self._etag = self._buffers.take(size), etag
            if etag != self._etag:
                raise DamagedChunk("it changed while it was being read")


def _read_to_end(response: HTTPResponse) -> bytearray:
    body = bytearray()
    while len(body) <= MAX_DECODED_SIZE and (more := response.read(_READ_SIZE)):
        body += more
    return body
