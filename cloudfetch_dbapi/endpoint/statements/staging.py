"""Reading back the chunks that a client has uploaded for a load."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from functools import partial

import pyarrow as pa

from ..._util.workers import Workers
from ...arrow import layout
from ...chunks import codec
from ...chunks.manifest import StoredChunk
from ...errors import IO_FAILED, OperationalError
from ..engines.protocol import StagedChunks
from ..stores.protocol import Store
from .results import StatementResult
from .storage import TenantStorage
from .submission import LoadRequest


def staged_chunks(
    storage: TenantStorage, result: StatementResult, load: LoadRequest, readers: int
) -> StagedChunks:
    """Return a load's chunks as an engine takes them."""
    place = storage.target(result, 0)
    read = partial(read_staged, storage.store, place.folder, load, readers)
    return StagedChunks(load.schema, load.chunks, place, read)


def read_staged(
    store: Store, folder: str, load: LoadRequest, readers: int
) -> Generator[pa.RecordBatch, None, None]:
    """Yield the batches in order, reading and checking `readers` chunks at a time."""
    workers = Workers("stage", readers)
    reads: deque[Future[list[pa.RecordBatch]]] = deque()
    try:
        for chunk in load.chunks:
            reads.append(workers.submit(_read, store, folder, chunk, load.schema))
            if len(reads) > readers:
                yield from reads.popleft().result()
        while reads:
            yield from reads.popleft().result()
    finally:
        for read in reads:
            read.cancel()
        workers.close()


def _read(store: Store, folder: str, chunk: StoredChunk, schema: pa.Schema) -> list[pa.RecordBatch]:
    try:
        if (data := store.get(f"{folder}/{chunk.name}")) is None:
            raise codec.DamagedChunk("it is not in the store")
        # No decoded size: a client's word for it could expose stale memory.
        batches = codec.decode(pa.py_buffer(data), expected_checksum=chunk.checksum)
        if (rows := sum(map(len, batches))) != chunk.row_count:
            raise codec.DamagedChunk(f"it has {rows:,} rows, not {chunk.row_count:,}")
        for batch in batches:
            layout.validate_fully(codec.require_schema(batch, schema))
    except (codec.DamagedChunk, pa.ArrowException) as error:
        message = f"the uploaded chunk {chunk.name} is damaged: {error}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
    return batches
