"""One client's connection: uvicorn's HTTP protocol, with limits on sizes and times."""

from __future__ import annotations

import asyncio
import enum
import math
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from ...contract.query import MAX_REQUEST_BYTES
from ..request_errors import RequestError
from . import limits
from .admission import ConnectionTable
from .responses import refusal

# Keys that are added to a request's scope.
CONNECTION = "cloudfetch.connection"
HEADERS = "cloudfetch.headers"  # a dict, in which the first of a repeated header counts
BODY_SIZE = "cloudfetch.body_size"  # None for a chunked body

_BAD_LENGTH = (
    "Content-Length must be given once, as a whole number of bytes; "
    f"a request may have up to {MAX_REQUEST_BYTES:,}"
)
# Each piece of a chunked body costs a call, so they must not be tiny.
_FREE_PIECES, _BYTES_PER_PIECE = 256, 256


class _Phase(enum.Enum):
    IDLE = enum.auto()  # between requests
    HEAD = enum.auto()  # receiving the TLS handshake, the request line or the headers
    BODY = enum.auto()
    REPLY = enum.auto()  # the request is whole, and the application has it
    LAST_REPLY = enum.auto()  # the same, but more has arrived, which is dropped
    DISCARD = enum.auto()  # dropping the rest of a refused request
    CLOSING = enum.auto()


class _Refused(Exception):
    """Raised in a callback of the parser, to stop it."""

    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text


class _Outlet(NamedTuple):
    """The transport as a response sees it, so that the connection decides how to close."""

    write: Callable[[bytes], None]
    is_closing: Callable[[], bool]
    close: Callable[[], None]


