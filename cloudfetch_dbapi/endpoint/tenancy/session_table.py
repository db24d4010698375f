"""A tenant's sessions: opening them within the limit, and ending them for each of the causes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum

from ...errors import CANCELLED, CONNECTION_LOST, OUT_OF_RESOURCES, ROLLED_BACK
from ..engines.protocol import EngineSession
from ..request_errors import Busy, NotFound, Unavailable
from ..settings import Settings
from ..statements.accounting import Account
from ..statements.deferred import DeferredSession
from ..statements.sessions import Client, ServerSession, new_id
from .leases import Leases
from .recent import Recent
from .result_table import ResultTable

Connect = Callable[[], EngineSession]

_REMEMBERED_SESSIONS = 4096
_REMEMBERED_STATEMENTS = 32  # of a suspended session


class Ending(Enum):
    """Why a session ends: a word for the log, and what its client is told afterwards."""

    CLOSED = "closed", ""
    SHUTDOWN = "shutdown", ""
    IDLE = "idle", "as it was idle for longer than --session-idle" + ROLLED_BACK
    ENDED = "ended", "as an operator ended it" + ROLLED_BACK
    DRAINED = "drained", "as the endpoint is stopping; connect again"
    STUCK = "stuck", "as one of its statements did not stop when it was cancelled" + ROLLED_BACK
    LAPSED = "lease", "as its lease ran out while the client was asleep or cut off" + ROLLED_BACK
    UNLOCKED = "lease", "as its lease ran out while it held an advisory lock, which is now free"
    EVICTED = (
        "lease",
        "as its lease ran out and another client needed its place; its temporary tables and "
        "settings are lost",
    )

    def __init__(self, word: str, cause: str) -> None:
        self.word, self.cause = word, cause

    def error(self) -> NotFound:
        return NotFound(f"the session has ended, {self.cause}", sqlstate=CONNECTION_LOST)


@dataclass(frozen=True)
class _Suspended:
    """What is left of a session that had nothing to lose when its lease ran out."""

    client: Client
    connect: Connect
    retired_ids: list[str]


class SessionTable:
    """The sessions of one tenant's clients.

    When a lease runs out, its sessions lose their statements, results and uploads. One with an open
    transaction or a lock then ends. One with other state, such as a temporary table, stays
    *dormant* until it is idle or its place is needed. Any other is *suspended*: it gives up its
    connection and its place, and takes new ones at its next statement.

    The tenant holds its `lock` for every call but those that block, `open` and `opened_by`.
    """

    def __init__(
        self,
        lock: AbstractContextManager[object],
        results: ResultTable,
        leases: Leases,
        account: Account,
        settings: Settings,
    ) -> None:
        self.by_id: dict[str, ServerSession] = {}
        self.limit = 0
        self.is_accepting = True
        self._lock, self._results, self._leases = lock, results, leases
        self._account, self._settings = account, settings
        self._connects: dict[str, Connect] = {}  # by session id
        self._opening = 0  # the places of sessions that are still connecting
        self._requests: Recent[Future[str]] = Recent(_REMEMBERED_SESSIONS)  # by request id
        self._endings: Recent[Ending] = Recent(_REMEMBERED_SESSIONS)
        self._suspended: Recent[_Suspended] = Recent(_REMEMBERED_SESSIONS)

    def open(self, connect: Connect, client: Client, request_id: str | None) -> str:
        """Open a session and return its id. A request that is sent again gets the same one."""
        opened: Future[str] = Future()
        with self._lock:
            if (earlier := self._requests.get(request_id or "")) is None:
                self._require_place()
                self._opening += 1
                if request_id:
                    self._requests.add(request_id, opened)
        if earlier:
            return earlier.result()
        try:
            opened.set_result(self._connect(connect, client))
        except BaseException as error:
            with self._lock:
                self._requests.pop(request_id or "", None)
            opened.set_exception(error)
        return opened.result()

    def get(self, session_id: str) -> ServerSession:
        """Return a session that is to be used, which renews its lease. A suspended one resumes."""
        if session := self.by_id.get(session_id):
            self._leases.renew(session.client.lease_id)
            return session
        if suspended := self._suspended.get(session_id):
            return self._resume(session_id, suspended)
        raise self._gone(session_id)

    def client_of(self, session_id: str) -> Client:
        """Return the client of a session, which may be suspended."""
        if known := self.by_id.get(session_id) or self._suspended.get(session_id):
            return known.client
        raise self._gone(session_id)

    def opened_by(self, request_id: str) -> str | None:
        """Return the id of the session that a request has opened, once it has. This blocks."""
        opened = self._requests.get(request_id)
        return opened.result() if opened and not opened.exception() else None

    def end_by_id(self, session_id: str, ending: Ending) -> ServerSession | None:
        """End a session, and return it unless it was suspended."""
        if self._suspended.pop(session_id, None):
            self._note_ending(session_id, ending)
            return None
        if (session := self.by_id.get(session_id)) is None:
            raise self._gone(session_id)
        self.end(session, ending)
        return session

    def end(self, session: ServerSession, ending: Ending) -> None:
        """Cancel what a session runs, drop its results, and have it roll back and disconnect."""
        if self.by_id.pop(session.id, None):
            del self._connects[session.id]
            self._leases.remove(session)
            self._note_ending(session.id, ending)
            self._account.session_ended(session.id, ending.word)
        self._results.release_all(session, ending.error() if ending.cause else None)
        session.end()

    def end_idle(self) -> None:
        for session in list(self.by_id.values()):
            is_idle = session.idle_for() > self._settings.session_idle
            if is_idle and not self._leases.protects(session):
                self.end(session, Ending.IDLE)

    def free_lapsed(self) -> None:
        """Free what is held for clients whose leases have run out."""
        for session in self._leases.expire():
            session.touch()  # a dormant session's idle time starts now
            self._results.release_all(session, _lapse_error(self._leases.term))
        for session in self._leases.lapsed_sessions():
            if session.is_running:
                continue  # its transaction and its state are known once it has stopped
            if session.engine.in_transaction:
                self.end(session, Ending.LAPSED)
            elif not session.engine.has_state:
                self._suspend(session)
            elif session.is_known_to_hold_locks():
                self.end(session, Ending.UNLOCKED)

    def require_accepting(self) -> None:
        if not self.is_accepting:
            raise Unavailable("the endpoint is stopping", sqlstate=CONNECTION_LOST)

    def _require_place(self) -> None:
        self.require_accepting()
        if (excess := len(self.by_id) + self._opening + 1 - self.limit) <= 0:
            return
        dormant = [each for each in self._leases.lapsed_sessions() if not each.is_running]
        if len(dormant) < excess:
            message = f"the tenant is at its limit of {self.limit} sessions"
            raise Busy(message, sqlstate=OUT_OF_RESOURCES)
        for session in sorted(dormant, key=ServerSession.idle_for)[-excess:]:
            self.end(session, Ending.LAPSED if session.engine.in_transaction else Ending.EVICTED)

    def _connect(self, connect: Connect, client: Client) -> str:
        try:
            session = ServerSession(new_id(self._settings.node), connect(), client)
        except BaseException:
            with self._lock:
                self._opening -= 1
            raise
        with self._lock:
            self._opening -= 1
            if not self.is_accepting:
                session.end()
            self.require_accepting()
            self._add(session, connect)
        return session.id

    def _add(self, session: ServerSession, connect: Connect) -> None:
        self.by_id[session.id], self._connects[session.id] = session, connect
        self._leases.add(session)
        self._account.session_opened(session.id, session.client.name, session.client.address)

    def _suspend(self, session: ServerSession) -> None:
        connect = self._connects[session.id]
        self.end(session, Ending.LAPSED)
        del self._endings[session.id]
        retired_ids = list(session.retired_ids)[-_REMEMBERED_STATEMENTS:]
        self._suspended.add(session.id, _Suspended(session.client, connect, retired_ids))

    def _resume(self, session_id: str, suspended: _Suspended) -> ServerSession:
        if not self.is_accepting:
            raise Ending.DRAINED.error()
        self._require_place()
        del self._suspended[session_id]
        session = ServerSession(session_id, DeferredSession(suspended.connect), suspended.client)
        session.retired_ids.extend(suspended.retired_ids)
        self._add(session, suspended.connect)
        return session

    def _gone(self, session_id: str) -> NotFound:
        if ending := self._endings.get(session_id):
            return ending.error()
        return NotFound(
            "the session has ended, as it was idle or the endpoint restarted" + ROLLED_BACK,
            sqlstate=CONNECTION_LOST,
        )

    def _note_ending(self, session_id: str, ending: Ending) -> None:
        if ending.cause:
            self._endings.add(session_id, ending)


def _lapse_error(term: float) -> NotFound:
    return NotFound(
        f"the statement and its data were dropped, as the client's lease ran out: it was asleep "
        f"or cut off from the endpoint for over {term:g} s",
        sqlstate=CANCELLED,
    )
