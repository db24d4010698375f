"""Ending a request from another thread, even while it is blocked on a socket."""

from __future__ import annotations

import inspect
import socket
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

# A signal that lands on another thread, or just before a wait begins, does not end that wait.
SIGNAL_TICK = 0.5  # seconds after which a waiting caller wakes, and so sees a Ctrl-C


class Stopped(Exception):
    """The request was stopped on purpose."""


class Stop:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()

    def set(self) -> bool:
        """Stop the requests. Return whether any was on a socket, and so may still be reading."""
        with self._lock:
            self._event.set()
            for sock in self._sockets:
                with suppress(OSError):
                    # The plain method: a TLS socket's own would unwrap it under its reader.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
            return bool(self._sockets)

    def check(self) -> None:
        if self._event.is_set():
            raise Stopped from None

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.check()

    @contextmanager
    def watching(self, sock: socket.socket) -> Iterator[None]:
        with self._lock:
            self.check()
            self._sockets.add(sock)
        try:
            yield
        finally:
            with self._lock:
                self._sockets.remove(sock)
        self.check()


def raised_by_signal_handler(error: BaseException) -> bool:
    """Return whether an error came from a signal handler, and so must reach the program as it is.

    Its class does not tell: a handler may raise `TimeoutError`, just as a socket does. But a
    handler is the only function that is passed the frame which it interrupts.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, callee in pairwise(frames):
        names, star_args, _, values = inspect.getargvalues(callee)
        arguments = [*map(values.get, names), *values.get(star_args or "", ())]
        if any(argument is caller for argument in arguments):
            return True
    return False
