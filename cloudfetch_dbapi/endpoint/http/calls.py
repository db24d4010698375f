"""What every API call needs: its tenant, its JSON body, waiting, and errors as replies."""

from __future__ import annotations

import asyncio
import hmac
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...contract.query import MAX_REQUEST_BYTES
from ...errors import LIMIT_EXCEEDED, Error, sqlstate_of
from ...options import is_loopback
from ..refusals import Busy, Refusal, TooLarge, Unauthenticated
from ..statements.results import Result
from ..statements.submission import Json
from ..tenancy.tenant import Tenant
from .replies import Replies, to_bytes


@dataclass(frozen=True)
class Call:
    request: Request
    tenant: Tenant
    body: Json

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    @property
    def extended(self) -> bool:
        return "cloudfetch-extensions" in self.request.headers

    @property
    def replies(self) -> Replies:
        base_url = str(self.request.base_url).rstrip("/")
        tenant = self.tenant
        return Replies(tenant.storage.store, tenant.settings.link_life, base_url, self.extended)

    async def result(self) -> Result:
        return self.tenant.find(self.id) or await run_in_threadpool(self.tenant.restore, self.id)


def api_call(
    handler: Callable[[Call], Awaitable[Json]], find_tenant: Callable[[Request], Tenant]
) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        try:
            tenant = find_tenant(request)
            return _json(await handler(Call(request, tenant, await _read_body(request))))
        except Error as error:
            return _refusal(error)
        except ClientDisconnect:
            return Response(status_code=400)

    return respond


def by_token(tenants: Sequence[Tenant]) -> Callable[[Request], Tenant]:
    return lambda request: _authenticate(request, tenants)


async def wait_until(ready: Callable[[], bool], result: Result, seconds: float) -> None:
    """Wait without a thread, so that any number of clients may."""
    loop = asyncio.get_running_loop()
    over = asyncio.Event()

    def on_change() -> None:
        if ready() or result.released:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(over.set)

    timer = loop.call_later(seconds, over.set)
    try:
        with result.watched(on_change):
            if not ready():
                await over.wait()
    finally:
        timer.cancel()


def _authenticate(request: Request, tenants: Sequence[Tenant]) -> Tenant:
    offered = request.headers.get("authorization", "").encode()
    for tenant in tenants:
        if tenant.token is None:
            # With no token, any web page open on this machine could otherwise send SQL.
            if "origin" not in request.headers and is_loopback(request.url.hostname or ""):
                return tenant
        elif hmac.compare_digest(offered, f"Bearer {tenant.token}".encode()):
            return tenant
    raise Unauthenticated("the token is missing or wrong")


async def _read_body(request: Request) -> Json:
    body = bytearray()
    announced = int(request.headers.get("content-length", 0))
    async for more in request.stream():
        body += more
        if max(announced, len(body)) > MAX_REQUEST_BYTES:
            message = f"the request is over the limit of {MAX_REQUEST_BYTES:,} bytes"
            raise TooLarge(message, sqlstate=LIMIT_EXCEEDED)
    try:
        document = json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the request is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Refusal("the request must be a JSON object")
    return document


def _refusal(error: Error) -> Response:
    kind = type(error) if isinstance(error, Refusal) else Refusal
    body = {"error_code": kind.code, "message": str(error), "sql_state": sqlstate_of(error)}
    return _json(body, kind.status, {"Retry-After": "1"} if kind is Busy else None)


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_bytes(body), status, headers, "application/json")
