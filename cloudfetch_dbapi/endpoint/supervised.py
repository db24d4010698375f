"""The endpoint of a tenants file, whose groups each run in a supervised process."""

from __future__ import annotations

import logging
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
from .tenancy.group import GroupConfig
from .tenancy.machine import Machine, divided
from .tenancy.plan import GroupKey, Plan, make_plan, naming

logger = logging.getLogger("cloudfetch.endpoint")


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
        self._children: dict[GroupKey, ChildGroup] = {}
        self._running: dict[GroupKey, GroupConfig] = {}  # with their shares of the machine
        with ExitStack() as undo:
            undo.callback(self.close)
            self._open_store(config.store_url, store_options)
            # Once only: later, the tenants' own files would make the disks seem smaller.
            self._machine = Machine.measure(config, self._store)
            self._supervisor = Supervisor(self._store, settings)
            self._resources.callback(self._supervisor.close)
            for key in self._apply(self._plan):
                with naming(self._running[key], config):
                    self._children[key].wait_until_open()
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
        for key in self._apply(make_plan(self._config)):
            try:
                self._children[key].wait_until_open()
            except Error as error:
                logger.error("tenant %s cannot be served: %s", self._running[key].name, error)

    def _apply(self, plan: Plan) -> list[GroupKey]:
        """Stop, change and start processes to match a plan. Return the groups that are starting."""
        stale = [key for key in self._children if not _can_go_on(key, self._plan, plan)]
        leaving = [(self._children.pop(key), self._running.pop(key)) for key in stale]
        self._plan = plan
        self._publish()  # first, so that a token which was taken away stops working at once
        for child, group in leaving:
            logger.warning("tenant %s was changed or removed, so its sessions end", group.name)
            child.stop()
        for child, _ in leaving:
            child.close()
        starting = [key for key in plan.groups if key not in self._children]
        for key, group in divided(plan.groups, self._machine, self._config).items():
            if key in starting:
                self._running[key], self._children[key] = group, self._supervisor.start(group)
            else:  # its process keeps the shares of memory and spill that it started with
                self._running[key] = replace(self._running[key], members=group.members)
                self._children[key].update(self._running[key])
        self._publish()
        return starting

    def _publish(self) -> None:
        """Route each token whose tenant already runs where, and with the rights, that it should."""
        hosts = {}
        for key, child in self._children.items():
            running = {(member.name, member.read_only) for member in self._running[key].members}
            for member in self._plan.groups[key].members:
                if (member.name, member.read_only) in running:
                    hosts[self._plan.tokens[member.name]] = child.host(member.name)
        self._directory.replace(hosts)


def _can_go_on(key: GroupKey, old: Plan, new: Plan) -> bool:
    """Tell whether a group's process suits the new plan, apart from its list of tenants."""
    before, after = old.groups[key], new.groups.get(key)
    return after is not None and replace(before, members=()) == replace(after, members=())
