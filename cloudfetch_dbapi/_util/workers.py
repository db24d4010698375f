"""A thread pool that never holds up the interpreter's exit.

Python joins a `ThreadPoolExecutor` before it runs exit handlers, so a job that waits to be stopped
by such a handler would hang the process.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from .cancel import CancelToken

T = TypeVar("T")


def wait_until_done(job: Future[Any], cancel: CancelToken) -> None:
    """Wait for a job to end. Raise the token's reason as soon as it is set."""
    over = threading.Event()
    job.add_done_callback(lambda _: over.set())
    with cancel.calling(over.set):
        over.wait()
    cancel.check()


class Workers:
    """A pool of at most `limit` threads, which start when needed and take jobs in order."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = f"cloudfetch-{name}"
        self._limit = limit
        self._changed = threading.Condition()
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._closed = False

    def submit(self, job: Callable[..., T], *args: object) -> Future[T]:
        """Queue a job. Its outcome, or its exception, is only in the returned future."""
        future: Future[T] = Future()
        with self._changed:
            if self._closed:
                future.cancel()
                return future
            self._jobs.append((future, partial(job, *args)))
            self._changed.notify()
            if len(self._jobs) > self._idle and len(self._threads) < self._limit:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def close(self, wait: float = 0) -> None:
        """Take no more jobs, and wait up to `wait` seconds for those already taken."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        deadline = time.monotonic() + wait
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        # A frame of its own, so that an idle thread holds nothing of its last job.
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._closed)
            self._idle -= 1
            if not self._jobs:
                return False
            future, job = self._jobs.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
        return True
