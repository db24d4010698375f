"""Validation of a downloaded batch, before native code reads its buffers."""

from __future__ import annotations

import pyarrow as pa

from ..arrow import layout
from ..chunks.codec import DamagedChunk
from ..convert.rows import COMPILED

if COMPILED:
    from ..convert.rows.compiled import columns_to_validate


def validate(batch: pa.RecordBatch) -> None:
    """Raise `DamagedChunk` for bad sizes, offsets, indices, null counts or UTF-8, at any depth."""
    try:
        batch.validate()
        if not COMPILED:
            layout.validate_fully(batch)
        elif columns := columns_to_validate(batch):
            layout.validate_fully(batch.select(columns))
    except pa.ArrowException as error:
        raise DamagedChunk(f"its Arrow data is not valid ({error})") from None
