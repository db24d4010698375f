"""A statement's state and result, shared by the thread that runs it and the requests for it."""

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
from ...chunks.choice import ChunkEncoder
from ...chunks.codec import LZ4
from ...chunks.manifest import Manifest, StoredChunk
from ...errors import CANCELLED, Error

# Bytes by which a query may lead its reader until that has measured the link.
_UNMEASURED_READ_AHEAD = 16_000_000


class StatementState(str, Enum):
    """A statement's state, as the API names it. The last three are final."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELED = "CANCELED"


class ResultFormat(str, Enum):
    """The format of a result's data, as the API names it."""

    JSON_ARRAY = "JSON_ARRAY"
    ARROW_STREAM = "ARROW_STREAM"
    CSV = "CSV"


class StatementResult:
    """The state of one statement, and as much of its result as has been produced.

    The statement's runner writes here, and requests read and wait here. Fields change only under
    `lock`, and the lists never shrink.
    """

    def __init__(self, statement_id: str, folder: str, life: float, *, kept: bool = False) -> None:
        self.id, self.folder, self.kept = statement_id, folder, kept
        self.lock = threading.Condition()
        self.state = StatementState.PENDING
        self.error: Error | None = None  # set before its chunks are deleted, and so before it ends
        self.schema = pa.schema([])
        self.format = ResultFormat.ARROW_STREAM
        self.compressed = True  # in LZ4, for any client but the one that chose other codecs
        self.encoder = ChunkEncoder()
        self.may_link = True  # if not, a stored chunk is read back into the reply
        self.truncated = False
        self.has_effects = False  # if so, its client gets no rows until it has ended
        self.row_count: int | None = None  # rows returned or changed, once it has succeeded
        self.in_transaction = False
        self.is_set_aside = False  # its session has gone on with another engine connection
        self.inline: pa.Buffer | None = None
        self.chunks: list[StoredChunk] = []
        self.replaced: dict[int, StoredChunk] = {}  # the originals of chunks rewritten in LZ4
        self.recoding = threading.Lock()  # held while chunks are being rewritten
        self.offsets = [0]  # the first row of each chunk, and the row after the last
        self.stored_bytes = 0
        self.manifest: Manifest | None = None  # once it is kept in the store
        self.cancel_token = CancelToken()
        self.measure_progress: Callable[[], float | None] | None = None  # while it runs
        self.released = False
        self.used_at = time.time()
        self._life = life
        self._linked = 0  # the chunks whose links have been given out
        self._drains = 0  # the reasons not to wait for the reader
        self._watchers: set[Callable[[], None]] = set()

    @classmethod
    def restored(cls, statement_id: str, folder: str, manifest: Manifest) -> StatementResult:
        """Rebuild a kept result from its manifest."""
        result = cls(statement_id, folder, 0, kept=True)
        result.schema = manifest.schema
        for chunk in manifest.chunks:
            result.add(chunk)
        result.state, result.row_count = StatementState.SUCCEEDED, result.offsets[-1]
        result.manifest = manifest
        return result

    @property
    def has_ended(self) -> bool:
        return self.state not in (StatementState.PENDING, StatementState.RUNNING)

    @property
    def is_streaming(self) -> bool:
        """Whether its client may be reading rows while the query still runs."""
        is_readable = bool(self.chunks) and not (self.kept or self.has_effects)
        return is_readable and not self.has_ended

    @property
    def percent_done(self) -> float | None:
        """The engine's estimate from 0 to 100, if it has one and the statement is running."""
        measure = self.measure_progress
        return measure() if measure else None

    @property
    def has_expired(self) -> bool:
        """Whether its time is up: a fixed time if it is kept, or else a time since its last use."""
        if self.kept and not self.has_ended and not self.manifest:
            return False  # nobody need poll a submitted statement while it runs
        return time.time() >= (
            self.manifest.expires_at if self.manifest else self.used_at + self._life
        )

    @property
    def is_persisted(self) -> bool:
        """Whether it has succeeded and its manifest is in the store."""
        return self.manifest is not None and self.state is StatementState.SUCCEEDED

    def new_manifest(self) -> Manifest:
        return Manifest(self.schema, self.chunks, time.time() + self._life, secrets.token_urlsafe())

    def chunk_at(self, row: int) -> int:
        """Return the index of the chunk that holds a row, or the number of chunks if none does."""
        return bisect_right(self.offsets, row) - 1

    def chunk(self, index: int, checksum: str | None = None) -> StoredChunk:
        """Return a chunk. If it has been replaced, the original's checksum gets the original."""
        with self.lock:
            original = self.replaced.get(index)
            return original if original and original.checksum == checksum else self.chunks[index]

    def chunks_to_recode(self) -> list[int]:
        """Return the indexes of the chunks that other clients could not read."""
        if not self.compressed or self.state is not StatementState.SUCCEEDED:
            return []
        return [index for index, chunk in enumerate(self.chunks) if chunk.codec != LZ4]

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock for a change, and then wake all that wait for one."""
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

    @contextmanager
    def watched_until(
        self, ready: Callable[[], bool], wake: Callable[[], object]
    ) -> Iterator[None]:
        """Have `wake` called, now or on a change, once `ready()` or the result is released."""

        def check() -> None:
            if ready() or self.released:
                wake()

        with self.watched(check):
            check()
            yield

    def add(self, chunk: StoredChunk) -> None:
        """Publish the next chunk."""
        with self.changing():
            self.offsets.append(self.offsets[-1] + chunk.row_count)
            self.chunks.append(chunk)
            self.stored_bytes += chunk.stored_size

    def replace(self, index: int, chunk: StoredChunk) -> None:
        """Put a copy in another codec in a chunk's place."""
        with self.lock:
            self.stored_bytes += chunk.stored_size - self.chunks[index].stored_size
            self.replaced[index], self.chunks[index] = self.chunks[index], chunk

    def end(self, error: Error | None) -> None:
        """Move to a final state. Call this inside `changing`."""
        self.error, self.used_at, self.measure_progress = error, time.time(), None
        if error is None:
            self.state = StatementState.SUCCEEDED
        else:
            # The database's own timeout has the same code, and only a failure carries a message.
            was_asked = error.sqlstate == CANCELLED and (self.cancel_token.is_set or self.released)
            self.state = StatementState.CANCELED if was_asked else StatementState.FAILED
            self.inline, self.stored_bytes = None, 0

    def cancel(self) -> None:
        """Ask the statement to stop, even if that aborts its transaction."""
        with self.changing():
            self.cancel_token.set()

    def release(self) -> bool:
        """Mark it as unwanted. Return whether it has ended, so the caller must delete its files."""
        with self.changing():
            self.released = True
            return self.has_ended

    def note_links(self, up_to: int) -> None:
        """Record that the reader has been given links to the first `up_to` chunks."""
        with self.lock:
            self._linked = max(self._linked, up_to)
            self.lock.notify_all()

    def drain(self) -> None:
        """Let the query run to its end without waiting for its reader."""
        with self.changing():
            self._drains += 1

    @contextmanager
    def unpaced(self) -> Iterator[None]:
        """Let the query run on for the length of a block, without waiting for its reader."""
        self.drain()
        try:
            yield
        finally:
            with self.lock:
                self._drains -= 1

    def wait_for_reader(self, read_ahead: int) -> None:
        """Block while the query is `read_ahead` bytes or more ahead of its reader."""

        def may_continue() -> bool:
            if self._drains or self.cancel_token.is_set or self.released:
                return True
            lead = sum(chunk.decoded_size for chunk in self.chunks[self._linked :])
            if self.encoder.awaits_speed and lead >= _UNMEASURED_READ_AHEAD:
                return False
            return lead < read_ahead

        with self.lock:
            self.lock.wait_for(may_continue)
