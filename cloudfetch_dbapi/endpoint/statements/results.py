"""A statement's state and result, shared by the thread that runs it and the requests for it."""

from __future__ import annotations

import secrets
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import partial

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


class Activity(Enum):
    """What a statement is doing, as an operator sees it."""

    QUEUED = "queued"  # for a slot, or behind an earlier statement of its session
    RUNNING = "running"
    PAUSED = "paused"  # until its reader catches up
    STOPPING = "stopping"
    FINISHED = "finished"


class ResultFormat(str, Enum):
    """The format of a result's data, as the API names it."""

    JSON_ARRAY = "JSON_ARRAY"
    ARROW_STREAM = "ARROW_STREAM"
    CSV = "CSV"


class _StatementToken(CancelToken):
    """A token whose callbacks get threads of their own, as an event loop may be what sets it."""

    def add_callback(self, callback: Callable[[], object]) -> Callable[[], object]:
        return super().add_callback(partial(_call_in_background, callback))


def _call_in_background(callback: Callable[[], object]) -> None:
    try:
        threading.Thread(target=callback, name="cloudfetch-cancel", daemon=True).start()
    except RuntimeError:  # no new threads once the interpreter is ending
        callback()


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
        self.cancel_token: CancelToken = _StatementToken()
        self.cancel_reason: Error | None = None  # unless its own client asked for the cancel
        self.waiting: Activity | None = Activity.QUEUED  # what holds it up, if anything does
        self.sql: str | None = None  # only if the operator has asked to see it
        self.is_leased = False  # it lasts for as long as its session's lease does
        self.created_at = time.monotonic()
        self.measure_progress: Callable[[], float | None] | None = None  # while it runs
        self.released = False
        self.used_at = time.time()
        self._life = life
        self._linked = 0  # the chunks whose links have been given out
        self._drains = 0  # the reasons not to wait for the reader
        self._hurries = 0  # those of them that are other statements, which wait for this one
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
    def has_started(self) -> bool:
        return self.state is not StatementState.PENDING

    @property
    def is_unwanted(self) -> bool:
        return self.released or self.cancel_token.is_set

    @property
    def is_open(self) -> bool:
        """Whether it has yet to end, or has chunks that its client may still be reading."""
        return not self.has_ended or bool(self.chunks and not (self.released or self.error))

    @property
    def activity(self) -> Activity:
        if self.has_ended:
            return Activity.FINISHED
        return self.waiting or (Activity.STOPPING if self.is_unwanted else Activity.RUNNING)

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
        if self.manifest:
            return time.time() >= self.manifest.expires_at
        # Nobody need poll a submitted statement while it runs.
        if self.is_leased or (self.kept and not self.has_ended):
            return False
        return time.time() >= self.used_at + self._life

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

    def end(self, error: Error | None, *, has_message: bool = False) -> None:
        """Move to a final state. Call this inside `changing`.

        A cancel whose error `has_message` for the client is reported as a failure.
        """
        self.error, self.used_at, self.measure_progress = error, time.time(), None
        if error is None:
            self.state = StatementState.SUCCEEDED
        else:
            # The database's own timeout has the same code, and only a failure carries a message.
            was_asked = error.sqlstate == CANCELLED and (self.cancel_token.is_set or self.released)
            was_asked = was_asked and not has_message
            self.state = StatementState.CANCELED if was_asked else StatementState.FAILED
            self.inline, self.stored_bytes = None, 0

    def cancel(self, reason: Error | None = None) -> None:
        """Ask the statement to stop, even if that aborts its transaction."""
        with self.changing():
            if not self.cancel_token.is_set:
                self.cancel_reason = reason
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
        """Let the query run on for the length of a block, without waiting for a reader or a slot.

        Whoever waits for the query may be holding the last slot.
        """
        with self.changing():
            self._drains += 1
            self._hurries += 1
        try:
            yield
        finally:
            with self.lock:
                self._drains -= 1
                self._hurries -= 1

    def must_pause(self, read_ahead: int) -> bool:
        """Tell whether the query is `read_ahead` bytes or more ahead of its reader."""
        with self.lock:
            if self._drains or self.is_unwanted:
                return False
            lead = sum(chunk.decoded_size for chunk in self.chunks[self._linked :])
            if self.encoder.awaits_speed and lead >= _UNMEASURED_READ_AHEAD:
                return True
            return lead >= read_ahead

    def wait_for_reader(self, read_ahead: int) -> None:
        """Block while the query must pause."""
        with self.lock:
            self.lock.wait_for(lambda: not self.must_pause(read_ahead))

    def wait_for_slot(self, has_slot: Callable[[], bool]) -> None:
        """Block until the statement has a slot, is unwanted, or is let run without one."""
        with self.lock:
            self.lock.wait_for(lambda: has_slot() or self.is_unwanted or self._hurries)

    def wake(self) -> None:
        """Have the statement's thread look again at what it waits for."""
        with self.lock:
            self.lock.notify_all()
