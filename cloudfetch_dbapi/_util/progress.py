"""The opt-in progress bar."""

from __future__ import annotations

import time
from typing import Protocol

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_REDRAW_INTERVAL = 0.1


class _Counted(Protocol):
    """A result or a source of data whose number of rows may be known."""

    @property
    def row_count(self) -> int | None: ...


class _Traffic(Protocol):
    """A running count of the bytes that have been transferred."""

    @property
    def bytes(self) -> int: ...


class ProgressBar:
    """A progress bar on stderr. The thread that fetches draws it, so it needs none of its own."""

    def __init__(self, source: _Counted, stats: _Traffic) -> None:
        self._source, self._stats = source, stats
        self._progress = Progress(
            BarColumn(),
            TextColumn("{task.completed:,} rows, {task.fields[size]}"),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("", total=None, size=decimal(0))
        self._drawn_at = 0.0
        self._closed = False

    def update(self, rows: int, at_end: bool) -> None:
        """Show that `rows` rows are done. With `at_end`, those are all that there are."""
        if self._closed:
            return
        total = rows if at_end else self._source.row_count
        size = decimal(self._stats.bytes)
        self._progress.update(self._task, completed=rows, total=total, size=size)
        if time.monotonic() - self._drawn_at >= _REDRAW_INTERVAL:
            self._drawn_at = time.monotonic()
            self._progress.start()
            self._progress.refresh()
        if rows == total:
            self.close()

    def close(self) -> None:
        """Stop drawing, and leave the bar as it stands."""
        if self._drawn_at and not self._closed:
            self._progress.stop()
        self._closed = True
