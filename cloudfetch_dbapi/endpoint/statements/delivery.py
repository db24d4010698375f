"""Hybrid delivery: a small result stays inline, and any other becomes chunks in the store."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial

import pyarrow as pa

from ..._util.workers import Workers
from ...arrow.cutting import cut
from ...chunks import codec
from ...chunks.manifest import StoredChunk
from ...wire import to_text
from ..engines.protocol import Piece
from ..settings import Settings
from .results import Format, Result
from .storage import Storage


class Delivery:
    """Takes an engine's pieces in order. Chunks are written in parallel and published in order.

    `threshold` is the size up to which a result stays inline. `go_on` is called between pieces,
    where it may pause the query or raise to end it.
    """

    def __init__(
        self,
        result: Result,
        storage: Storage,
        settings: Settings,
        threshold: int,
        go_on: Callable[[], None],
    ) -> None:
        self._result, self._storage, self._settings = result, storage, settings
        self._threshold, self._go_on = threshold, go_on
        self._writers = Workers("write", settings.writers)
        self._writes: deque[Future[None]] = deque()
        self._batches: list[pa.RecordBatch] = []
        self._size = 0
        self._chunks = 0

    def deliver(self, pieces: Iterable[Piece]) -> None:
        try:
            for piece in pieces:
                self._take(piece)
                self._go_on()
            self._finish()
        finally:
            wait(self._writes)  # so that nothing is written after a clean-up
            self._writers.close()

    def _take(self, piece: Piece) -> None:
        if isinstance(piece, StoredChunk):
            self._flush()
            self._submit(lambda: piece)
            return
        chunk_size = self._settings.chunk_size
        for batch, size in cut(piece, chunk_size):
            if self._size + size > chunk_size and not self._may_stay_inline(size):
                self._flush()
            self._batches.append(batch)
            self._size += size

    def _may_stay_inline(self, more: int = 0) -> bool:
        return not self._chunks and self._size + more < self._threshold

    def _finish(self) -> None:
        result = self._result
        if self._batches and self._may_stay_inline():
            data = self._encode(0, self._batches)
            self._storage.check_room(data.size)
            with result.changing():
                result.inline, result.stored_bytes = data, data.size
                result.row_count = sum(map(len, self._batches))
            return
        self._flush()
        while self._writes:
            self._writes.popleft().result()

    def _flush(self) -> None:
        batches, self._batches, self._size = self._batches, [], 0
        if batches:
            self._submit(partial(self._write, self._chunks, batches))

    def _write(self, index: int, batches: list[pa.RecordBatch]) -> StoredChunk:
        result, name = self._result, f"{index:06d}.chunk"
        if result.format is Format.ARROW_STREAM:
            return self._storage.write(result, name, batches)
        data = self._encode(index, batches)
        self._storage.store.put(f"{result.folder}/{name}", data)
        return StoredChunk(name, sum(map(len, batches)), data.size, data.size, codec.checksum(data))

    def _encode(self, index: int, batches: list[pa.RecordBatch]) -> pa.Buffer:
        result = self._result
        if result.format is Format.JSON_ARRAY:
            return pa.py_buffer(to_text.to_json(batches))
        if result.format is Format.CSV:
            return pa.py_buffer(to_text.to_csv(batches, None if index else result.schema.names))
        return codec.encode(result.schema, batches, compress=result.compressed).data

    def _submit(self, make_chunk: Callable[[], StoredChunk]) -> None:
        # Waiting for the oldest write is what keeps memory flat.
        writes = self._writes
        while writes and (len(writes) >= self._settings.writers or writes[0].done()):
            writes.popleft().result()
        self._chunks += 1
        previous = writes[-1] if writes else None
        writes.append(self._writers.submit(self._publish, make_chunk, previous))

    def _publish(
        self, make_chunk: Callable[[], StoredChunk], previous: Future[None] | None
    ) -> None:
        chunk = make_chunk()
        if previous:
            previous.result()
        self._storage.check_room(chunk.stored_size)
        self._result.add(chunk)
