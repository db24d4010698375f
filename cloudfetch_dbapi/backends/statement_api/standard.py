"""A statement on a server with none of our extensions, such as Databricks.

The server names the statement in its reply. So a request whose reply is lost cannot be sent again,
and a cancel has to wait for that reply.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from urllib.parse import quote

import pyarrow as pa

from ...chunks.parts import Part
from ...chunks.query import Query
from ...chunks.spark_sql import is_read
from ...net.stop import Stop
from ..protocol import Share
from .binding import Bound, bind
from .client import ApiClient, Json, Postponed, Unavailable, awaiting_outcome, unless_closed
from .columns import conform
from .deadline import Deadline
from .replies import cancelled_error, check_status, has_ended, understood
from .standard_result import StandardResult
from .transactions import Writes

_HELD = 5  # seconds; the shortest time for which the API will hold a request
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0

_HYBRID = {
    "format": "ARROW_STREAM",
    "disposition": "INLINE_OR_EXTERNAL_LINKS",
    "result_compression": "LZ4_FRAME",
}
_LINKS = _HYBRID | {"disposition": "EXTERNAL_LINKS"}  # an inline result may be readable only once
_JSON = {"format": "JSON_ARRAY", "disposition": "INLINE"}


class StandardStatement:
    """`source` is a query, or the id of a result to attach to. `session` goes in each request."""

    def __init__(
        self,
        api: ApiClient,
        session: Json,
        writes: Writes,
        timeout: float | None,
        source: Query | str,
    ) -> None:
        self.id = source if isinstance(source, str) else None
        self.schema = pa.schema([])
        self.row_count: int | None = None
        self.counts_changes = False
        self._api, self._session, self._writes, self._timeout = api, session, writes, timeout
        self._query = None if isinstance(source, str) else source
        self._requests = bind(self._query) if self._query else []
        self._is_read = self._query is None or is_read(self._query.sql)
        self._kept = self._query is None or self._query.keep
        self._result = StandardResult({}, self._get_chunk)
        self._stop = Stop()
        self._cancel_wanted = False
        self._running = False  # on the server, as far as is known
        self._needs_release = False

    def run(self) -> None:
        deadline = Deadline(self._timeout)
        with understood(), unless_closed(), deadline.explaining():
            if self._query is None:
                self._accept(self._finish(self._get(), deadline))
            elif len(self._query.parameter_sets) == 1:
                delivery = _LINKS if self._kept else _HYBRID
                self._accept(self._execute(self._requests[0], delivery, deadline))
            else:
                counts = [self._count(request, deadline) for request in self._requests]
                self.row_count = None if None in counts else sum(filter(None, counts))

    def parts(self, row: int) -> Iterator[Part]:
        return self._result.parts(row)

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return conform(self.schema, batch)

    def shares(self) -> Sequence[Share]:
        shares = self._result.shares()
        self._needs_release = False
        return shares

    def cancel(self) -> None:
        self._cancel_wanted = True
        if self._running:
            self._api.call("POST", f"{self._path}/cancel", {})

    def close(self) -> None:
        self._stop.set()
        self._result = StandardResult({}, self._get_chunk)
        self._release()

    @property
    def _path(self) -> str:
        return f"/statements/{quote(str(self.id), safe='')}"

    def _execute(self, request: Bound, delivery: Json, deadline: Deadline) -> Json:
        assert self._query is not None
        if self._should_stop(deadline):
            raise cancelled_error()
        with self._writes.watching(Query(request.sql, autocommit=self._query.autocommit)):
            reply = self._submit(request, delivery, deadline)
            with awaiting_outcome(not self._is_read), understood():
                self.id = reply["statement_id"]
            self._running = self._needs_release = True
            return self._finish(reply, deadline)

    def _submit(self, request: Bound, delivery: Json, deadline: Deadline) -> Json:
        # A quick query takes one request. A write gets its id at once, so it can always be stopped.
        wait = _HELD if self._is_read and deadline.wait(_HELD) == _HELD else 0
        body = self._session | delivery | {"statement": request.sql}
        body |= {"wait_timeout": f"{wait}s", "on_wait_timeout": "CONTINUE"}
        return self._api.call(
            "POST",
            "/statements",
            body | ({"parameters": request.parameters} if request.parameters else {}),
            stop=self._stop,
            wait=_HELD,
            repeat_after=(Postponed, Unavailable) if self._is_read else (Postponed,),
            writes=not self._is_read,
        )

    def _finish(self, reply: Json, deadline: Deadline) -> Json:
        """Poll for as long as it takes: a warehouse may need minutes to start."""
        began = time.monotonic()
        with awaiting_outcome(not self._is_read), understood(), unless_closed():
            while not has_ended(reply["status"]):
                if self._should_stop(deadline):
                    self.cancel()  # again at each poll, as the server may drop one
                    if self._is_read:  # a write may yet succeed, and is then reported so
                        raise cancelled_error()
                pause = min(_LONGEST_PAUSE, _SHORTEST_PAUSE + (time.monotonic() - began) / 4)
                self._stop.sleep(deadline.wait(pause))
                reply = self._get()
        self._running = False
        check_status(reply["status"])
        return reply

    def _should_stop(self, deadline: Deadline) -> bool:
        deadline.check()
        return self._cancel_wanted or deadline.overdue

    def _accept(self, reply: Json) -> None:
        self._result = result = StandardResult(reply, self._get_chunk)
        self.schema, self.row_count = result.schema, result.row_count
        self.counts_changes = self._is_count(result)
        self._needs_release = not self._kept

    def _count(self, request: Bound, deadline: Deadline) -> int | None:
        reply = self._execute(request, _JSON, deadline)
        self._release()
        rows = reply.get("result", {}).get("data_array")
        is_count = rows and self._is_count(StandardResult(reply, self._get_chunk))
        return int(rows[0][0]) if is_count and int(rows[0][0]) >= 0 else None

    def _is_count(self, result: StandardResult) -> bool:
        names = " ".join(result.schema.names)
        is_report = re.fullmatch(r"num_affected_rows( num_\w+)*", names) is not None
        return is_report and result.row_count == 1 and not self._is_read

    def _release(self) -> None:
        if self._running:
            self._running = False
            self._api.notify("POST", f"{self._path}/cancel", {})
        if self._needs_release:
            self._needs_release = False
            self._api.notify("DELETE", self._path)

    def _get_chunk(self, index: int) -> Json:
        return self._get(f"/result/chunks/{index}")

    def _get(self, tail: str = "") -> Json:
        return self._api.call("GET", self._path + tail, stop=self._stop)
