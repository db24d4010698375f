"""The ASGI application, which authenticates requests and passes them to the API's handlers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import lru_cache

from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ...contract.query import MAX_REQUEST_BYTES
from ...errors import LIMIT_EXCEEDED, Error
from ...options import is_loopback
from ..api.calls import Reply
from ..api.hosts import ApiRequest, Directory, EncodedReply, TenantHost
from ..api.replies import PREFIX
from ..api.routes import ROUTES, SHARE_ROUTE, Handler
from ..request_errors import NotFound, TooLarge, Unauthenticated
from ..settings import Settings
from ..stores.folder import FolderStore
from ..stores.protocol import Store
from .folder_routes import folder_routes

Headers = dict[bytes, bytes]
FindHost = Callable[[Directory, Scope, Headers], TenantHost]


def make_app(directory: Directory, store: Store, settings: Settings) -> ASGIApp:
    """Build the ASGI application that serves the directory's tenants."""

    def route(method: str, path: str, handler: Handler, find_host: FindHost) -> Route:
        return Route(PREFIX + path, _ApiRoute(handler, directory, find_host), methods=[method])

    routes = [*(route(*item, _by_token) for item in ROUTES), route(*SHARE_ROUTE, _by_name)]
    served = folder_routes(store) if isinstance(store, FolderStore) else []
    return Router([*routes, *served, Route("/health", _health)])


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


class _ApiRoute:
    """The ASGI application of one route. It finds the tenant, and turns errors into replies.

    It works on ASGI's own messages, as Starlette's objects would slow every small query.
    """

    def __init__(self, handler: Handler, directory: Directory, find_host: FindHost) -> None:
        self._handler, self._directory, self._find_host = handler.__name__, directory, find_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._call(scope, receive)
        except Error as error:
            reply = EncodedReply.of(Reply.refusing(error))
        except (ClientDisconnect, asyncio.CancelledError):  # the second, as the server stops
            return
        body = reply.body
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        if reply.retry_after:
            headers.append((b"retry-after", reply.retry_after.encode()))
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _call(self, scope: Scope, receive: Receive) -> EncodedReply:
        headers: Headers = dict(reversed(scope["headers"]))  # of a repeated one, the first counts
        host = self._find_host(self._directory, scope, headers)
        request = ApiRequest(
            self._handler,
            scope["path_params"],
            dict(QueryParams(scope["query_string"])) if scope["query_string"] else {},
            await _read_body(receive, int(headers.get(b"content-length", 0))),
            _base_url(scope["scheme"], scope["server"], headers.get(b"host")),
            b"cloudfetch-extensions" in headers,
            headers.get(b"authorization", b"") if self._find_host is _by_name else b"",
            scope["client"][0] if scope.get("client") else "",
        )
        return await host.call(request)


def _by_token(directory: Directory, scope: Scope, headers: Headers) -> TenantHost:
    """Find a request's tenant by its bearer token."""
    if host := directory.by_token(headers.get(b"authorization", b"")):
        return host
    # With no token, any web page open on this machine could otherwise send SQL.
    host = directory.without_token
    if host and b"origin" not in headers and is_loopback(Request(scope).url.hostname or ""):
        return host
    raise Unauthenticated("the token is missing or wrong")


def _by_name(directory: Directory, scope: Scope, headers: Headers) -> TenantHost:
    """Find the tenant that a path names. The handler must authenticate."""
    if host := directory.by_name(scope["path_params"]["tenant"]):
        return host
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
