"""Ending work early: by a cancel token from another thread, by a deadline, or by a signal."""

from __future__ import annotations

import copy
import inspect
import math
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import pairwise

from ..errors import CANCELLED, OUTCOME_UNKNOWN, Error, InterfaceError, OperationalError

# A signal that lands on another thread, or just before a wait begins, does not end that wait.
SIGNAL_TICK = 0.5  # seconds after which a waiting caller wakes, and so sees a Ctrl-C


def cancelled_error(timeout: float | None = None) -> OperationalError:
    """Make the error of a statement that was cancelled, by the user or after `timeout` seconds."""
    cause = "" if timeout is None else f" after its timeout of {timeout:g} s"
    return OperationalError(f"the statement was cancelled{cause}", sqlstate=CANCELLED)


def closed_error() -> InterfaceError:
    """Make the error of a call whose cursor or connection was closed while it ran."""
    return InterfaceError("the cursor or its connection was closed")


class CancelToken:
    """A request to end some work, shared by the threads that do it and those that may cancel it.

    A token is set once, with a reason: the exception that the work then raises. With a `timeout`,
    it is also set when that many seconds have passed. No timer runs, so that happens when somebody
    next looks at the token or waits on it.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._reasons: list[Exception] = []  # the first counts; appending needs no lock
        self._lock = threading.RLock()  # for the sockets; a signal handler may reenter it
        self._callbacks: dict[object, Callable[[], object]] = {}
        self._sockets: set[socket.socket] = set()

    @property
    def reason(self) -> Exception | None:
        """The exception that `check` raises, or None while the token is not set."""
        if not self._reasons and self._timeout is not None and not self.remaining():
            self.set(cancelled_error(self._timeout))
        return self._reasons[0] if self._reasons else None

    @property
    def is_set(self) -> bool:
        """Whether the work is to end."""
        return self.reason is not None

    def set(self, reason: Exception | None = None) -> bool:
        """Cancel the work. The first reason stays, and the default is `cancelled_error()`.

        Return whether a socket was being watched, and so a thread may still be reading from it.
        """
        if not self._reasons:
            self._reasons.append(reason or cancelled_error())
        was_watching = bool(self._sockets) and self._shut_sockets()
        for key in list(self._callbacks):
            self._run_callback(key)
        return was_watching

    def check(self) -> None:
        """Raise the reason, if the token is set."""
        if (reason := self.reason) is not None:
            # A copy, because a traceback on the token would keep each caller's data alive.
            raise copy.copy(reason) from None

    def remaining(self, longest: float = math.inf) -> float:
        """Return the seconds until the deadline, but no more than `longest`."""
        return max(0, min(longest, self._deadline - time.monotonic()))

    def wait(self, seconds: float) -> bool:
        """Wait until the token is set, for up to `seconds`. Return whether it is."""
        woken = threading.Lock()
        woken.acquire()
        with self.calling(woken.release):
            woken.acquire(timeout=min(self.remaining(seconds), threading.TIMEOUT_MAX))
        return self.is_set

    def sleep(self, seconds: float) -> None:
        """Sleep, and raise the reason as soon as the token is set."""
        self.wait(seconds)
        self.check()

    def add_callback(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Have `callback` called once when the token is set, or now if it is set already.

        It runs on the thread that sets the token, and must not raise. Return a function that
        removes it; a call that has begun by then goes on.
        """
        key = object()
        self._callbacks[key] = callback
        if self.is_set:
            self._run_callback(key)
        return lambda: self._callbacks.pop(key, None)

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Add a callback for the length of a block."""
        remove = self.add_callback(callback)
        try:
            yield
        finally:
            remove()

    @contextmanager
    def child(self, timeout: float | None = None) -> Iterator[CancelToken]:
        """Yield a token that is set when this one is, and that can also be set alone."""
        child = CancelToken(timeout)
        if self._deadline < child._deadline:
            child._timeout, child._deadline = self._timeout, self._deadline
        with self.calling(lambda: child.set(self.reason)):
            yield child

    @contextmanager
    def watching(self, sock: socket.socket) -> Iterator[None]:
        """Shut a socket down if the token is set within the block, to wake a blocked thread."""
        self.check()
        try:
            with self._lock:
                self._sockets.add(sock)
            self.check()
            yield
        finally:
            with self._lock:
                self._sockets.discard(sock)
        self.check()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Raise the reason in place of a server's bare report that the statement was cancelled.

        An error for an unknown outcome is not replaced. If the timeout has passed, it says so too.
        """
        try:
            yield
        except OperationalError as error:
            if error.sqlstate == CANCELLED:
                self.check()
            elif error.sqlstate == OUTCOME_UNKNOWN and not self.remaining():
                error.args = (f"{error}; its timeout of {self._timeout:g} s had passed",)
            raise

    def _shut_sockets(self) -> bool:
        with self._lock:  # so that none has gone back to its pool, and to another request
            for sock in list(self._sockets):
                with suppress(OSError):
                    # The plain method: a TLS socket's own would unwrap it under its reader.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
            return bool(self._sockets)

    def _run_callback(self, key: object) -> None:
        if callback := self._callbacks.pop(key, None):  # one step, so only one thread gets it
            callback()


# The token of the task for which a thread makes a blocking call, if there is such a task.
task_token: ContextVar[CancelToken | None] = ContextVar("task_token", default=None)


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


def is_interruption(error: BaseException) -> bool:
    """Return whether a backend's call was ended by Ctrl-C or a signal handler."""
    return not isinstance(error, Error) or raised_by_signal_handler(error)


@contextmanager
def restoring_interruptions() -> Iterator[None]:
    """Raise a handler's own exception in place of the PEP 249 error that it was turned into.

    A handler can raise any class at any line, so code that translates `OSError` or `ValueError`
    catches its exception too.
    """
    being_handled = sys.exc_info()[1]  # by the caller, so it has arrived already
    try:
        yield
    except Error as error:
        cause = error.__context__
        while cause is not None and cause is not being_handled:
            if raised_by_signal_handler(cause):
                raise cause from None
            cause = cause.__context__
        raise
