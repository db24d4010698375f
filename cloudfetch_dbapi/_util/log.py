"""The driver's loggers, which docs/api.md lists, and a description of errors that is safe to log.

No record may hold a token, a link, a parameter's value or SQL text. An error's message can quote
any of them, so only messages that are known to hold none are logged.
"""

from __future__ import annotations

import logging

from ..errors import Error

logging.getLogger("cloudfetch").addHandler(logging.NullHandler())

statement_logger = logging.getLogger("cloudfetch.statement")
control_logger = logging.getLogger("cloudfetch.control")
login_logger = logging.getLogger("cloudfetch.login")
fetch_logger = logging.getLogger("cloudfetch.fetch")
load_logger = logging.getLogger("cloudfetch.load")


def error_summary(error: BaseException) -> str:
    """Describe an error by its class and SQLSTATE, without its message."""
    if isinstance(error, Error) and error.sqlstate:
        return f"{type(error).__name__}, SQLSTATE {error.sqlstate}"
    return type(error).__name__
