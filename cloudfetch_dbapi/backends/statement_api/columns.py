"""The columns that a manifest names, and batches made to fit them.

The manifest is the authority, so a result has the same Arrow schema as JSON, as an attachment, from
links, and when it is empty.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from ...arrow import layout
from ...arrow.bounds import unrepresentable_error
from ...arrow.sql_types import sql_type
from ...chunks.codec import DamagedChunk
from ...wire.column_types import MONTHS, holds_months, months_as_integers, read_column, type_text
from ...wire.from_text import from_text
from .client import Json

_TEXT_TYPES = ("STRING", "VARCHAR", "CHAR")
_MAY_COME_AS_TEXT = ("ARRAY", "MAP", "STRUCT", "INTERVAL", "VOID")


def read_schema(manifest: Json) -> pa.Schema:
    """Return the Arrow schema for the columns in a result's manifest."""
    columns = manifest.get("schema", {}).get("columns", [])
    return pa.schema(map(read_column, sorted(columns, key=lambda item: item.get("position", 0))))


def from_rows(schema: pa.Schema, rows: Sequence[Sequence[str | None]]) -> pa.RecordBatch:
    """Read a chunk of JSON_ARRAY that has a row or more."""
    fields, columns = _storage(schema), zip(*rows, strict=True)
    return _batch(schema, [from_text(*pair) for pair in zip(fields, columns, strict=True)])


def conform(schema: pa.Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return a batch as the server sent it with the names and types of `schema`."""
    sent = batch.schema
    if sent.equals(schema):
        return batch
    # A server may have to rename columns that share a name.
    if len(sent) != len(schema) or (sent.names != schema.names and _has_unique_names(schema)):
        raise DamagedChunk("its columns are not those of the result")
    if _has_months(sent):
        batch = layout.reinterpret(batch, months_as_integers)
    return _batch(schema, list(map(_column, schema, sent.types, batch.columns)))


def _column(field: pa.Field, sent: pa.DataType, array: pa.Array) -> pa.Array:
    if sent == field.type:
        return array
    stored = layout.map_leaves(field, months_as_integers)
    wanted, given = type_text(field.type), type_text(sent)
    if given == wanted:
        try:
            return array.cast(stored.type)
        except pa.ArrowException:
            raise unrepresentable_error(field, f"a value that is no {wanted}") from None
    if given == "STRING" and wanted.startswith(_MAY_COME_AS_TEXT):
        return from_text(stored, array.to_pylist())
    if "STRING" in wanted and not (sql_type(field) or "").startswith(_TEXT_TYPES):
        raise unrepresentable_error(
            field, f"the type {sql_type(field)} in a form that is not known"
        )
    raise DamagedChunk(f"its column {field.name!r} is {given}, not {wanted}")


def _batch(schema: pa.Schema, arrays: list[pa.Array]) -> pa.RecordBatch:
    if not _has_months(schema):
        return pa.RecordBatch.from_arrays(arrays, schema=schema)
    batch = pa.RecordBatch.from_arrays(arrays, schema=_storage(schema))
    return layout.reinterpret(batch, lambda f: f.with_type(MONTHS) if holds_months(f) else f)


def _storage(schema: pa.Schema) -> pa.Schema:
    return pa.schema([layout.map_leaves(field, months_as_integers) for field in schema])


def _has_months(schema: pa.Schema) -> bool:
    return any(kind.id == MONTHS.id for column in schema.types for kind in layout.walk(column))


def _has_unique_names(schema: pa.Schema) -> bool:
    return len(set(schema.names)) == len(schema)
