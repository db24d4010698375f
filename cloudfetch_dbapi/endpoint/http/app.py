"""The ASGI application, which authenticates requests and passes them to the tenants' hosts."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote, urlsplit

from starlette.requests import ClientDisconnect
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ...contract.query import MAX_REQUEST_BYTES
from ...errors import Error
from ..api.hosts import ApiRequest, Directory, EncodedReply
from ..api.replies import PREFIX
from ..api.routes import ROUTES, SHARE_ROUTE
from ..request_errors import NotFound, Unauthenticated
from ..settings import Settings
from ..stores.folder import FolderStore
from ..stores.protocol import Store
from . import limits
from .bodies import BodyBudget, check_size, read_into, refuse_body
from .connection import BODY_SIZE, CONNECTION, HEADERS
from .folder_routes import folder_routes
from .heartbeat import Heartbeats
from .logins import Logins, client_address
from .monitoring import monitoring_routes
from .operator_calls import OPERATOR_HANDLERS, call_all, not_allowed
from .responses import refusal, send_reply
from .urls import base_url, query_params

# It returns the reply, or None if it has sent one itself.
Responder = Callable[[Scope, Receive, Send], Awaitable[EncodedReply | None]]


def make_app(directory: Directory, store: Store, settings: Settings) -> ASGIApp:
    """Build the ASGI application that serves the directory's tenants, for an `HttpServer`."""
    logins = Logins(directory)
    api = _Api(directory, logins, settings)

    def route(method: str, path: str, respond: Responder) -> Route:
        return Route(path, _Answering(respond), methods=[method])

    routes = [
        route(method, PREFIX + path, partial(api.call, handler.__name__))
        for method, path, handler in ROUTES
    ]
    if isinstance(store, FolderStore):
        routes += folder_routes(store)
    method, path, handler = SHARE_ROUTE
    routes += [
        route(method, PREFIX + path, partial(api.call_with_grant, handler.__name__)),
        route("GET", PREFIX + "/leases/{id}", Heartbeats(logins, settings).hold),
        route("GET", "/health", _health),
    ]
    for probe in monitoring_routes(directory, store, settings, logins):
        routes.append(route("GET", probe.path, partial(_without_body, probe.app)))
    prefix = unquote(urlsplit(settings.public_url or "").path)
    second_try = partial(_trimmed, prefix, Router(routes, redirect_slashes=False))
    return Router(routes, redirect_slashes=False, default=second_try)


class _Answering:
    """The ASGI application of one route. It turns errors into replies.

    It works on ASGI's own messages, as Starlette's objects would slow every small query.
    """

    def __init__(self, respond: Responder) -> None:
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._respond(scope, receive, send)
        except Error as error:
            reply = refusal(error)
        except ClientDisconnect:
            return
        except asyncio.CancelledError:  # the server is stopping, or the host has closed
            scope[CONNECTION].abort()
            return
        if reply:
            await send_reply(send, reply)


class _Api:
    """The calls of the API, on their way from a request to a host."""

    def __init__(self, directory: Directory, logins: Logins, settings: Settings) -> None:
        self._directory, self._logins, self._settings = directory, logins, settings
        self._budgets: defaultdict[str, BodyBudget] = defaultdict(BodyBudget)
        self._grant_checks: defaultdict[str, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, limits.GRANT_CHECKS)
        )

    async def call(self, handler: str, scope: Scope, receive: Receive, send: Send) -> EncodedReply:
        """Answer a call that needs a token. No byte of the body is kept until that has passed."""
        host = self._logins.identify(scope)
        if host is None and handler not in OPERATOR_HANDLERS:
            raise not_allowed()
        body, size, small = bytearray(), scope[BODY_SIZE], limits.SMALL_BODY_BYTES
        request = self._request(handler, scope, body)
        limit = MAX_REQUEST_BYTES if handler == "submit" else small
        check_size(size or 0, limit)
        has_ended = (size or 0) <= small and await read_into(body, receive, small)
        check_size(len(body), limit)
        if host is None:
            return await call_all(self._directory, request, self._settings.node)
        if has_ended:
            return await host.call(request)
        async with self._budgets[host.name].holding(size or limit):
            await read_into(body, receive, limit)
            check_size(len(body), limit)
            return await host.call(request)

    async def call_with_grant(
        self, handler: str, scope: Scope, receive: Receive, send: Send
    ) -> EncodedReply:
        """Answer a call whose path names the tenant, and whose grant only the tenant can check."""
        refuse_body(scope)
        if not (grant := scope[HEADERS].get(b"authorization")):
            self._logins.note_refusal(scope, "no_grant")
            raise Unauthenticated("the grant is missing, or is not for this result")
        if (host := self._directory.by_name(scope["path_params"]["tenant"])) is None:
            raise NotFound("there is no such result")
        request = self._request(handler, scope, b"", grant)
        async with self._grant_checks[host.name]:
            if scope[CONNECTION].is_closed:
                raise ClientDisconnect
            reply = await host.call(request)
        if reply.status == 200:
            scope[CONNECTION].authenticate(host.name)
        elif reply.status == 401:
            self._logins.note_refusal(scope, "wrong_grant")
        return reply

    def _request(
        self, handler: str, scope: Scope, body: bytes | bytearray, grant: bytes = b""
    ) -> ApiRequest:
        return ApiRequest(
            handler,
            scope["path_params"],
            query_params(scope),
            body,
            self._settings.public_url or base_url(scope),
            b"cloudfetch-extensions" in scope[HEADERS],
            grant,
            client_address(scope),
        )


async def _health(scope: Scope, receive: Receive, send: Send) -> EncodedReply:
    refuse_body(scope)
    return EncodedReply(b'{"status":"ok"}')


async def _without_body(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    refuse_body(scope)
    await app(scope, receive, send)


async def _trimmed(prefix: str, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Route a path without a prefix that a balancer has left on, or a slash at its end."""
    await app({**scope, "path": scope["path"].removeprefix(prefix).rstrip("/")}, receive, send)
