"""What was lost with a dead child, and the errors that tell its clients so."""

from __future__ import annotations

import asyncio
import json
import re
from collections import OrderedDict
from concurrent.futures import Future
from dataclasses import dataclass

from ...errors import CONNECTION_LOST, OUTCOME_UNKNOWN, ROLLED_BACK
from ...sql import Flavour
from ..api.hosts import ApiRequest, EncodedReply
from ..request_errors import NotFound, RequestError

_REMEMBERED = 10_000  # ids of each kind, for one tenant
_LARGEST_PARSED = 1_000_000  # bytes of a request; a larger one counts as a write
_QUICKLY_PARSED = 5_000
# The parent parses no body on the usual path. A quote in a JSON string is escaped, so these can
# match only a member.
_SESSION_ID = re.compile(rb'"session_id"\s{0,9}:\s{0,9}"([0-9a-f]{32})"')
_STATEMENT_ID = re.compile(rb'"statement_id"\s{0,9}:\s{0,9}"([0-9a-f]{32})"')
_UNFINISHED = re.compile(rb'"state":"(RUNNING|PENDING)"')
_REPLY_HEAD = 200  # bytes that hold a reply's id and state


@dataclass
class Entry:
    """A session or a statement that was given to a child."""

    cause: Future[str]  # of that child's death
    has_session: bool = True
    may_write: bool = False  # and it had not finished when its first reply was made

    @property
    def is_lost(self) -> bool:
        return self.cause.done()


@dataclass(frozen=True)
class Ids:
    """The ids that a request names. `path` may be a session's or a statement's."""

    path: str | None
    session: str | None
    statement: str | None

    @classmethod
    def of(cls, request: ApiRequest) -> Ids:
        statement = _find(_STATEMENT_ID, request.data) if request.handler == "submit" else None
        return cls(request.path_params.get("id"), _find(_SESSION_ID, request.data), statement)


class Ledger:
    """The most recently used sessions and statements of one tenant, each with its child.

    A new child knows nothing of them. It could not tell their clients what happened, and would run
    a submitted statement again if its request were resent. Only the HTTP server's loop uses this.
    """

    def __init__(self, flavour: Flavour) -> None:
        self._flavour = flavour
        # Apart, so that a stream of small queries does not push out the few that last long.
        self._lasting: OrderedDict[str, Entry] = OrderedDict()
        self._statements: OrderedDict[str, Entry] = OrderedDict()

    def find(self, id_: str | None) -> Entry | None:
        for entries in (self._lasting, self._statements):
            if id_ and id_ in entries:
                entries.move_to_end(id_)
                return entries[id_]
        return None

    def lost(self, id_: str | None) -> Entry | None:
        entry = self.find(id_)
        return entry if entry and entry.is_lost else None

    def note_request(self, ids: Ids, cause: Future[str]) -> bool:
        """Record a statement before its child sees it. Return whether it is a new one."""
        if ids.statement is None or self.find(ids.statement):
            return False
        self._add_statement(ids.statement, Entry(cause, ids.session is not None))
        return True

    async def note_reply(
        self, request: ApiRequest, ids: Ids, reply: EncodedReply, cause: Future[str]
    ) -> None:
        """Record what a successful call has made or ended."""
        if request.handler == "open_session":
            if session_id := _find(_SESSION_ID, reply.body):
                _add(self._lasting, session_id, Entry(cause))
        elif request.handler == "close_session":
            self.forget(ids.path)
        elif request.handler == "submit":
            head = reply.body[:_REPLY_HEAD]
            if statement_id := _find(_STATEMENT_ID, head):
                may_write = bool(_UNFINISHED.search(head)) and await self.may_write(request)
                self._add_statement(statement_id, Entry(cause, ids.session is not None, may_write))

    def forget(self, id_: str | None) -> None:
        for entries in (self._lasting, self._statements):
            entries.pop(id_ or "", None)

    async def may_write(self, request: ApiRequest) -> bool:
        """Tell whether a request runs a statement that may change or commit something."""
        if request.handler != "submit":
            return False
        if len(request.data) <= _QUICKLY_PARSED:
            return self._writes(request.data)
        is_large = len(request.data) > _LARGEST_PARSED
        return is_large or await asyncio.to_thread(self._writes, request.data)

    def _writes(self, data: bytes | bytearray) -> bool:
        try:
            body = json.loads(data)
            is_load = bool((body.get("cloudfetch") or {}).get("load"))
            return is_load or self._flavour.effects_of(body["statement"]).writes
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            return False  # the child cannot have run it either

    def _add_statement(self, id_: str, entry: Entry) -> None:
        _add(self._statements if entry.has_session else self._lasting, id_, entry)


def loss_error(entry: Entry) -> RequestError:
    """Make the error for a lost session or statement. No client sends a call again after it."""
    event = f"the tenant's process {entry.cause.result()}"
    if entry.may_write:
        return RequestError(
            "the outcome is unknown: the statement may have run, so check the data before you "
            f"repeat it ({event})",
            sqlstate=OUTCOME_UNKNOWN,
        )
    if not entry.has_session:  # the caller's own session may be a new and sound one
        return NotFound(f"the statement was lost, as {event}")
    return NotFound(f"the session has ended, as {event}{ROLLED_BACK}", sqlstate=CONNECTION_LOST)


def _add(entries: OrderedDict[str, Entry], id_: str, entry: Entry) -> None:
    entries[id_] = entry
    if len(entries) > _REMEMBERED:
        entries.popitem(last=False)


def _find(pattern: re.Pattern[bytes], data: bytes | bytearray) -> str | None:
    match = pattern.search(data)
    return match[1].decode() if match else None
