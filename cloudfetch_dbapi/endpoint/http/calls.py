"""The handling that all API calls share: authentication, JSON bodies, waits and errors."""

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
from ..request_errors import Busy, NotFound, RequestError, TooLarge, Unauthenticated
from ..statements.results import StatementResult
from ..statements.submission import Json
from ..tenancy.tenant import Tenant
from .replies import ReplyBuilder, to_bytes


@dataclass(frozen=True)
class ApiCall:
    """One API request, with its tenant and its parsed JSON body."""

    request: Request
    tenant: Tenant
    body: Json

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    @property
    def extended(self) -> bool:
        """Whether the client has announced our extensions to the Statement API."""
        return "cloudfetch-extensions" in self.request.headers

    @property
    def replies(self) -> ReplyBuilder:
        base_url = str(self.request.base_url).rstrip("/")
        tenant = self.tenant
        return ReplyBuilder(
            tenant.storage.store, tenant.settings.link_life, base_url, self.extended
        )

    async def result(self) -> StatementResult:
        """Find the result that the path names, in memory or else in the store."""
        return self.tenant.find(self.id) or await run_in_threadpool(self.tenant.restore, self.id)


def api_call(
    handler: Callable[[ApiCall], Awaitable[Json]], find_tenant: Callable[[Request], Tenant]
) -> Callable[[Request], Awaitable[Response]]:
    """Wrap a handler as a route that finds its tenant, parses JSON and reports errors."""

    async def respond(request: Request) -> Response:
        try:
            tenant = find_tenant(request)
            return _json(await handler(ApiCall(request, tenant, await _read_body(request))))
        except Error as error:
            return _error_response(error)
        except ClientDisconnect:
            return Response(status_code=400)

    return respond


def by_token(tenants: Sequence[Tenant]) -> Callable[[Request], Tenant]:
    """Make a function that finds a request's tenant by its bearer token."""
    return lambda request: _authenticate(request, tenants)


def by_name(tenants: Sequence[Tenant]) -> Callable[[Request], Tenant]:
    """Make a function that finds the tenant named in a path. The handler must authenticate."""

    def find(request: Request) -> Tenant:
        for tenant in tenants:
            if tenant.name == request.path_params["tenant"]:
                return tenant
        raise NotFound("there is no such result")

    return find


async def wait_until(ready: Callable[[], bool], result: StatementResult, seconds: float) -> None:
    """Wait until `ready()`, a release or a timeout. This holds no thread, so it scales."""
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
        raise RequestError(f"the request is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise RequestError("the request must be a JSON object")
    return document


def _error_response(error: Error) -> Response:
    kind = type(error) if isinstance(error, RequestError) else RequestError
    body = {"error_code": kind.code, "message": str(error), "sql_state": sqlstate_of(error)}
    return _json(body, kind.status, {"Retry-After": "1"} if kind is Busy else None)


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_bytes(body), status, headers, "application/json")
