"""The routes /metrics and /ready, and the count of refused logins. See docs/monitoring.md."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from ..api.calls import Reply
from ..api.hosts import Directory, TenantHost
from ..logs import Event
from ..request_errors import Unauthenticated
from ..settings import Settings
from ..statements.submission import Json
from ..stores.protocol import Store
from .probes import Probes, TenantProbes

logger = logging.getLogger("cloudfetch.endpoint")

# The key, in a request's scope, of the server's open connections.
CONNECTIONS = "cloudfetch.connections"

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_REFUSALS_LOGGED = 10  # in each period, so that a caller with no token cannot fill the log
_REFUSAL_PERIOD = 10.0

# Returns the host that a request's token belongs to, or None for the operator's token.
Authorize = Callable[[Scope], TenantHost | None]


class RefusedLogins:
    """The count of requests whose token was missing or wrong, some of which are logged."""

    def __init__(self) -> None:
        self.count = 0
        self._period_ends_at = 0.0
        self._logged = 0  # in this period

    def note(self, scope: Scope) -> None:
        self.count += 1
        if (now := time.monotonic()) >= self._period_ends_at:
            self._period_ends_at, self._logged = now + _REFUSAL_PERIOD, 0
        if self._logged < _REFUSALS_LOGGED:
            self._logged += 1
            address = scope["client"][0] if scope.get("client") else None
            has_token = any(name == b"authorization" for name, _ in scope["headers"])
            reason = "wrong_token" if has_token else "no_token"
            logger.warning(Event("login_refused", address=address, reason=reason, total=self.count))


def monitoring_routes(
    directory: Directory,
    store: Store,
    settings: Settings,
    refusals: RefusedLogins,
    authorize: Authorize,
) -> list[Route]:
    """Return the routes /metrics and /ready."""
    probes = Probes(directory, store)

    async def metrics(request: Request) -> Response:
        try:
            host = authorize(request.scope)
        except Unauthenticated as error:
            return JSONResponse(Reply.refusing(error).body, error.status)
        tenants = probes.tenants()
        sees_all = host is None or [it.host for it in tenants] == [host]
        scrapes = asyncio.gather(*(_figures(it) for it in tenants if sees_all or it.host is host))
        endpoint = await endpoint_figures(request.scope) if sees_all else None
        text = await run_in_threadpool(_render, await scrapes, endpoint)
        return Response(text, media_type=_PROMETHEUS_TEXT)

    async def endpoint_figures(scope: Scope) -> Json:
        return {
            "store_up": await probes.store.answer() is not None,
            "is_draining": directory.is_draining,
            "connections": len(scope[CONNECTIONS]) if CONNECTIONS in scope else None,
            "max_connections": settings.max_connections,
            "refused": refusals.count,
        }

    async def ready(request: Request) -> Response:
        status = "draining" if directory.is_draining else await _status(probes)
        code = 200 if status == "ready" else 503
        return JSONResponse({"status": status}, code, {"cache-control": "no-store"})

    return [Route("/metrics", metrics), Route("/ready", ready)]


async def _status(probes: Probes) -> str:
    checks = [probes.store, *(tenant.engine for tenant in probes.tenants())]
    answers = await asyncio.gather(*(check.answer() for check in checks))
    store, *engines = (answer is not None for answer in answers)
    if store and all(engines):
        return "ready"
    return "degraded" if store and any(engines) else "unavailable"


async def _figures(probes: TenantProbes) -> Json:
    report, engine = await asyncio.gather(probes.report.answer(), probes.engine.answer())
    process = probes.host.process()
    return {
        **(asdict(process) if process else {}),
        **(report or {}),
        "name": probes.host.name,
        "is_up": report is not None and engine is not None,
    }


def _render(tenants: Sequence[Json], endpoint: Json | None) -> bytes:
    from .metrics import render  # slow to import, and an embedded server is never scraped

    return render(tenants, endpoint)
