"""A group: one engine and the tenants on it, which share a process."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ...errors import Error
from ..engines.protocol import Engine, EngineConfig
from ..engines.registry import open_engine
from ..settings import Limits, Settings
from ..stores.protocol import Store
from .tenant import Tenant, TenantSpec

logger = logging.getLogger("cloudfetch.endpoint")

_CLOSE_TIMEOUT = 10.0  # seconds for the statements of all tenants to stop


@dataclass(frozen=True)
class Member:
    """A tenant of a group, without its token, which only the HTTP server needs."""

    name: str
    limits: Limits
    read_only: bool = False  # though the database is open for writing

    def spec(self, engine: Engine, token: str | None = None) -> TenantSpec:
        return TenantSpec(self.name, engine, token, self.limits, read_only=self.read_only)


@dataclass(frozen=True)
class GroupConfig:
    """All that a process needs to open a group, as plain data."""

    engine: str
    engine_config: EngineConfig
    members: Sequence[Member]
    max_memory: int | None = None  # resident bytes of the whole process
    max_threads: int | None = None  # the cores that the process may use

    @property
    def name(self) -> str:
        """The tenants' names, for messages."""
        return ", ".join(member.name for member in self.members)


class TenantGroup:
    """The running tenants of one engine. It owns the engine, and closes it even if it cannot start.

    One background thread enforces deadlines. Another sweeps, which can wait long for the store.
    """

    def __init__(self, specs: Sequence[TenantSpec], store: Store, settings: Settings) -> None:
        self._engine, self._store, self._settings = specs[0].engine, store, settings
        self._stopping = threading.Event()
        self.tenants: dict[str, Tenant] = {}  # replaced and never changed, as threads read it
        self._removed: list[Tenant] = []  # whose statements may not have stopped
        with ExitStack() as resources:
            resources.callback(self._close_engine)
            resources.callback(self._close_tenants)
            self.tenants = {spec.name: Tenant(spec, store, settings) for spec in specs}
            sweeps = min(60, settings.result_life / 4, settings.session_idle / 4)
            checks = min(1, settings.lease / 20, sweeps)
            resources.callback(self._repeat("sweep", Tenant.sweep, sweeps).join, 5)
            resources.callback(self._repeat("deadlines", Tenant.check_deadlines, checks).join, 5)
            resources.callback(self._stopping.set)
            self._resources = resources.pop_all()

    @classmethod
    def open(cls, config: GroupConfig, store: Store, settings: Settings) -> TenantGroup:
        """Open the engine, and start the tenants on it."""
        engine = open_engine(config.engine, config.engine_config)
        return cls([member.spec(engine) for member in config.members], store, settings)

    @property
    def is_busy(self) -> bool:
        """Whether a stop would cut off a statement, a read or a transaction."""
        return any(tenant.is_busy for tenant in self.tenants.values())

    @property
    def running(self) -> int:
        """The number of statements that are running."""
        return sum(tenant.counts()["running"] for tenant in self.tenants.values())

    def stuck_for(self) -> float:
        """Return the seconds for which a cancelled statement has failed to stop, or 0."""
        tenants = [*self.tenants.values(), *self._removed]
        return max((tenant.stuck_for() for tenant in tenants), default=0)

    def update(self, members: Sequence[Member]) -> None:
        """Add and remove tenants, and change their limits. One whose rights change starts anew."""
        wanted, old = {member.name: member for member in members}, self.tenants
        self.tenants = kept = {
            name: tenant
            for name, tenant in old.items()
            if name in wanted and wanted[name].read_only == tenant.read_only
        }
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        for name, tenant in old.items():
            if name in kept:
                tenant.set_limits(wanted[name].limits)
            else:
                tenant.close(deadline)
                self._removed = [each for each in (*self._removed, tenant) if each.stuck_for()]
        self.tenants = {
            name: kept.get(name) or Tenant(member.spec(self._engine), self._store, self._settings)
            for name, member in wanted.items()
        }

    def drain(self) -> None:
        """Refuse new work, and let what has begun go on."""
        for tenant in self.tenants.values():
            tenant.drain()

    def close(self) -> None:
        """Cancel what runs, roll back, and delete every result that is not kept."""
        self._resources.close()

    def _close_tenants(self) -> None:
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        for tenant in self.tenants.values():
            tenant.close(deadline)

    def _close_engine(self) -> None:
        if not self.stuck_for():  # or it would wait for that statement for ever
            self._engine.close()

    def _repeat(self, name: str, job: Callable[[Tenant], None], every: float) -> threading.Thread:
        def run() -> None:
            while not self._stopping.is_set():
                for tenant in self.tenants.values():
                    try:
                        job(tenant)
                    except Error as error:
                        logger.warning("%s", error)
                    except Exception:
                        logger.exception("the %s thread met a fault in the endpoint", name)
                self._stopping.wait(every)

        thread = threading.Thread(target=run, name=f"cloudfetch-{name}", daemon=True)
        thread.start()
        return thread
