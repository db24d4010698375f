"""What each running statement has seen of the lakes.

DuckDB opens a Parquet file several times for one query, and reads it by the footer that it saw
first. So a statement must keep to one version of each object. DuckDB does not tell a file system
which statement a call is for. It plans on the session's own thread, which settles the matter; a
call from one of its workers may be for any statement that is running.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...._util.cancel import CancelToken

if TYPE_CHECKING:
    from ....buckets import ObjectVersion


class Snapshot:
    """One session's view of the lakes, which lasts for a statement."""

    def __init__(self) -> None:
        self.cancel = CancelToken()
        self.thread: int | None = None  # the one that is inside a call to DuckDB
        self.is_open = False
        self.versions: dict[str, ObjectVersion] = {}  # by URL
        self.matches: dict[str, list[str]] = {}  # by pattern

    def begin(self, cancel: CancelToken) -> None:
        """Start a statement, which sees the lakes as they are now."""
        self.cancel, self.versions, self.matches, self.is_open = cancel, {}, {}, True

    def abandon(self) -> None:
        """Note that nobody wants the rest of the statement's rows."""
        self.cancel = CancelToken()  # the statement's own must stay as it is
        self.cancel.set()

    def end(self) -> None:
        """Note that DuckDB has stopped working on the statement."""
        self.is_open, self.versions, self.matches = False, {}, {}

    @contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Claim the calls that DuckDB makes on this thread within a block."""
        outer, self.thread = self.thread, threading.get_ident()
        try:
            yield
        finally:
            self.thread = outer


class Snapshots:
    """The snapshots of all of an engine's sessions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: weakref.WeakSet[Snapshot] = weakref.WeakSet()
        self.is_closing = False

    def new(self) -> Snapshot:
        """Make the snapshot of a new session."""
        snapshot = Snapshot()
        with self._lock:
            self._all.add(snapshot)
        return snapshot

    def own(self) -> Snapshot | None:
        """Return the snapshot for which this thread works, if that is known."""
        return next((s for s in self._open() if s.thread == threading.get_ident()), None)

    def possible(self) -> list[Snapshot]:
        """Return every snapshot for which this thread may be working."""
        return [own] if (own := self.own()) else self._open()

    def is_cancelled(self) -> bool:
        """Return whether no statement needs the reply for which this thread is waiting."""
        return self.is_closing or all(snapshot.cancel.is_set for snapshot in self.possible())

    def _open(self) -> list[Snapshot]:
        with self._lock:
            return [snapshot for snapshot in self._all if snapshot.is_open]
