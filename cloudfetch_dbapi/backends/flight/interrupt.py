"""Waking from gRPC calls, which neither Ctrl-C nor another thread can end by themselves."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

from ..._util.cancel import SIGNAL_TICK, CancelToken
from ..._util.workers import Workers
from ...errors import CANCELLED, Error, OperationalError

T = TypeVar("T")

_ABORT_INTERVAL = 0.05


def cancelled() -> Error:
    return OperationalError("the statement was cancelled", sqlstate=CANCELLED)


class Interrupt(CancelToken):
    """Fires once, from any thread, or when one call takes longer than `timeout`."""

    def __init__(self, timeout: float | None) -> None:
        super().__init__()
        self.timeout = timeout
        self._fired: Future[Error] = Future()

    def fire(self, reason: Error) -> None:
        with suppress(InvalidStateError):
            self._fired.set_result(reason)
        self.set()

    def check(self) -> None:
        if self._fired.done():
            raise self._fired.result() from None

    def call(self, job: Callable[[], T], abort: Callable[[], None] | None = None) -> T:
        """Return what `job` does, or raise the reason. Without `abort`, the job is left behind."""
        self.check()
        worker = Workers("flight", 1)
        outcome = worker.submit(job)
        worker.close()
        try:
            if not self._wait_for(outcome):
                message = f"the statement was cancelled after its timeout of {self.timeout:g} s"
                self.fire(OperationalError(message, sqlstate=CANCELLED))
        finally:
            while abort and not outcome.done():
                abort()  # repeatedly: one that comes before the call has begun does nothing
                wait([outcome], _ABORT_INTERVAL)
        # A write that finished in spite of the abort has succeeded, and is reported so.
        if not outcome.done() or outcome.exception():
            self.check()
        return outcome.result()

    def _wait_for(self, outcome: Future[Any]) -> bool:
        deadline = time.monotonic() + (self.timeout or math.inf)
        while (left := deadline - time.monotonic()) > 0:
            if wait([outcome, self._fired], min(left, SIGNAL_TICK), FIRST_COMPLETED).done:
                return True
        return False
