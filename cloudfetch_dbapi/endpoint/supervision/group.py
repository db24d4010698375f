"""A group in a child process, which is started again whenever it dies."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from ...errors import Error, OperationalError
from ...sql import FLAVOURS, GENERIC
from ..api.hosts import ProcessReport
from ..logs import Event
from ..settings import Settings
from ..stores.protocol import Store
from ..tenancy.group import GroupConfig
from .channel import ChannelClosed
from .cores import Demand, confine
from .host import ChildHost
from .losses import Ledger
from .process import ChildProcess
from .watch import refresh_status, watch_memory, watch_status

logger = logging.getLogger("cloudfetch.endpoint")

STOP_TIMEOUT = 8.0  # seconds in which a child must close, before it is killed

_UPDATE_TIMEOUT = 15.0
_ACTIVE_FOR = 2.0  # seconds after a call
_STABLE_AFTER = 10.0  # seconds of service, after which a death is not one of a series
_RESTART_DELAYS = (0, 0, 0.5, 1, 2, 4)  # by the number of deaths in a series


class ChildGroup:
    """A `TenantGroup` in a supervised child.

    Its coroutines run on the supervisor's `loop`, apart from `successor`. Its other methods are
    for any other thread. `on_demand` is called on that loop when the cores need sharing anew.
    """

    def __init__(
        self,
        config: GroupConfig,
        store: Store,
        settings: Settings,
        loop: asyncio.AbstractEventLoop,
        on_demand: Callable[[], None],
        after: Sequence[ChildGroup],
    ) -> None:
        self.config = config
        self._store, self._settings = store, settings
        self._loop, self._on_demand = loop, on_demand
        # By tenant. They pass to a group that replaces this one, which must tell of the losses too.
        self._ledgers: dict[str, Ledger] = {}
        for group in after:
            self._ledgers |= group._ledgers_for(config)
        self._process: ChildProcess | None = None  # from its start, so it may not be open yet
        self._serving: ChildProcess | None = None
        self._opened: Future[None] = Future()  # for the first time
        self._open_error: Error | None = None
        self._stopping = asyncio.Event()
        self._is_draining = False
        self._restarts = 0
        self._last_cause: str | None = None
        self._earlier_cpu = 0.0
        self._used_at = -_ACTIVE_FOR
        self._cores: frozenset[int] | None = None
        self.ended: Future[None] = self._schedule(self._supervise([each.ended for each in after]))

    def wait_until_open(self, seconds: float | None = None) -> None:
        """Wait for the first child. If it cannot open, raise why; more are tried until `close`."""
        if not wait([self._opened], seconds).done:
            raise OperationalError("its process is still starting")
        self._opened.result()

    def host(self, name: str, read_only: bool = False) -> ChildHost:
        """Return a host of a tenant with these rights, which serves through restarts."""
        ledger = Ledger(FLAVOURS.get(self.config.engine, GENERIC))
        return ChildHost(name, read_only, self, self._ledgers.setdefault(name, ledger))

    def update(self, config: GroupConfig) -> None:
        """Change the tenants and the limits. The engine's own settings apply from a restart."""
        self.config, self._ledgers = config, self._ledgers_for(config)
        wait([self._schedule(self._tell("update", config.members))], _UPDATE_TIMEOUT)

    def drain(self) -> None:
        """Refuse new work, and let what has begun go on."""
        self._is_draining = True
        self._schedule(self._tell("drain"))

    @property
    def is_busy(self) -> bool:
        """Whether a stop would cut something off, as of the child's latest status."""
        if (process := self.current()) is None:
            return False
        return process.status.is_busy or self._is_draining != process.status.is_draining

    def stop(self) -> None:
        """Begin to close, and return at once."""
        if not self.ended.done():
            self._loop.call_soon_threadsafe(self._stopping.set)

    def close(self) -> None:
        """Stop the child, and kill it if that takes too long."""
        self.stop()
        wait([self.ended], STOP_TIMEOUT + 2)

    # What hosts need.

    def current(self) -> ChildProcess | None:
        return self._serving

    async def successor(self, seconds: float) -> ChildProcess | None:
        deadline = time.monotonic() + seconds
        while not (self._serving or self._stopping.is_set()) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return self.current()

    def note_use(self) -> None:
        was_used, self._used_at = self._is_used(), time.monotonic()
        if not was_used:
            with suppress(RuntimeError):  # the supervisor has closed
                self._loop.call_soon_threadsafe(self._on_demand)

    def outage(self) -> str:
        if self._stopping.is_set():
            return "the tenant is stopping"
        if self._last_cause is None:
            return "the tenant is starting"
        return f"the tenant is restarting, as its process {self._last_cause}"

    def report(self) -> ProcessReport:
        if process := self._process:
            process.measure()  # the watch's figure can be a second old, and from before it opened
        return ProcessReport(
            is_up=self.current() is not None,
            restarts=self._restarts,
            last_cause=self._last_cause,
            memory=process.memory if process else 0,
            max_memory=self.config.max_memory,
            cpu_seconds=self._earlier_cpu + (process.cpu_seconds if process else 0),
        )

    # What the supervisor needs, on its loop.

    def demand(self) -> Demand:
        running = self._process.status.running if self._process else 0
        return Demand(running, bool(running) or self._is_used(), self.config.max_threads)

    def use_cores(self, cores: frozenset[int]) -> None:
        if self._process and cores != self._cores:
            self._cores = cores
            confine(self._process.pid, cores)

    def _ledgers_for(self, config: GroupConfig) -> dict[str, Ledger]:
        names = {member.name for member in config.members}
        return {name: ledger for name, ledger in self._ledgers.items() if name in names}

    def _is_used(self) -> bool:
        return time.monotonic() < self._used_at + _ACTIVE_FOR

    def _schedule(self, job: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(job, self._loop)

    async def _tell(self, *command: object) -> None:
        """Give a command to the serving child. One that opens later catches up by itself."""
        if process := self.current():
            with suppress(ChannelClosed):
                await process.commands.call(command)
                await refresh_status(process)
                self._on_demand()

    async def _supervise(self, after: Sequence[Future[None]]) -> None:
        deaths = 0
        try:
            if after:
                await asyncio.wait(map(asyncio.wrap_future, after), timeout=STOP_TIMEOUT + 2)
            while not self._stopping.is_set():
                began = time.monotonic()
                cause = await self._run_child()
                if self._stopping.is_set():
                    return
                self._restarts, self._last_cause = self._restarts + 1, cause
                reason = f"its process {cause}"
                deaths = 0 if time.monotonic() - began > _STABLE_AFTER else deaths
                if self._opened.done():
                    logger.warning(Event("tenant_down", tenant=self.config.name, reason=reason))
                else:  # whoever waits for it reports this, and will probably close it
                    self._opened.set_exception(self._open_error or OperationalError(reason))
                    deaths = len(_RESTART_DELAYS)
                delay = _RESTART_DELAYS[min(deaths, len(_RESTART_DELAYS) - 1)]
                deaths += 1
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), delay)
        except Exception:
            logger.exception("the supervisor met a fault in the endpoint")
        finally:
            self._stopping.set()
            if not self._opened.done():
                self._opened.set_exception(OperationalError("it was stopped before it opened"))

    async def _run_child(self) -> str:
        """Start a child, and return the cause of its death."""
        try:
            self._process = process = ChildProcess(self.config.members[0].name)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        tasks: list[asyncio.Future[Any]] = []
        try:
            await process.connect()
            self._share_cores_anew()
            jobs = [
                self._serve(process),
                self._stop_on_request(process),
                watch_memory(process, lambda: self.config.max_memory),
            ]
            tasks = [asyncio.ensure_future(_guarded(job, process)) for job in jobs]
            await process.commands.closed.wait()
        finally:
            self._serving = None
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            cause = await process.reap()
            self._process, self._earlier_cpu = None, self._earlier_cpu + process.cpu_seconds
            self._on_demand()
        return cause

    async def _serve(self, process: ChildProcess) -> None:
        """Open a child and watch it. An open has no deadline, as a recovery can take long."""
        call, config = process.commands.call, self.config
        try:
            await call(("open", config, self._store, self._settings))
            is_draining = False
            while config is not self.config or is_draining != self._is_draining:
                config, is_draining = self.config, self._is_draining
                await call(("update", config.members))
                if is_draining:
                    await call(("drain",))
        except ChannelClosed:
            return
        except Error as error:
            self._open_error = error
            process.kill(f"could not open its engine: {error}")
            return
        self._share_cores_anew()  # the engine may have set its threads' affinity
        self._serving = process
        logger.info(Event("tenant_up", tenant=config.name, pid=process.pid))
        if not self._opened.done():
            self._opened.set_result(None)
        await watch_status(process, self._settings.lease, self._is_used, self._on_demand)

    async def _stop_on_request(self, process: ChildProcess) -> None:
        await self._stopping.wait()
        process.expect_exit("was stopped by the endpoint")
        try:
            await asyncio.wait_for(process.commands.call(("stop",)), STOP_TIMEOUT)
        except ChannelClosed:  # it exits in place of an answer
            return
        except asyncio.TimeoutError:
            reason = f"its process was killed, as it did not stop within {STOP_TIMEOUT:g} s"
            logger.warning(Event("tenant_down", tenant=self.config.name, reason=reason))
            process.kill(reason)

    def _share_cores_anew(self) -> None:
        self._cores = None
        self._on_demand()


async def _guarded(job: Coroutine[Any, Any, None], process: ChildProcess) -> None:
    """Run a job that looks after a child. If it fails, the child must not go on unwatched."""
    try:
        await job
    except Exception:
        logger.exception("the supervisor met a fault in the endpoint")
        process.kill("was stopped by a fault in the endpoint")
