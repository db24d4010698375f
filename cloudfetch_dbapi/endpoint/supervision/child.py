"""The program of a child process, which serves one group until its parent stops it or dies.

The parent's supervisor sends commands over one socket, and its HTTP server sends the API's calls
over another.
"""

from __future__ import annotations

import asyncio
import faulthandler
import logging
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from ..._util.workers import Workers
from .. import logs
from ..api.hosts import ApiRequest, EncodedReply, InProcessHost
from ..settings import Settings
from ..stores.protocol import Store
from ..tenancy.group import GroupConfig, Member, TenantGroup
from ..tenancy.tenant import Tenant
from .channel import Answerer
from .host import unavailable
from .process import FROZEN_AFTER, PARENTS_SIGNALS, Status

logger = logging.getLogger("cloudfetch.endpoint")

_ORPHAN_TIMEOUT = 3  # seconds in which to close the engine, once the parent has died


def main() -> NoReturn:
    """Serve on the sockets that `ChildProcess` has passed."""
    _prepare_process()
    if sys.platform == "win32":
        sockets = [socket.fromshare(bytes.fromhex(line)) for line in sys.stdin]
    else:
        sockets = [socket.socket(fileno=int(line)) for line in sys.stdin]
    for sock in sockets:  # or a program that the engine starts would hide this one's death
        sock.set_inheritable(False)
    asyncio.run(_Child().serve(*sockets))
    _exit()


class _Child:
    """The group of this process, and the answers to its parent."""

    def __init__(self) -> None:
        self._group: TenantGroup | None = None
        self._hosts: dict[Tenant, InProcessHost] = {}
        self._is_draining = False
        self._thread = Workers("group", 1)  # for the commands that block, which it keeps in order

    async def serve(self, commands: socket.socket, calls: socket.socket) -> None:
        parent = Answerer(self._obey)
        await parent.connect(commands)
        await Answerer(self._call).connect(calls)
        while not parent.closed.is_set():
            # With its parent dead and the GIL stuck in native code, nothing else could end it.
            if self._group:  # an open has no deadline, and may keep the GIL for long
                _die_in(2 * FROZEN_AFTER)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(parent.closed.wait(), FROZEN_AFTER / 3)
        _die_in(_ORPHAN_TIMEOUT)
        await self._blocking(self._stop)

    async def _call(self, message: tuple[str, bool, ApiRequest]) -> EncodedReply:
        name, read_only, request = message
        assert self._group is not None
        tenant, hosts = self._group.tenants.get(name), self._hosts
        # Around a reload, a token may have been checked for other rights than the tenant has here.
        if tenant is None or tenant.read_only != read_only or tenant not in hosts:
            return unavailable("the tenant is being changed")
        if request.handler == "open_session" and self._group.stuck_for():
            # The session would end with this process, so the client had better wait for the next.
            return unavailable("the tenant is about to restart, as a statement will not stop")
        return await hosts[tenant].call(request)

    async def _obey(self, message: tuple[Any, ...]) -> object:
        command, *arguments = message
        if command == "status":
            return self._status()
        jobs: dict[str, Callable[..., None]] = {
            "open": self._open,
            "update": self._update,
            "drain": self._drain,
            "stop": self._stop,
        }
        await self._blocking(jobs[command], *arguments)
        return None

    def _status(self) -> Status:
        if (group := self._group) is None:
            return Status()
        for tenant in group.tenants.values():
            tenant.note_server_alive()  # no lease can be renewed while the parent stalls
        return Status(group.is_busy, self._is_draining, group.running, group.stuck_for())

    def _blocking(self, job: Callable[..., None], *arguments: object) -> Awaitable[None]:
        return asyncio.wrap_future(self._thread.submit(job, *arguments))

    # These run on the group's thread.

    def _open(self, config: GroupConfig, store: Store, settings: Settings) -> None:
        logs.configure(settings, child=config.members[0].name)
        self._group = TenantGroup.open(config, store, settings)
        self._update(config.members)

    def _update(self, members: Sequence[Member]) -> None:
        assert self._group is not None
        self._group.update(members)
        if self._is_draining:
            self._group.drain()
        old, tenants = dict(self._hosts), self._group.tenants.values()
        self._hosts = {it: old.pop(it) if it in old else InProcessHost(it) for it in tenants}
        for host in old.values():
            host.close()

    def _drain(self) -> None:
        assert self._group is not None
        self._group.drain()
        self._is_draining = True

    def _stop(self) -> None:
        try:
            if self._group:
                self._group.close()
        except Exception:
            logger.exception("the engine did not close cleanly")
        _exit()


def _prepare_process() -> None:
    for number in PARENTS_SIGNALS:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass to the programs it starts
    if sys.platform == "win32":
        return
    import resource

    for number in PARENTS_SIGNALS:
        signal.siginterrupt(number, False)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file is slow, and holds the data
    with suppress(OSError):  # when memory runs out, Linux should kill a child before the parent
        score = Path("/proc/self/oom_score_adj")
        score.write_text(str(min(1000, int(score.read_text()) + 500)))


def _die_in(seconds: int) -> None:
    """Set the time at which this process ends, by a means that needs no GIL."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        signal.alarm(seconds)


def _exit() -> NoReturn:
    logs.flush()
    os._exit(0)  # a thread that is stuck in the engine could hang the interpreter's own exit
