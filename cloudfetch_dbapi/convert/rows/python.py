"""The pure Python row builder. It is also the reference that the compiled one must match."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from ...errors import InternalError
from .arrays import column_converter
from .makers import Maker, make_rows


class PythonBuilder:
    """Builds tuples from the batches of one schema, a column at a time."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._converters = [column_converter(field, index) for index, field in enumerate(schema)]

    def build(self, batch: pa.RecordBatch, maker: Maker = tuple) -> list[Any]:
        """Return the rows of a validated batch, or raise `DataError`."""
        check_types(batch, self._schema)
        columns = [convert(batch) for convert in self._converters]
        tuples = list(zip(*columns, strict=True)) if columns else [()] * batch.num_rows
        return make_rows(tuples, maker)


def check_types(batch: pa.RecordBatch, schema: pa.Schema) -> None:
    """Refuse a batch whose buffers would be read as the wrong types."""
    if not batch.schema.equals(schema) and batch.schema.types != schema.types:
        raise InternalError(f"a batch has the types {batch.schema.types}, not {schema.types}")
