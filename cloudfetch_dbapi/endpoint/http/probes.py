"""Probes, which ask the tenants and the store how they are for /ready and /metrics."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import partial
from typing import Any

from ..._util.workers import Workers
from ...errors import Error, OperationalError
from ..api.hosts import ApiRequest, Directory, TenantHost
from ..logs import Event
from ..statements.submission import Json
from ..stores.protocol import Store

logger = logging.getLogger("cloudfetch.endpoint")

_DEADLINE = 3.0
_ENGINE_REUSE = 1.0
_STORE_REUSE = 5.0  # longer, as a cloud charges for each request


class Probe:
    """A question that all its callers share. It is never asked while it is still unanswered.

    An outcome is reused for `reuse` seconds. If it has `names`, a change of outcome is logged.
    """

    def __init__(
        self, ask: Callable[[], Coroutine[Any, Any, Json]], reuse: float, **names: str
    ) -> None:
        self._ask, self._reuse, self._names = ask, reuse, names
        self._task: asyncio.Task[Json | None] | None = None
        self._began_at = self._ended_at = 0.0
        self._is_failing = False

    async def answer(self) -> Json | None:
        """Return the answer, or None if the question failed or is past its deadline."""
        task, now = self._task, time.monotonic()
        if task is None or (task.done() and now >= self._ended_at + self._reuse):
            task = self._task = asyncio.create_task(self._attempt())
            self._began_at = now
        if not task.done() and (left := self._began_at + _DEADLINE - now) > 0:
            await asyncio.wait([task], timeout=left)
        if task.done():
            return task.result()
        self._note(f"there was no answer in {_DEADLINE:g} s")
        return None

    async def _attempt(self) -> Json | None:
        try:
            answer = await self._ask()
        except Error as error:
            self._note(str(error))
        except Exception as error:
            logger.exception("a check met a fault in the endpoint")
            self._note(type(error).__name__)
        else:
            self._note(None)
            return answer
        finally:
            self._ended_at = time.monotonic()
        return None

    def _note(self, failure: str | None) -> None:
        was_failing, self._is_failing = self._is_failing, failure is not None
        if not self._names or was_failing == self._is_failing:
            return
        if failure is None:
            logger.info(Event("check_passed", **self._names))
        else:
            logger.warning(Event("check_failed", **self._names, reason=failure))


class TenantProbes:
    """The probes of one tenant: whether its engine can serve, and its counts."""

    def __init__(self, host: TenantHost) -> None:
        self.host = host
        check = partial(_call, host, "check_ready")
        self.engine = Probe(check, _ENGINE_REUSE, check="engine", tenant=host.name)
        self.report = Probe(partial(_call, host, "report"), 0)


class Probes:
    """The probes of an endpoint, which follow its tenants through a reload."""

    def __init__(self, directory: Directory, store: Store) -> None:
        self._directory = directory
        self._tenants: list[TenantProbes] = []
        self.store = Probe(partial(_check_store, store), _STORE_REUSE, check="store")

    def tenants(self) -> list[TenantProbes]:
        known = {id(probes.host): probes for probes in self._tenants}
        self._tenants = [known.get(id(it)) or TenantProbes(it) for it in self._directory.hosts]
        return self._tenants


async def _call(host: TenantHost, handler: str) -> Json:
    reply = await host.call(ApiRequest(handler))
    body: Json = json.loads(reply.body)
    if reply.status != 200:
        raise OperationalError(body["message"])
    return body


async def _check_store(store: Store) -> Json:
    with closing(Workers("probe", 1)) as thread:
        await asyncio.wrap_future(thread.submit(store.check))
    return {}
