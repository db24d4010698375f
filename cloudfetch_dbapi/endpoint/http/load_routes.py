"""The routes of loads and of partitions. See docs/protocol.md."""

from __future__ import annotations

import hmac
from collections.abc import Sequence
from dataclasses import asdict

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.routing import Route

from ..refusals import NotFound, Refusal, Unauthenticated
from ..statements.results import Format, State
from ..statements.submission import Json, checked_id, field, parse_wait
from ..tenancy.tenant import Tenant
from .calls import Call, api_call, by_token, wait_until
from .replies import PREFIX


def bulk_routes(tenants: Sequence[Tenant]) -> list[Route]:
    def by_name(request: Request) -> Tenant:
        for tenant in tenants:
            if tenant.name == request.path_params["tenant"]:
                return tenant
        raise NotFound("there is no such result")

    return [
        Route(PREFIX + path, api_call(handler, find_tenant), methods=[method])
        for method, path, handler, find_tenant in [
            ("POST", "/loads/{id}/chunks/{index:int}", upload_link, by_token(tenants)),
            ("DELETE", "/loads/{id}", discard_load, by_token(tenants)),
            ("POST", "/statements/{id}/keep", keep, by_token(tenants)),
            ("GET", "/shares/{tenant}/{id}/chunks/{index:int}", shared_chunk, by_name),
        ]
    ]


async def upload_link(call: Call) -> Json:
    index, size = call.request.path_params["index"], field(call.body, "byte_count", int, -1)
    if size < 0:
        raise Refusal("`byte_count` must be the size of the chunk")
    link = await run_in_threadpool(call.tenant.storage.stage, checked_id(call.id), index, size)
    return call.replies.upload_link(link)


async def discard_load(call: Call) -> Json:
    await run_in_threadpool(call.tenant.storage.unstage, checked_id(call.id))
    return {}


async def keep(call: Call) -> Json:
    result = await call.result()
    if result.format is not Format.ARROW_STREAM:
        raise Refusal("only a result in the format ARROW_STREAM can be kept")
    result.drain()
    await wait_until(lambda: result.has_ended, result, parse_wait(call.body.get("wait", 0)))
    reply = call.replies.status(result)
    if reply["status"]["state"] != State.SUCCEEDED:
        return reply
    manifest = await run_in_threadpool(call.tenant.storage.keep, result)
    return reply | {
        "tenant": call.tenant.name,
        "grant": manifest.grant,
        "expires_at": manifest.expires_at,
        "chunks": [asdict(chunk) for chunk in manifest.chunks],
    }


async def shared_chunk(call: Call) -> Json:
    result, index = await call.result(), call.request.path_params["index"]
    offered = call.request.headers.get("authorization", "").encode()
    manifest = result.manifest
    if not (manifest and hmac.compare_digest(offered, f"Bearer {manifest.grant}".encode())):
        raise Unauthenticated("the grant is missing, or is not for this result")
    if index >= len(result.chunks):
        raise NotFound(f"the result has no chunk {index}")
    return await run_in_threadpool(call.replies.chunk, result, index)
