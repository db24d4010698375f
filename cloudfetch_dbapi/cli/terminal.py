"""Messages that are safe to print: control characters are escaped, and secrets in URLs masked."""

from __future__ import annotations

import re
import sys

from ..errors import Error

# C0 and C1 controls, line separators, and the marks that reorder text. No line feed.
_CONTROLS = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_SHORT = {"\t": r"\t", "\r": r"\r"}
_URL_SECRETS = re.compile(r"(://[^\s:/@]*:)\S+(?=@)|([?&](?:token|client_secret|headers)=)[^\s&]+")
_CARET_LINE = re.compile(r"^[ ^-]*\^$", re.MULTILINE)


class Reported(Exception):
    """The command has failed and has already printed why, so only the exit code is left."""


def explain(error: BaseException) -> str:
    """Return an error's message for the user, with the class name only for an unexpected one."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def escape_controls(text: str) -> str:
    """Escape every control character except the line feed. Valid JSON stays valid."""
    return _CONTROLS.sub(_escape, text)


def one_line(text: str) -> str:
    """Escape every control character, including the line feed."""
    return escape_controls(text).replace("\n", r"\n")


def safe_line(message: str) -> str:
    """Return a message as one line, with no control character and no secret of a URL."""
    lines = (line.strip() for line in _CARET_LINE.sub("", message).split("\n"))
    return one_line(_URL_SECRETS.sub(r"\1\2***", " ".join(filter(None, lines))))


def report(message: str) -> None:
    """Print one line on stderr, whatever the message holds."""
    sys.stderr.write(safe_line(message) + "\n")
    sys.stderr.flush()


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return _SHORT.get(match[0]) or (rf"\x{code:02x}" if code < 0x20 else rf"\u{code:04x}")
