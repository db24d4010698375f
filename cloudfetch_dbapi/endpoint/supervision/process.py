"""One child process as its parent sees it, from its start to its death."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from .. import logs
from .channel import Caller

CANNOT_CONNECT_NOW = "57P03"  # the SQLSTATE of a call that is refused during a restart
FROZEN_AFTER = 15  # seconds without an answer
# A terminal or systemd may send these to every process. Only the parent acts on them.
PARENTS_SIGNALS = [n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_SECRET_VARIABLE = re.compile(r"CLOUDFETCH_\w*TOKEN")
# The path is replaced before any import, as `-c` puts the working folder on it.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.child import main; main()"


@dataclass(frozen=True)
class Status:
    """What a child says of itself when its parent asks."""

    is_busy: bool = False
    is_draining: bool = False
    running: int = 0  # statements
    stuck_for: float = 0


class ChildProcess:
    """A running child, and the two sockets to it.

    `commands` belongs to the supervisor's event loop, and `calls()` to the HTTP server's.
    """

    def __init__(self, name: str) -> None:
        self.commands = Caller()
        self.status = Status()
        self.memory, self.cpu_seconds = 0, 0.0
        self.cause: Future[str] = Future()  # of its death, as in "crashed with SIGSEGV"
        self.cause.set_running_or_notify_cancel()  # so that a waiter cannot cancel it
        self._expected_cause: str | None = None
        self._calls: asyncio.Task[Caller] | None = None
        with ExitStack() as theirs, ExitStack() as ours:
            pairs = [_socket_pair(ours, theirs) for _ in range(2)]
            self._popen = _spawn([sock for _, sock in pairs])
            ours.pop_all()
        self._command_socket, self._call_socket = (sock for sock, _ in pairs)
        self._socket_lock = threading.Lock()
        self.pid = self._popen.pid
        self._usage = psutil.Process(self.pid)
        self._relay = threading.Thread(
            target=logs.relay, args=(self._popen.stdout, name), name="cloudfetch-relay", daemon=True
        )
        self._relay.start()

    async def connect(self) -> None:
        await self.commands.connect(self._command_socket)

    async def calls(self) -> Caller:
        """Return the channel for the API's calls. The first caller's event loop becomes its own."""
        if self._calls is None:
            self._calls = asyncio.create_task(self._connect_calls())
        return self._calls.result() if self._calls.done() else await asyncio.shield(self._calls)

    def measure(self) -> None:
        """Update `memory` and `cpu_seconds`."""
        with suppress(psutil.Error):  # it has died
            self.memory = self._usage.memory_info().rss
            times = self._usage.cpu_times()
            self.cpu_seconds = times.user + times.system

    def expect_exit(self, cause: str) -> None:
        """Name the cause of the death that is to come. Clients are told the first one."""
        self._expected_cause = self._expected_cause or cause

    def kill(self, cause: str) -> None:
        self.expect_exit(cause)
        self._popen.kill()

    async def reap(self) -> str:
        """Wait until the process has gone, free what it held, and return the cause of its death."""
        deadline = time.monotonic() + 1
        while self._popen.poll() is None:
            if time.monotonic() > deadline:  # it has closed its socket, but lives on
                self._popen.kill()
            await asyncio.sleep(0.005)
        if sys.platform != "win32":
            with suppress(OSError):  # whatever it has started, such as Spark's JVM
                os.killpg(self.pid, signal.SIGKILL)
        self.commands.close()
        with self._socket_lock:
            self._call_socket.close()
        self.cause.set_result(self._expected_cause or _describe_exit(self._popen.returncode))
        for _ in range(100):  # its last lines belong before the news of its death
            if self._relay.is_alive():
                await asyncio.sleep(0.005)
        return self.cause.result()

    async def _connect_calls(self) -> Caller:
        channel = Caller()
        with self._socket_lock:  # the supervisor's thread closes it if it is never taken
            is_open = self._call_socket.fileno() >= 0
            sock = socket.socket(fileno=self._call_socket.detach()) if is_open else None
        if sock:
            await channel.connect(sock)
        else:
            channel.closed.set()
        return channel


def _socket_pair(ours: ExitStack, theirs: ExitStack) -> tuple[socket.socket, socket.socket]:
    first, second = socket.socketpair()
    return ours.enter_context(first), theirs.enter_context(second)


def _spawn(sockets: list[socket.socket]) -> subprocess.Popen[bytes]:
    """Start a fresh interpreter, and tell it on its standard input which sockets are its own."""
    env = {key: value for key, value in os.environ.items() if not _SECRET_VARIABLE.fullmatch(key)}
    options: dict[str, Any]
    if sys.platform == "win32":
        # There, a virtual environment's python.exe only launches another process.
        env["__PYVENV_LAUNCHER__"] = sys.executable
        options = {"executable": getattr(sys, "_base_executable", sys.executable)}
    else:
        # In a session of its own, it is also a group of its own to Linux's scheduler.
        options = {"pass_fds": [sock.fileno() for sock in sockets], "start_new_session": True}
    with _signals_blocked():
        popen = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *_import_path()],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **options,
        )
    if sys.platform == "win32":
        lines = [sock.share(popen.pid).hex() for sock in sockets]
    else:
        lines = [str(sock.fileno()) for sock in sockets]
    assert popen.stdin is not None
    with suppress(OSError), popen.stdin:  # it has died already
        popen.stdin.write("\n".join(lines).encode())
    return popen


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Block the parent's signals, which a new child then ignores from its first instruction."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, PARENTS_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _import_path() -> list[str]:
    """Return `sys.path` without the working folder, in which SQL may be allowed to write files."""
    home = Path(__file__).resolve().parents[3]  # of this package, which may be run from there
    paths = [Path(entry).resolve() for entry in sys.path]
    try:
        working = Path.cwd().resolve()
    except OSError:  # it has been deleted
        working = home
    return [str(path) for path in paths if path != working or path == home]


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"ended with exit code {code}"
    name = next((n.name for n in signal.Signals if n == -code), f"signal {-code}")
    if name == "SIGKILL":
        return "was killed with SIGKILL, perhaps as the machine ran out of memory"
    return "stopped answering" if name == "SIGALRM" else f"crashed with {name}"
