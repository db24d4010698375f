"""A tenant at run time: its engine, its sessions and results, and their limits."""

from __future__ import annotations

import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from ..._util.cancel import CancelToken
from ...errors import CANCELLED, OUT_OF_RESOURCES, OperationalError
from ..engines.protocol import Engine
from ..request_errors import Busy, NotFound, RequestError
from ..settings import Limits, Settings
from ..statements.accounting import Account
from ..statements.deferred import DeferredSession
from ..statements.results import Activity, StatementResult
from ..statements.runner import RunnerContext, StatementRunner
from ..statements.sessions import Client, ServerSession, new_id
from ..statements.slots import RunQueue
from ..statements.submission import Json, Submission
from ..stores.protocol import Store
from .clock import Clock
from .deadlines import Deadlines
from .leases import Leases
from .listing import describe_session
from .result_table import ResultTable
from .session_table import Connect, Ending, SessionTable
from .shares import Shares

MOST_WAITING = 256  # statements of one session, and statements with no session
_LISTED_SQL = 10_000  # characters
_CLOSE_TIMEOUT = 10.0
_CLOSE_INTERVAL = 0.1
_READ_PAUSE = 30.0  # seconds after which a result with no session is taken to have been read


@dataclass(frozen=True)
class TenantSpec:
    """What an endpoint needs to serve a tenant: a name, an open engine, a token and limits."""

    name: str
    engine: Engine
    token: str | None = field(default=None, repr=False)
    limits: Limits = field(default_factory=Limits)
    read_only: bool = False  # though the database is open for writing


