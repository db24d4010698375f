"""A tenant at run time: its engine, its sessions and results, and their limits."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

import pyarrow as pa

from ..._util.cancel import CancelToken
from ..._util.workers import Workers
from ...errors import CANCELLED, CONNECTION_LOST, OUT_OF_RESOURCES, ROLLED_BACK
from ..engines.protocol import Engine
from ..request_errors import Busy, NotFound, RequestError
from ..settings import Limits, Settings
from ..statements.results import StatementResult
from ..statements.runner import StatementRunner
from ..statements.sessions import ServerSession
from ..statements.storage import TenantStorage
from ..statements.submission import STATEMENT_ID, Submission
from ..stores.protocol import Store

_CLOSE_TIMEOUT = 10.0


@dataclass(frozen=True)
class TenantSpec:
    """What an endpoint needs to serve a tenant: a name, an open engine, a token and limits."""

    name: str
    engine: Engine
    token: str | None = field(default=None, repr=False)
    limits: Limits = field(default_factory=Limits)


class Tenant:
    """The owner of one tenant's sessions and results.

    Every id is looked up within a tenant, so no request can reach another tenant's.
    """

    def __init__(self, spec: TenantSpec, store: Store, settings: Settings) -> None:
        self.name, self.token = spec.name, spec.token
        self.engine, self.settings = spec.engine, settings
        self.storage = TenantStorage(
            store, spec.name, settings, spec.limits.max_stored_bytes, self._stored_bytes
        )
        self._limits = spec.limits
        self._lock = threading.RLock()
        self._sessions: dict[str, ServerSession] = {}
        self._results: dict[str, StatementResult] = {}
        self._owners: dict[str, ServerSession] = {}  # by statement id
        self._deleter = Workers("delete", 1)

    def open_session(
        self, catalog: str | None, schema: str | None, confs: Mapping[str, str]
    ) -> str:
        if len(self._sessions) >= self._limits.max_sessions:
            message = f"the tenant is at its limit of {self._limits.max_sessions} sessions"
            raise Busy(message, sqlstate=OUT_OF_RESOURCES)
        session = ServerSession(self.engine.connect(catalog, schema, confs))
        with self._lock:
            self._sessions[session.id] = session
        return session.id

    def close_session(self, session_id: str) -> None:
        """End a session, and return once its transaction is rolled back."""
        with self._lock:
            session = self._session(session_id)
            self._end_session(session)
        session.join(_CLOSE_TIMEOUT)

    def cancel_session(self, session_id: str) -> None:
        with self._lock:
            if session_id in self._results:
                raise RequestError("this is a statement's id: pass it as cancel(statement_id=...)")
            self._session(session_id).cancel()

    def register(
        self, session_id: str, name: str, table: pa.Table | None, cancel: CancelToken
    ) -> Future[None]:
        """Give a table in this process a name in a session, or with None take the name away."""
        with self._lock:
            return self._session(session_id).register(name, table, cancel)

    def submit(self, submission: Submission) -> StatementResult:
        """Start a statement. One that is sent again is found, not run again."""
        if submission.session_id is None:
            return self._submit_without_session(submission)
        with self._lock:
            if result := self._results.get(submission.statement_id):
                return result
            session = self._session(submission.session_id)
            if submission.statement_id in session.retired_ids:
                raise RequestError("the statement was cancelled, or has ended", sqlstate=CANCELLED)
            self._check_running(session, submission.query.sql)
            if submission.extended:
                self._forget_answered(session)
            return self._start(session, submission)

    def find(self, statement_id: str) -> StatementResult | None:
        """Return a result that is in memory, or None. This never blocks."""
        result = self._results.get(statement_id)
        if result is None or result.has_expired or result.released:
            return None
        result.used_at = time.time()
        return result

    def restore(self, statement_id: str) -> StatementResult:
        """Find a result that an earlier endpoint kept, or a second one on the same store."""
        result = (
            self.storage.restore(statement_id) if STATEMENT_ID.fullmatch(statement_id) else None
        )
        if result is None or result.has_expired:
            raise NotFound(
                "there is no such result: it has expired, was released or not kept, or was lost "
                "when the endpoint restarted"
            )
        return result

    def cancel(self, statement_id: str, session_id: str | None) -> None:
        """Cancel a statement. One that has not arrived yet will be refused when it does."""
        with self._lock:
            if result := self._results.get(statement_id):
                result.cancel()
            elif session_id:
                self._session(session_id).retired_ids.append(statement_id)
            else:
                raise NotFound("there is no such statement")

    def release(self, statement_id: str) -> None:
        with self._lock:
            if result := self._results.get(statement_id):
                self._release(result)

    def sweep(self) -> None:
        """End idle sessions, and delete expired results."""
        with self._lock:
            for session in list(self._sessions.values()):
                if session.idle_for() > self.settings.session_idle:
                    self._end_session(session)
            for result in list(self._results.values()):
                if result.has_expired or result.released:
                    self._discard(result)
        self.storage.sweep(self._results)

    def close(self) -> None:
        with self._lock:
            unfinished = [id_ for id_, result in self._results.items() if self._runs_alone(result)]
            sessions = {*self._sessions.values(), *self._owners.values()}
            for session in sessions:
                self._end_session(session)
        for session in sessions:
            session.join(_CLOSE_TIMEOUT)
        self._deleter.close(_CLOSE_TIMEOUT)
        if unfinished:  # no client is waiting for them, and so none would hear of it
            names = ", ".join(unfinished)
            warnings.warn(
                f"the database closed before submitted statements ended: {names}", stacklevel=1
            )

    def _runs_alone(self, result: StatementResult) -> bool:
        """Tell whether a statement was submitted with no session, and is meant to go on."""
        owner = self._owners.get(result.id)
        has_client = owner is not None and owner.id in self._sessions
        return result.kept and not (has_client or result.has_ended or result.cancel_token.is_set)

    def _session(self, session_id: str) -> ServerSession:
        if (session := self._sessions.get(session_id)) is None:
            raise NotFound(
                "the session has ended, as it was idle or the endpoint restarted" + ROLLED_BACK,
                sqlstate=CONNECTION_LOST,
            )
        return session

    def _submit_without_session(self, submission: Submission) -> StatementResult:
        """Run a statement in a session of its own, which no client can close or leave idle."""
        confs = {"timezone": submission.time_zone} if submission.time_zone else {}
        session_id = self.open_session(submission.catalog, submission.schema, confs)
        with self._lock:
            session = self._sessions.pop(session_id)
            try:
                if result := self._results.get(submission.statement_id):
                    return result
                self._check_running(session, submission.query.sql)
                return self._start(session, submission)
            finally:
                session.end()

    def _check_running(self, session: ServerSession, sql: str) -> None:
        # A session may always go on, or end its transaction: that is how it frees its place.
        if session.is_running or sql in ("COMMIT", "ROLLBACK"):
            return
        running = {self._owners.get(id_) for id_, r in self._results.items() if not r.has_ended}
        if len(running) >= self._limits.max_running:
            message = f"the tenant is at its limit of {self._limits.max_running} running statements"
            raise Busy(message, sqlstate=OUT_OF_RESOURCES)

    def _start(self, session: ServerSession, submission: Submission) -> StatementResult:
        id_, query = submission.statement_id, submission.query
        result = StatementResult(
            id_, self.storage.folder(id_), self.settings.result_life, kept=query.keep
        )
        result.compressed = submission.compress
        if query.keep or not submission.extended:
            result.drain()
        self._results[id_], self._owners[id_] = result, session
        runner = StatementRunner(result, submission, self.storage, self.settings)
        session.start(result, runner, rolls_back=query.sql == "ROLLBACK")
        return result

    def _forget_answered(self, session: ServerSession) -> None:
        """Release finished results that have no chunks: a new statement shows that they arrived."""
        for result in list(session.results.values()):
            if result.has_ended and (result.released or not result.chunks):
                self._release(result)

    def _release(self, result: StatementResult) -> None:
        if not result.is_persisted:
            self._discard(result)
        elif session := self._owners.pop(result.id, None):
            session.forget(result)
            if result.replaced:
                self._deleter.submit(self.storage.delete_replaced, result)

    def _discard(self, result: StatementResult) -> None:
        released_before = result.released
        if not result.release():
            return  # it stays listed until it has stopped; its runner deletes its files
        self._results.pop(result.id, None)
        if session := self._owners.pop(result.id, None):
            session.forget(result)
        if (result.chunks or result.kept) and not released_before:
            self._deleter.submit(self.storage.delete, result.folder)

    def _end_session(self, session: ServerSession) -> None:
        self._sessions.pop(session.id, None)
        session.cancel()
        for result in list(session.results.values()):
            self._release(result)
        session.end()

    def _stored_bytes(self) -> int:
        return sum(result.stored_bytes for result in list(self._results.values()))
