"""Turning a statement's cancel token into interrupts of the engine that runs it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ..._util.cancel import CancelToken


class Interrupter:
    """Interrupts one session's engine, but only inside the blocks that the session marks.

    Code outside those blocks, such as a COMMIT or a clean-up, always runs to its end. An engine
    drops an interrupt that comes just before its query starts, so `interrupt` is called every
    `interval` seconds until the block ends. It is called on a thread of its own, and must not
    raise.
    """

    def __init__(self, interrupt: Callable[[], None], interval: float) -> None:
        self._interrupt, self._interval = interrupt, interval
        self._armed_for: CancelToken | None = None  # the token of the block that is running
        self._lock = threading.Lock()  # held during an interrupt, so that none outlasts its block

    @contextmanager
    def interruptible(self, cancel: CancelToken) -> Iterator[None]:
        """Let `cancel` interrupt the block. If it is set already, raise its reason instead."""
        with self._lock:
            cancel.check()
            self._armed_for = cancel
        try:
            with cancel.calling(partial(self._start, cancel)):
                yield
        finally:
            self.disarm()

    def disarm(self) -> None:
        """Let the rest of the current block run to its end."""
        with self._lock:
            self._armed_for = None

    def _start(self, cancel: CancelToken) -> None:
        # Not on the thread that cancels, which may be the server's event loop.
        threading.Thread(
            target=self._repeat, args=(cancel,), name="cloudfetch-cancel", daemon=True
        ).start()

    def _repeat(self, cancel: CancelToken) -> None:
        while True:
            with self._lock:
                if self._armed_for is not cancel:
                    return
                self._interrupt()
            time.sleep(self._interval)
