"""A load: the request that describes its uploaded chunks, and reading them back."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..._util.workers import Workers
from ...arrow import layout
from ...chunks import codec
from ...chunks.manifest import StoredChunk, schema_from_text, staged_name
from ...contract.query import LOAD_MODES, LoadTarget
from ...errors import IO_FAILED, OperationalError
from ..refusals import Refusal
from ..stores.protocol import Store


@dataclass(frozen=True)
class Load:
    target: LoadTarget
    schema: pa.Schema
    chunks: Sequence[StoredChunk]


def parse_load(item: dict[str, Any], autocommit: bool) -> Load:
    try:
        # The names are ours to give: a client's could point at another tenant's files.
        chunks = [
            StoredChunk(
                staged_name(index),
                int(chunk["row_count"]),
                int(chunk["stored_size"]),
                int(chunk["decoded_size"]),
                str(chunk["checksum"]),
            )
            for index, chunk in enumerate(item["chunks"])
        ]
        target = LoadTarget([str(part) for part in item["table"]], item["mode"], autocommit)
        schema = schema_from_text(item["arrow_schema"])
    except (KeyError, TypeError, ValueError, OverflowError, OSError) as error:
        raise Refusal(f"`load` is malformed: {error!r}") from None
    if target.mode not in LOAD_MODES or not 1 <= len(target.table) <= 3:
        raise Refusal(f"`load` needs a table of 1 to 3 names and a mode of {', '.join(LOAD_MODES)}")
    return Load(target, schema, chunks)


def read_staged(
    store: Store, folder: str, load: Load, readers: int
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
