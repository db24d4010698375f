"""Bearer tokens that come from a function, as in `connect(url, token=function)`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ..errors import NOT_AUTHORIZED, OperationalError
from .log import login_logger

# A function may be slow, as when it runs a cloud's command line, so not every request calls it.
_REUSE_SECONDS = 60.0


class LoginError(OperationalError):
    """An error for a login that gave no token. Its message is known to hold no secret."""

    def __init__(self, message: str) -> None:
        super().__init__(message, sqlstate=NOT_AUTHORIZED)


class TokenCache:
    """The last token that a function gave. Threads share it, and one at a time calls for more."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._token: str | None = None
        self._fetched_at = 0.0

    def get(self) -> str:
        """Return a token, and call the function if there is none or it is a minute old."""
        with self._lock:
            # The wall clock, as the monotonic one stands still while a laptop sleeps.
            if self._token is None or abs(time.time() - self._fetched_at) >= _REUSE_SECONDS:
                began = time.monotonic()
                self._token = call_for_token(self._function)
                self._fetched_at = time.time()
                login_logger.info("the token function took %.3f s", time.monotonic() - began)
            return self._token

    def discard(self, token: str | None) -> None:
        """Forget a token that the server refused, unless another thread has replaced it."""
        with self._lock:
            if self._token == token:
                self._token = None


def call_for_token(function: Callable[[], object]) -> str:
    """Return the token that `function` gives, or raise `OperationalError`."""
    try:
        token = function()
    except LoginError:
        raise
    except Exception as error:
        raise LoginError(
            f"the token function raised {type(error).__name__}; its message may hold a secret, "
            "so call the function yourself to read it"
        ) from None
    if not isinstance(token, str):
        raise LoginError(f"the token function returned {type(token).__name__}, not a str")
    if not token.strip():
        raise LoginError("the token function returned an empty token")
    if not fits_header(token):
        raise LoginError(
            "the token function returned a line break or another character that a header "
            "cannot carry"
        )
    return token


def fits_header(text: str) -> bool:
    """Return whether an HTTP header can carry the text."""
    return text.isascii() and text.isprintable()
