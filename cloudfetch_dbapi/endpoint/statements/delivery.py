"""Delivery of a result: its limits are applied, and it is held inline or stored as chunks."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial

import pyarrow as pa

from ..._util.workers import Workers
from ...arrow.cutting import cut
from ...arrow.sql_types import typed_field
from ...chunks import codec
from ...chunks.manifest import StoredChunk
from ...errors import LIMIT_EXCEEDED, OperationalError
from ...sql import GENERIC
from ...wire import to_text
from ..engines.protocol import Piece, Rows
from ..settings import Settings
from .results import ResultFormat, StatementResult
from .storage import TenantStorage

INLINE_LIMIT = 25 * 2**20  # bytes, for a client that accepts no links


class ResultWriter:
    """A writer that turns an engine's pieces into an inline result or into stored chunks.

    Chunks are written in parallel, and published in order. `threshold` is the size up to which a
    result stays inline. `between_pieces` is called after each piece, and may block to pause the
    query or raise to end it.
    """

    def __init__(
        self,
        result: StatementResult,
        storage: TenantStorage,
        settings: Settings,
        threshold: int,
        between_pieces: Callable[[], None],
    ) -> None:
        self._result, self._storage, self._settings = result, storage, settings
        self._threshold, self._between_pieces = threshold, between_pieces
        self._writers = Workers("write", settings.writers)
        self._writes: deque[Future[None]] = deque()
        self._write_sizes: deque[int] = deque()
        self._claims: list[Future[None]] = []
        self._batches: list[pa.RecordBatch] = []
        self._size = 0
        self._chunks = 0

    def deliver(self, pieces: Iterable[Piece]) -> None:
        """Consume all the pieces, and return once the last chunk is published."""
        try:
            for piece in pieces:
                self._take(piece)
                self._between_pieces()
            self._finish()
        finally:
            wait([*self._writes, *self._claims])  # so that nothing is written after a clean-up
            self._writers.close()

    def _take(self, piece: Piece) -> None:
        if isinstance(piece, StoredChunk):
            self._flush()
            self._submit(lambda: piece, 0)
            return
        chunk_size = self._settings.chunk_size
        for batch, size in _sized(piece, chunk_size):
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
        batches, size, self._batches, self._size = self._batches, self._size, [], 0
        if batches:
            self._submit(partial(self._write, self._chunks, batches), size)

    def _write(self, index: int, batches: list[pa.RecordBatch]) -> StoredChunk:
        result, name = self._result, f"{index:06d}.chunk"
        if result.format is ResultFormat.ARROW_STREAM:
            return self._storage.write(result, name, batches)
        data = self._encode(index, batches)
        self._storage.store.put(f"{result.folder}/{name}", data)
        rows = sum(map(len, batches))
        return StoredChunk(name, rows, data.size, data.size, codec.checksum(data), codec.NONE)

    def _encode(self, index: int, batches: list[pa.RecordBatch]) -> pa.Buffer:
        result = self._result
        if result.format is ResultFormat.JSON_ARRAY:
            return pa.py_buffer(to_text.to_json(batches))
        if result.format is ResultFormat.CSV:
            return pa.py_buffer(to_text.to_csv(batches, None if index else result.schema.names))
        return codec.encode(result.schema, batches, compress=result.compressed).data

    def _submit(self, make_chunk: Callable[[], StoredChunk], size: int) -> None:
        # Waiting for the oldest write is what keeps memory flat.
        writes, sizes = self._writes, self._write_sizes
        while writes and (writes[0].done() or not self._has_room(size)):
            sizes.popleft()
            writes.popleft().result()
        self._chunks += 1
        previous = writes[-1] if writes else None
        writes.append(self._writers.submit(self._publish, make_chunk, previous))
        sizes.append(size)
        if self._chunks == 1:  # beside the first chunk, so that its reader does not wait for this
            self._claims.append(self._writers.submit(self._storage.claim, self._result))

    def _has_room(self, size: int) -> bool:
        most = 2 * self._settings.writers * self._settings.chunk_size  # one row can exceed a chunk
        return len(self._writes) < self._settings.writers and sum(self._write_sizes) + size <= most

    def _publish(
        self, make_chunk: Callable[[], StoredChunk], previous: Future[None] | None
    ) -> None:
        chunk = make_chunk()
        if previous:
            previous.result()
        self._storage.check_room(chunk.stored_size)
        self._result.add(chunk)


def _sized(batch: pa.RecordBatch, most: int) -> Iterable[tuple[pa.RecordBatch, int]]:
    # Adding up whole buffers is 20 times as quick as `cut`'s exact measure. It overstates a slice,
    # but an engine slices only large batches, and a limit only the last.
    size = max(batch.get_total_buffer_size(), len(batch))
    return [(batch, size)] if len(batch) and size <= most // 4 else cut(batch, most)


def changed_rows(sql: str, count: int) -> Rows:
    """Return the result set in which the API reports a write."""
    names = ["num_affected_rows"]
    if (first := next(GENERIC.tokens(sql), None)) and first.upper == "INSERT":
        names.append("num_inserted_rows")
    schema = pa.schema([typed_field(name, pa.int64(), "BIGINT") for name in names])
    batch = pa.record_batch([[count]] * len(names), schema)
    return Rows(schema, (piece for piece in [batch]))


def truncated(
    batches: Iterable[pa.RecordBatch],
    result: StatementResult,
    row_limit: int | None,
    byte_limit: int | None,
) -> Iterator[pa.RecordBatch]:
    """Yield the rows that fit the limits, and mark the result if there were more."""
    rows = size = 0
    for batch in batches:
        fitting = batch if row_limit is None else batch[: min(len(batch), row_limit - rows)]
        while byte_limit is not None and len(fitting) and size + fitting.nbytes > byte_limit:
            fitting = fitting[: len(fitting) * (byte_limit - size) // fitting.nbytes]
        yield fitting
        if len(fitting) < len(batch):
            with result.changing():
                result.truncated = True
            return
        rows, size = rows + len(batch), size + batch.nbytes


def within_inline_limit(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the batches, and raise once they are too large for a reply with no links."""
    size = 0
    for batch in batches:
        if (size := size + max(batch.nbytes, len(batch))) > INLINE_LIMIT:
            raise OperationalError(
                f"the result is over the limit of {INLINE_LIMIT:,} bytes for the disposition "
                "INLINE; ask for EXTERNAL_LINKS",
                sqlstate=LIMIT_EXCEEDED,
            )
        yield batch
