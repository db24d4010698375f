"""Slicing of record batches to a size in bytes."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa


def cut(batch: pa.RecordBatch, most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield non-empty slices of at most about `most` bytes, each with its estimated size."""
    if len(batch):
        yield from _cut(batch, max(batch.nbytes, len(batch)), most)  # NULLs have no bytes


def _cut(batch: pa.RecordBatch, size: int, most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    rows = len(batch)
    if size <= most or rows == 1:
        yield batch, size
        return
    step = max(1, rows * most // size)
    pieces = [batch.slice(start, step) for start in range(0, rows, step)]
    sizes = [_measured(piece) for piece in pieces]
    shared = min(sizes)  # every slice counts the whole of a dictionary
    for piece, measured in zip(pieces, sizes, strict=True):
        if measured - shared > 1.5 * most:  # its rows are much longer than the batch's average
            yield from _cut(piece, measured - shared, most)
        else:
            yield piece, size * len(piece) // rows


def _measured(piece: pa.RecordBatch) -> int:
    try:
        return int(piece.nbytes)
    except pa.ArrowTypeError:  # older pyarrow cannot measure a slice of views
        return 0
