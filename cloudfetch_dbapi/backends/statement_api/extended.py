"""The backend for a server that has our extensions to the Statement API: our own endpoint.

The client names each statement, so a request can safely be sent again, and a cancel need not wait
for a reply. Links to the result arrive while the statement still runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from urllib.parse import quote

from ..._util.cancel import is_interruption
from ...contract.backend import SessionState, Staging, Statement
from ...contract.query import Query, check_limits
from ...contract.status import StatementStatus
from ...errors import (
    InterfaceError,
    NotSupportedError,
)
from ...options import Options
from ...sql import FLAVOURS, flavour_of
from ...wire.packed import pack, packed_size
from ...wire.parameters import encode_parameters
from .client import ApiClient, Json
from .codecs import CodecTerms
from .databricks_session import session_path, statement_path
from .extended_staging import ExtendedStaging
from .extended_statement import POLL, ExtendedStatement
from .leases import Lease
from .nodes import new_id
from .replies import (
    check_statement_id,
    read_status,
    understood,
)
from .transactions import Writes

_PROGRESS_POLL = 0.25  # seconds for which the server may hold a request while a progress bar shows


class ExtendedBackend:
    """The `Backend` for our own endpoint. `opened` is the reply that opened its session."""

    def __init__(
        self, api: ApiClient, lease: Lease, options: Options, warehouse_id: str, opened: Json
    ) -> None:
        self._lease = lease
        self.session_id: str = opened["session_id"]
        self._api, self._timeout, self._warehouse_id = api, options.timeout, warehouse_id
        self._session = {"warehouse_id": warehouse_id, "session_id": self.session_id}
        self._has_transactions: bool = opened["cloudfetch"]["transactions"]
        self._features: Sequence[str] = opened["cloudfetch"].get("features", ())
        self._namespace = SessionState(options.catalog, options.schema)
        self._poll_time = _PROGRESS_POLL if options.progress else POLL
        self._in_transaction = self.has_uncommitted_writes = False
        self._writes = Writes()
        self._terms = CodecTerms(options, opened["cloudfetch"], api.meter)
        self._flavour = flavour_of(options)
        self._check_engine(opened["cloudfetch"]["engine"])
        if lease.fields and "leases" in self._features:
            lease.start(float(opened["cloudfetch"]["lease"]))

    def statement(self, query: Query) -> Statement:
        return self._statement(query, {}, None)

    def stage(self) -> Staging | None:
        self._lease.check()
        codecs, features = self._terms.codecs, self._features
        return ExtendedStaging(
            self._api, self._lease, self.session_id, self._statement, codecs, features
        )

    def attach(self, statement_id: str) -> Statement:
        check_statement_id(statement_id)
        return ExtendedStatement(
            self._api.for_id(statement_id),
            self._lease,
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
        statement_id, request = new_id(self._api.node), self._request(query)
        namespace = state if state.catalog else self._namespace
        request |= {"session_id": None, "catalog": namespace.catalog, "schema": namespace.schema}
        request["cloudfetch"] |= {"statement_id": statement_id, "wait": 0}
        request["cloudfetch"]["time_zone"] = state.time_zone
        if "leases" in self._features:
            # Only the endpoint that has this session takes it, so a resend cannot run elsewhere.
            request["cloudfetch"] |= {"submitted_by": self.session_id, **self._lease.fields}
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
        reply = self._api.for_id(statement_id).call("GET", statement_path(statement_id))
        with understood():
            row_count = reply["cloudfetch"]["row_count"]
            return read_status(reply["status"], row_count, reply.get("percent_done"))

    def cancel_statement(self, statement_id: str) -> None:
        # After a restart, only the store knows a kept result, and a cancel would not find it.
        if self.status(statement_id).state == "RUNNING":
            api = self._api.for_id(statement_id)
            api.call("POST", f"{statement_path(statement_id)}/cancel", {})

    def cancel_session(self, session_id: str) -> None:
        path = f"/sessions/{quote(session_id, safe='')}/cancel"
        self._api.for_id(session_id).call("POST", path, {})

    def commit(self) -> None:
        self._writes.commit()
        self._end_transaction("COMMIT")

    def rollback(self) -> None:
        self._writes.rollback()
        self._end_transaction("ROLLBACK")

    def close(self) -> None:
        try:
            self._lease.release(session_path(self.session_id, self._warehouse_id))
        finally:
            self._lease.leave()

    def _statement(self, query: Query, extension: Json, statement_id: str | None) -> Statement:
        request = self._request(query)
        request["cloudfetch"] |= extension
        return ExtendedStatement(
            self._api,
            self._lease,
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
            self._lease,
            self._terms,
            self.session_id,
            None,
            request=self._request(Query(sql)),
            on_transaction=self._note_transaction,
        )
        statement.run()
