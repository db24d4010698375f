"""Raising an exception in the main thread from a real signal's handler."""

import signal
import threading
from contextlib import contextmanager

import pytest


class SoftLimit(Exception):
    """Like Celery's SoftTimeLimitExceeded."""


# TimeoutError is an OSError, and both it and ValueError are caught for other reasons.
EXCEPTIONS = [SoftLimit, TimeoutError, ValueError]


@contextmanager
def interrupted(kind, when):
    """Raise `kind` from a handler once `when()` holds, and require that very exception."""
    error, over, main = kind("time is up"), threading.Event(), threading.get_ident()

    def handler(number, frame):
        raise error

    def send():
        while not over.wait(0.02):
            if when():
                signal.pthread_kill(main, signal.SIGUSR1)
                return

    previous = signal.signal(signal.SIGUSR1, handler)
    sender = threading.Thread(target=send)
    try:
        with pytest.raises(kind) as caught:
            sender.start()
            yield
        assert caught.value is error
    finally:
        over.set()
        sender.join()
        signal.signal(signal.SIGUSR1, previous)
