"""The supervisor, which owns an endpoint's child processes."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import wait

from ..settings import Settings
from ..stores.protocol import Store
from ..tenancy.group import GroupConfig
from .cores import share, usable_cores
from .group import STOP_TIMEOUT, ChildGroup


class Supervisor:
    """The owner of the children. One thread watches them all, apart from the HTTP server's."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._cores = usable_cores()
        self._groups: list[ChildGroup] = []  # replaced and never changed, as the loop reads it
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="cloudfetch-supervisor", daemon=True
        )
        self._thread.start()

    def start(self, config: GroupConfig, after: Sequence[ChildGroup] = ()) -> ChildGroup:
        """Return a group at once. Its child starts when those that may hold its file have ended."""
        group = ChildGroup(
            config, self._store, self._settings, self._loop, self._share_cores, after
        )
        self._groups = [*(each for each in self._groups if not each.ended.done()), group]
        return group

    def close(self) -> None:
        """Stop all children at once, and kill those that take too long."""
        if self._loop.is_closed():
            return
        for group in self._groups:
            group.stop()
        wait([group.ended for group in self._groups], STOP_TIMEOUT + 2)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _share_cores(self) -> None:
        if self._cores:
            groups = self._groups
            shares = share(self._cores, [group.demand() for group in groups])
            for group, cores in zip(groups, shares, strict=True):
                group.use_cores(cores)
