"""The routes of the Statement API and of our extensions. See docs/protocol.md."""

from __future__ import annotations

import math
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from ...chunks.codec import LZ4
from ...contract.query import LOAD_FEATURES
from ..request_errors import NotFound, RequestError
from ..statements.recoding import recode
from ..statements.results import ResultFormat, StatementResult, StatementState
from ..statements.sessions import Client, new_id
from ..statements.submission import (
    STATEMENT_ID,
    Json,
    Submission,
    checked_id,
    checked_text,
    field,
    parse_body,
    parse_submission,
    parse_wait,
)
from .calls import ApiCall
from .replies import LARGE_INLINE
from .reports import check_ready, report

Handler = Callable[[ApiCall], Coroutine[Any, Any, Json]]

_QUICK_REQUEST = 20_000  # bytes; a larger one is parsed off the event loop
# What a client may ask for only if it is announced, as an earlier release would ignore it.
_FEATURES = [*LOAD_FEATURES, "packed_parameters", "time_zone", "leases", "sessions"]
_CLIENT_NAME = 200  # characters that are kept


async def open_session(call: ApiCall) -> Json:
    body, tenant = call.body(), call.tenant
    catalog, schema = (field(body, name, str, "") or None for name in ("catalog", "schema"))
    confs = {
        checked_text(key, "session_confs"): checked_text(str(value), "session_confs")
        for key, value in field(body, "session_confs", dict, {}).items()
    }
    extension = field(body, "cloudfetch", dict, {})
    client, request_id = _client(call, extension), _hex_id(extension, "request_id")
    session_id = await call.run_blocking(
        tenant.open_session, catalog, schema, confs, client, request_id
    )
    announcement = {
        "version": 1,
        "engine": tenant.engine.name,
        "transactions": tenant.engine.has_transactions,
        "codecs": tenant.storage.codecs,
        "features": _FEATURES,
        "lease": tenant.settings.lease,
    } | _node(call)
    return {"session_id": session_id} | ({"cloudfetch": announcement} if call.extended else {})


async def renew_lease(call: ApiCall) -> Json:
    """Keep alive the sessions and results of one client process."""
    if not STATEMENT_ID.fullmatch(call.id):
        raise RequestError("a lease's id is 32 lower-case hexadecimal digits")
    return {"sessions": call.tenant.renew_lease(call.id)}


async def list_sessions(call: ApiCall) -> Json:
    return {"sessions": await call.run_blocking(call.tenant.list_sessions)} | _node(call)


async def end_session(call: ApiCall) -> Json:
    """End another client's session, which is told so at its next request."""
    call.tenant.end_session(call.id)
    return {}


async def cancel_session(call: ApiCall) -> Json:
    call.tenant.cancel_session(call.id)
    return {}


async def close_session(call: ApiCall) -> Json:
    await call.run_blocking(call.tenant.close_session, call.id)
    return {}


async def submit(call: ApiCall) -> Json:
    """Start a statement or a load, and wait a while for something to report."""
    body = call.body() if len(call.data) < _QUICK_REQUEST else None
    if body and body.get("session_id"):
        submission, result = _start(call, body)
    else:
        submission, result = await call.run_blocking(lambda: _start(call, parse_body(call.data)))
    if not (submission.wait or submission.extended):
        return {"statement_id": result.id, "status": {"state": StatementState.PENDING.value}}
    if submission.cancel_after_wait and submission.wait:
        await call.wait_until(lambda: result.has_ended, result, submission.wait)
        result.cancel()
    return await _statement_reply(call, result, submission.wait)


async def status(call: ApiCall) -> Json:
    return await _statement_reply(call, await call.result(), _wait(call))


async def links(call: ApiCall) -> Json:
    """Return a page of links from a given row or chunk, once the first of them exists."""
    result = await call.result()
    row, index = _number(call, "row_offset"), _number(call, "chunk_index")
    if speed := _number(call, "link_speed"):
        result.encoder.link_speed = speed

    def first() -> int:
        return max(index, result.chunk_at(row))

    def ready() -> bool:
        # To skip ahead is to have read the chunks before, or the query would stay paused.
        result.note_links(min(first(), len(result.chunks)))
        return result.has_ended or (first() < len(result.chunks) and not result.error)

    await call.wait_until(ready, result, _wait(call))
    return await call.run_blocking(call.replies.page, result, first)


async def chunk(call: ApiCall) -> Json:
    """Return one chunk, as a link or inline."""
    index, result = call.index, await call.result()
    if result.error:
        raise type(result.error)(*result.error.args, sqlstate=result.error.sqlstate)
    if not (result.has_ended or call.extended):
        raise RequestError("the statement has not finished: poll it until it has")
    if index >= len(result.chunks) + (result.inline is not None):
        raise NotFound(f"the result has no chunk {index}")
    if not call.extended:
        await _recode(call, result)
    checksum = call.query_params.get("checksum")
    return await call.run_blocking(call.replies.chunk, result, index, checksum)


async def cancel(call: ApiCall) -> Json:
    call.tenant.cancel(call.id, field(call.body(), "session_id", str, ""))
    return {}


async def release(call: ApiCall) -> Json:
    """Drop a result that its client no longer needs, unless it is kept."""
    call.tenant.release(call.id)
    return {}


async def upload_link(call: ApiCall) -> Json:
    """Sign a link to which the client uploads one chunk of a load."""
    body, tenant = call.body(), call.tenant
    load_id, index, size = checked_id(call.id), call.index, field(body, "byte_count", int, -1)
    session_id = field(body, "session_id", str, "") or None
    if size < 0:
        raise RequestError("`byte_count` must be the size of the chunk")

    def sign() -> Json:
        key = tenant.stage(load_id, index, size, session_id)
        return call.replies.upload_link(key, size) | {"compress": tenant.storage.is_crowded()}

    return await call.run_blocking(sign)


