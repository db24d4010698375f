"""Blocking calls for tasks, which may be cancelled at any `await`.

A thread cannot be cancelled. So the task leaves its call behind, and a second thread stops that
call, waits for it and undoes what it did. Neither needs the event loop, which may have closed.
"""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

from .._session import CANCEL_WAIT
from .._util.cancel import CancelToken, task_token
from .._util.lifetime import in_background
from ..errors import Error, InterfaceError

T = TypeVar("T")

_CLOSE_WAIT = 10.0  # seconds for which a commit, or a call that was left behind, may delay a close
_EXIT_WAIT = 5.0  # seconds for which the calls that were left behind may delay the program's exit

_left_behind: set[Future[None]] = set()  # the `settled` of each, until it is done
atexit.register(lambda: wait(list(_left_behind), _EXIT_WAIT))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_left_behind.clear)


class Call(Generic[T]):
    """One blocking call. `undo` is given its result if the task has been cancelled meanwhile."""

    def __init__(
        self,
        function: Callable[[], T],
        undo: Callable[[T], object] | None = None,
        *,
        delays_close: bool = False,
    ) -> None:
        self.token = CancelToken()  # stops the statements that the call runs
        self.settled = _signal()  # the call has ended, and has been undone if need be
        self.delays_close = delays_close  # as any call does once its task has been cancelled
        self._function, self._undo = function, undo
        self._ended = _signal()
        self._outcome: Future[T] = Future()

    async def run(self, *, grace: float = CANCEL_WAIT) -> T:
        """Make the call. If the task is cancelled, wait up to `grace` seconds for it to settle."""
        if not _start(self._work):
            self.settled.set_result(None)
            raise InterfaceError("cannot start a thread to talk to the server")
        try:
            await asyncio.wrap_future(self._ended)
        except BaseException as error:
            self.delays_close = True
            _left_behind.add(self.settled)
            self.settled.add_done_callback(_left_behind.discard)
            if not _start(self._abandon):
                self.settled.set_result(None)
            if grace and isinstance(error, asyncio.CancelledError):
                await _wait(self.settled, grace)
            raise
        self.settled.set_result(None)
        try:
            return self._outcome.result()
        finally:
            # An error's traceback leads back here, and the cycle would keep a connection open.
            del self._outcome, self._function, self._undo

    def _work(self) -> None:
        task_token.set(self.token)
        try:
            self._outcome.set_result(self._function())
        except BaseException as error:
            self._outcome.set_exception(error)
        self._ended.set_result(None)

    def _abandon(self) -> None:
        try:
            self.token.set()
            self._ended.result()
            if self._undo and not self._outcome.exception():
                with suppress(Error):  # there is nobody to tell
                    self._undo(self._outcome.result())
        finally:
            del self._outcome, self._function, self._undo
            self.settled.set_result(None)


class Turns:
    """A lock by which tasks take turns at an object. Those that wait for it hold no thread.

    A turn begins only when the call of the one before has settled.
    """

    def __init__(self) -> None:
        self.is_free = True  # nobody has the turn, and no call is left behind
        self._lock = asyncio.Lock()
        self._last: Call[Any] | None = None
        self._calls: set[Call[Any]] = set()

    async def __aenter__(self) -> None:
        await self._lock.acquire()
        self.is_free = False
        try:
            if self._last and not self._last.settled.done():
                await asyncio.wrap_future(self._last.settled)
        except BaseException:
            self._lock.release()
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        self.is_free = self._last is None or self._last.settled.done()
        self._lock.release()

    def hold_for(self, call: Call[Any]) -> None:
        """Keep the next turn from beginning until a call, which is about to run, has settled."""
        self._last = call

    @contextmanager
    def expecting(self, call: Call[Any]) -> Iterator[None]:
        """List a call for `canceller` while it waits for its turn, and while it runs."""
        self._calls.add(call)
        try:
            yield
        finally:
            self._calls.discard(call)

    def canceller(self, cancel: Callable[[], None]) -> Call[None]:
        """Return a call that stops the calls that are listed now, and then runs `cancel`."""
        tokens = [call.token for call in self._calls]

        def cancel_all() -> None:
            for token in tokens:
                token.set()
            cancel()

        return Call(cancel_all)

    def closer(self, close: Callable[[], None]) -> Call[None]:
        """Return a call that runs `close` after any commit or clean-up that is under way.

        It needs no turn, as it stops a running statement. But the next turn waits for it.
        """
        under_way = [self._last.settled] if self._last and self._last.delays_close else []

        def wait_and_close() -> None:
            wait(under_way, _CLOSE_WAIT)
            close()

        self._last = call = Call(wait_and_close, delays_close=True)
        return call


def _signal() -> Future[None]:
    """Return a future that a cancelled waiter cannot cancel."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


def _start(work: Callable[[], None]) -> bool:
    """Run `work` on a new thread, and return whether one could be started."""
    # Not a pool, whose size would limit the number of statements that can wait at once.
    return in_background(partial(copy_context().run, work), "cloudfetch-aio")


async def _wait(signal: Future[None], seconds: float) -> None:
    waiter = asyncio.wrap_future(signal)
    try:
        await asyncio.wait([waiter], timeout=seconds)
    finally:
        waiter.cancel()
