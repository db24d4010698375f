"""The routes /metrics and /ready. See docs/monitoring.md."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from ..api.calls import Reply
from ..api.hosts import Directory
from ..request_errors import RequestError
from ..settings import Settings
from ..statements.submission import Json
from ..stores.protocol import Store
from .connection import CONNECTION
from .logins import Logins
from .probes import Probes, TenantProbes

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def monitoring_routes(
    directory: Directory, store: Store, settings: Settings, logins: Logins
) -> list[Route]:
    """Return the routes /metrics and /ready."""
    probes = Probes(directory, store)

    async def metrics(request: Request) -> Response:
        try:
            host = logins.identify(request.scope)
        except RequestError as error:
            return JSONResponse(Reply.refusing(error).body, error.status)
        tenants = probes.tenants()
        sees_all = host is None or [it.host for it in tenants] == [host]
        scrapes = asyncio.gather(*(_figures(it) for it in tenants if sees_all or it.host is host))
        endpoint = await endpoint_figures(request.scope) if sees_all else None
        text = await run_in_threadpool(_render, await scrapes, endpoint)
        return Response(text, media_type=_PROMETHEUS_TEXT)

    async def endpoint_figures(scope: Scope) -> Json:
        is_up = await probes.store.answer() is not None
        table = scope[CONNECTION].table
        return {
            "store_up": is_up,
            "is_draining": directory.is_draining,
            "connections": table.open,
            "max_connections": table.limit,
            "dropped": dict(table.dropped),
            "refused": logins.refused,
        }

    async def ready(request: Request) -> Response:
        status = "draining" if directory.is_draining else await _status(probes)
        # Every node would lose a tenant whose database is down, and a balancer would drop them all.
        code = 200 if status in ("ready", "degraded") else 503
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
