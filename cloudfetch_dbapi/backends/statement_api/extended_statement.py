"""A statement on our own endpoint: sending it, waiting for it, and listing its result's parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from urllib.parse import quote

import pyarrow as pa

from ..._util.cancel import CancelToken, cancelled_error, closed_error
from ...chunks.codec import require_schema
from ...chunks.manifest import StoredChunk
from ...contract.backend import Share
from ...contract.parts import InlinePart, Link, LinkPart, Part
from ...errors import (
    OUTCOME_UNKNOWN,
    ROLLED_BACK,
    Error,
    OperationalError,
    outcome_unknown,
)
from ...sql import GENERIC, Flavour
from .client import ApiClient, Json, awaiting_outcome
from .codecs import CodecTerms, CodecWatch
from .databricks_session import statement_path
from .leases import Lease
from .nodes import new_id
from .replies import (
    check_status,
    check_whole,
    has_ended,
    read_attachment,
    read_link,
    read_schema,
    understood,
)
from .shares import GrantedShare, InlineShare

POLL = 5.0  # seconds for which the server may hold a request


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
        lease: Lease,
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
        poll_time: float = POLL,
    ) -> None:
        self.id = new_id(api.node) if statement_id is None else statement_id
        self.schema = pa.schema([])
        self.row_count: int | None = None
        self.percent_done: float | None = None
        self.is_queued = False  # it waits for the endpoint to have room for it
        self._lease = lease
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
        self._lease.check()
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
            self._lease.release(self._path)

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
        self.is_queued = reply["status"]["state"] == "PENDING"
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
        return POLL if overdue else round(min(self._poll_time, deadline.remaining() + 0.001), 3)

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
