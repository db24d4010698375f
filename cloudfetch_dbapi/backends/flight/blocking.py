"""Waking from gRPC calls, which neither Ctrl-C nor another thread can end by themselves."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from ..._util.cancel import SIGNAL_TICK, CancelToken
from ..._util.workers import Workers

T = TypeVar("T")

_ABORT_INTERVAL = 0.05


def call_cancellably(
    job: Callable[[], T],
    cancel: CancelToken,
    timeout: float | None = None,
    abort: Callable[[], None] | None = None,
) -> T:
    """Run `job` on another thread, and return its result or raise the reason of `cancel`.

    A job that takes longer than `timeout` sets the token. Without `abort`, it is left behind.
    """
    cancel.check()
    worker = Workers("flight", 1)
    outcome = worker.submit(job)
    worker.close()
    try:
        deadline = CancelToken(timeout)
        cancelled: Future[Any] = Future()
        with cancel.calling(lambda: cancelled.set_result(None)):
            either = [outcome, cancelled]
            while not wait(either, deadline.remaining(SIGNAL_TICK), FIRST_COMPLETED).done:
                if deadline.is_set:
                    cancel.set(deadline.reason)
    finally:
        while abort and not outcome.done():
            abort()  # repeatedly: one that comes before the call has begun does nothing
            wait([outcome], _ABORT_INTERVAL)
    # A write that finished in spite of the abort has succeeded, and is reported so.
    if not outcome.done() or outcome.exception():
        cancel.check()
    return outcome.result()
