"""Calls between a parent and its child, many at a time over one private socket.

A frame is a call's number, a size and a pickle. Both ends run on an event loop, so a call changes
threads on neither side.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import pickle
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import Any

from ..._util.log import error_summary
from ...errors import Error, InternalError

logger = logging.getLogger("cloudfetch.endpoint")

_HEADER = struct.Struct("!QQ")


class ChannelClosed(Exception):
    """The other process ended before it answered."""


class _Channel(asyncio.Protocol):
    """One end of a socket that carries frames."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._transport: Any = None
        self._received = bytearray()

    async def connect(self, sock: socket.socket) -> None:
        """Take over a socket, on the running loop."""
        await asyncio.get_running_loop().create_connection(lambda: self, sock=sock)

    def close(self) -> None:
        if self._transport and not self.closed.is_set():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def eof_received(self) -> None:
        self._transport.abort()  # a plain close would wait for unsent bytes

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= _HEADER.size:
            number, size = _HEADER.unpack_from(received)
            if len(received) < (end := _HEADER.size + size):
                return
            with memoryview(received) as view:
                message = pickle.loads(view[_HEADER.size : end])
            del received[:end]
            self._receive(number, message)

    def _send(self, number: int, message: object) -> None:
        if not self._transport.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._transport.write(_HEADER.pack(number, len(data)) + data)

    def _receive(self, number: int, message: Any) -> None:
        raise NotImplementedError


class Caller(_Channel):
    """The parent's end, which asks."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    @property
    def unanswered(self) -> int:
        """The number of calls that the child has yet to answer, abandoned ones included."""
        return len(self._waiting)

    @property
    def unsent_bytes(self) -> int:
        """The size of the calls that the child has yet to read."""
        return 0 if self.closed.is_set() else int(self._transport.get_write_buffer_size())

    async def call(self, message: object) -> Any:
        """Return the child's answer, or raise its error or `ChannelClosed`."""
        if self.closed.is_set():
            raise ChannelClosed
        number = next(self._numbers)
        self._send(number, message)
        self._waiting[number] = answered = asyncio.get_running_loop().create_future()
        answer = await answered
        if isinstance(answer, Exception):
            raise answer
        return answer

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for number in list(self._waiting):
            self._receive(number, ChannelClosed())

    def _receive(self, number: int, message: Any) -> None:
        if not (answered := self._waiting.pop(number)).cancelled():
            answered.set_result(message)


class Answerer(_Channel):
    """The child's end, which runs `handler` as a task for each call."""

    def __init__(self, handler: Callable[[Any], Awaitable[object]]) -> None:
        super().__init__()
        self._handler = handler
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly

    def _receive(self, number: int, message: Any) -> None:
        task = asyncio.create_task(self._answer(number, message))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, number: int, message: Any) -> None:
        try:
            self._send(number, await self._handler(message))
        except Error as error:
            self._send(number, error)
        except Exception as error:
            logger.exception("a call met a fault in the endpoint")
            text = f"a fault in the server ({error_summary(error)}): see its log"
            self._send(number, InternalError(text, sqlstate="XX000"))
