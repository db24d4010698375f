"""What the API does to a result before it is delivered: limits, and a row for a write."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from ...arrow.sql_types import typed_field
from ...errors import LIMIT_EXCEEDED, OperationalError
from ..engines.protocol import Rows
from .results import Result

INLINE_LIMIT = 25 * 2**20


def changed_rows(sql: str, count: int) -> Rows:
    """Return the result set in which the API reports a write."""
    names = ["num_affected_rows"]
    if re.match(r"\s*INSERT\b", sql, re.IGNORECASE):
        names.append("num_inserted_rows")
    schema = pa.schema([typed_field(name, pa.int64(), "BIGINT") for name in names])
    batch = pa.record_batch([[count]] * len(names), schema)
    return Rows(schema, (piece for piece in [batch]))


def truncated(
    batches: Iterable[pa.RecordBatch], result: Result, row_limit: int | None, byte_limit: int | None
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
    size = 0
    for batch in batches:
        if (size := size + max(batch.nbytes, len(batch))) > INLINE_LIMIT:
            raise OperationalError(
                f"the result is over the limit of {INLINE_LIMIT:,} bytes for the disposition "
                "INLINE; ask for EXTERNAL_LINKS",
                sqlstate=LIMIT_EXCEEDED,
            )
        yield batch
