"""Connecting to a Statement API server, and choosing between its two backends."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable

from ..._util.cancel import is_interruption
from ...contract.backend import Backend
from ...errors import NOT_AUTHORIZED, DatabaseError, InterfaceError
from ...net.http import HttpClient
from ...options import Options
from .client import ApiClient, Json
from .databricks import DatabricksBackend
from .databricks_session import DatabricksSession
from .extended import ExtendedBackend
from .leases import Lease
from .refusals import was_refused
from .replies import understood

_WAREHOUSE_START = 60.0  # seconds for which Databricks may hold the request for a session


def open_statement_api(options: Options, http: HttpClient) -> Backend:
    """Connect. The reply to the request for a session says if the server has our extensions."""
    return open_with(ApiClient(options, http), options)


def open_with(api: ApiClient, options: Options) -> Backend:
    """Connect through a client that has been made already."""
    lease, request_id = Lease(api), uuid.uuid4().hex
    lost_replies: list[None] = []
    try:
        extension = {}
        if options.host and not options.http_path:  # a warehouse may refuse an unknown field
            lease.join(options)
            api.route_anywhere()
            extension = {"cloudfetch": {"request_id": request_id, **lease.fields}}
        backend = _connect(api, lease, options, extension, lambda: lost_replies.append(None))
    except BaseException as error:
        if lost_replies or is_interruption(error):
            lease.abandon(request_id)
        lease.leave()
        raise
    if lost_replies and api.node:  # an earlier try may have reached another node
        lease.abandon(request_id, spared_node=api.node)
    return backend


def _connect(
    api: ApiClient,
    lease: Lease,
    options: Options,
    extension: Json,
    on_lost_reply: Callable[[], object],
) -> Backend:
    warehouse_id = _warehouse_id(options.http_path)
    wanted = {"catalog": options.catalog, "schema": options.schema}
    namespace = {key: name for key, name in wanted.items() if name}
    request = {"warehouse_id": warehouse_id} | namespace | extension
    reply = _open_session(api, request, bool(options.http_path), on_lost_reply)
    with understood():
        if reply is not None and "cloudfetch" in reply:
            api.route_to(int(reply["cloudfetch"].get("node") or 0) or None)
            return ExtendedBackend(api, lease, options, warehouse_id, reply)
        session_id = None if reply is None else reply["session_id"]
    lease.leave()
    api.drop_extensions()
    session = DatabricksSession(api, warehouse_id, namespace, session_id)
    return DatabricksBackend(api, session, options.timeout)


def _open_session(
    api: ApiClient, request: Json, is_warehouse: bool, on_lost_reply: Callable[[], object]
) -> Json | None:
    """Return the server's reply, or None if a warehouse refuses to open sessions."""
    try:
        wait = _WAREHOUSE_START if is_warehouse else 0
        return api.call(
            "POST", "/sessions", request, wait=wait, reachable=False, on_lost_reply=on_lost_reply
        )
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


def _warehouse_id(http_path: str | None) -> str:
    if http_path is None:
        return "default"
    if not (match := re.search(r"(?:^|/)(?:warehouses|endpoints)/([\w-]+)", http_path, re.ASCII)):
        raise InterfaceError(
            "http_path must be a SQL warehouse's, such as /sql/1.0/warehouses/ID; "
            "the Statement API does not reach clusters"
        )
    return match[1]
