"""Letting an exception from a signal handler, such as Celery's time limit, reach the caller."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Error
from .cancel import raised_by_signal_handler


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
