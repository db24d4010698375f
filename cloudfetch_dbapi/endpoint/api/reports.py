"""The handlers behind /metrics and /ready. They have no route, so no client can call them."""

from __future__ import annotations

from ..statements.submission import Json
from .calls import ApiCall


async def report(call: ApiCall) -> Json:
    """Return a tenant's present counts and its running totals."""
    tenant = call.tenant
    stored = {"stored_bytes": tenant.storage.used_bytes(), "quota": tenant.storage.quota}
    return {**tenant.counts(), **tenant.account.totals(), **stored}


async def check_ready(call: ApiCall) -> Json:
    """Raise if the tenant's engine cannot serve."""
    await call.run_blocking(call.tenant.engine.check)
    return {}
