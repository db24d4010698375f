"""The tasks that run on Spark's executors, where they write and read chunks.

Executors have pyarrow and obstore, but neither this package nor its other dependencies. A task
carries every function and class of ours that it names, so none of those may use another library.
"""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from ....arrow.cutting import cut
from ....chunks.choice import ChunkEncoder
from ....chunks.codec import NONE, codec_of, serialize
from ....chunks.manifest import StoredChunk
from ....errors import IO_FAILED, DataError, Error, OperationalError, sqlstate_of
from ...stores import folder_of
from ...stores.folder import FolderStore
from ...stores.protocol import Store
from ..protocol import ChunkTarget

Task = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]

# A row of a task's report is a stored chunk, or else `batches`: an Arrow stream.
REPORT = pa.schema(
    {
        "name": pa.string(),
        "row_count": pa.int64(),
        "stored_size": pa.int64(),
        "decoded_size": pa.int64(),
        "checksum": pa.string(),
        "codec": pa.string(),
        "batches": pa.binary(),
    }
)
_UPLOADS = 2  # at once in a task, while Spark makes its next chunk
_PIECES = 4  # Spark's batches may have any size, and smaller ones fill a chunk better
_TASKS_WITH_FULL_ALLOWANCE = 8


def writer(schema: pa.Schema, target: ChunkTarget) -> Task:
    """Make the task that stores its rows as chunks, or reports them if they are few."""
    open_store = _opener(target)

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        context = TaskContext.get()
        with _reported():
            labelled = (conform(batch, schema) for batch in batches if len(batch))
            first, is_all = _take(labelled, _allowance(target, context.partitionId()))
            if is_all:
                yield from _returned(schema, first)
                return
            # Each attempt has names of its own, and Spark passes on the report of only one.
            stem = f"{context.partitionId():06d}-{context.taskAttemptId()}"
            encoder = ChunkEncoder(target.codecs, target.link_speed)
            put = partial(_put, open_store(), target.folder, stem, encoder, schema)
            chunks = _in_parallel(put, _chunks(chain(first, labelled), target.chunk_size))
            yield _report([asdict(chunk) for chunk in chunks])

    return write


def returner(schema: pa.Schema) -> Task:
    """Make the task that reports all its rows."""

    def give_back(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with _reported():
            for batch in batches:
                yield from _returned(schema, [conform(batch, schema)])

    return give_back


def reader(schema: pa.Schema, chunks: Sequence[StoredChunk], place: ChunkTarget) -> Task:
    """Make the task that is given the indexes of staged chunks, and yields their rows."""
    open_store = _opener(place)

    def read(indexes: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with _reported():
            store = open_store()
            for index in chain.from_iterable(batch.column(0).to_pylist() for batch in indexes):
                for batch in _get(store, place.folder, chunks[index]):
                    yield conform(batch, schema)

    return read


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give the columns the schema's names and types, by position."""
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(column if column.type == field.type else column.cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"column {field.name!r} does not fit Spark's type: {error}") from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _opener(target: ChunkTarget) -> Callable[[], Store]:
    if folder := folder_of(target.store_url):
        return partial(_shared_folder, str(folder))
    from ...stores.cloud import CloudStore

    return partial(CloudStore, target.store_url, dict(target.store_options))


def _shared_folder(path: str) -> Store:
    if not Path(path).is_dir():
        message = "an executor does not have the store's folder: use a bucket, or a shared folder"
        raise OperationalError(message, sqlstate=IO_FAILED)
    return FolderStore(Path(path))


@contextmanager
def _reported() -> Iterator[None]:
    """Put the SQLSTATE in the text, as only that leaves an executor. `failures` parses it."""
    try:
        yield
    except Error as error:
        raise RuntimeError(f"cloudfetch {sqlstate_of(error)}: {error}") from None


def _allowance(target: ChunkTarget, partition: int) -> int:
    """Return how many bytes a task may send to the driver in place of storing a chunk.

    Later tasks get less, so that 100,000 of them send only 80 times the inline threshold.
    """
    share = min(1, _TASKS_WITH_FULL_ALLOWANCE / (partition + 1))
    return int(target.inline_threshold * share)


def _take(batches: Iterator[pa.RecordBatch], size: int) -> tuple[list[pa.RecordBatch], bool]:
    """Read until there are `size` bytes, and say whether the batches ended first."""
    taken = []
    for batch in batches:
        taken.append(batch)
        if (size := size - max(batch.nbytes, len(batch))) <= 0:
            return taken, False
    return taken, True


def _chunks(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    chunk: list[pa.RecordBatch] = []
    filled = 0
    for batch in batches:
        for piece, piece_size in cut(batch, size // _PIECES or 1):
            if chunk and filled + piece_size > size:
                yield chunk
                chunk, filled = [], 0
            chunk.append(piece)
            filled += piece_size
    yield chunk


def _in_parallel(
    put: Callable[[int, list[pa.RecordBatch]], StoredChunk], chunks: Iterable[list[pa.RecordBatch]]
) -> Iterator[StoredChunk]:
    writes: deque[Future[StoredChunk]] = deque()
    with ThreadPoolExecutor(_UPLOADS) as threads:
        for number, batches in enumerate(chunks):
            if len(writes) == _UPLOADS:
                yield writes.popleft().result()
            writes.append(threads.submit(put, number, batches))
        yield from (write.result() for write in writes)


def _put(
    store: Store,
    folder: str,
    stem: str,
    encoder: ChunkEncoder,
    schema: pa.Schema,
    number: int,
    batches: list[pa.RecordBatch],
) -> StoredChunk:
    name, rows = f"{stem}-{number:06d}.chunk", sum(map(len, batches))
    encoded = encoder.encode(schema, batches)
    data = encoded.data
    store.put(f"{folder}/{name}", data)
    return StoredChunk(name, rows, data.size, encoded.decoded_size, _crc(data), encoded.codec)


def _get(store: Store, folder: str, chunk: StoredChunk) -> list[pa.RecordBatch]:
    data = store.get(f"{folder}/{chunk.name}")
    if data is None or _crc(data) != chunk.checksum:
        fault = "is missing" if data is None else "does not have the CRC-32 that was declared"
        raise OperationalError(f"the staged chunk {chunk.name} {fault}", sqlstate=IO_FAILED)
    try:
        source = pa.BufferReader(data)
        if (codec := codec_of(data)) != NONE:
            source = pa.CompressedInputStream(source, codec)
        batches = list(pa.ipc.open_stream(source))
        for batch in batches:
            batch.validate(full=True)  # Java trusts the offsets that it is given
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"the staged chunk {chunk.name} is not valid Arrow: {error}") from None
    if sum(map(len, batches)) != chunk.row_count:
        raise DataError(f"the staged chunk {chunk.name} does not have {chunk.row_count} rows")
    return batches


def _crc(data: pa.Buffer | bytes) -> str:
    return f"crc32:{zlib.crc32(data):08x}"


def _returned(schema: pa.Schema, batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if batches:
        yield _report([{"batches": serialize(schema, batches).to_pybytes()}])


def _report(rows: list[dict[str, Any]]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(rows, REPORT)
