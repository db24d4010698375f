"""Logging the failures of a fetch."""

from __future__ import annotations

import traceback

from .._util.log import error_summary, fetch_logger
from ..chunks.codec import DamagedChunk
from ..errors import Error


def cause_of(error: BaseException) -> str:
    """Describe an error without any token, link or value."""
    if isinstance(error, DamagedChunk):
        # What follows in brackets is pyarrow's own message, which can quote a value.
        return "it is damaged: " + str(error).partition(" (")[0]
    return error_summary(error)


def log_failure(what: str, error: BaseException) -> None:
    """Log an error that will fail a fetch. An unexpected one is logged with its stack."""
    if isinstance(error, Error | DamagedChunk):
        fetch_logger.info("%s failed: %s", what, cause_of(error))
    else:
        stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        fetch_logger.error("%s failed: %s\n%s", what, cause_of(error), stack)
