"""Conversion of pandas and polars DataFrames to Arrow batches, a slice at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..arrow.sql_types import typed_field
from ..errors import DataError
from ..wire.json_text import to_json
from . import tables
from .values import objects
from .values.casts import converting

if TYPE_CHECKING:
    import pandas
    import polars

_MOST_ROWS = 2**17
_SAMPLE_ROWS = 1000
_HUGE_INTEGERS = ("Int128", "UInt128")

# The schema, the batches, and whether every batch has that schema's types.
Converted = tuple[pa.Schema, Iterator[pa.RecordBatch], bool]
_Column = tuple[pa.Field, pa.Array | pa.ChunkedArray]


def rows_in(size: int, sample_rows: int, sample_size: float) -> int:
    """Estimate how many rows fit in `size` bytes, from the size of a sample."""
    return max(1, min(_MOST_ROWS, int(size * sample_rows / max(1, sample_size))))


def from_polars(frame: polars.DataFrame, size: int, table: pa.Schema | None) -> Converted:
    """Convert a polars DataFrame to batches of about `size` bytes.

    `table` is the schema of the target table, or None if the table is new.
    """
    for name, kind in frame.schema.items():
        if kind.is_object():  # its Arrow form is the objects' addresses
            raise DataError(f"column {name!r} holds Python objects; convert it to a polars type")
    step = rows_in(size, len(frame), frame.estimated_size())
    pieces = (frame.slice(start, step) for start in range(0, len(frame) or 1, step))
    if not any(map(_has_huge_integers, frame.dtypes)):
        return _streamed((piece.to_arrow() for piece in pieces), is_uniform=True)
    converted = (_table([_polars_column(column, table) for column in piece]) for piece in pieces)
    return _streamed(converted, is_uniform=False)


def _has_huge_integers(kind: Any) -> bool:
    members = [field.dtype for field in getattr(kind, "fields", [])]
    members += [getattr(kind, part) for part in ("inner", "key", "value") if hasattr(kind, part)]
    return str(kind) in _HUGE_INTEGERS or any(map(_has_huge_integers, members))


def _polars_column(column: polars.Series, table: pa.Schema | None) -> _Column:
    """Convert a column that may hold 128-bit integers, which Arrow lacks."""
    name = column.name
    with converting(name):
        if not _has_huge_integers(column.dtype):
            array = column.to_arrow()
            return pa.field(name, array.type), array
        if table is not None or str(column.dtype) not in _HUGE_INTEGERS:
            return objects.to_column(name, column.to_list(), tables.find_column(table, name))
        # As in a result, the bits of a HUGEINT travel as a decimal, even if it has 39 digits.
        bits = [n if n is None else n.to_bytes(16, "little", signed=True) for n in column]
        array = pa.array(bits, pa.binary(16)).view(pa.decimal128(38, 0))
        return typed_field(name, array.type, "HUGEINT"), array


def from_pandas(
    frame: pandas.DataFrame, size: int, table: pa.Schema | None, json_type: str | None
) -> Converted:
    """Convert a pandas DataFrame to batches of about `size` bytes.

    `table` is the schema of the target table, or None if the table is new. An index level becomes a
    column if it has a name that no column has. `json_type` is as in `Flavour`.
    """
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [frame.index.get_level_values(name).to_series() for name in levels]
    columns += [column for _, column in frame.items()]
    has_objects = list(map(_has_objects, columns))
    # A struct would give each dict the keys of all the others.
    json_types = [
        json_type
        if json_type and is_mixed and table is None and any(map(has_dict, column))
        else None
        for column, is_mixed in zip(columns, has_objects, strict=True)
    ]
    sample = frame.iloc[:: max(1, len(frame) // _SAMPLE_ROWS)]
    step = rows_in(size, len(sample), sample.memory_usage(deep=True).sum())

    def piece(start: int) -> pa.Table:
        slices = (column.iloc[start : start + step] for column in columns)
        kinds = zip(slices, has_objects, json_types, strict=True)
        return _table([_pandas_column(*each, table) for each in kinds])

    return _streamed(map(piece, range(0, len(frame) or 1, step)), is_uniform=not any(has_objects))


def _has_objects(column: pandas.Series[Any]) -> bool:
    """Tell whether a column holds Python objects other than text."""
    from pandas.api.types import infer_dtype

    values = getattr(column.dtype, "categories", column)
    return bool(values.dtype == object) and infer_dtype(values, skipna=True) != "string"


def has_dict(value: object) -> bool:
    """Tell whether a value is a dict, or a list with one at any depth."""
    return isinstance(value, dict) or (isinstance(value, list) and any(map(has_dict, value)))


def _pandas_column(
    column: pandas.Series[Any], has_objects: bool, json_type: str | None, table: pa.Schema | None
) -> _Column:
    name = str(column.name)
    with converting(name):
        if has_objects:
            values = column.to_numpy(dtype=object, copy=True)
            values[column.isna().to_numpy()] = None
            if json_type:
                texts = [None if value is None else to_json(value) for value in values]
                return typed_field(name, pa.string(), json_type), pa.array(texts, pa.string())
            return objects.to_column(name, values.tolist(), tables.find_column(table, name))
        array = pa.array(column, pa.string() if column.dtype == object else None, from_pandas=True)
        return pa.field(name, array.type), array


def _table(columns: list[_Column]) -> pa.Table:
    schema = pa.schema(field for field, _ in columns)
    return pa.Table.from_arrays([array for _, array in columns], schema=schema)


def _streamed(pieces: Iterator[pa.Table], is_uniform: bool) -> Converted:
    first = next(pieces)
    batches = (batch for piece in chain([first], pieces) for batch in piece.to_batches())
    return first.schema, batches, is_uniform
