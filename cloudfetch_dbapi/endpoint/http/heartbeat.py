"""The held heartbeat: a request that renews its client's lease for as long as it stays open.

The client's kernel keeps it open, so it works while no Python thread of the client can run.
"""

from __future__ import annotations

import asyncio
import time

from starlette.types import Message, Receive, Scope, Send

from ..api.hosts import ApiRequest, EncodedReply, TenantHost
from ..request_errors import NotFound
from ..settings import Settings
from . import limits
from .bodies import refuse_body
from .connection import CONNECTION, HEADERS
from .logins import Logins, client_address
from .operator_calls import not_allowed

_BEATS_PER_LEASE = 12
_HEADERS = [
    (b"content-type", b"application/octet-stream"),  # which proxies do not compress
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),  # for nginx
]


class Heartbeats:
    """The handler of `GET /leases/{id}`."""

    def __init__(self, logins: Logins, settings: Settings) -> None:
        self._logins, self._node = logins, settings.node
        self._interval = settings.lease / _BEATS_PER_LEASE

    async def hold(self, scope: Scope, receive: Receive, send: Send) -> EncodedReply | None:
        """Renew and write a newline at intervals. If the first renewal fails, return its reply."""
        if (host := self._logins.identify(scope)) is None:
            raise not_allowed()
        refuse_body(scope)
        self._check_node(scope)
        await receive()  # the empty body
        renewal = ApiRequest("renew_lease", scope["path_params"], address=client_address(scope))
        if (reply := await host.call(renewal)).status != 200:
            return reply
        # This ends when the client leaves, or the server begins to stop.
        over = asyncio.ensure_future(receive())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            ends_at = time.monotonic() + limits.HEARTBEAT_TIME
            while time.monotonic() < ends_at:
                await send({"type": "http.response.body", "body": b"\n", "more_body": True})
                current = await self._wait_for_beat(scope, over)
                if current is None or current.name != host.name:
                    break
                await current.call(renewal)  # if the tenant is restarting, the next beat will do
            await send({"type": "http.response.body"})
        finally:
            over.cancel()
        return None

    async def _wait_for_beat(
        self, scope: Scope, over: asyncio.Future[Message]
    ) -> TenantHost | None:
        """Wait until a renewal is due, and return the token's host. None ends the heartbeat."""
        while True:
            await asyncio.wait([over], timeout=self._interval)
            host = None if over.done() else self._logins.find_host(scope)
            # A machine that has vanished closes nothing. It only stops acknowledging.
            if host is None or scope[CONNECTION].is_acknowledged():
                return host

    def _check_node(self, scope: Scope) -> None:
        """Refuse another node's heartbeat, which would otherwise stay here once that is back."""
        wanted = scope[HEADERS].get(b"cloudfetch-node", b"")
        if self._node and wanted.isdigit() and wanted != b"%d" % self._node:
            raise NotFound(f"the lease belongs to another node than this one, {self._node}")
