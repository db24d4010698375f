"""Reading back the chunks that a client has uploaded for a load.

The sizes that the client has announced are checked against the limits first. Each chunk is then
held to its sizes while it is read and decoded.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from functools import partial

import pyarrow as pa

from ..._util.cancel import CancelToken
from ..._util.workers import Workers, wait_until_done
from ...arrow import layout
from ...chunks import codec, untrusted
from ...chunks.manifest import StoredChunk
from ...errors import IO_FAILED, LIMIT_EXCEEDED, OUT_OF_RESOURCES, OperationalError
from ..engines.protocol import StagedChunks
from ..stores.protocol import Store
from .results import StatementResult
from .storage import TenantStorage
from .submission import LoadRequest

_IN_FLIGHT = 256_000_000  # bytes that a load reads ahead of its engine, unless one chunk is larger
_ALWAYS_ALLOWED = 64_000_000  # bytes in a chunk under any quota; the driver's have 8 MB


def staged_chunks(
    storage: TenantStorage, result: StatementResult, load: LoadRequest, readers: int
) -> StagedChunks:
    """Return a load's chunks as an engine takes them, or raise if they are over a limit."""
    most = codec.MAX_DECODED_SIZE
    if storage.quota is not None:
        most = min(most, max(storage.quota, _ALWAYS_ALLOWED))
    for chunk in load.chunks:
        if (size := max(chunk.stored_size, chunk.decoded_size)) > most:
            raise _too_large(chunk, size, most, storage.quota)
    storage.check_upload(result.id)
    place = storage.target(result, 0)
    cancel, in_flight = result.cancel_token, min(most, _IN_FLIGHT)
    read = partial(read_staged, storage.store, place.folder, load, readers, in_flight, cancel)
    return StagedChunks(load.schema, load.chunks, place, read)


def _too_large(chunk: StoredChunk, size: int, most: int, quota: int | None) -> OperationalError:
    message = (
        f"the uploaded chunk {chunk.name} decodes to {size:,} bytes, over the limit of {most:,}"
    )
    if quota is None or most == codec.MAX_DECODED_SIZE:
        return OperationalError(message, sqlstate=LIMIT_EXCEEDED)
    message += f" that follows from the tenant's limit of {quota:,} stored bytes"
    return OperationalError(message, sqlstate=OUT_OF_RESOURCES)


def read_staged(
    store: Store, folder: str, load: LoadRequest, readers: int, in_flight: int, cancel: CancelToken
) -> Generator[pa.RecordBatch, None, None]:
    """Yield the batches in order. Up to `readers` chunks, of `in_flight` bytes, are read ahead."""
    workers = Workers("stage", readers)
    reads: deque[Future[list[pa.RecordBatch]]] = deque()
    sizes: deque[int] = deque()
    try:
        for chunk in load.chunks:
            size = max(chunk.stored_size, chunk.decoded_size)
            while reads and (len(reads) > readers or sum(sizes) + size > in_flight):
                sizes.popleft()
                yield from _wait_for(reads.popleft(), cancel)
            reads.append(workers.submit(_read, store, folder, chunk, load.schema))
            sizes.append(size)
        while reads:
            yield from _wait_for(reads.popleft(), cancel)
    finally:
        for read in reads:
            read.cancel()
        workers.close()


def _wait_for(read: Future[list[pa.RecordBatch]], cancel: CancelToken) -> list[pa.RecordBatch]:
    """Return a chunk's batches, or raise on a cancel, so a slow store is not taken for a hang."""
    wait_until_done(read, cancel)
    return read.result()


def _read(store: Store, folder: str, chunk: StoredChunk, schema: pa.Schema) -> list[pa.RecordBatch]:
    try:
        if (data := store.get(f"{folder}/{chunk.name}", chunk.stored_size)) is None:
            raise codec.DamagedChunk("it is not in the store")
        batches = untrusted.decode(pa.py_buffer(data), chunk.checksum, chunk.decoded_size)
        if (rows := sum(batch.num_rows for batch in batches)) != chunk.row_count:
            raise codec.DamagedChunk(f"it has {rows:,} rows, not {chunk.row_count:,}")
        for batch in batches:
            layout.validate_fully(codec.require_schema(batch, schema))
    except (codec.DamagedChunk, pa.ArrowException) as error:
        message = f"the uploaded chunk {chunk.name} is damaged: {error}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
    return batches
