"""The heartbeat, which tells an endpoint that this process is alive.

It is a request that stays open, and not one that is repeated, because no thread of ours can run
while native code holds the GIL. The endpoint renews the lease for as long as the socket is open.
"""

from __future__ import annotations

import os
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ..._util.cancel import CancelToken
from ..._util.log import control_logger, error_summary
from ...errors import NOT_AUTHORIZED, Error
from ...net.retry import Transient
from .client import ApiClient

# The endpoint ends a request after an hour, and the GIL may be busy just then. So each request is
# replaced long before that, while it is still open.
_REQUEST_LIFE = 600.0
_SEND_WAIT = 2.0  # seconds for which a connect or a statement waits for the request to leave
_FIRST_PAUSE = 0.05


@dataclass(eq=False)
class _Holder:
    """The state of a thread that holds the request, and sends it again when it ends."""

    cancel: CancelToken = field(default_factory=CancelToken)
    has_tried: threading.Event = field(default_factory=threading.Event)
    has_failed: bool = False  # and has not sent the request again yet
    # By the wall clock, as the monotonic one stands still while a laptop sleeps.
    started_at: float = field(default_factory=lambda: time.time())
    heard_at: float = field(default_factory=lambda: time.time())


class Heartbeat:
    """The heartbeat of one lease on one node. It runs for as long as it has a connection.

    The request goes through the client of one of the connections, and so has its certificates and
    proxy. It keeps its token until that is refused: on this thread, a token function might fail,
    prompt the user, or give the token of another tenant.
    """

    def __init__(self, lease_id: str) -> None:
        self._path = f"/leases/{lease_id}"
        self._seconds = 0.0  # the lease's length, which a restart of the endpoint may change
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._clients: list[ApiClient] = []
        self._token: str | None = None
        self._current: _Holder | None = None
        self._holders: set[_Holder] = set()  # the current one, and any that it is to replace
        self._failures = 0
        self._releases: dict[str, None] = {}  # the paths still to delete, in order

    def add(self, api: ApiClient, seconds: float) -> None:
        """Add a connection whose lease lasts `seconds`, and return once the request has left."""
        with self._lock:
            self._seconds, self._token = seconds, api.last_token
            self._clients.append(api)
            holder = self._current
            if holder is None or self._is_broken(holder):
                holder = self._start()
        holder.has_tried.wait(_SEND_WAIT)

    def remove(self, api: ApiClient) -> None:
        """Remove a connection. With the last one, the request and its thread end."""
        with self._lock:
            with suppress(ValueError):
                self._clients.remove(api)
            if not self._clients:
                self._current = None
                self._stop_replaced()

    def check(self) -> None:
        """Send the request again now if it is broken, as a statement is about to depend on it."""
        holder = self._current
        if holder and self._is_broken(holder):
            with self._lock:
                is_due = abs(time.time() - holder.started_at) > self._interval
                if holder is not self._current or not is_due:
                    return
                holder = self._start()
            holder.has_tried.wait(_SEND_WAIT)

    def release_later(self, path: str) -> None:
        """Go on trying to delete something that this heartbeat would otherwise keep for ever."""
        self._releases[path] = None

    @property
    def _interval(self) -> float:
        """The seconds between the bytes that the endpoint sends."""
        return self._seconds / 12

    @property
    def _longest_silence(self) -> float:
        return max(1.0, self._seconds / 4)

    def _is_broken(self, holder: _Holder) -> bool:
        return holder.has_failed or abs(time.time() - holder.heard_at) > self._longest_silence

    def _start(self) -> _Holder:
        """Start a holder in place of the current one. The caller holds the lock."""
        holder = self._current = _Holder()
        self._holders.add(holder)
        name = "cloudfetch-heartbeat"
        try:
            threading.Thread(target=self._run, args=[holder], name=name, daemon=True).start()
        except RuntimeError:  # there is no room for a thread; statements still renew the lease
            self._holders.discard(holder)
            holder.has_failed = True
            holder.has_tried.set()
        return holder

    def _stop_replaced(self) -> None:
        with self._lock:
            for holder in self._holders - {self._current}:
                holder.cancel.set()

    # These run on a holder's thread.

    def _run(self, holder: _Holder) -> None:
        try:
            while api := self._client_for(holder):
                pause = self._hold(holder, api)
                self._send_releases(holder)
                holder.cancel.wait(pause if holder is self._current else 0)
        finally:
            holder.has_tried.set()
            self._holders.discard(holder)

    def _client_for(self, holder: _Holder) -> ApiClient | None:
        """Return the client of an open connection, or None if this holder's work is over."""
        if os.getpid() != self._pid:  # under gevent, a forked child inherits this thread
            return None
        with self._lock:
            return self._clients[-1].with_token(self._token) if holder is self._current else None

    def _hold(self, holder: _Holder, api: ApiClient) -> float:
        """Hold one request until it ends, and return the seconds to pause before the next."""
        began, is_refused = time.monotonic(), False
        on_sent, on_data = partial(self._on_sent, holder), partial(self._on_data, holder, began)
        try:
            api.hold(self._path, holder.cancel, self._longest_silence, on_sent, on_data)
        except (Transient, Error) as fault:
            is_refused = isinstance(fault, Error) and fault.sqlstate == NOT_AUTHORIZED
            if not (holder.cancel.is_set or self._failures):
                control_logger.info("the heartbeat to %s failed: %s", api.origin, _cause(fault))
        holder.has_failed = True
        holder.has_tried.set()
        has_lasted = time.monotonic() - began > self._interval
        self._failures = 0 if has_lasted or holder.cancel.is_set else min(self._failures + 1, 30)
        if is_refused:
            self._replace_token(holder)
        # Several tries fit in a lease. Each refused login is a line in the operator's log.
        longest = self._seconds / (2 if is_refused else 6)
        return min(longest, _FIRST_PAUSE * 2.0**self._failures) * random.uniform(0.5, 1)

    def _replace_token(self, holder: _Holder) -> None:
        """Ask a connection for a new token. They take turns, as some may have none."""
        with self._lock:
            if holder is not self._current:
                return
            api = self._clients.pop()
            self._clients.insert(0, api)
        with suppress(Transient, Error):
            self._token = api.replace_token(self._token, holder.cancel)

    def _on_sent(self, holder: _Holder) -> None:
        holder.has_failed, holder.heard_at = False, time.time()
        holder.has_tried.set()
        if holder is self._current:
            self._stop_replaced()

    def _on_data(self, holder: _Holder, began: float) -> None:
        holder.heard_at = time.time()
        self._send_releases(holder)
        if time.monotonic() - began > _REQUEST_LIFE and self._client_for(holder):
            with self._lock:
                if holder is self._current:
                    self._start()

    def _send_releases(self, holder: _Holder) -> None:
        for path in list(self._releases):
            api = self._client_for(holder)
            if api is None or not api.delete(path):
                return
            self._releases.pop(path, None)


def _cause(fault: Exception) -> str:
    # The server's own words follow the status, and can quote the request.
    return str(fault).partition(": ")[0] if isinstance(fault, Transient) else error_summary(fault)