class Tenant:
    """The owner of one tenant's sessions and results.

    Every id is looked up within a tenant, so no request can reach another tenant's. Nothing waits
    for the engine or the store while the lock is held, so an event loop may call any method that
    does not say that it blocks.
    """

    def __init__(self, spec: TenantSpec, store: Store, settings: Settings) -> None:
        self.name, self.token, self.read_only = spec.name, spec.token, spec.read_only
        self.engine, self.settings = spec.engine, settings
        self.account = Account(spec.name, settings)
        self._lock = threading.RLock()
        self._clock = Clock(longest_step=2)
        self._leases = Leases(settings.lease)
        self._deadlines = Deadlines(self._clock, patience=settings.lease / 4)
        self._queue = RunQueue(spec.limits.max_running)
        self._results = results = ResultTable(spec.name, store, settings)
        self._sessions = SessionTable(self._lock, results, self._leases, self.account, settings)
        self.storage, self.shares = results.storage, Shares(results)
        self._context = RunnerContext(
            self.storage, settings, self._queue, self.account, spec.engine.has_transactions
        )
        self.set_limits(spec.limits)

    # Sessions

    def open_session(
        self,
        catalog: str | None,
        schema: str | None,
        confs: Mapping[str, str],
        client: Client,
        request_id: str | None = None,
    ) -> str:
        """Open a session and return its id. This blocks."""
        return self._sessions.open(self._connector(catalog, schema, confs), client, request_id)

    def close_session(self, session_id: str) -> None:
        """End a session, and block until its transaction is rolled back.

        A client that got no reply when it connected names the session by that request's id.
        """
        session_id = self._sessions.opened_by(session_id) or session_id
        with self._lock:
            session = self._sessions.end_by_id(session_id, Ending.CLOSED)
        self._wait_until_closed([session] if session else [], time.monotonic() + _CLOSE_TIMEOUT)

    def end_session(self, session_id: str) -> None:
        """End a session, or a submitted statement's, at an operator's request."""
        with self._lock:
            for session in self._submitted():
                if session.id == session_id:
                    message = "the statement was cancelled, as an operator ended it"
                    session.cancel(OperationalError(message, sqlstate=CANCELLED))
                    return
            self._sessions.end_by_id(session_id, Ending.ENDED)

    def cancel_session(self, session_id: str) -> None:
        with self._lock:
            if session_id in self._results.by_id:
                raise RequestError("this is a statement's id: pass it as cancel(statement_id=...)")
            if session := self._sessions.by_id.get(session_id):
                session.cancel()  # any client may ask, so this renews no lease
            else:
                self._sessions.client_of(session_id)  # raises unless it is suspended

    def renew_lease(self, lease_id: str) -> int:
        """Keep a client's sessions and results alive. Return the number of its sessions."""
        with self._lock:
            return self._leases.renew(lease_id)

    def note_server_alive(self) -> None:
        """Record that the HTTP server, which is in another process, could pass on renewals.

        From the first such call, leases age only for as long as the calls keep coming.
        """
        with self._lock:
            self._leases.follows_server = True
            self._leases.clock.tick()

    def register(
        self, session_id: str, name: str, table: pa.Table | None, cancel: CancelToken
    ) -> Future[None]:
        """Give a table in this process a name in a session, or with None take the name away."""
        with self._lock:
            return self._sessions.get(session_id).register(name, table, cancel)

    # Statements and results

    def submit(self, submission: Submission) -> StatementResult:
        """Start a statement in a session. One that is sent again is found, not run again."""
        assert submission.session_id is not None
        with self._lock:
            self._results.raise_if_lost(submission.statement_id)
            if result := self._results.by_id.get(submission.statement_id):
                return result
            session = self._sessions.get(submission.session_id)
            if submission.statement_id in session.retired_ids:
                raise RequestError("the statement was cancelled, or has ended", sqlstate=CANCELLED)
            if submission.extended:
                self._results.release_answered(session)
            if not (self._sessions.is_accepting or submission.load or self._is_in_use(session)):
                self._sessions.end(session, Ending.DRAINED)
                raise Ending.DRAINED.error()
            if len(session.results) >= MOST_WAITING:
                _require_room(sum(not each.has_started for each in session.results.values()))
            return self._start(session, submission)

    def submit_alone(
        self, submission: Submission, client: Client, submitted_by: str | None = None
    ) -> StatementResult:
        """Start a statement in a session of its own, which outlasts its client. This blocks.

        It is refused if the session `submitted_by` is unknown. The request may then be a copy of
        one that has run on another node, or before a restart.
        """
        with self._lock:
            if submitted_by and submission.statement_id not in self._results.by_id:
                client = self._sessions.client_of(submitted_by)
            if result := self._admit_alone(submission):
                return result
        confs = {"timezone": submission.time_zone} if submission.time_zone else {}
        connect = self._connector(submission.catalog, submission.schema, confs)
        engine = DeferredSession(connect) if self._queue.is_full else connect()
        session = ServerSession(new_id(self.settings.node), engine, client)
        with self._lock:
            try:
                return self._admit_alone(submission) or self._start(session, submission)
            finally:
                session.end()

    def find(self, statement_id: str) -> StatementResult | None:
        """Return a result that is in memory, or None. This counts as a use of it."""
        with self._lock:
            if result := self._results.find(statement_id):
                result.used_at = time.time()
                owner = self._results.owners.get(result.id)
                if owner and result.is_leased and not result.kept:  # anybody may read a kept one
                    self._leases.renew(owner.client.lease_id)
            return result

    def restore(self, statement_id: str) -> StatementResult:
        """Find a result that this endpoint or another has kept in the store. This blocks."""
        return self._results.restore(statement_id)

    def cancel(self, statement_id: str, session_id: str | None) -> None:
        """Cancel a statement. One that has not arrived yet will be refused when it does."""
        with self._lock:
            if result := self._results.by_id.get(statement_id):
                result.cancel()
            elif session_id:
                self._sessions.get(session_id).retired_ids.append(statement_id)
            else:
                raise NotFound("there is no such statement")

    def release(self, statement_id: str) -> None:
        with self._lock:
            if result := self._results.by_id.get(statement_id):
                self._results.release(result)

    def stage(self, load_id: str, index: int, size: int, session_id: str | None) -> str:
        """Reserve room for one chunk of a load, and return its key in the store. This blocks."""
        holder = self._lease_holder(load_id, session_id)
        key = self.storage.stage(load_id, index, size, holder)
        try:
            self._lease_holder(load_id, session_id)
        except RequestError:  # the session has ended meanwhile, and has not seen this upload
            self.storage.unstage(load_id)
            raise
        return key

    # Seeing and steering

    @property
    def is_busy(self) -> bool:
        """Whether a stop would cut off a statement, a read, a load or a transaction."""
        with self._lock:
            if any(not each.runner.result.has_ended for each in self._deadlines.unfinished):
                return True
            if any(map(self._is_in_use, self._sessions.by_id.values())):
                return True
            lately = time.time() - _READ_PAUSE
            results = self._results.by_id.values()
            return any(each.is_open and not each.kept and each.used_at > lately for each in results)

    def counts(self) -> dict[str, int]:
        doing = Counter(each.runner.result.activity for each in self._deadlines.unfinished)
        return {
            "sessions": len(self._sessions.by_id),
            "running": doing[Activity.RUNNING] + doing[Activity.STOPPING],
            "queued": doing[Activity.QUEUED],
            "paused": doing[Activity.PAUSED],
            "lapsed_leases": self._leases.lapse_count,
            "max_sessions": self._limits.max_sessions,
            "max_running": self._limits.max_running,
        }

    def list_sessions(self) -> list[Json]:
        """Describe the sessions, and the submitted statements that have not ended."""
        with self._lock:
            lapsed, submitted = set(self._leases.lapsed_sessions()), self._submitted()
            return [
                {"tenant": self.name}
                | describe_session(each, has_lapsed=each in lapsed, is_submitted=each in submitted)
                for each in [*self._sessions.by_id.values(), *submitted]
            ]

    def stuck_for(self) -> float:
        """Return the seconds since the cancel of a statement that is stuck in the engine, or 0."""
        return self._deadlines.stuck_for()

    def set_limits(self, limits: Limits) -> None:
        """Change the limits. Sessions and statements that are over a lower count go on."""
        self._limits = limits
        self._sessions.limit = limits.max_sessions
        self._queue.set_limit(limits.max_running)
        self.storage.set_quota(limits.max_stored_bytes, limits.has_own_quota)

    def drain(self) -> None:
        """Refuse new sessions, and end each other one at its first statement between two tasks."""
        self._sessions.is_accepting = False

    def check_deadlines(self) -> None:
        """Enforce leases and the limits on time. Call this once a second. It blocks briefly."""
        with self._lock:
            self._clock.tick()
            if not self._leases.follows_server:
                self._leases.clock.tick()
            self._sessions.free_lapsed()
            for stuck in self._deadlines.enforce(self._limits.max_statement_time):
                if stuck.session.id in self._sessions.by_id:
                    result = stuck.runner.result
                    assert result.error is not None
                    loss = NotFound(str(result.error), sqlstate=result.error.sqlstate)
                    self._results.note_loss(result.id, loss)
                    self._sessions.end(stuck.session, Ending.STUCK)
        self._queue.break_deadlock(self._clock.now, self.engine.count_lock_waits)

    def sweep(self) -> None:
        """End idle sessions, and delete expired results. This blocks."""
        with self._lock:
            self._sessions.end_idle()
            self._results.drop_expired()
        self.storage.sweep(self._results.by_id)

    def close(self, deadline: float | None = None) -> None:
        """End every session, and block until they have closed or the monotonic `deadline`.

        If `stuck_for` is above 0 afterwards, closing the engine would wait for that statement.
        """
        deadline = deadline or time.monotonic() + _CLOSE_TIMEOUT
        with self._lock:
            self.drain()
            self._deadlines.patience = 0
            unfinished = [
                result.id
                for session in self._submitted()
                for result in session.results.values()
                if result.kept and not result.cancel_token.is_set
            ]
            sessions = {*self._sessions.by_id.values(), *self._results.owners.values()}
            for session in sessions:
                self._sessions.end(session, Ending.SHUTDOWN)
        self._wait_until_closed(sessions, deadline)
        self._results.close(deadline)
        if unfinished:  # no client is waiting for them, and so none would hear of it
            names = ", ".join(unfinished)
            warnings.warn(
                f"the database closed before submitted statements ended: {names}", stacklevel=1
            )

    def _connector(
        self, catalog: str | None, schema: str | None, confs: Mapping[str, str]
    ) -> Connect:
        return partial(self.engine.connect, catalog, schema, confs, read_only=self.read_only)

    def _start(self, session: ServerSession, submission: Submission) -> StatementResult:
        result, client = self._results.create(submission, session), session.client
        result.is_leased = bool(client.lease_id and submission.session_id)
        if self.settings.log_sql:
            result.sql = submission.query.sql[:_LISTED_SQL]
        turn = client.lease_id or submission.session_id or client.address or ""
        runner = StatementRunner(result, submission, self._context, session.id, turn)
        self._deadlines.watch(runner, session, session.start(runner))
        return result

    def _admit_alone(self, submission: Submission) -> StatementResult | None:
        """Return the result of a statement that has been sent before, or raise if it must wait."""
        if result := self._results.by_id.get(submission.statement_id):
            return result
        self._sessions.require_accepting()
        results = [each for session in self._submitted() for each in session.results.values()]
        _require_room(sum(each.activity is not Activity.RUNNING for each in results))
        return None

    def _submitted(self) -> set[ServerSession]:
        """Return the sessions of the unfinished statements that came with no session."""
        return {
            each.session
            for each in self._deadlines.unfinished
            if each.runner.is_submitted and not each.runner.result.has_ended
        }

    def _lease_holder(self, load_id: str, session_id: str | None) -> str | None:
        """Return the id of an upload's session, if that has a lease."""
        with self._lock:
            self._results.raise_if_lost(load_id)
            is_leased = session_id and self._sessions.get(session_id).client.lease_id
            return session_id if is_leased else None

    def _is_in_use(self, session: ServerSession) -> bool:
        has_open_result = any(result.is_open for result in session.results.values())
        has_upload = bool(self.storage.uploads_of(session.id))
        return has_open_result or has_upload or session.engine.in_transaction

    def _wait_until_closed(self, sessions: Iterable[ServerSession], deadline: float) -> None:
        for session in sessions:
            while not session.join(min(_CLOSE_INTERVAL, deadline - time.monotonic())):
                self.check_deadlines()  # the thread that does so may have stopped
                is_held_up = any(each.session is session for each in self._deadlines.abandoned)
                if is_held_up or time.monotonic() >= deadline:
                    break


def _require_room(waiting: int) -> None:
    if waiting >= MOST_WAITING:
        message = f"the queue is at its limit of {MOST_WAITING} such statements"
        raise Busy(message, sqlstate=OUT_OF_RESOURCES)
