"""A result of one part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from ..chunks.codec import require_schema
from .parts import Part


@dataclass(frozen=True)
class SinglePart:
    schema: pa.Schema
    part: Part

    @property
    def row_count(self) -> int | None:
        return self.part.row_count

    def parts(self, row: int) -> Iterator[Part]:
        yield self.part

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return require_schema(batch, self.schema)
