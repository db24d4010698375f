"""The HTTP server, which accepts connections on a background thread."""

from __future__ import annotations

import asyncio
import errno
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from ...errors import InterfaceError
from ..settings import Settings
from . import limits
from .admission import ConnectionTable
from .connection import Connection
from .descriptors import connection_limit

_STOP_TIMEOUT = 1.0  # for each step of a stop
_BACKLOG = 2048
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


@dataclass(frozen=True)
class ListenAddress:
    """The host and port to listen on, and the files for TLS."""

    host: str = "127.0.0.1"
    port: int = 0  # any free one
    tls_cert: str | None = None
    tls_key: str | None = None


class HttpServer:
    """A server that listens from its construction until `close`.

    uvicorn speaks HTTP, but this class accepts the connections, as uvicorn would neither limit
    their number nor see one before its TLS handshake ends. It may be embedded in a user's program,
    so it installs no signal handlers, leaves logging alone, and sleeps while no client is there.
    """

    def __init__(self, app: ASGIApp, address: ListenAddress, settings: Settings) -> None:
        self._config = uvicorn.Config(
            app, http=Connection, ws="none", lifespan="off", interface="asgi3", log_config=None
        )
        self._config.load()
        self._address, self._tls = address, _load_certificate(address)
        self._state = ServerState()
        self._table = ConnectionTable(connection_limit(settings.max_connections))
        self._listener = _listen(address)
        self.port: int = self._listener.getsockname()[1]
        self._stopper: Future[Callable[[], object]] = Future()
        self._thread = threading.Thread(target=self._run, name="cloudfetch-http", daemon=True)
        self._thread.start()
        self._stopper.result()

    def reload_certificate(self) -> None:
        """Read the TLS files again, for new connections. If that fails, the old ones stay."""
        self._tls = _load_certificate(self._address, _refuse_passphrase)

    def close(self) -> None:
        """Give replies a second to finish, then cut them off. This returns within 4 seconds."""
        with suppress(RuntimeError):  # it has stopped already
            self._stopper.result()()
        self._thread.join(4 * _STOP_TIMEOUT)

    def _run(self) -> None:
        serving = self._serve()
        try:
            asyncio.run(serving)
        except BaseException as error:
            if self._stopper.done():
                raise
            serving.close()  # it may never have begun, as under gevent with a loop running already
            self._listener.close()
            self._stopper.set_exception(error)

    async def _serve(self) -> None:
        loop, accepting = asyncio.get_running_loop(), asyncio.create_task(self._accept())
        # A timer runs after the sockets' events of its turn. If the cancel came first, asyncio
        # would still accept a waiting client, and log an InvalidStateError.
        cancel = partial(loop.call_later, 0, accepting.cancel)
        self._stopper.set_result(partial(loop.call_soon_threadsafe, cancel))
        with self._listener, suppress(asyncio.CancelledError):
            await accepting
        for connection in list(self._state.connections):
            connection.shutdown()
        await self._wait_for_requests()
        for member in self._table:
            member.abort()
        await self._wait_for_requests()

    async def _wait_for_requests(self) -> None:
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=_STOP_TIMEOUT)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        opening: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly
        while True:
            try:
                sock, _ = await loop.sock_accept(self._listener)
            except OSError as error:
                if error.errno in _SHORTAGES:
                    self._table.warn(f"cannot accept a connection: {error.strerror}")
                    self._table.close_anonymous()
                await asyncio.sleep(0.01)
                continue
            try:
                await self._table.make_room()
            except asyncio.CancelledError:
                sock.close()
                raise
            connection = Connection(self._config, self._state, self._table, sock)
            self._table.add(connection)
            opening.add(task := loop.create_task(self._open(connection, sock)))
            task.add_done_callback(opening.discard)
            await asyncio.sleep(0)  # a flood of connections must not hold up requests

    async def _open(self, connection: Connection, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: connection, sock, ssl=self._tls)
        except OSError as error:  # the handshake failed
            error.__traceback__ = None  # a cycle, which holds the connection's TLS buffer
            connection.abort()


def _load_certificate(
    address: ListenAddress, passphrase: Callable[[], str] | None = None
) -> ssl.SSLContext | None:
    """Read the TLS files. By default, OpenSSL asks for a key's passphrase on the terminal."""
    if not (address.tls_cert or address.tls_key):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(address.tls_cert or "", address.tls_key, passphrase)
    except OSError as error:
        raise InterfaceError(f"cannot load the TLS certificate and key: {error}") from None
    return context


def _refuse_passphrase() -> NoReturn:
    raise OSError("the key has a passphrase, which only a restart can ask for")


def _listen(address: ListenAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    where = (address.host, address.port)
    try:
        listener = socket.create_server(where, family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise InterfaceError(f"cannot listen on {address.host}:{address.port}: {error}") from None
    listener.setblocking(False)
    # Connections inherit these options.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):
        listener.setsockopt(socket.IPPROTO_TCP, option, int(limits.SEND_TIME * 1000))
    return listener