async def discard_load(call: ApiCall) -> Json:
    """Delete the uploaded chunks of a load that will not run."""
    await call.run_blocking(call.tenant.storage.unstage, checked_id(call.id))
    return {}


async def keep(call: ApiCall) -> Json:
    """Store a whole result until it expires, and return the grant that lets others read it."""
    result = await call.result()
    if result.format is not ResultFormat.ARROW_STREAM:
        raise RequestError("only a result in the format ARROW_STREAM can be kept")
    wait = parse_wait(call.body().get("wait", 0))
    if result.compressed:
        result.encoder.codecs = [LZ4]
    result.drain()
    had_ended = result.has_ended
    await call.wait_until(lambda: result.has_ended, result, wait)
    reply = call.replies.status(result)
    if reply["status"]["state"] != StatementState.SUCCEEDED:
        return reply
    await _recode(call, result, wait if had_ended else 0)
    if result.chunks_to_recode():
        return {"status": {"state": StatementState.RUNNING.value}, "row_count": None}
    manifest = await call.run_blocking(call.tenant.storage.keep, result)
    return reply | {
        "tenant": call.tenant.name,
        "grant": manifest.grant,
        "expires_at": manifest.expires_at,
        "chunks": [chunk.to_entry() for chunk in manifest.chunks],
    }


async def shared_chunk(call: ApiCall) -> Json:
    """Return a chunk of a kept result to the holder of its grant, who needs no token."""
    index, shares = call.index, call.tenant.shares
    if (result := shares.find(call.id, call.authorization)) is None:
        result = await call.run_blocking(shares.restore, call.id, call.authorization)
    if index >= len(result.chunks):
        raise NotFound(f"the result has no chunk {index}")
    return await call.run_blocking(call.replies.chunk, result, index)


# Each has a method, a path below the API's prefix, and a handler. The most used come first.
ROUTES: list[tuple[str, str, Handler]] = [
    ("POST", "/statements", submit),
    ("POST", "/statements/", submit),
    ("GET", "/statements/{id}", status),
    ("GET", "/statements/{id}/result/links", links),
    ("GET", "/statements/{id}/result/chunks/{index}", chunk),
    ("POST", "/statements/{id}/cancel", cancel),
    ("DELETE", "/statements/{id}", release),
    ("POST", "/sessions", open_session),
    ("POST", "/sessions/", open_session),
    ("POST", "/sessions/{id}/cancel", cancel_session),
    ("DELETE", "/sessions/{id}", close_session),
    ("POST", "/leases/{id}", renew_lease),
    ("GET", "/sessions", list_sessions),
    ("POST", "/sessions/{id}/end", end_session),
    ("POST", "/loads/{id}/chunks/{index}", upload_link),
    ("DELETE", "/loads/{id}", discard_load),
    ("POST", "/statements/{id}/keep", keep),
]
# The one route that takes a result's grant in place of the tenant's token.
SHARE_ROUTE = ("GET", "/shares/{tenant}/{id}/chunks/{index}", shared_chunk)
# By name, which is how a call names its handler to another process.
HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in [*(route[-1] for route in ROUTES), shared_chunk, report, check_ready]
}


def _start(call: ApiCall, body: Json) -> tuple[Submission, StatementResult]:
    """Start the statement of a request. This blocks if it has no session, or is large."""
    submission, tenant = parse_submission(body), call.tenant
    extension = field(body, "cloudfetch", dict, {})
    if tenant.settings.node is not None and extension.get("statement_id") is None:
        submission = replace(submission, statement_id=new_id(tenant.settings.node))
    if submission.session_id is None:
        client, submitted_by = _client(call, extension), field(extension, "submitted_by", str, "")
        return submission, tenant.submit_alone(submission, client, submitted_by)
    return submission, tenant.submit(submission)


def _node(call: ApiCall) -> Json:
    return {} if (node := call.tenant.settings.node) is None else {"node": node}


def _client(call: ApiCall, extension: Json) -> Client:
    name = field(extension, "client", str, "")[:_CLIENT_NAME]
    # A gateway may drop the header. The client is then told of no lease, and renews none.
    lease_id = _hex_id(extension, "lease_id") if call.extended else None
    return Client(name or None, call.address or None, lease_id)


def _hex_id(extension: Json, name: str) -> str | None:
    if (value := field(extension, name, str, "")) and not STATEMENT_ID.fullmatch(value):
        raise RequestError(f"`{name}` must be 32 lower-case hexadecimal digits")
    return value or None


async def _statement_reply(call: ApiCall, result: StatementResult, wait: float) -> Json:
    replies = call.replies
    await call.wait_until(lambda: replies.is_answerable(result), result, wait)
    with result.lock:  # so that it cannot succeed here, with chunks that are yet to be recoded
        is_large = result.inline is not None and result.inline.size > LARGE_INLINE
        if not ((result.chunks or is_large) and replies.is_answerable(result)):
            return replies.statement(result)
    if not call.extended:
        await _recode(call, result)
    # Signing links can mean a call for credentials.
    return await call.run_blocking(replies.statement, result)


async def _recode(call: ApiCall, result: StatementResult, seconds: float = math.inf) -> None:
    if result.chunks_to_recode():
        tenant = call.tenant
        await call.run_blocking(recode, tenant.storage, result, tenant.settings.writers, seconds)


def _wait(call: ApiCall) -> float:
    return parse_wait(call.query_params.get("wait", "0"))


def _number(call: ApiCall, name: str) -> int:
    text = call.query_params.get(name, "0")
    if not text.isdecimal() or len(text) > 20:
        raise RequestError(f"`{name}` must be a whole number")
    return int(text)
