"""Waiting a limited time for a call that may hang, such as a check of a server."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from ...errors import OperationalError

CHECK_TIME = 3.0  # seconds that `Engine.check` waits


class Probe:
    """A call that runs on a thread of its own. Whoever asks while it runs shares its outcome.

    So a call that hangs holds one thread and one connection, however often it is asked for.
    """

    def __init__(self, late: str) -> None:
        self._late = late  # what to say when the time is up
        self._lock = threading.Lock()
        self._outcome: Future[None] | None = None

    def run(self, call: Callable[[], None], seconds: float = CHECK_TIME) -> None:
        """Make the call, and raise its error, or one of our own if it takes too long."""
        with self._lock:
            if (outcome := self._outcome) is None:
                outcome = Future()
                threading.Thread(
                    target=self._call, args=(call, outcome), name="cloudfetch-probe", daemon=True
                ).start()
                self._outcome = outcome
        if not wait([outcome], seconds).done:
            raise OperationalError(f"{self._late} after {seconds:g} s", sqlstate="57P03")
        outcome.result()

    def _call(self, call: Callable[[], None], outcome: Future[None]) -> None:
        try:
            try:
                call()
            finally:
                with self._lock:
                    self._outcome = None
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
