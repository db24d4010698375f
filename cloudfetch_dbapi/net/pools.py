"""urllib3's connection pools, with what the driver adds to them.

Another thread can end a request at any stage, sockets that have been idle too long are not used
again, a forked child keeps no socket open, and urllib3 logs nothing about our requests, because it
would log whole presigned links.
"""

from __future__ import annotations

import logging
import os
import socket
import ssl
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import LocationValueError
from urllib3.util import wait_for_read
from urllib3.util.ssltransport import SSLTransport

from .._util.cancel import CancelToken, raised_by_signal_handler
from ..errors import InterfaceError
from .routes import Origin

_POOL_SIZE = 256  # idle sockets that are kept for each origin
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *[
        (socket.IPPROTO_TCP, getattr(socket, k), v)
        for k, v in _KEEPALIVE.items()
        if k in dir(socket)
    ],
]


@dataclass
class Exchange:
    """One request and its reply, as the pooled connection that carries them sees it."""

    cancel: CancelToken
    stale_before: float = 0  # a socket that was last used before this time is not used again
    on_sent: Callable[[], object] | None = None  # called once the whole request has left
    sent: bool = False  # whether any byte of the request may have left
    sent_whole: bool = False
    _watched: ExitStack = field(default_factory=ExitStack)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this the exchange of the calls to urllib3 within the block."""
        previous = _exchange.set(self)
        try:
            with self._watched:
                yield
        finally:
            _exchange.reset(previous)

    def watch(self, sock: socket.socket) -> None:
        """Let the cancel token shut a socket down, until the exchange ends."""
        self._watched.enter_context(self.cancel.watching(sock))


# urllib3 has no way to pass an argument of one request on to the connection.
_exchange: ContextVar[Exchange] = ContextVar("exchange")
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

for _name in ("connection", "connectionpool", "response"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda record: _exchange.get(None) is None)


class PooledConnection(HTTPConnection):
    """A connection that hands its socket to the cancel token of the exchange that uses it."""

    last_used = 0.0  # by the wall clock, as the monotonic one stands still while a laptop sleeps
    _unsent: list[bytes] | None = None  # the pieces of a request that leaves in one write

    @property
    def is_connected(self) -> bool:
        return self.last_used > _exchange.get().stale_before and super().is_connected

    def connect(self) -> None:
        with ExitStack() as self._while_connecting:
            super().connect()
        sock: Any = self.sock
        _sockets.add(sock.socket if isinstance(sock, SSLTransport) else sock)

    def request(self, method: str, url: str, body: Any = None, *args: Any, **kwargs: Any) -> None:
        if self.sock is None:
            self.connect()
        sock: Any = self.sock
        exchange = _exchange.get()
        exchange.watch(sock.socket if isinstance(sock, SSLTransport) else sock)
        exchange.sent = True
        # Headers and a small body go together, or the server would wake up for each.
        self._unsent = [] if isinstance(body, bytes) else None
        try:
            super().request(method, url, body, *args, **kwargs)
            if self._unsent:
                super().send(b"".join(self._unsent))
            exchange.sent_whole = True
            if exchange.on_sent:
                exchange.on_sent()
        except OSError as error:
            # A store may refuse an upload without reading it. Its reply then says why.
            if raised_by_signal_handler(error) or not wait_for_read(sock, timeout=0):
                raise
        finally:
            self._unsent = None

    def send(self, data: Any) -> None:
        if self._unsent is None:
            super().send(data)
        else:
            self._unsent.append(data)

    def _new_conn(self) -> socket.socket:
        is_socks = hasattr(self, "_socks_options")
        sock = super()._new_conn() if is_socks else self._connect_socket()
        # A copy, because TLS takes the original's descriptor before the handshake begins.
        copy = self._while_connecting.enter_context(sock.dup())
        self._while_connecting.enter_context(_exchange.get().cancel.watching(copy))
        return sock

    def _connect_socket(self) -> socket.socket:
        """Connect as urllib3 does, but so that a cancel can end the wait for a silent host."""
        addresses = socket.getaddrinfo(self._dns_host, self.port, type=socket.SOCK_STREAM)
        for tried, (family, kind, protocol, _, address) in enumerate(addresses, 1):
            try:
                with ExitStack() as on_failure:
                    sock = on_failure.enter_context(socket.socket(family, kind, protocol))
                    for option in _SOCKET_OPTIONS:
                        sock.setsockopt(*option)
                    sock.settimeout(self.timeout)
                    with _exchange.get().cancel.watching(sock):
                        sock.connect(address)
                    on_failure.pop_all()
                return sock
            except OSError as error:
                if tried == len(addresses) or raised_by_signal_handler(error):
                    raise
        raise OSError("the host has no address")


def open_pool(
    origin: Origin, proxy: str | None, tls: Callable[[], ssl.SSLContext]
) -> urllib3.HTTPConnectionPool:
    """Return a new pool for an origin. `tls` is called only if it is needed, as it is slow."""
    settings: dict[str, Any] = {"socket_options": _SOCKET_OPTIONS}
    if origin.scheme == "https":
        settings["ssl_context"] = tls()
    if proxy and proxy.lower().startswith("https:"):
        settings["proxy_ssl_context"] = settings["ssl_context"] = tls()
    manager = _proxy_manager(proxy, settings) if proxy else urllib3.PoolManager(**settings)
    size = {"maxsize": _POOL_SIZE}
    pool = manager.connection_from_host(origin.host, origin.port, origin.scheme, size)
    pool.ConnectionCls = _pooled(pool.ConnectionCls)
    return pool


def _proxy_manager(proxy: str, settings: dict[str, Any]) -> urllib3.PoolManager:
    import requests  # slow to import

    try:
        adapter = requests.adapters.HTTPAdapter()
        manager: urllib3.PoolManager = adapter.proxy_manager_for(proxy, **settings)
        if urllib3.util.parse_url(proxy).host:
            return manager
    except requests.exceptions.InvalidSchema:
        raise InterfaceError("a SOCKS proxy needs PySocks: pip install PySocks") from None
    except (LocationValueError, ValueError):  # these quote the URL, with its password
        pass
    raise InterfaceError(
        "the proxy must have the form http://[user:password@]host:port, or https:// or socks5://"
    )


@cache
def _pooled(kind: type[HTTPConnection | HTTPSConnection]) -> Any:
    """Return urllib3's class for plain, TLS or SOCKS connections with our additions."""
    if kind is HTTPConnection:
        return PooledConnection
    return type(kind.__name__, (PooledConnection, kind), {})


def _drop_sockets_after_fork() -> None:
    """Let go of the parent's sockets, or a heartbeat would seem to go on after the parent's death.

    Each descriptor becomes that of a dead socket, since the object that owns it will close it.
    """
    if descriptors := [sock.fileno() for sock in _sockets if sock.fileno() >= 0]:
        with suppress(OSError), socket.socket() as dead:
            for descriptor in descriptors:
                os.dup2(dead.fileno(), descriptor, inheritable=False)
    _sockets.clear()  # a daemon may close these descriptors, use their numbers, and fork again


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_sockets_after_fork)
