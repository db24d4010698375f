"""The endpoint of a tenants file, whose groups each run in a supervised process."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from ..errors import Error
from .api.hosts import Directory
from .http.server import ListenAddress
from .service import Service
from .settings import Settings
from .supervision import ChildGroup, Supervisor
from .tenancy.config import ServeConfig
from .tenancy.machine import Machine, divided
from .tenancy.plan import GroupKey, Plan, make_plan, naming

logger = logging.getLogger("cloudfetch.endpoint")

_OPEN_WAIT = 10.0  # seconds for which a reload waits for new processes, and holds up the next


class SupervisedService(Service):
    """An endpoint that only routes calls, to tenants in processes of their own."""

    def __init__(
        self,
        config: ServeConfig,
        settings: Settings,
        address: ListenAddress,
        store_options: Mapping[str, str],
    ) -> None:
        super().__init__(settings)
        self._config, self._plan = config, make_plan(config)
        self._directory = Directory(config.operator_token)
        self._children: dict[GroupKey, ChildGroup] = {}  # replaced and never changed
        with ExitStack() as undo:
            undo.callback(self.close)
            self._open_store(config.store_url, store_options)
            # Once only: later, the tenants' own files would make the disks seem smaller.
            self._machine = Machine.measure(config, self._store)
            self._supervisor = Supervisor(self._store, settings)
            self._resources.callback(self._supervisor.close)
            for child in self._apply(self._plan):
                with naming(child.config, config):
                    child.wait_until_open()
            self._serve(self._directory, address)
            undo.pop_all()

    @property
    def is_busy(self) -> bool:
        return any(child.is_busy for child in self._children.values())

    def drain(self) -> None:
        super().drain()
        for child in self._children.values():
            child.drain()

    def reload_tenants(self) -> None:
        starting = self._apply(make_plan(self._config))
        deadline = time.monotonic() + _OPEN_WAIT
        for child in starting:
            try:
                child.wait_until_open(max(0, deadline - time.monotonic()))
            except Error as error:
                logger.error("tenant %s cannot be served: %s", child.config.name, error)

    def _apply(self, plan: Plan) -> list[ChildGroup]:
        """Stop, change and start processes to match a plan. Return those that are starting."""
        groups, old = divided(plan.groups, self._machine, self._config), self._children
        kept = {key: child for key, child in old.items() if _can_go_on(key, self._plan, plan)}
        leaving = [child for key, child in old.items() if key not in kept]
        new = {
            key: self._supervisor.start(groups[key], leaving) for key in groups if key not in kept
        }
        self._plan, self._children = plan, kept | new
        # All tokens change at once. A host refuses calls until its process has caught up.
        self._directory.replace(
            {
                plan.tokens[member.name]: self._children[key].host(member.name, member.read_only)
                for key, group in groups.items()
                for member in group.members
            }
        )
        if self._directory.is_draining:  # a stop has overtaken this reload
            self.drain()
        for child in leaving:
            logger.warning(
                "tenant %s was changed or removed, so its sessions end", child.config.name
            )
            child.stop()
        for key, child in kept.items():  # each keeps its shares of memory and spill
            child.update(replace(child.config, members=groups[key].members))
        for child in leaving:
            child.close()
        return list(new.values())


def _can_go_on(key: GroupKey, old: Plan, new: Plan) -> bool:
    """Tell whether a group's process suits the new plan, apart from its list of tenants."""
    before, after = old.groups[key], new.groups.get(key)
    return after is not None and replace(before, members=()) == replace(after, members=())
