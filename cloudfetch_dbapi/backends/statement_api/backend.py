"""Connecting to a Statement API server, and the backend for our own endpoint."""

from __future__ import annotations

import re
import uuid
from contextlib import nullcontext
from functools import partial
from urllib.parse import quote

from ...contract.backend import Backend, Staging, Statement
from ...contract.query import Query, check_limits
from ...errors import NOT_AUTHORIZED, DatabaseError, InterfaceError
from ...net.http import HttpClient
from ...options import Options
from ...wire.parameters import encode_parameters
from .client import ApiClient, Json, was_refused
from .databricks import StandardBackend
from .databricks_session import StandardSession, session_path
from .extended import EndpointStatement
from .replies import check_statement_id, understood
from .staging import EndpointStaging
from .transactions import Writes

_WAREHOUSE_START = 60.0  # seconds for which Databricks may hold the request for a session


def open_statement_api(options: Options, http: HttpClient) -> Backend:
    """Connect. The reply to the request for a session says if the server has our extensions."""
    api, warehouse_id = ApiClient(options, http), _warehouse_id(options.http_path)
    wanted = {"catalog": options.catalog, "schema": options.schema}
    namespace = {key: name for key, name in wanted.items() if name}
    reply = _open_session(api, {"warehouse_id": warehouse_id} | namespace, bool(options.http_path))
    with understood():
        if reply is not None and "cloudfetch" in reply:
            return EndpointBackend(api, options, warehouse_id, reply)
        session_id = None if reply is None else reply["session_id"]
    api.drop_extensions()
    session = StandardSession(api, warehouse_id, namespace, session_id)
    return StandardBackend(api, session, options.timeout)


def _open_session(api: ApiClient, request: Json, is_warehouse: bool) -> Json | None:
    """Return the server's reply, or None if a warehouse refuses to open sessions."""
    try:
        wait = _WAREHOUSE_START if is_warehouse else 0
        return api.call("POST", "/sessions", request, wait=wait, reachable=False)
    except DatabaseError as error:
        if not (is_warehouse and was_refused(error)):
            raise
        if error.sqlstate == NOT_AUTHORIZED and _refuses_login(api, error):
            raise
    return None


def _refuses_login(api: ApiClient, refusal: DatabaseError) -> bool:
    """Tell whether a 403 means a wrong token, and not a route that is closed to this client."""
    if "invalid access token" in str(refusal).lower():
        return True
    # Asking for a statement that does not exist starts no warehouse, and gets a valid login a 404.
    error = api.notify("GET", f"/statements/{uuid.uuid4()}")
    return error is not None and error.sqlstate == NOT_AUTHORIZED


class EndpointBackend:
    """A session on our own endpoint. `opened` is the reply that opened it."""

    def __init__(self, api: ApiClient, options: Options, warehouse_id: str, opened: Json) -> None:
        self.session_id: str = opened["session_id"]
        self._api, self._timeout, self._warehouse_id = api, options.timeout, warehouse_id
        self._session = {"warehouse_id": warehouse_id, "session_id": self.session_id}
        self._has_transactions: bool = opened["cloudfetch"]["transactions"]
        self._in_transaction = False
        self._writes = Writes()
        self._check_engine(opened["cloudfetch"]["engine"], options.flavour)

    def statement(self, query: Query) -> Statement:
        return self._statement(query, {}, None)

    def stage(self) -> Staging | None:
        return EndpointStaging(self._api, self._statement)

    def attach(self, statement_id: str) -> Statement:
        check_statement_id(statement_id)
        return EndpointStatement(
            self._api, self.session_id, self._timeout, statement_id=statement_id
        )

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
        return EndpointStatement(
            self._api,
            self.session_id,
            self._timeout,
            request=request,
            statement_id=statement_id,
            on_transaction=self._note_transaction,
            watch=nullcontext if self._has_transactions else partial(self._writes.watching, query),
            has_transactions=self._has_transactions,
        )

    def _check_engine(self, engine: str, flavour: str) -> None:
        if engine != flavour:
            self.close()
            scheme = "cloudfetch" if engine == "duckdb" else f"cloudfetch_{engine}"
            raise InterfaceError(f"this endpoint runs {engine}, so its URL starts with {scheme}://")

    def _request(self, query: Query) -> Json:
        parameter_sets = [encode_parameters(parameters) for parameters in query.parameter_sets]
        check_limits(query.sql, sum(map(len, parameter_sets)))
        return {
            "statement": query.sql,
            **self._session,
            "format": "ARROW_STREAM",
            "disposition": "INLINE_OR_EXTERNAL_LINKS",
            "result_compression": "LZ4_FRAME",
            "cloudfetch": {
                "parameter_sets": parameter_sets,
                "autocommit": query.autocommit,
                "keep": query.keep,
            },
        }

    def _note_transaction(self, is_open: bool) -> None:
        self._in_transaction = is_open and self._has_transactions

    def _end_transaction(self, sql: str) -> None:
        if not self._in_transaction:
            return
        # No timeout: cancelling a commit would leave its outcome in doubt.
        statement = EndpointStatement(
            self._api,
            self.session_id,
            None,
            request=self._request(Query(sql)),
            on_transaction=self._note_transaction,
        )
        statement.run()


def _warehouse_id(http_path: str | None) -> str:
    if http_path is None:
        return "default"
    if not (match := re.search(r"(?:^|/)(?:warehouses|endpoints)/([\w-]+)", http_path, re.ASCII)):
        raise InterfaceError(
            "http_path must be a SQL warehouse's, such as /sql/1.0/warehouses/ID; "
            "the Statement API does not reach clusters"
        )
    return match[1]
