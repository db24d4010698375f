"""The endpoint's log: its two formats, and a writer that never makes its callers wait.

A tenant's process writes to a pipe, and the parent passes its lines on. So standard error has one
writer, and long lines are never mixed. See docs/monitoring.md.
"""

from __future__ import annotations

import io
import json
import logging
import os
import re
import secrets
import select
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from types import TracebackType
from typing import IO, Any

from .._util.log import error_summary
from .settings import Settings

logger = logging.getLogger("cloudfetch.endpoint")

_LONGEST_TEXT = 10_000  # characters of a message or of a field
_LONGEST_RELAYED_LINE = 1_000_000  # bytes, which is more than any line of ours
_MOST_WAITING = 4_000_000  # bytes of lines that may wait for the log's reader
_BATCH_SECONDS = 0.02  # waking the writer for every line would slow small queries
_FLUSH_TIMEOUT = 1.0
_EXTRA_FIELDS: tuple[str, ...] = ("tenant", "session")  # taken from a logger's `extra`
_ANNOUNCEMENT = b"cloudfetch log mark "
_BARE_VALUE = re.compile(r"[!#-<>-\[\]-~]+")  # printable ASCII, but no space, quote, = or backslash
# A token, a link's signature, or an exception's message as asyncio quotes it.
_SECRETS = re.compile(r"(?<=Bearer )\S+|(?<=\?)[\w%.-]+=\S+|(?<= exception=).+")


class Event(str):
    """A log message that consists of named fields.

    It is a string, as the log filters of a program with an embedded endpoint may expect.
    """

    name: str
    fields: dict[str, object]

    def __new__(cls, name: str, **fields: object) -> Event:
        # A first field with the event's name, as in `statement=...`, says what the line is.
        start = "" if name in fields else f"event={name} "
        event = super().__new__(cls, start + _pairs(fields))
        event.name, event.fields = name, fields
        return event

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def configure(settings: Settings, child: str | None = None) -> None:
    """Send all that this process logs, warns of or fails to catch to standard error.

    A tenant's process gives its name as `child`, and its parent must `relay` its output.
    """
    mark = secrets.token_hex(8).encode() if child else b""
    if child:
        os.write(2, b"\n" + _ANNOUNCEMENT + mark + b"\n")
    handler = _Handler(mark)
    context = {"process": child} if child else {}
    handler.setFormatter(
        _JsonFormatter(context) if settings.log_format == "json" else _TextFormatter(context)
    )
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("cloudfetch").setLevel(logging.INFO)
    # Every statement logs a line, and the formats need none of these.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    logging.captureWarnings(True)
    if settings.log_format == "json" and not child:
        sys.stderr = _Printed()
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda it: _log_uncaught(it.exc_type, it.exc_value, it.exc_traceback)
    sys.unraisablehook = lambda it: _log_uncaught(it.exc_type, it.exc_value, it.exc_traceback)


def relay(output: IO[bytes], child: str) -> None:
    """Pass a child's output on to this process's log until it ends. Call this on a thread.

    The child marks its lines with a random prefix. Any other line, such as an engine's last
    words, may hold a user's text, and so becomes the message of a warning.
    """
    mark = None
    with output:
        while line := output.readline(_LONGEST_RELAYED_LINE):
            if mark is None and line.startswith(_ANNOUNCEMENT):
                mark = line.removeprefix(_ANNOUNCEMENT).strip()
                continue
            stray, _, ours = line.partition(mark) if mark else (line, b"", b"")
            if text := stray.decode(errors="replace").rstrip():
                logger.warning(Event("output", process=child, text=_redacted(text)))
            if ours.endswith(b"\n"):  # if not, the child died as it wrote
                _pass_on(ours)


def flush() -> None:
    """Wait briefly for the lines that are yet to be written. Call this before `os._exit`."""
    for handler in logging.getLogger().handlers:
        handler.flush()


def _pass_on(line: bytes) -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(handler, _Handler):
            handler.add(line)
            return
    logger.info("%s", line.decode(errors="replace").rstrip())  # in a program with its own log


def _log_uncaught(
    kind: type[BaseException], error: BaseException | None, trace: TracebackType | None
) -> None:
    if error is not None and kind is not SystemExit:
        logger.error("an exception was not caught", exc_info=(kind, error, trace))


class _Printed(io.TextIOBase):
    """A stand-in for `sys.stderr` that logs what is printed, such as why a start has failed."""

    def write(self, text: str) -> int:
        if line := text.strip():
            logger.error("%s", line)
        return len(text)

    def fileno(self) -> int:
        return 2


