"""The HTTP server: uvicorn, run on a background thread."""

from __future__ import annotations

import asyncio
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ...errors import InterfaceError
from ..settings import Settings

# The key, in a request's scope, of a function that sends part of a file as the response's body.
SEND_FILE = "cloudfetch.send_file"

_STOP_TIMEOUT = 2.0


@dataclass(frozen=True)
class ListenAddress:
    """The host and port to listen on, and the files for TLS."""

    host: str = "127.0.0.1"
    port: int = 0  # any free one
    tls_cert: str | None = None
    tls_key: str | None = None


class _Protocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, without its access log, and with `sendfile` unless it uses TLS."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # An access log would hold signatures. uvicorn's own switch silences the whole process.
        self.access_log = False

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        scope: Any = self.scope
        if self.scheme == "http" and scope["method"] == "GET":
            scope[SEND_FILE] = partial(_send_file, self.cycle)


async def _send_file(cycle: RequestResponseCycle, file: BinaryIO, start: int, size: int) -> None:
    """Have the kernel send a file's bytes, which saves copying them into Python and out again."""
    transport, sent = cycle.transport, 0
    if not transport.is_closing():
        with suppress(OSError):  # the client has gone
            sent = await asyncio.get_running_loop().sendfile(transport, file, start, size)
    if sent == size:
        cycle.expected_content_length -= sent
    else:
        cycle.disconnected = True
        transport.abort()


class HttpServer(uvicorn.Server):
    """A uvicorn server that listens from its construction until `close`.

    It may be embedded in a user's program, so it installs no signal handlers, leaves logging
    alone, and does not wake up while it is idle.
    """

    def __init__(self, app: ASGIApp, address: ListenAddress, settings: Settings) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            timeout_keep_alive=75,
            ssl_certfile=address.tls_cert,
            ssl_keyfile=address.tls_key,
        )
        super().__init__(config)
        self._listener = _listen(config, address)
        self.port: int = self._listener.getsockname()[1]
        self._running: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        self._thread = threading.Thread(target=self._run, name="cloudfetch-http", daemon=True)
        self._thread.start()
        self._running.result()

    def close(self) -> None:
        loop, stopping = self._running.result()
        loop.call_soon_threadsafe(stopping.set)
        self._thread.join(2 * _STOP_TIMEOUT)

    async def main_loop(self) -> None:
        stopping = asyncio.Event()
        self._running.set_result((asyncio.get_running_loop(), stopping))
        await stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        if tasks := self.server_state.tasks:
            await asyncio.wait(tasks, timeout=_STOP_TIMEOUT / 2)
        for connection in list(self.server_state.connections):
            # Not `abort`, which a `sendfile` under way would never notice.
            if sock := connection.transport.get_extra_info("socket"):
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
        if tasks:
            await asyncio.wait(tasks, timeout=_STOP_TIMEOUT / 2)
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    def _run(self) -> None:
        serving = self.serve([self._listener])
        try:
            asyncio.run(serving)
        except BaseException as error:
            if self._running.done():
                raise
            serving.close()  # it may never have begun, as under gevent with a loop running already
            self._listener.close()
            self._running.set_exception(error)


def _listen(config: uvicorn.Config, address: ListenAddress) -> socket.socket:
    try:
        config.load()
    except OSError as error:
        raise InterfaceError(f"cannot load the TLS certificate and key: {error}") from None
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except (OSError, OverflowError) as error:
        raise InterfaceError(f"cannot listen on {address.host}:{address.port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
