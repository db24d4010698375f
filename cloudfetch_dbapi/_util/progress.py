"""The opt-in progress bar, for a terminal or a Jupyter notebook."""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, Protocol

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn

from .units import counted

_REDRAW_INTERVAL = 0.1
_QUIET_START = 0.5  # seconds for which a query may run before it gets a bar


class _Counted(Protocol):
    """A statement or a source of data. It may also have the engine's `percent_done`."""

    @property
    def row_count(self) -> int | None: ...


class _Traffic(Protocol):
    """A running count of the bytes that have been transferred."""

    @property
    def bytes(self) -> int: ...


class _Frame(NamedTuple):
    """What the bar shows at one moment."""

    fraction: float | None  # None if it is not known
    text: str


class ProgressBar:
    """A bar that shows a running query, and then the rows that have been read or loaded.

    It moves when `update` is called. While the caller is `waiting`, a thread of its own moves it.
    At other times it is still, so that it does not write over a prompt.
    """

    def __init__(self, source: _Counted, stats: _Traffic | None = None) -> None:
        self.stats = stats
        self._source = source
        self._began = time.monotonic()
        self._rows: int | None = None  # until the first update
        self._is_complete = self._closed = False
        self._display: _TerminalDisplay | _NotebookDisplay | None = None
        self._drawn_at = 0.0
        self._lock = threading.RLock()  # for drawing
        self._is_waiting = False
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()  # Ctrl-C leaves no lock held
        # The context tells a notebook which cell the bar belongs to.
        context = contextvars.copy_context()
        threading.Thread(
            target=context.run, args=[self._tick], name="cloudfetch-progress", daemon=True
        ).start()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Keep the bar moving while a block waits for the server."""
        self._is_waiting = True
        try:
            if self._wakes.empty():
                self._wakes.put(None)
            yield
        finally:
            self._is_waiting = False

    def update(self, rows: int, at_end: bool) -> None:
        """Show that `rows` rows are done. With `at_end`, those are all that there are."""
        self._rows, self._is_complete = rows, at_end or rows == self._source.row_count
        self._redraw()
        if self._is_complete:
            self.close()

    def finish(self) -> None:
        """Close the bar of a statement that has succeeded, and has nothing to download."""
        self._is_complete = True
        self.close()

    def close(self) -> None:
        """Stop drawing. A bar that has appeared stays, with its last figures."""
        with self._lock:
            was_closed, self._closed = self._closed, True
            self._wakes.put(None)
            if self._display and not was_closed:
                self._display.show(self._frame())
                self._display.close()

    def _tick(self) -> None:
        while not self._closed:
            if not self._is_waiting:
                self._wakes.get()
            time.sleep(_REDRAW_INTERVAL)
            if self._is_waiting and time.monotonic() - self._began >= _QUIET_START:
                self._redraw()

    def _redraw(self) -> None:
        with self._lock:
            if self._closed or time.monotonic() - self._drawn_at < _REDRAW_INTERVAL:
                return
            self._drawn_at = time.monotonic()
            if self._display is None:
                self._display = _NotebookDisplay() if _in_notebook() else _TerminalDisplay()
            self._display.show(self._frame())

    def _frame(self) -> _Frame:
        rows, total = self._rows, self._source.row_count
        percent = None if total is not None else getattr(self._source, "percent_done", None)
        words = []
        fraction: float | None
        if rows is not None:
            words += [counted(rows, "row"), decimal(self.stats.bytes if self.stats else 0)]
        if self._is_complete:
            fraction, words = 1.0, words or ["done"]
        else:
            fraction = (rows or 0) / total if total else percent and percent / 100
            if self._closed:
                words = words or ["stopped"]
            elif getattr(self._source, "is_queued", False):
                words.append("queued")
            elif percent is not None:
                words.append(f"running, {percent:.0f}%")
            elif rows is None:
                words.append("running" if total is None else "downloading")
        elapsed = timedelta(seconds=int(time.monotonic() - self._began))
        return _Frame(fraction, f"{', '.join(words)} {elapsed}")


class _TerminalDisplay:
    """A line on stderr. If that is not a terminal, only the last frame is written."""

    def __init__(self) -> None:
        self._progress = Progress(
            BarColumn(),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("", total=None)

    def show(self, frame: _Frame) -> None:
        total = None if frame.fraction is None else 1
        self._progress.update(
            self._task, description=frame.text, completed=frame.fraction, total=total
        )
        self._progress.start()
        self._progress.refresh()

    def close(self) -> None:
        self._progress.stop()


class _NotebookDisplay:
    """An output of a cell, which is replaced in place. Rich's own would need ipywidgets."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, frame: _Frame) -> None:
        value = "" if frame.fraction is None else f' value="{frame.fraction:.3f}"'
        data = {"text/plain": frame.text, "text/html": f"<progress{value}></progress> {frame.text}"}
        if self._handle:
            self._handle.update(data, raw=True)
        else:
            self._handle = sys.modules["IPython.display"].display(data, raw=True, display_id=True)

    def close(self) -> None:
        pass


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