class Connection(HttpToolsProtocol):
    """A connection, from before its TLS handshake until it closes.

    It serves one request at a time, and logs nothing that a client can cause.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        state: ServerState,
        table: ConnectionTable,
        sock: socket.socket,
    ) -> None:
        super().__init__(config, state, {})
        # An access log would hold signatures. uvicorn's own switch silences the whole process.
        self.access_log = False
        self.owner: str | None = None
        self.opened_at, self.idle_since = time.monotonic(), math.inf
        self.table, self._socket = table, sock
        self._phase, self._deadline = _Phase.HEAD, self.opened_at + limits.HEAD_TIME
        self._unparsed = 0  # bytes since the last that were of any use
        self._body_bytes = self._body_pieces = 0
        self._keeps_alive = self._is_sending_file = False

    # What the application may ask.

    def authenticate(self, owner: str) -> None:
        """Note that the request has proved to be a tenant's. This may raise `Busy`."""
        if owner != self.owner:
            self.table.assign(self, owner)
            if self._phase in (_Phase.REPLY, _Phase.LAST_REPLY):
                self._deadline = math.inf

    @property
    def is_closed(self) -> bool:
        return self._phase is _Phase.CLOSING

    def is_acknowledged(self) -> bool:
        """Return whether the client's machine has all that was sent. Only Linux can tell."""
        if sys.platform != "linux":
            return True
        import fcntl
        import termios

        try:
            return not any(fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))
        except (OSError, ValueError):  # it has closed, or the system does not say
            return not self.is_closed

    async def send_file(self, file: BinaryIO, start: int, size: int) -> None:
        """Have the kernel send a file's bytes, which saves copying them. This is not for TLS."""
        cycle, sent, self._is_sending_file = self.cycle, 0, True
        try:
            if not self.transport.is_closing():
                with suppress(OSError):  # the client has gone
                    sent = await self.loop.sendfile(self.transport, file, start, size)
        finally:
            self._is_sending_file = False
        if sent == size:
            cycle.expected_content_length -= sent
        else:
            self.abort()

    # What the server and its table may ask.

    def abort(self) -> None:
        """Close at once, whatever is still unsent."""
        self._forget()
        if self.transport is not None and not self._is_sending_file:
            self.transport.abort()
        else:  # a handshake has no transport yet, and `sendfile` would never notice its end
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def shutdown(self) -> None:
        """Close once the current reply has been sent, and wake a heartbeat so that it ends."""
        if self._phase in (_Phase.BODY, _Phase.REPLY, _Phase.LAST_REPLY):
            self.cycle.keep_alive = self._keeps_alive = False
            self.cycle.message_event.set()
        elif self._phase is _Phase.IDLE:
            self._close()
        elif self._phase is not _Phase.CLOSING:
            self.abort()

    def check_deadline(self, now: float) -> None:
        phase = self._phase
        if phase is _Phase.BODY and (self.flow.read_paused or self.cycle.waiting_for_100_continue):
            self._deadline = now + limits.BODY_TIME  # it is the client that waits
        if now < self._deadline:
            return
        if phase is _Phase.BODY:
            step, seconds = limits.BODY_STEP, limits.BODY_TIME
            self._refuse(408, f"a body must bring at least {step:,} bytes every {seconds:g} s")
        elif phase is _Phase.HEAD and self._unparsed:
            self._refuse(408, f"a request's headers must arrive within {limits.HEAD_TIME:g} s")
        elif phase is _Phase.IDLE:
            self._close()
        else:
            if phase is _Phase.HEAD:
                self.table.dropped["timeout"] += 1
            self.abort()

    # The transport's callbacks.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._outlet: Any = _Outlet(transport.write, transport.is_closing, self._finish)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)
        # These refer back to the connection, so their buffers would wait for the collector.
        vars(self).update(_outlet=None, cycle=None, scope=None, parser=None)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        if self._phase is _Phase.IDLE:
            self._phase, self._deadline = _Phase.HEAD, time.monotonic() + limits.HEAD_TIME
            self.idle_since = math.inf
        if self._phase is _Phase.HEAD or self._phase is _Phase.BODY:
            self._parse(data)
        elif self._phase is _Phase.REPLY:
            self._stop_parsing()
        elif self._unparsed > limits.DISCARD_BYTES:
            self.abort()

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        if self._phase is not _Phase.HEAD:
            raise _Refused(400, "a request must wait for the reply to the one before")
        super().on_message_begin()

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if len(self.url) > limits.MAX_URL_BYTES:
            raise _Refused(414, f"the URL is over the limit of {limits.MAX_URL_BYTES:,} bytes")

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        if len(self.headers) > limits.MAX_HEADERS:
            raise _Refused(431, f"the request is over the limit of {limits.MAX_HEADERS} headers")

    def on_headers_complete(self) -> None:
        is_long = self._unparsed > limits.MAX_HEADER_BYTES
        if is_long and sum(map(len, map(b"".join, self.headers))) > limits.MAX_HEADER_BYTES:
            raise _headers_too_long()
        headers = dict(reversed(self.headers))
        length = headers.get(b"content-length", b"0")
        if len(length) > limits.MAX_DIGITS:
            raise _Refused(400, _BAD_LENGTH)
        size = None if b"transfer-encoding" in headers else int(length)
        if size != 0 and self.parser.should_upgrade():  # the parser would skip the body
            raise _Refused(400, "the endpoint speaks only HTTP/1.1: send no Upgrade header")
        scope: Any = self.scope
        scope[CONNECTION], scope[HEADERS], scope[BODY_SIZE] = self, headers, size
        super().on_headers_complete()
        self.cycle.transport = self._outlet
        # A reply that comes before the whole request is the connection's last.
        self._keeps_alive, self.cycle.keep_alive = self.cycle.keep_alive, False
        self._phase, self._deadline = _Phase.BODY, time.monotonic() + limits.BODY_TIME
        self._unparsed = self._body_bytes = self._body_pieces = 0

    def on_body(self, body: bytes) -> None:
        before, self._unparsed = self._body_bytes, 0
        self._body_bytes += len(body)
        if self._body_bytes // limits.BODY_STEP > before // limits.BODY_STEP:
            self._deadline = time.monotonic() + limits.BODY_TIME
        if self.scope[BODY_SIZE] is None:  # type: ignore[literal-required]
            self._body_pieces += 1
            if self._body_pieces > _FREE_PIECES + self._body_bytes // _BYTES_PER_PIECE:
                text = f"the pieces of a chunked body must average {_BYTES_PER_PIECE} bytes or more"
                raise _Refused(400, text)
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.cycle.keep_alive = self._keeps_alive and not self.cycle.response_started
        self._phase, self._deadline, self._unparsed = _Phase.REPLY, math.inf, 0
        if self.owner is None:
            self._deadline = time.monotonic() + limits.ANONYMOUS_REPLY_TIME

    def on_response_complete(self) -> None:
        if self._phase is _Phase.REPLY:
            self._phase, self.idle_since = _Phase.IDLE, time.monotonic()
            self._deadline = self.idle_since + limits.IDLE_TIME
            self.flow.resume_reading()

    def _parse(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if self._phase is _Phase.REPLY:
                self._stop_parsing()
            else:
                refused = _explain(error)
                self._refuse(refused.status, refused.text)
        else:
            # The parser holds an unfinished header, and calls nothing until it ends.
            if self._unparsed > limits.MAX_URL_BYTES + limits.MAX_HEADER_BYTES:
                refused = _headers_too_long()
                self._refuse(refused.status, refused.text)

    def _stop_parsing(self) -> None:
        """Answer the current request and no other, as HTTP allows for pipelined requests."""
        self._phase, self.cycle.keep_alive = _Phase.LAST_REPLY, False

    def _refuse(self, status: int, text: str) -> None:
        """Answer in place of the application, and close."""
        self.table.dropped["timeout" if status == 408 else "bad_request"] += 1
        is_answered = self._phase is _Phase.BODY and self.cycle.response_started
        self._disconnect_application()
        if not is_answered:
            body = refusal(RequestError(text)).body
            head = (
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self._finish()

    def _finish(self) -> None:
        """Close after the last reply, but first let a client that is still sending finish."""
        if self._phase is _Phase.REPLY:
            self._close()
        elif self._phase not in (_Phase.DISCARD, _Phase.CLOSING):
            self._phase, self.idle_since = _Phase.DISCARD, time.monotonic()
            self._deadline = self.idle_since + limits.DISCARD_TIME
            self.flow.resume_reading()
            if self.transport.can_write_eof():
                with suppress(OSError):
                    self.transport.write_eof()

    def _close(self) -> None:
        """Close once all is sent. The system ends the wait for a client that takes no more."""
        self._phase, self.idle_since = _Phase.CLOSING, time.monotonic()
        self._deadline = self.idle_since + limits.HEAD_TIME if self.owner is None else math.inf
        self.transport.close()

    def _forget(self) -> None:
        self._phase = _Phase.CLOSING
        self.table.remove(self)
        self._disconnect_application()

    def _disconnect_application(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            self.cycle.disconnected = True
            self.cycle.message_event.set()


def _headers_too_long() -> _Refused:
    return _Refused(431, f"the headers are over the limit of {limits.MAX_HEADER_BYTES:,} bytes")


def _explain(error: Exception) -> _Refused:
    """Say why the parser stopped, without quoting the request."""
    if isinstance(error.__context__, _Refused):
        return error.__context__
    if isinstance(error, httptools.HttpParserCallbackError):  # uvicorn could not read the URL
        return _Refused(400, "the request's URL is not valid")
    if "Content-Length" in str(error):
        return _Refused(400, _BAD_LENGTH)
    return _Refused(400, f"the request is not valid HTTP/1.1: {error}")
