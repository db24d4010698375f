"""The host of a tenant that runs in a child process."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Protocol

from ...errors import OUT_OF_RESOURCES, Error
from ..api.calls import Reply
from ..api.hosts import ApiRequest, EncodedReply, ProcessReport
from ..request_errors import Busy, Unavailable
from .channel import Caller, ChannelClosed
from .losses import Entry, Ids, Ledger, loss_error
from .process import CANNOT_CONNECT_NOW, ChildProcess

_RESTART_WAIT = 10.0  # seconds for which a call waits for a new child
_MOST_UNANSWERED = 10_000  # calls
_MOST_UNSENT = 64_000_000  # bytes
# These neither wait for a restart nor count as a use of the tenant's cores.
_BACKGROUND_CALLS = {"report", "check_ready", "renew_lease", "list_sessions"}
_SESSION_CALLS = {"cancel_session", "close_session", "end_session"}
_SAFE_TO_REPEAT = {"open_session", "shared_chunk", *_BACKGROUND_CALLS}


class Children(Protocol):
    """The succession of processes that a host's calls go to."""

    def current(self) -> ChildProcess | None:
        """Return the child, if one is serving."""

    async def successor(self, seconds: float) -> ChildProcess | None:
        """Wait until a child is serving."""

    def note_use(self) -> None:
        """Record that a client wants the child's attention."""

    def outage(self) -> str:
        """Say why no child is serving."""

    def report(self) -> ProcessReport: ...


class ChildHost:
    """A `TenantHost` that forwards calls to a child, and answers those that the child cannot."""

    def __init__(self, name: str, read_only: bool, children: Children, ledger: Ledger) -> None:
        self.name, self._read_only, self._children = name, read_only, children
        self._ledger = ledger

    def process(self) -> ProcessReport:
        return self._children.report()

    async def call(self, request: ApiRequest) -> EncodedReply:
        try:
            return await self._call(request, Ids.of(request))
        except Error as error:
            return EncodedReply.of(Reply.refusing(error))

    async def _call(self, request: ApiRequest, ids: Ids) -> EncodedReply:
        await self._refuse_lost(request, ids)
        is_background = request.handler in _BACKGROUND_CALLS
        process = self._children.current()
        if not is_background:
            self._children.note_use()
            process = process or await self._children.successor(_RESTART_WAIT)
        if process is None:
            return unavailable(self._children.outage())
        channel = await process.calls()
        await self._refuse_lost(request, ids)  # its child may have died during the waits
        _check_backlog(channel)
        is_new = self._ledger.note_request(ids, process.cause)
        try:
            reply: EncodedReply = await channel.call((self.name, self._read_only, request))
        except ChannelClosed:
            return await self._cut_off(request, ids, process)
        if reply.status == 200:
            await self._ledger.note_reply(request, ids, reply, process.cause)
        elif is_new:  # it did not start, so it may be sent again
            self._ledger.forget(ids.statement)
        # Not before the call, as a result that was kept has outlived its child.
        is_missing = reply.status == 404 and request.handler != "shared_chunk"
        if is_missing and (entry := self._ledger.lost(ids.path)):
            raise loss_error(entry)
        return reply

    async def _refuse_lost(self, request: ApiRequest, ids: Ids) -> None:
        """Raise if a call needs a lost session, or would run a lost statement again."""
        if entry := self._ledger.lost(ids.statement):
            raise loss_error(replace(entry, may_write=await self._ledger.may_write(request)))
        session_id = ids.path if request.handler in _SESSION_CALLS else ids.session
        if entry := self._ledger.lost(session_id):
            raise loss_error(entry)

    async def _cut_off(self, request: ApiRequest, ids: Ids, process: ChildProcess) -> EncodedReply:
        """Answer a call that was under way when its child died."""
        cause = await asyncio.wrap_future(process.cause)
        if request.handler in _SAFE_TO_REPEAT:
            return unavailable(f"the tenant's process {cause}")
        # A cancel is told of its session, from which the driver learns that a write was undone.
        polled = None if ids.session else self._ledger.find(ids.path)
        may_write = polled.may_write if polled else await self._ledger.may_write(request)
        raise loss_error(Entry(process.cause, may_write=may_write))


def _check_backlog(channel: Caller) -> None:
    """Refuse a call that would only wait in this process's memory."""
    if channel.unanswered >= _MOST_UNANSWERED or channel.unsent_bytes >= _MOST_UNSENT:
        raise Busy(
            f"the tenant's process is behind by over {_MOST_UNANSWERED:,} calls or "
            f"{_MOST_UNSENT:,} bytes of requests",
            sqlstate=OUT_OF_RESOURCES,
        )


def unavailable(message: str) -> EncodedReply:
    """Make the reply that has a client send its call again."""
    return EncodedReply.of(Reply.refusing(Unavailable(message, sqlstate=CANNOT_CONNECT_NOW)))
