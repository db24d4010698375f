"""Rewriting a result's chunks in LZ4, for readers other than the driver that asked for it.

Databricks' clients and release 0.1.0 read no zstd, and expect one codec throughout. The copies get
new names, because the driver that asked may still be reading the originals.
"""

from __future__ import annotations

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa

from ...chunks import codec
from ...errors import IO_FAILED, OperationalError
from ..request_errors import NotFound
from .results import StatementResult
from .storage import TenantStorage


def recode(
    storage: TenantStorage, result: StatementResult, writers: int, seconds: float = math.inf
) -> None:
    """Rewrite the chunks of a result that has succeeded. Stop early after about `seconds`."""
    deadline = time.monotonic() + seconds
    with result.recoding, ThreadPoolExecutor(writers, "cloudfetch-recode") as threads:
        result.encoder.codecs = [codec.LZ4]
        pending = result.chunks_to_recode()
        for start in range(0, len(pending), writers):
            group = pending[start : start + writers]
            list(threads.map(partial(_recode_chunk, storage, result), group))
            if time.monotonic() >= deadline:
                return


def _recode_chunk(storage: TenantStorage, result: StatementResult, index: int) -> None:
    old = result.chunks[index]
    if (data := storage.store.get(f"{result.folder}/{old.name}")) is None:
        raise NotFound("the result is no longer in the store")
    try:
        batches = codec.decode(
            pa.py_buffer(data), expected_checksum=old.checksum, decoded_size=old.decoded_size
        )
    except codec.DamagedChunk as error:
        message = f"the stored chunk {old.name} is damaged: {error}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
    new = storage.write(result, f"lz4-{old.name}", batches)
    if result.released:  # its files may have been deleted before this one was written
        storage.delete(result.folder)
        raise NotFound("the result has been released")
    storage.check_room(new.stored_size - old.stored_size)
    result.replace(index, new)
