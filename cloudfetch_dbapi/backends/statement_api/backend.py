"""Connecting to a Statement API server, and choosing between its two backends."""

from __future__ import annotations

import re
import uuid

from ...contract.backend import Backend
from ...errors import NOT_AUTHORIZED, DatabaseError, InterfaceError
from ...net.http import HttpClient
from ...options import Options
from .client import ApiClient, Json, was_refused
from .databricks import DatabricksBackend
from .databricks_session import DatabricksSession
from .extended import ExtendedBackend
from .replies import understood

_WAREHOUSE_START = 60.0  # seconds for which Databricks may hold the request for a session


def open_statement_api(options: Options, http: HttpClient) -> Backend:
    """Connect. The reply to the request for a session says if the server has our extensions."""
    return open_with(ApiClient(options, http), options)


def open_with(api: ApiClient, options: Options) -> Backend:
    """Connect through a client that has been made already."""
    warehouse_id = _warehouse_id(options.http_path)
    wanted = {"catalog": options.catalog, "schema": options.schema}
    namespace = {key: name for key, name in wanted.items() if name}
    reply = _open_session(api, {"warehouse_id": warehouse_id} | namespace, bool(options.http_path))
    with understood():
        if reply is not None and "cloudfetch" in reply:
            return ExtendedBackend(api, options, warehouse_id, reply)
        session_id = None if reply is None else reply["session_id"]
    api.drop_extensions()
    session = DatabricksSession(api, warehouse_id, namespace, session_id)
    return DatabricksBackend(api, session, options.timeout)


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


def _warehouse_id(http_path: str | None) -> str:
    if http_path is None:
        return "default"
    if not (match := re.search(r"(?:^|/)(?:warehouses|endpoints)/([\w-]+)", http_path, re.ASCII)):
        raise InterfaceError(
            "http_path must be a SQL warehouse's, such as /sql/1.0/warehouses/ID; "
            "the Statement API does not reach clusters"
        )
    return match[1]
