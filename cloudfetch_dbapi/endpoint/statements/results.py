"""What is known of a statement. Its producer writes here, and requests read and wait here."""

from __future__ import annotations

import secrets
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum

import pyarrow as pa

from ..._util.cancel import CancelToken
from ...chunks.manifest import Manifest, StoredChunk
from ...errors import CANCELLED, Error


class State(str, Enum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELED = "CANCELED"


class Format(str, Enum):
    JSON_ARRAY = "JSON_ARRAY"
    ARROW_STREAM = "ARROW_STREAM"
    CSV = "CSV"


class Result:
    """Fields change only under `lock`, and the lists only grow."""

    def __init__(self, statement_id: str, folder: str, life: float, *, kept: bool = False) -> None:
        self.id, self.folder, self.kept = statement_id, folder, kept
        self.lock = threading.Condition()
        self.state = State.PENDING
        self.error: Error | None = None
        self.schema = pa.schema([])
        self.format = Format.ARROW_STREAM
        self.compressed = True
        self.may_link = True  # if not, a stored chunk is read back into the reply
        self.truncated = False
        self.row_count: int | None = None  # rows returned or changed, once it has succeeded
        self.in_transaction = False
        self.inline: pa.Buffer | None = None
        self.chunks: list[StoredChunk] = []
        self.offsets = [0]  # the first row of each chunk, and the row after the last
        self.stored_bytes = 0
        self.manifest: Manifest | None = None  # once it is kept in the store
        self.cancel_token = CancelToken()
        self.released = False
        self.used_at = time.time()
        self._life = life
        self._linked = 0  # the chunks whose links have been given out
        self._paced = True
        self._watchers: set[Callable[[], None]] = set()

    @classmethod
    def restored(cls, statement_id: str, folder: str, manifest: Manifest) -> Result:
        result = cls(statement_id, folder, 0, kept=True)
        result.schema = manifest.schema
        for chunk in manifest.chunks:
            result.add(chunk)
        result.state, result.row_count = State.SUCCEEDED, result.offsets[-1]
        result.manifest = manifest
        return result

    @property
    def has_ended(self) -> bool:
        return self.state not in (State.PENDING, State.RUNNING)

    @property
    def has_expired(self) -> bool:
        """A kept result has a fixed end. Any other lasts for as long as it is asked about."""
        return time.time() >= (
            self.manifest.expires_at if self.manifest else self.used_at + self._life
        )

    @property
    def is_stored_for_keeps(self) -> bool:
        return self.manifest is not None and self.state is State.SUCCEEDED

    def new_manifest(self) -> Manifest:
        return Manifest(self.schema, self.chunks, time.time() + self._life, secrets.token_urlsafe())

    def chunk_at(self, row: int) -> int:
        """Return the index of the chunk that holds a row, or the number of chunks if none does."""
        return bisect_right(self.offsets, row) - 1

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.lock:
            yield
            self.lock.notify_all()
            watchers = list(self._watchers)
        for watcher in watchers:
            watcher()

    @contextmanager
    def watched(self, watcher: Callable[[], None]) -> Iterator[None]:
        """Have `watcher` called after each change, on the thread that made it."""
        with self.lock:
            self._watchers.add(watcher)
        try:
            yield
        finally:
            with self.lock:
                self._watchers.remove(watcher)

    def add(self, chunk: StoredChunk) -> None:
        with self.changing():
            self.offsets.append(self.offsets[-1] + chunk.row_count)
            self.chunks.append(chunk)
            self.stored_bytes += chunk.stored_size

    def end(self, error: Error | None) -> None:
        """Call this while `changing`."""
        self.error, self.used_at = error, time.time()
        if error is None:
            self.state = State.SUCCEEDED
        else:
            self.state = State.CANCELED if error.sqlstate == CANCELLED else State.FAILED
            self.inline, self.stored_bytes = None, 0

    def cancel(self) -> None:
        with self.changing():
            self.cancel_token.set()

    def release(self) -> bool:
        """Return whether it has ended, so that its files are the caller's to delete."""
        with self.changing():
            self.released = True
            return self.has_ended

    def note_links(self, up_to: int) -> None:
        with self.lock:
            self._linked = max(self._linked, up_to)
            self.lock.notify_all()

    def drain(self) -> None:
        """Let the query run to its end without waiting for its reader."""
        with self.changing():
            self._paced = False

    def wait_for_reader(self, read_ahead: int) -> None:
        def may_go_on() -> bool:
            if not self._paced or self.cancel_token.is_set or self.released:
                return True
            return sum(chunk.decoded_size for chunk in self.chunks[self._linked :]) < read_ahead

        with self.lock:
            self.lock.wait_for(may_go_on)
