"""Leases, by which an endpoint frees what a dead client held.

A process's connections to one endpoint with one login share a lease, and so need only one
heartbeat to each node. As that keeps all their sessions and results alive, a release that gets
lost must be sent again.
"""

from __future__ import annotations

import os
import socket
import sys
import threading
import uuid
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from ..._util.cancel import CancelToken
from ..._util.lifetime import in_background
from ...options import Options, is_loopback
from .client import ApiClient, Json
from .heartbeat import Heartbeat


@dataclass
class _SharedLease:
    """A lease, from the first connect that names it until the last of its connections closes."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    users: set[Lease] = field(default_factory=set)
    heartbeats: dict[int | None, Heartbeat] = field(default_factory=dict)  # by node
    # Sessions that may have opened with no reply: the path of each, and the node to leave out.
    abandoned: deque[tuple[str, int | None]] = field(default_factory=lambda: deque(maxlen=256))


_lock = threading.RLock()
_shared: dict[Hashable, _SharedLease] = {}


class Lease:
    """One connection's part in its process's lease.

    Until `start` is called there is no heartbeat, as with an endpoint that has no leases.
    """

    def __init__(self, api: ApiClient) -> None:
        self.fields: Json = {}  # what tells the endpoint who the client is
        self._api = api
        self._key: Hashable = None
        self._shared = _SharedLease(id="")
        self._heartbeat: Heartbeat | None = None
        self._has_left = CancelToken()

    def join(self, options: Options) -> None:
        """Find the lease of this endpoint and login, or begin one."""
        # The token itself, as one function may give the tokens of several tenants.
        login = (options.client_id, options.client_secret) if options.client_id else None
        route = (options.proxy, options.ca_file, options.cert_file, options.key_file)
        self._key = (self._api.origin, login or self._api.token(), route)
        with _lock:
            self._shared = _shared.setdefault(self._key, _SharedLease())
            self._shared.users.add(self)
            is_first = len(self._shared.users) == 1
        if is_first and not is_loopback(options.host):
            # The heartbeat will take the socket that opens the session. With another opened beside
            # it, the first statement need not wait for a handshake.
            in_background(partial(self._api.open_spare_socket, self._has_left), "cloudfetch-socket")
        self.fields = {"lease_id": self._shared.id, "client": _describe_process()}

    def start(self, seconds: float) -> None:
        """Keep the lease alive on the connection's node, from now until `leave`."""
        shared, node = self._shared, self._api.node
        with _lock:
            if node not in shared.heartbeats:
                shared.heartbeats[node] = Heartbeat(shared.id)
                for path, spared in shared.abandoned:
                    if spared is None or spared != node:
                        shared.heartbeats[node].release_later(path)
            self._heartbeat = shared.heartbeats[node]
        self._heartbeat.add(self._api, seconds)

    def check(self) -> None:
        """Mend a broken heartbeat now, and not after its pause."""
        if self._heartbeat:
            self._heartbeat.check()

    def release(self, path: str) -> None:
        """Delete a session, a result or a load. If that fails, the heartbeat tries again."""
        is_answered = False
        try:
            is_answered = self._api.delete(path)
        finally:
            if self._heartbeat and not is_answered:
                self._heartbeat.release_later(path)

    def abandon(self, request_id: str, spared_node: int | None = None) -> None:
        """End any session that a connect with no reply has opened, on all nodes but one."""
        path = f"/sessions/{request_id}"
        with _lock:
            self._shared.abandoned.append((path, spared_node))
            for node, heartbeat in self._shared.heartbeats.items():
                if spared_node is None or spared_node != node:
                    heartbeat.release_later(path)

    def leave(self) -> None:
        """Give up this connection's part. A later first connection gets a new lease."""
        self._has_left.set()
        if self._heartbeat:
            self._heartbeat.remove(self._api)
        with _lock:
            self._shared.users.discard(self)
            if not self._shared.users and _shared.get(self._key) is self._shared:
                del _shared[self._key]


def _describe_process() -> str:
    """Return the program's name, its process id and its host, for `cloudfetch sessions`."""
    script = PurePath(next(iter(getattr(sys, "argv", ())), ""))
    program = script.parent.name if script.name == "__main__.py" else script.name
    if not program or program.startswith("-"):
        program = "python"
    text = f"{program[:48]} (pid {os.getpid()} on {socket.gethostname()[:48]})"
    return text.encode(errors="replace").decode()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _shared.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