class _Handler(logging.Handler):
    """A handler whose thread writes to standard error. If too many lines wait, it drops more."""

    def __init__(self, mark: bytes) -> None:
        super().__init__()
        self._mark = mark
        self._changed = threading.Condition()
        self._lines: list[bytes] = []
        self._waiting = 0  # bytes, with those that are being written
        self._dropped = 0
        self._closed = False
        threading.Thread(target=self._write_lines, name="cloudfetch-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._encode(record)
        except Exception:  # `handleError` would print the message's arguments
            line = self._encode(_record(f"{record.name} logged a message that is malformed"))
        self.add(line)

    def add(self, line: bytes) -> None:
        with self._changed:
            if self._waiting + len(line) > _MOST_WAITING:
                self._dropped += 1
                return
            self._lines.append(line)
            self._waiting += len(line)
            if len(self._lines) == 1:
                self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, _FLUSH_TIMEOUT)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        super().close()

    def _encode(self, record: logging.LogRecord) -> bytes:
        lines = self.format(record).encode(errors="backslashreplace").split(b"\n")
        return b"".join(self._mark + line + b"\n" for line in lines)

    def _write_lines(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._closed)
                if not self._lines:
                    return
            time.sleep(_BATCH_SECONDS)
            with self._changed:
                data, self._lines = b"".join(self._lines), []
            with suppress(OSError):  # the reader has gone, or the disk is full
                _write_all(data)
            with self._changed:
                self._waiting -= len(data)
                dropped, self._dropped = self._dropped, 0
                if dropped:
                    self.add(self._encode(_record(Event("lines_dropped", count=dropped))))
                self._changed.notify_all()


def _write_all(data: bytes) -> None:
    # Not through `sys.stderr`, whose lock a blocked write would hold as the interpreter exits.
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(2, rest) :]
        except BlockingIOError:  # whoever shares the pipe has made it non-blocking
            select.select([], [2], [])


def _record(message: object) -> logging.LogRecord:
    return logging.LogRecord(logger.name, logging.WARNING, "", 0, message, None, None)


class _Formatter(logging.Formatter):
    """What the two formats share. `context` holds fields for every line that is not an `Event`."""

    def __init__(self, context: Mapping[str, object]) -> None:
        super().__init__()
        self._context = context

    def _context_of(self, record: logging.LogRecord) -> dict[str, object]:
        extra = {key: vars(record)[key] for key in _EXTRA_FIELDS if key in vars(record)}
        return {**self._context, **extra}


class _TextFormatter(_Formatter):
    """The time, then a message or `key=value` fields. A traceback follows on indented lines."""

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.msg, Event):
            return f"{self.formatTime(record)} {record.msg}"
        line = f"{self.formatTime(record)} {_printable(_message(record))}"
        if context := self._context_of(record):
            line += f" ({_pairs(context)})"
        return "\n  ".join([line, *map(_printable, _traceback(record))])


class _JsonFormatter(_Formatter):
    """One JSON object a line, in ASCII."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, timezone.utc)
        line: dict[str, Any] = {
            "time": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if isinstance(event := record.msg, Event):
            line["event"] = event.name
            line |= {key: _json_value(value) for key, value in event.fields.items()}
        else:
            line |= {"event": "message", "message": _message(record), **self._context_of(record)}
            if lines := _traceback(record):
                line["exception"] = "\n".join(lines)
        return json.dumps(line)


def _message(record: logging.LogRecord) -> str:
    return _redacted(_shortened(record.getMessage().strip()))


def _traceback(record: logging.LogRecord) -> list[str]:
    """Return the lines of a traceback and its causes. Their messages may quote a user's values."""
    error = record.exc_info[1] if isinstance(record.exc_info, tuple) else None
    lines: list[str] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        summary = error_summary(error)
        if isinstance(error, OSError) and error.errno:
            summary += f": {os.strerror(error.errno)}"
        frames = "".join(traceback.format_tb(error.__traceback__, -50)).splitlines()
        lines[:0] = ["Traceback (most recent call last):", *frames, summary]
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return lines


def _pairs(fields: Mapping[str, object]) -> str:
    return " ".join([f"{key}={_text_value(value)}" for key, value in fields.items()])


def _text_value(value: object) -> str:
    if isinstance(value, str):
        value = _shortened(value)
        return value if _BARE_VALUE.fullmatch(value) else _quoted(value)
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, dict):
        return ",".join(f"{key}:{count}" for key, count in value.items()) or "-"
    return "-" if value is None else str(value)


def _json_value(value: object) -> object:
    if isinstance(value, str):
        return _shortened(value)
    return round(value, 6) if isinstance(value, float) else value


def _quoted(text: str) -> str:
    return _printable(json.dumps(text, ensure_ascii=False))


def _printable(text: str) -> str:
    """Escape line breaks, a terminal's control codes and all else that does not show."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."


def _redacted(text: str) -> str:
    return _SECRETS.sub("...", text)
