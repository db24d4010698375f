"""Listing and ending an endpoint's sessions.

These calls open no session, so they work with the operator's token and at a tenant's limit.
"""

from __future__ import annotations

from ...errors import NOT_AUTHORIZED, Error, NotSupportedError, OperationalError
from ...net.http import HttpClient
from ...options import Options
from .client import ApiClient, Json
from .nodes import node_of
from .refusals import was_refused
from .replies import check_statement_id, understood


def list_sessions(options: Options, http: HttpClient, node: int | None) -> Json:
    """Return the reply to `GET /sessions`, from `node` if one is given."""
    reply = _listing(_client(options, http, node))
    if node is not None and reply.get("node") != node:
        found = f"node {reply['node']}" if reply.get("node") else "an endpoint with no --node"
        raise OperationalError(
            f"{found} answered in place of node {node}, which is down or is not behind this address"
        )
    return reply


def end(options: Options, http: HttpClient, id_: str, node: int | None) -> str:
    """End a session or cancel a statement, and return "session" or "statement" to say which."""
    api = _client(options, http, node or node_of(id_))
    listing = _listing(api)
    with understood():
        sessions = {each["session_id"] for each in listing["sessions"]}
        statements = {
            statement["statement_id"]
            for each in listing["sessions"]
            for statement in each["statements"]
        }
    if id_ not in sessions | statements:
        where = f" on node {listing['node']}" if listing.get("node") else ""
        if silent := listing.get("unavailable"):
            where += f", but these tenants did not answer: {', '.join(map(str, silent))}"
        raise OperationalError(f"no session or open statement has the id {id_!r}{where}")
    check_statement_id(id_)
    if id_ in sessions:
        api.call("POST", f"/sessions/{id_}/end", {})
        return "session"
    api.call("POST", f"/statements/{id_}/cancel", {})
    return "statement"


def _client(options: Options, http: HttpClient, node: int | None) -> ApiClient:
    api = ApiClient(options, http)
    api.route_to(node)
    return api


def _listing(api: ApiClient) -> Json:
    try:
        reply = api.call("GET", "/sessions", reachable=False)
    except Error as error:
        if error.sqlstate == NOT_AUTHORIZED or not was_refused(error):
            raise
        reply = {}
    if not isinstance(reply.get("sessions"), list):
        raise NotSupportedError(
            f"the server at {api.origin} cannot list its sessions: it is an endpoint that is too "
            "old and needs an upgrade, or it is not `cloudfetch serve`",
            sqlstate="0A000",
        )
    return reply
