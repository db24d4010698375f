"""Writers of Arrow batches as CSV, JSON Lines, Parquet and Arrow files, in bounded memory.

docs/cli.md describes each format.
"""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from ..arrow import layout
from ..arrow.formatting import (
    TEXT,
    characters_in,
    column_json,
    column_text,
    concat,
    contents,
    is_number,
    json_objects,
    literal,
)
from ..arrow.sql_types import TYPE_KEY
from ..convert import frames

_CELL_BYTES = 8  # added for each cell, since a NULL or a boolean takes almost no room in Arrow
_TEXT_BYTES = 4 * 2**20  # large enough to spread the cost of each call, and fits the CPU cache
_ROW_GROUP_BYTES = 64 * 2**20

Batches = Iterable[pa.RecordBatch]

_SPECIAL = '",\r\n'
# In a header, or in a file of one column, a reader could take one of these for the delimiter.
_OTHER_DELIMITERS = ";\t|"
_FORMULA = r"^([\t\r\n]|[\s\pZ]*[-=+@－＝＋＠])"


class Sink(Protocol):
    """The part of a binary file's interface that the writers use."""

    @property
    def closed(self) -> bool: ...

    def write(self, data: Any, /) -> object: ...


Format = Callable[[Sink, pa.Schema, Batches], None]


def write_csv(sink: Sink, schema: pa.Schema, batches: Batches, spreadsheet: bool = False) -> None:
    """Write CSV with a header. With `spreadsheet`, no text can run as a formula."""
    sink.write(_csv_header(schema, spreadsheet))
    for batch in _regrouped(batches):
        sink.write(_csv_records(batch, spreadsheet))


def write_json_lines(sink: Sink, schema: pa.Schema, batches: Batches) -> None:
    """Write one JSON object for each row, with repeated column names made distinct."""
    schema = _with_distinct_names(schema)
    for batch in _regrouped(batches):
        sink.write(_json_records(pa.record_batch(batch.columns, schema=schema)))


def write_parquet(sink: Sink, schema: pa.Schema, batches: Batches) -> None:
    """Write a Parquet file. A column of a type that Parquet lacks is stored as text."""
    import pyarrow.parquet

    stored = _with_distinct_names(pa.schema(map(_parquet_field, schema)))
    with _DetachableSink(sink) as target:
        writer = pyarrow.parquet.ParquetWriter(target, stored)
        for group in _groups(batches, _ROW_GROUP_BYTES):
            writer.write_table(pa.Table.from_batches([_stored(batch, stored) for batch in group]))
        writer.close()


def write_arrow_stream(sink: Sink, schema: pa.Schema, batches: Batches) -> None:
    """Write the Arrow IPC stream format, which can be read from a pipe."""
    _write_arrow(pa.ipc.new_stream(sink, schema), batches)


def write_arrow_file(sink: Sink, schema: pa.Schema, batches: Batches) -> None:
    """Write the Arrow IPC file format, also known as Feather."""
    _write_arrow(pa.ipc.new_file(sink, schema), batches)


def _write_arrow(writer: Any, batches: Batches) -> None:
    for batch in batches:
        writer.write_batch(batch)
    writer.close()


def compressed(write: Format, codec: str) -> Format:
    """Return a format that passes the bytes of `write` through a codec, as Arrow names it."""

    def write_compressed(sink: Sink, schema: pa.Schema, batches: Batches) -> None:
        with _DetachableSink(sink) as target:
            stream = _compressor(target, codec)
            write(stream, schema, batches)
            stream.close()

    return write_compressed


def _compressor(target: Any, codec: str) -> Any:
    if codec == "gzip":  # Arrow's is fixed at level 9, which takes twice as long to save 1%
        return gzip.GzipFile(fileobj=target, mode="wb", compresslevel=6, mtime=0)
    return pa.CompressedOutputStream(target, codec)


