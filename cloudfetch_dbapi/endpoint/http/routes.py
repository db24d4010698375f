"""The HTTP routes. See docs/protocol.md."""

from __future__ import annotations

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..refusals import NotFound, Refusal
from ..statements.results import Result, State
from ..statements.submission import Json, field, parse_submission, parse_wait
from ..stores.folder import FolderStore
from ..stores.protocol import Store
from ..tenancy.tenant import Tenant
from .calls import Call, api_call, by_token, wait_until
from .folder_routes import folder_routes
from .load_routes import bulk_routes
from .replies import PREFIX

_QUICK_REQUEST = 20_000  # bytes; a larger one is parsed off the event loop


def make_app(tenants: Sequence[Tenant], store: Store) -> Starlette:
    routes = [
        Route(PREFIX + path, api_call(handler, by_token(tenants)), methods=[method])
        for method, path, handler in [
            ("POST", "/statements", submit),
            ("POST", "/statements/", submit),
            ("GET", "/statements/{id}", status),
            ("GET", "/statements/{id}/result/links", links),
            ("GET", "/statements/{id}/result/chunks/{index:int}", chunk),
            ("POST", "/statements/{id}/cancel", cancel),
            ("DELETE", "/statements/{id}", release),
            ("POST", "/sessions", open_session),
            ("POST", "/sessions/", open_session),
            ("POST", "/sessions/{id}/cancel", cancel_session),
            ("DELETE", "/sessions/{id}", close_session),
        ]
    ]
    served = folder_routes(store) if isinstance(store, FolderStore) else []
    return Starlette(routes=[*routes, *bulk_routes(tenants), *served, Route("/health", health)])


async def health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def open_session(call: Call) -> Json:
    catalog, schema = (field(call.body, name, str, "") or None for name in ("catalog", "schema"))
    confs = {key: str(value) for key, value in field(call.body, "session_confs", dict, {}).items()}
    session_id = await run_in_threadpool(call.tenant.open_session, catalog, schema, confs)
    engine = call.tenant.engine
    announcement = {"version": 1, "engine": engine.name, "transactions": engine.has_transactions}
    return {"session_id": session_id} | ({"cloudfetch": announcement} if call.extended else {})


async def cancel_session(call: Call) -> Json:
    call.tenant.cancel_session(call.id)
    return {}


async def close_session(call: Call) -> Json:
    await run_in_threadpool(call.tenant.close_session, call.id)
    return {}


async def submit(call: Call) -> Json:
    size = int(call.request.headers.get("content-length", _QUICK_REQUEST))
    if size < _QUICK_REQUEST and call.body.get("session_id"):
        submission = parse_submission(call.body)
        result = call.tenant.submit(submission)
    else:
        submission = await run_in_threadpool(parse_submission, call.body)
        result = await run_in_threadpool(call.tenant.submit, submission)
    if not (submission.wait or submission.extended):
        return {"statement_id": result.id, "status": {"state": State.PENDING.value}}
    if submission.cancel_after_wait and submission.wait:
        await wait_until(lambda: result.has_ended, result, submission.wait)
        result.cancel()
    return await _statement_reply(call, result, submission.wait)


async def status(call: Call) -> Json:
    return await _statement_reply(call, await call.result(), _wait(call))


async def links(call: Call) -> Json:
    result = await call.result()
    row, index = _number(call, "row_offset"), _number(call, "chunk_index")

    def first() -> int:
        return max(index, result.chunk_at(row))

    def ready() -> bool:
        # To skip ahead is to have read the chunks before, or the query would stay paused.
        result.note_links(min(first(), len(result.chunks)))
        return result.has_ended or first() < len(result.chunks)

    await wait_until(ready, result, _wait(call))
    return await run_in_threadpool(call.replies.page, result, first)


async def chunk(call: Call) -> Json:
    result, index = await call.result(), call.request.path_params["index"]
    if result.error:
        raise type(result.error)(*result.error.args, sqlstate=result.error.sqlstate)
    if not (result.has_ended or call.extended):
        raise Refusal("the statement has not finished: poll it until it has")
    if index >= len(result.chunks) + (result.inline is not None):
        raise NotFound(f"the result has no chunk {index}")
    return await run_in_threadpool(call.replies.chunk, result, index)


async def cancel(call: Call) -> Json:
    call.tenant.cancel(call.id, field(call.body, "session_id", str, ""))
    return {}


async def release(call: Call) -> Json:
    call.tenant.release(call.id)
    return {}


async def _statement_reply(call: Call, result: Result, wait: float) -> Json:
    replies = call.replies
    await wait_until(lambda: replies.is_answerable(result), result, wait)
    if result.has_ended and not result.chunks:
        return replies.statement(result)
    # Signing links can mean a call for credentials.
    return await run_in_threadpool(replies.statement, result)


def _wait(call: Call) -> float:
    return parse_wait(call.request.query_params.get("wait", "0"))


def _number(call: Call, name: str) -> int:
    text = call.request.query_params.get(name, "0")
    if not text.isdecimal() or len(text) > 20:
        raise Refusal(f"`{name}` must be a whole number")
    return int(text)
