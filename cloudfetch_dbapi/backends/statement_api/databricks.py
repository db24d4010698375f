"""The backend for a server with none of our extensions, such as Databricks, and its statements.

The server names the statement in its reply. So a request whose reply is lost cannot be sent again,
and a cancel has to wait for that reply.
"""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import partial

import pyarrow as pa

from ..._util.cancel import SIGNAL_TICK, CancelToken, closed_error
from ..._util.workers import Workers
from ...contract.backend import SessionState, Share, Statement
from ...contract.parts import Part
from ...contract.query import Query
from ...contract.status import StatementStatus
from ...errors import CONNECTION_LOST, Error, NotSupportedError, outcome_unknown
from ...sql import SPARK
from .binding import Bound, bind
from .client import ApiClient, Json, awaiting_outcome
from .columns import conform
from .databricks_result import DatabricksResult, holds_result, reports_changes
from .databricks_session import DatabricksSession, statement_path
from .keywords import has_small_result, is_query, needs_session
from .refusals import Postponed, Unavailable
from .replies import check_statement_id, check_status, has_ended, read_status, understood
from .transactions import ExplicitTransactions

_HELD = 5  # seconds; the shortest time for which the API will hold a request
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
_TICK = 0.1  # seconds between looks for a cancel, while the server is unavailable
_WRITE_GRACE = 5.0  # seconds for which a cancelled write waits for that server to tell its outcome


class DatabricksBackend:
    """The `Backend` for a server that offers only the published API."""

    def __init__(self, api: ApiClient, session: DatabricksSession, timeout: float | None) -> None:
        self._api, self._session, self._timeout = api, session, timeout
        self._transactions = ExplicitTransactions(self._end_transaction)

    @property
    def session_id(self) -> str | None:
        return self._session.id

    def statement(self, query: Query) -> Statement:
        return self._statement(query, self._timeout)

    def stage(self) -> None:
        return None

    def attach(self, statement_id: str) -> Statement:
        check_statement_id(statement_id)
        return self._statement(statement_id, self._timeout)

    @property
    def has_uncommitted_writes(self) -> bool:
        return self._transactions.is_open

    def submit(self, query: Query, state: SessionState) -> str:
        if state.time_zone:
            raise NotSupportedError(
                "this server cannot give a submitted statement the time zone that the connection "
                "has set: submit on a new connection, and name the zone in the SQL",
                sqlstate="0A000",
            )
        if needs_session(query.sql):
            message = "a submitted statement has no session, so this one would have no effect"
            raise NotSupportedError(f"{message}; use execute", sqlstate="0A000")
        is_read = SPARK.is_read(query.sql)
        send = partial(_post_statement, self._api, is_read, CancelToken())
        reply = self._session.submit(_body(bind(query)[0], hold=0), state, send)
        with awaiting_outcome(not is_read), understood():
            return str(reply["statement_id"])

    def status(self, statement_id: str) -> StatementStatus:
        check_statement_id(statement_id)
        reply = self._api.call("GET", statement_path(statement_id), wait=_HELD)
        with understood():
            manifest = reply.get("manifest") or {}
            columns = manifest.get("schema", {}).get("columns") or []
            # The count of a write is in its result's one row, which only `attach` reads.
            has_rows = columns and not reports_changes([column["name"] for column in columns])
            row_count = manifest.get("total_row_count") if has_rows else None
            return read_status(reply["status"], row_count)

    def cancel_statement(self, statement_id: str) -> None:
        check_statement_id(statement_id)
        self._api.call("POST", f"{statement_path(statement_id)}/cancel", {})

    def cancel_session(self, session_id: str) -> None:
        message = "this server cannot cancel by session: call cancel() on the cursor"
        raise NotSupportedError(message, sqlstate="0A000")

    def commit(self) -> None:
        self._transactions.commit()

    def rollback(self) -> None:
        self._transactions.rollback()

    def close(self) -> None:
        self._session.close(roll_back=self._transactions.is_open)

    def _statement(self, source: Query | str, timeout: float | None) -> Statement:
        return DatabricksStatement(self._api, self._session, self._transactions, timeout, source)

    def _end_transaction(self, sql: str) -> None:
        # No timeout: cancelling a commit would leave its outcome in doubt.
        statement = self._statement(Query(sql), None)
        try:
            statement.run()
        finally:
            statement.close()