class _DetachableSink:
    """A wrapper of a sink that drops whatever is written after its `with` block has ended.

    A Parquet writer or a compressor writes its footer when it is garbage collected. After an error,
    that would make the rows so far look like a complete file to whoever reads the pipe.
    """

    closed = False

    def __init__(self, sink: Sink) -> None:
        self._sink: Sink | None = sink

    def __enter__(self) -> _DetachableSink:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._sink = None

    def write(self, data: bytes) -> None:
        if self._sink is not None:
            self._sink.write(data)

    def flush(self) -> None:
        """Do nothing, as nothing is held here."""

    def close(self) -> None:
        """Leave the sink open: it is the caller's to close."""


def _groups(batches: Batches, size: int) -> Iterator[list[pa.RecordBatch]]:
    """Collect batches into lists of about `size` bytes."""
    group, held = [], 0
    for batch in batches:
        group.append(batch)
        held += batch.get_total_buffer_size() + _CELL_BYTES * batch.num_rows * batch.num_columns
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def _regrouped(batches: Batches) -> Iterator[pa.RecordBatch]:
    for group in _groups(batches, _TEXT_BYTES):
        yield from pa.Table.from_batches(group).combine_chunks().to_batches()


def _with_distinct_names(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(pa.Field.with_name, schema, frames.distinct_names(schema.names)))


def _parquet_field(field: pa.Field) -> pa.Field:
    if all(map(_parquet_has, layout.walk(field.type))):
        return field
    return pa.field(field.name, TEXT, metadata={TYPE_KEY: "VARCHAR"})


def _parquet_has(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.num_fields)
    lacks = isinstance(kind, pa.UnionType | pa.RunEndEncodedType) or pa.types.is_interval(kind)
    return not (lacks or kind.id in layout.SHORT_INTERVALS)


def _stored(batch: pa.RecordBatch, stored: pa.Schema) -> pa.RecordBatch:
    columns = [
        array if field.type == kind else column_text(field, array)
        for field, array, kind in zip(batch.schema, batch.columns, stored.types, strict=True)
    ]
    return pa.record_batch(columns, schema=stored)


def _csv_header(schema: pa.Schema, spreadsheet: bool) -> pa.Buffer:
    names = (pa.repeat(literal(name), 1) for name in schema.names)
    return _records([_cells(name, _SPECIAL + _OTHER_DELIMITERS, spreadsheet) for name in names])


def _csv_records(batch: pa.RecordBatch, spreadsheet: bool) -> pa.Buffer:
    columns = []
    special = _SPECIAL + _OTHER_DELIMITERS if batch.num_columns == 1 else _SPECIAL
    for field, array in zip(batch.schema, batch.columns, strict=True):
        texts = column_text(field, array)
        is_plain = is_number(field) or pa.types.is_boolean(field.type) or _is_calendar(field.type)
        columns.append(texts if is_plain else _cells(texts, special, spreadsheet))
    return _records(columns)


def _json_records(batch: pa.RecordBatch) -> pa.Buffer:
    members = list(map(column_json, batch.schema, batch.columns))
    return contents(json_objects(batch.schema.names, members, end="\n"))


def _is_calendar(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def _cells(texts: pa.Array, special: str, spreadsheet: bool) -> pa.Array:
    """Return text as CSV fields, in quotes if it holds one of the `special` characters."""
    if spreadsheet:
        # All in quotes, or a spreadsheet that splits at semicolons would find formulas within.
        return _quoted(pc.replace_substring_regex(texts, _FORMULA, r"'\1"))
    # NULL is written as nothing, so the empty string needs its quotes.
    needs_quotes = pc.equal(texts, literal(""))
    for character in characters_in(texts, special):
        needs_quotes = pc.or_(needs_quotes, pc.match_substring(texts, character))
    return pc.if_else(needs_quotes, _quoted(texts), texts) if needs_quotes.true_count else texts


def _quoted(texts: pa.Array) -> pa.Array:
    return concat(
        '"', pc.replace_substring(texts, '"', '""') if characters_in(texts, '"') else texts, '"'
    )


def _records(columns: list[pa.Array]) -> pa.Buffer:
    last = concat(columns[-1], "\n", null="")
    return contents(concat(*columns[:-1], last, separator=",", null=""))
