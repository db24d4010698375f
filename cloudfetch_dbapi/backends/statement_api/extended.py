"""The backend for a server that has our extensions to the Statement API: our own endpoint.

The client names each statement, so a request can safely be sent again, and a cancel need not wait
for a reply. Links to the result arrive while the statement still runs.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from urllib.parse import quote

import pyarrow as pa

from ..._util.cancel import CancelToken, cancelled_error, closed_error, is_interruption
from ...chunks.choice import compressing
from ...chunks.codec import require_schema
from ...chunks.manifest import StoredChunk, schema_to_text
from ...contract.backend import SessionState, Share, Staging, Statement
from ...contract.parts import InlinePart, Link, LinkPart, Part
from ...contract.query import LoadTarget, Query, check_limits
from ...contract.status import StatementStatus
from ...errors import (
    OUTCOME_UNKNOWN,
    ROLLED_BACK,
    Error,
    InterfaceError,
    NotSupportedError,
    OperationalError,
    outcome_unknown,
)
from ...options import Options
from ...sql import FLAVOURS, GENERIC, Flavour, flavour_of
from ...wire.packed import pack, packed_size
from ...wire.parameters import encode_parameters
from .client import ApiClient, Json, awaiting_outcome
from .codecs import CodecTerms, CodecWatch
from .databricks_session import session_path, statement_path
from .replies import (
    check_statement_id,
    check_status,
    check_whole,
    has_ended,
    read_attachment,
    read_link,
    read_schema,
    read_status,
    understood,
)
from .shares import GrantedShare, InlineShare
from .transactions import Writes

_POLL = 5.0  # seconds for which the server may hold a request
_PROGRESS_POLL = 0.25  # the same, while a progress bar shows what the replies say


class ExtendedBackend:
    """The `Backend` for our own endpoint. `opened` is the reply that opened its session."""

    def __init__(self, api: ApiClient, options: Options, warehouse_id: str, opened: Json) -> None:
        self.session_id: str = opened["session_id"]
        self._api, self._timeout, self._warehouse_id = api, options.timeout, warehouse_id
        self._session = {"warehouse_id": warehouse_id, "session_id": self.session_id}
        self._has_transactions: bool = opened["cloudfetch"]["transactions"]
        self._features: Sequence[str] = opened["cloudfetch"].get("features", ())
        self._namespace = SessionState(options.catalog, options.schema)
        self._poll_time = _PROGRESS_POLL if options.progress else _POLL
        self._in_transaction = self.has_uncommitted_writes = False
        self._writes = Writes()
        self._terms = CodecTerms(options, opened["cloudfetch"], api.meter)
        self._flavour = flavour_of(options)
        self._check_engine(opened["cloudfetch"]["engine"])

    def statement(self, query: Query) -> Statement:
        return self._statement(query, {}, None)

    def stage(self) -> Staging | None:
        return ExtendedStaging(self._api, self._statement, self._terms.codecs, self._features)

    def attach(self, statement_id: str) -> Statement:
        check_statement_id(statement_id)
        return ExtendedStatement(
            self._api,
            self._terms,
            self.session_id,
            self._timeout,
            statement_id=statement_id,
            poll_time=self._poll_time,
        )

    def submit(self, query: Query, state: SessionState) -> str:
        if state.time_zone and "time_zone" not in self._features:
            raise NotSupportedError(
                "this endpoint cannot give a submitted statement the time zone that the connection "
                "has set: upgrade it, or submit on a new connection with the SET in the script",
                sqlstate="0A000",
            )
        statement_id, request = uuid.uuid4().hex, self._request(query)
        namespace = state if state.catalog else self._namespace
        request |= {"session_id": None, "catalog": namespace.catalog, "schema": namespace.schema}
        request["cloudfetch"] |= {"statement_id": statement_id, "wait": 0}
        request["cloudfetch"]["time_zone"] = state.time_zone
        writes = self._flavour.effects_of(query.sql).writes
        try:
            self._api.call("POST", "/statements", request, writes=writes)
        except BaseException as error:
            if is_interruption(error):  # nobody will learn its id
                self._api.notify("POST", f"{statement_path(statement_id)}/cancel", {})
            raise
        return statement_id

    def status(self, statement_id: str) -> StatementStatus:
        check_statement_id(statement_id)
        reply = self._api.call("GET", statement_path(statement_id))
        with understood():
            row_count = reply["cloudfetch"]["row_count"]
            return read_status(reply["status"], row_count, reply.get("percent_done"))

    def cancel_statement(self, statement_id: str) -> None:
        # After a restart, only the store knows a kept result, and a cancel would not find it.
        if self.status(statement_id).state == "RUNNING":
            self._api.call("POST", f"{statement_path(statement_id)}/cancel", {})

    def cancel_session(self, session_id: str) -> None:
        self._api.call("POST", f"/sessions/{quote(session_id, safe='')}/cancel", {})

    def commit(self) -> None:
        self._writes.commit()
        self._end_transaction("COMMIT")

    def rollback(self) -> None:
        self._writes.rollback()
        self._end_transaction("ROLLBACK")

    def close(self) -> None:
        self._api.notify("DELETE", session_path(self.session_id, self._warehouse_id))

    def _statement(self, query: Query, extension: Json, statement_id: str | None) -> Statement:
        request = self._request(query)
        request["cloudfetch"] |= extension
        return ExtendedStatement(
            self._api,
            self._terms,
            self.session_id,
            self._timeout,
            request=request,
            statement_id=statement_id,
            on_transaction=self._note_transaction,
            watch=nullcontext if self._has_transactions else partial(self._writes.watching, query),
            has_transactions=self._has_transactions,
            flavour=self._flavour,
            poll_time=self._poll_time,
        )

    def _check_engine(self, engine: str) -> None:
        if engine != self._flavour.name:
            self.close()
            scheme = FLAVOURS[engine].scheme if engine in FLAVOURS else f"cloudfetch_{engine}"
            raise InterfaceError(f"this endpoint runs {engine}, so its URL starts with {scheme}://")

    def _request(self, query: Query) -> Json:
        packed = pack(query.parameter_sets) if "packed_parameters" in self._features else None
        sets = [] if packed else list(map(encode_parameters, query.parameter_sets))
        check_limits(query.sql, packed_size(packed) if packed else sum(map(len, sets)))
        return {
            "statement": query.sql,
            **self._session,
            "format": "ARROW_STREAM",
            "disposition": "INLINE_OR_EXTERNAL_LINKS",
            "result_compression": self._terms.result_compression,
            "cloudfetch": {
                **({"packed_parameters": packed} if packed else {"parameter_sets": sets}),
                "autocommit": query.autocommit,
                "keep": query.keep,
                **self._terms.request_fields(),
            },
        }

    def _note_transaction(self, is_open: bool, writes: bool) -> None:
        self._in_transaction = is_open and self._has_transactions
        has_written = self.has_uncommitted_writes or writes
        self.has_uncommitted_writes = self._in_transaction and has_written

    def _end_transaction(self, sql: str) -> None:
        if not self._in_transaction:
            return
        # No timeout: cancelling a commit would leave its outcome in doubt.
        statement = ExtendedStatement(
            self._api,
            self._terms,
            self.session_id,
            None,
            request=self._request(Query(sql)),
            on_transaction=self._note_transaction,
        )
        statement.run()


class ExtendedStatement:
    """A `Statement` on our own endpoint.

    With no `request`, it stands for the kept result with the given id. That statement may be
    another process's, so a cancel or a timeout ends only the wait for it.

    `watch` gives a context manager that wraps its run. `on_transaction` is told whether a
    transaction is open, and whether this statement writes.
    """

    def __init__(
        self,
        api: ApiClient,
        terms: CodecTerms,
        session_id: str,
        timeout: float | None,
        *,
        request: Json | None = None,
        statement_id: str | None = None,
        on_transaction: Callable[[bool, bool], None] = lambda is_open, writes: None,
        watch: Callable[[], AbstractContextManager[None]] = nullcontext,
        has_transactions: bool = False,
        flavour: Flavour = GENERIC,
        poll_time: float = _POLL,
    ) -> None:
        self.id = uuid.uuid4().hex if statement_id is None else statement_id
        self.schema = pa.schema([])
        self.row_count: int | None = None
        self.percent_done: float | None = None
        self._is_attached, self._poll_time = request is None, poll_time
        self._api, self._session_id, self._timeout = api, session_id, timeout
        self._request, self._on_transaction = request, on_transaction
        self._watch, self._codecs = watch, CodecWatch(terms, self.id)
        self._effects = flavour.effects_of(request["statement"] if request else "")
        self._autocommit = request is None or request["cloudfetch"]["autocommit"]
        self._is_undoable = has_transactions and not self._autocommit and self._effects.is_undoable
        self._path = statement_path(self.id)
        self._closed = CancelToken()  # a cancel leaves the calls running, to learn the outcome
        self._inline: InlinePart | None = None
        self._first_page: Json | None = None
        self._ended = False  # on the server
        self._needs_release = False

    def run(self) -> None:
        with self._watch():
            try:
                reply = self._wait_until_readable()
            except Error as error:
                if error.sqlstate == OUTCOME_UNKNOWN:
                    self._give_up()
                raise
            except BaseException:
                if self._effects.commits:  # `commit` has no cursor that would cancel it
                    self._cancel_once()
                raise
        self._accept(reply)

    def parts(self, row: int) -> Iterator[Part]:
        if self._inline:
            yield self._inline
            return
        page = self._first_page if row == 0 else None
        while True:
            page = page or self._next_page(row)
            for item in page["external_links"]:
                self._codecs.note(item)
                yield self._link_part(item)
                row = item["row_offset"] + item["row_count"]
            # With a total that the links do not reach, the queue reports the difference.
            if self.row_count is not None and (row >= self.row_count or not page["external_links"]):
                return
            page = None

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return require_schema(batch, self.schema)

    def shares(self) -> Sequence[Share]:
        if inline := self._inline:
            # Keeping it only serves `attach`, and the server may have forgotten it already.
            with suppress(OperationalError):
                self._keep()
            return [InlineShare(self.schema, inline.batches, inline.row_count)]
        kept = self._keep()
        path = f"/shares/{kept['tenant']}/{self.id}/chunks"
        grant, expires_at = kept["grant"], kept["expires_at"]
        return [
            GrantedShare(self.schema, StoredChunk(**chunk), f"{path}/{index}", grant, expires_at)
            for index, chunk in enumerate(kept["chunks"])
        ]

    def cancel(self) -> None:
        if self._ended:
            return
        if self._is_attached:
            self._closed.set(cancelled_error())
        else:
            self._api.call(*self._cancel_request)

    def close(self) -> None:
        self._closed.set(closed_error())
        self._inline = self._first_page = None
        if self._needs_release:
            self._needs_release = False
            self._api.notify("DELETE", self._path)

    @property
    def _cancel_request(self) -> tuple[str, str, Json]:
        # The session is named so that a cancel may arrive before the statement does.
        return "POST", f"{self._path}/cancel", {"session_id": self._session_id}

    def _cancel_once(self) -> None:
        self._api.notify(*self._cancel_request)

    def _give_up(self) -> None:
        """Stop a write whose answer is missing, and raise if it is now certain to be undone."""
        if not self._is_undoable:
            self._cancel_once()
            return
        try:
            self._api.call(
                *self._cancel_request, cancel=self._closed, reachable=False, repeat_after=()
            )
        except Error as error:
            if str(error).endswith(ROLLED_BACK):
                raise error from None

    def _wait_until_readable(self) -> Json:
        deadline = CancelToken(self._timeout)
        with deadline.explaining():
            reply = self._submit(deadline) if self._request else self._find_kept()
            overdue = False
            while not self._is_readable(reply, overdue):
                with awaiting_outcome(self._effects.writes):
                    # One that finishes before the cancel arrives has succeeded, and is reported so.
                    if not overdue and (overdue := deadline.is_set):
                        self.cancel()
                    reply = self._status(self._hold_time(deadline, overdue))
        return reply

    def _submit(self, deadline: CancelToken) -> Json:
        assert self._request is not None
        request, self._request = self._request, None
        wait = self._hold_time(deadline, overdue=False)
        request["cloudfetch"] |= {"statement_id": self.id, "wait": wait}
        self._needs_release = True
        if self._effects.begins or not self._autocommit:
            self._on_transaction(True, self._effects.writes)  # until the reply says otherwise
        return self._api.call(
            "POST",
            "/statements",
            request,
            cancel=self._closed,
            wait=wait,
            writes=self._effects.writes,
        )

    def _status(self, wait: float) -> Json:
        return self._call("GET", f"{self._path}?wait={wait}", None, wait)

    def _find_kept(self) -> Json:
        reply = self._call("GET", self._path, None, 0)
        if not reply["cloudfetch"]["kept"]:
            raise OperationalError(f"result {self.id} was not kept: pass keep=True to execute")
        return reply

    def _is_readable(self, reply: Json, overdue: bool) -> bool:
        with awaiting_outcome(self._effects.writes), understood():
            self._ended = has_ended(reply["status"])
        self.percent_done = reply.get("percent_done")
        # The server forgets a statement with no stored chunks by itself.
        if self._ended and "external_links" not in reply.get("result", {}):
            self._needs_release = False
        try:
            return check_status(reply["status"]) or ("result" in reply and not overdue)
        except OperationalError as error:
            # A write with RETURNING has been made by the time that its rows have columns.
            may_be_stored = self._effects.writes and not reply["cloudfetch"]["in_transaction"]
            if may_be_stored and read_schema(reply["cloudfetch"]):
                raise outcome_unknown(error) from None
            raise

    def _accept(self, reply: Json) -> None:
        extension, result = reply["cloudfetch"], reply["result"]
        check_whole(reply["manifest"])
        self._on_transaction(extension["in_transaction"], self._effects.writes)
        self.schema = read_schema(extension)
        self.row_count = extension.get("row_count")
        if "attachment" in result:
            self._inline = read_attachment(result)
        elif "external_links" in result:
            self._first_page = result
        else:
            self._inline = InlinePart(batches=[], row_offset=0, row_count=0)

    def _next_page(self, row: int) -> Json:
        path = f"{self._path}/result/links?row_offset={row}"
        if speed := self._codecs.link_speed(self._closed):
            path += f"&link_speed={speed}"
        return self._poll(lambda wait: self._call("GET", f"{path}&wait={wait}", None, wait))

    def _keep(self) -> Json:
        path = f"{self._path}/keep"
        return self._poll(lambda wait: self._call("POST", path, {"wait": wait}, wait))

    def _poll(self, ask: Callable[[float], Json]) -> Json:
        """Ask until the reply has links, or says that the statement has succeeded."""
        deadline = CancelToken(self._timeout)
        overdue = False
        while True:
            reply = ask(self._hold_time(deadline, overdue))
            self.percent_done = reply.get("percent_done")
            with deadline.explaining():
                if check_status(reply["status"]):
                    self._ended, self.row_count = True, reply["row_count"]
                    return reply
            if reply.get("external_links") and not overdue:
                return reply
            if not overdue and (overdue := deadline.is_set):
                self.cancel()

    def _hold_time(self, deadline: CancelToken, overdue: bool) -> float:
        """Return how long the server may hold a poll. Once overdue, it waits for the cancel."""
        return _POLL if overdue else round(min(self._poll_time, deadline.remaining() + 0.001), 3)

    def _link_part(self, item: Json) -> LinkPart:
        return LinkPart(
            row_offset=item["row_offset"],
            row_count=item["row_count"],
            link=read_link(item),
            renew=partial(self._renew, item["chunk_index"], item.get("checksum", "")),
            stored_size=item["byte_count"],
            decoded_size=item.get("decoded_size"),
            checksum=item.get("checksum"),
        )

    def _renew(self, index: int, checksum: str) -> Link:
        # Keeping the result can replace the chunk with a copy in another codec.
        path = f"{self._path}/result/chunks/{index}?checksum={quote(checksum)}"
        reply = self._call("GET", path, None, 0)
        return read_link(reply["external_links"][0])

    def _call(self, method: str, path: str, body: Json | None, wait: float) -> Json:
        return self._api.call(method, path, body, cancel=self._closed, wait=wait)


class ExtendedStaging:
    """The `Staging` of a load on our own endpoint.

    `make_statement` takes a query, more fields for the extension, and the statement's id.
    """

    def __init__(
        self,
        api: ApiClient,
        make_statement: Callable[[Query, Json, str], Statement],
        codecs: Sequence[str],
        features: Sequence[str],
    ) -> None:
        self.codecs, self.features = codecs, features
        self._api, self._make_statement = api, make_statement
        self._id = uuid.uuid4().hex

    def upload_link(self, index: int, size: int) -> Link:
        path = f"/loads/{self._id}/chunks/{index}"
        reply = self._api.call("POST", path, {"byte_count": size})
        if reply.get("compress"):
            self.codecs = compressing(self.codecs)
        return read_link(reply)

    def statement(
        self, target: LoadTarget, schema: pa.Schema, chunks: Sequence[StoredChunk]
    ) -> Statement:
        load = {
            "table": list(target.table),
            "mode": target.mode,
            "key": list(target.key),
            "add_columns": target.add_columns,
            "arrow_schema": schema_to_text(schema),
            "chunks": [chunk.to_entry() for chunk in chunks],
        }
        query = Query("LOAD", autocommit=target.autocommit)
        return self._make_statement(query, {"load": load}, self._id)

    def discard(self) -> None:
        self._api.notify("DELETE", f"/loads/{self._id}")
