"""The reading of requests' bodies, within each tenant's share of memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from ...errors import LIMIT_EXCEEDED, OUT_OF_RESOURCES
from ..request_errors import Busy, TooLarge
from . import limits
from .connection import BODY_SIZE


class BodyBudget:
    """The memory for one tenant's large bodies. A body that does not fit waits, unread."""

    def __init__(self) -> None:
        self._used = 0
        self._turn = asyncio.Lock()  # it is fair, so smaller bodies cannot starve a large one
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """Hold room for a body, or raise `Busy` if none comes free in time."""
        try:
            await asyncio.wait_for(self._take(size), limits.BODY_WAIT_TIME)
        except asyncio.TimeoutError:
            text = (
                "the tenant's requests that are under way are at their limit of "
                f"{limits.TENANT_BODY_BYTES:,} bytes"
            )
            raise Busy(text, sqlstate=OUT_OF_RESOURCES) from None
        try:
            yield
        finally:
            self._used -= size
            self._freed.set()

    async def _take(self, size: int) -> None:
        async with self._turn:
            while self._used + size > limits.TENANT_BODY_BYTES:
                self._freed.clear()
                await self._freed.wait()
            self._used += size


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the request is over the limit of {limit:,} bytes", sqlstate=LIMIT_EXCEEDED)


def refuse_body(scope: Scope) -> None:
    if scope[BODY_SIZE] != 0:
        raise TooLarge("this request must have no body", sqlstate=LIMIT_EXCEEDED)


async def read_into(body: bytearray, receive: Receive, enough: int) -> bool:
    """Read until the body ends or has more than `enough` bytes. Return whether it has ended."""
    while len(body) <= enough:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if not message.get("more_body"):
            return True
    return False
