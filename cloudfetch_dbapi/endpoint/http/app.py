"""The ASGI application, which authenticates requests and passes them to the API's handlers."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ...contract.query import MAX_REQUEST_BYTES
from ...errors import LIMIT_EXCEEDED, Error
from ...options import is_loopback
from ..api.calls import ApiCall, Reply
from ..api.replies import PREFIX, ReplyBuilder, to_bytes
from ..api.routes import ROUTES, SHARE_ROUTE, Handler
from ..request_errors import NotFound, TooLarge, Unauthenticated
from ..statements.results import StatementResult
from ..stores.folder import FolderStore
from ..stores.protocol import Store
from ..tenancy.tenant import Tenant
from .folder_routes import folder_routes

T = TypeVar("T")
Headers = dict[bytes, bytes]
FindTenant = Callable[[Sequence[Tenant], Scope, Headers], Tenant]


def make_app(tenants: Sequence[Tenant], store: Store) -> ASGIApp:
    """Build the ASGI application that serves these tenants."""

    def route(method: str, path: str, handler: Handler, find_tenant: FindTenant) -> Route:
        return Route(PREFIX + path, _ApiRoute(handler, tenants, find_tenant), methods=[method])

    routes = [*(route(*item, _by_token) for item in ROUTES), route(*SHARE_ROUTE, _by_name)]
    served = folder_routes(store) if isinstance(store, FolderStore) else []
    return Router([*routes, *served, Route("/health", _health)])


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


class _HttpCall(ApiCall):
    """A call that is handled on the server's event loop. A wait holds no thread, so it scales."""

    async def run_blocking(self, function: Callable[..., T], *args: object) -> T:
        return await run_in_threadpool(function, *args)

    async def wait_until(
        self, ready: Callable[[], bool], result: StatementResult, seconds: float
    ) -> None:
        loop = asyncio.get_running_loop()
        over = asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(over.set)

        timer = loop.call_later(seconds, over.set)
        try:
            with result.watched_until(ready, wake):
                await over.wait()
        finally:
            timer.cancel()


class _ApiRoute:
    """The ASGI application of one route. It finds the tenant, and turns errors into replies.

    It works on ASGI's own messages, as Starlette's objects would slow every small query.
    """

    def __init__(
        self, handler: Handler, tenants: Sequence[Tenant], find_tenant: FindTenant
    ) -> None:
        self._handler, self._tenants, self._find_tenant = handler, tenants, find_tenant

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = Reply(await self._handler(await self._read_call(scope, receive)))
        except Error as error:
            reply = Reply.refusing(error)
        except (ClientDisconnect, asyncio.CancelledError):  # the second, as the server stops
            return
        body = to_bytes(reply.body)
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        if reply.retry_after:
            headers.append((b"retry-after", reply.retry_after.encode()))
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _read_call(self, scope: Scope, receive: Receive) -> ApiCall:
        headers: Headers = dict(reversed(scope["headers"]))  # of a repeated one, the first counts
        tenant = self._find_tenant(self._tenants, scope, headers)
        replies = ReplyBuilder(
            tenant.storage.store,
            tenant.settings.link_life,
            _base_url(scope["scheme"], scope["server"], headers.get(b"host")),
            extended=b"cloudfetch-extensions" in headers,
        )
        return _HttpCall(
            tenant,
            scope["path_params"],
            QueryParams(scope["query_string"]) if scope["query_string"] else {},
            await _read_body(receive, int(headers.get(b"content-length", 0))),
            replies,
            headers.get(b"authorization", b""),
        )


def _by_token(tenants: Sequence[Tenant], scope: Scope, headers: Headers) -> Tenant:
    """Find a request's tenant by its bearer token."""
    offered = headers.get(b"authorization", b"")
    for tenant in tenants:
        if tenant.token is None:
            # With no token, any web page open on this machine could otherwise send SQL.
            if b"origin" not in headers and is_loopback(Request(scope).url.hostname or ""):
                return tenant
        elif hmac.compare_digest(offered, f"Bearer {tenant.token}".encode()):
            return tenant
    raise Unauthenticated("the token is missing or wrong")


def _by_name(tenants: Sequence[Tenant], scope: Scope, headers: Headers) -> Tenant:
    """Find the tenant that a path names. The handler must authenticate."""
    for tenant in tenants:
        if tenant.name == scope["path_params"]["tenant"]:
            return tenant
    raise NotFound("there is no such result")


@lru_cache(maxsize=16)
def _base_url(scheme: str, server: tuple[str, int], host: bytes | None) -> str:
    """Return the URL by which a client has reached the endpoint."""
    headers = [] if host is None else [(b"host", host)]
    scope = {"type": "http", "scheme": scheme, "server": server, "headers": headers}
    return str(Request(scope).base_url).rstrip("/")


async def _read_body(receive: Receive, announced: int) -> bytearray:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if max(announced, len(body)) > MAX_REQUEST_BYTES:
            text = f"the request is over the limit of {MAX_REQUEST_BYTES:,} bytes"
            raise TooLarge(text, sqlstate=LIMIT_EXCEEDED)
        if not message.get("more_body"):
            return body
