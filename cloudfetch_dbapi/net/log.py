"""The logger `cloudfetch.fetch`, and descriptions of errors that are safe to write to it.

An error's message can quote a value or a link, so only messages known to hold neither are logged.
"""

from __future__ import annotations

import logging
import traceback

from ..chunks.codec import DamagedChunk
from ..errors import Error

logger = logging.getLogger("cloudfetch.fetch")


def cause_of(error: BaseException) -> str:
    """Describe an error without any token, link or value."""
    if isinstance(error, DamagedChunk):
        # What follows in brackets is pyarrow's own message, which can quote a value.
        return "it is damaged: " + str(error).partition(" (")[0]
    if isinstance(error, Error) and error.sqlstate:
        return f"{type(error).__name__}, SQLSTATE {error.sqlstate}"
    return type(error).__name__


def log_failure(what: str, error: BaseException) -> None:
    """Log an error that will fail a fetch. An unexpected one is logged with its stack."""
    if isinstance(error, Error | DamagedChunk):
        logger.info("%s failed: %s", what, cause_of(error))
    else:
        stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        logger.error("%s failed: %s\n%s", what, cause_of(error), stack)