class _RequestToken(CancelToken):
    """The token of a statement's requests. A close sets it, and a cancel ends only its pauses.

    A cancel must not set it, as that would cut off the request whose reply names the statement.
    """

    def __init__(self, check_cancel: Callable[[], None]) -> None:
        super().__init__()
        self._check_cancel = check_cancel

    def sleep(self, seconds: float) -> None:
        """Pause before a retry, and raise if the statement is cancelled meanwhile."""
        while seconds > 0:
            self.rest(min(seconds, _TICK))
            seconds -= _TICK
            self._check_cancel()

    def rest(self, seconds: float) -> None:
        """Sleep through a cancel."""
        super().sleep(seconds)


class DatabricksStatement:
    """A `Statement` on such a server. `source` is a query, or the id of a result to attach to."""

    def __init__(
        self,
        api: ApiClient,
        session: DatabricksSession,
        transactions: ExplicitTransactions,
        timeout: float | None,
        source: Query | str,
    ) -> None:
        self.id = source if isinstance(source, str) else None
        self.schema = pa.schema([])
        self.row_count: int | None = None
        self.counts_changes = False
        self._api, self._session, self._transactions = api, session, transactions
        self._timeout = timeout
        self._query = None if isinstance(source, str) else source
        self._requests = bind(self._query) if self._query else []
        self._is_read = self._query is None or SPARK.is_read(self._query.sql)
        self._kept = self._query is None or self._query.keep
        self._result = DatabricksResult({}, self._get_chunk)
        self._closed = _RequestToken(self._check_cancel)
        self._cancel = CancelToken()
        self._deadline = self._cancel  # while `run` runs, a child that has the timeout
        self._stopping_since: float | None = None
        self._running = False  # on the server, as far as is known
        self._needs_release = False

    def run(self) -> None:
        with self._cancel.child(self._timeout) as deadline, understood(), deadline.explaining():
            self._deadline = deadline
            if self._query is None:
                self._accept(self._outcome(self._poll(self._get_status())))
            elif len(self._query.parameter_sets) == 1:
                # A short report comes with the reply, which spares a request to the store. Rows
                # go by links: JSON fails above 25 MiB, and may be readable only once.
                links = self._kept or not has_small_result(self._query.sql)
                self._accept(self._execute(self._requests[0], links=links))
            else:
                self._execute_many()
        self._deadline = self._cancel  # the timeout does not limit the reading of a finished result

    def parts(self, row: int) -> Iterator[Part]:
        return self._result.parts(row)

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return conform(self.schema, batch)

    def shares(self) -> Sequence[Share]:
        shares = self._result.shares()
        self._needs_release = False
        return shares

    def cancel(self) -> None:
        self._cancel.set()
        if self._running:  # one try will do, as `_poll` repeats it
            self._api.notify("POST", f"{self._path}/cancel", {})

    def close(self) -> None:
        self._closed.set(closed_error())
        self._result = DatabricksResult({}, self._get_chunk)
        self._release()

    @property
    def _path(self) -> str:
        return statement_path(str(self.id))

    def _execute_many(self) -> None:
        counts: list[int | None] = []
        try:
            for request in self._requests:
                counts.append(self._count(request))
        except Error as error:
            # The earlier requests are stored, so it would be wrong to send them all again.
            if counts and error.sqlstate == CONNECTION_LOST and not self._is_read:
                raise outcome_unknown(error) from None
            raise
        self.row_count = None if None in counts else sum(filter(None, counts))

    def _execute(self, request: Bound, *, links: bool) -> Json:
        assert self._query is not None
        self._deadline.check()
        # A quick query takes one request. A write gets its id at once, so it can always be stopped.
        hold = _HELD if self._is_read and self._deadline.remaining() > _HELD - 0.001 else 0

        def wait(reply: Json) -> Json:
            with awaiting_outcome(not self._is_read), understood():
                self.id = reply["statement_id"]
            self._running, self._needs_release = True, links
            return self._poll(reply)

        send = self._submit_query if is_query(request.sql) else partial(self._submit, self._closed)
        with self._transactions.watching(Query(request.sql, autocommit=self._query.autocommit)):
            return self._outcome(self._session.run(_body(request, hold), links, send, wait))

    def _submit(self, cancel: CancelToken, body: Json) -> Json:
        return _post_statement(self._api, self._is_read, cancel, body)

    def _submit_query(self, body: Json) -> Json:
        """Submit on another thread, so that a signal does not lose the reply that names the query.

        A write must not do this, as it could then arrive after the caller's next statement.
        """
        cancel, worker = _RequestToken(self._check_cancel), Workers("submit", 1)
        with self._closed.calling(lambda: cancel.set(self._closed.reason)):
            # In the caller's context, which a token function may read.
            job = partial(contextvars.copy_context().run, self._submit, cancel, body)
            reply: futures.Future[Json] = worker.submit(job)
            try:
                worker.close()
                while not reply.done():
                    futures.wait([reply], SIGNAL_TICK)
            except BaseException:
                self._deadline.set()  # which ends the retries
                self._session.cancel_when_named(reply)
                raise
        return reply.result()

    def _poll(self, reply: Json) -> Json:
        """Poll for as long as it takes: a warehouse may need minutes to start."""
        began = time.monotonic()
        with awaiting_outcome(not self._is_read), understood():
            while not has_ended(reply["status"]):
                if self._deadline.is_set:
                    self.cancel()  # again at each poll, as the server may drop one
                    if self._is_read:  # a write may yet succeed, and is then reported so
                        self._deadline.check()
                pause = min(_LONGEST_PAUSE, _SHORTEST_PAUSE + (time.monotonic() - began) / 4)
                self._closed.rest(self._deadline.remaining(pause) or pause)
                reply = self._get_status()
                self._stopping_since = None
        self._running = False
        return reply

    def _outcome(self, reply: Json) -> Json:
        """Return the last reply of a statement that has succeeded, or raise."""
        if reply["status"]["state"] == "CLOSED":  # it succeeded, and the server keeps no result
            self._needs_release = False
            if holds_result(reply):
                return reply
            if self._query is not None and not is_query(self._query.sql):
                return {}
        check_status(reply["status"])
        return reply

    def _check_cancel(self) -> None:
        """Stop waiting for an unavailable server after a cancel or a timeout."""
        if not self._deadline.is_set:
            return
        if self._stopping_since is None:
            self._stopping_since = time.monotonic()
        grace = _WRITE_GRACE if self._running and not self._is_read else 0
        if time.monotonic() - self._stopping_since >= grace:
            self._deadline.check()

    def _accept(self, reply: Json) -> None:
        self._result = result = DatabricksResult(reply, self._get_chunk)
        self.schema, self.row_count = result.schema, result.row_count
        self.counts_changes = self._is_count(result)
        self._needs_release &= not self._kept

    def _count(self, request: Bound) -> int | None:
        reply = self._execute(request, links=False)
        rows = reply.get("result", {}).get("data_array")
        is_count = rows and self._is_count(DatabricksResult(reply, self._get_chunk))
        return int(rows[0][0]) if is_count and int(rows[0][0]) >= 0 else None

    def _is_count(self, result: DatabricksResult) -> bool:
        may_write = self._query is None or not self._is_read
        return may_write and result.row_count == 1 and reports_changes(result.schema.names)

    def _release(self) -> None:
        if self._running:
            self._running = False
            self._api.notify("POST", f"{self._path}/cancel", {})
        if self._needs_release:
            self._needs_release = False
            self._session.release(self._path)

    def _get_chunk(self, index: int) -> Json:
        return self._api.call("GET", f"{self._path}/result/chunks/{index}", cancel=self._closed)

    def _get_status(self) -> Json:
        return self._api.call("GET", self._path, cancel=self._closed, wait=_HELD)


def _body(request: Bound, hold: int) -> Json:
    """Return the fields of a statement whose first reply the server may hold for `hold` seconds."""
    body = {"statement": request.sql, "wait_timeout": f"{hold}s", "on_wait_timeout": "CONTINUE"}
    return body | ({"parameters": request.parameters} if request.parameters else {})


def _post_statement(api: ApiClient, is_read: bool, cancel: CancelToken, body: Json) -> Json:
    return api.call(
        "POST",
        "/statements",
        body,
        cancel=cancel,
        wait=_HELD,
        repeat_after=(Postponed, Unavailable) if is_read else (Postponed,),
        writes=not is_read,
    )
