"""Slicing of record batches to the size of a chunk."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa


def cut(batch: pa.RecordBatch, most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield non-empty slices of at most about `most` bytes, each with its estimated size."""
    rows = len(batch)
    if not rows:
        return
    size = max(batch.nbytes, rows)  # a column of NULLs has no bytes
    step = max(1, rows * most // size)
    for start in range(0, rows, step):
        piece = batch.slice(start, step)
        yield piece, size * len(piece) // rows
