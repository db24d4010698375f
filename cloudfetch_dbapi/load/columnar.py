"""Parquet and Arrow files, read a batch at a time."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import DataError
from .dataframes import rows_in
from .files import File, Format

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_FIRST_ROWS = 1024
_PANDAS_INDEX = "__index_level_"  # how pandas names the column of an index that has no name


def describe(file: File, kind: Format) -> tuple[pa.Schema, int | None]:
    """Return a file's schema, and its number of rows if the file states that."""
    if kind is Format.PARQUET:
        with _parquet(file) as parquet:
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
    else:
        with _arrow(file) as (schema, _):
            rows = None
    return pa.schema(schema.field(index) for index in _wanted(schema)), rows


def read(file: File, kind: Format, size: int) -> Generator[pa.RecordBatch, None, None]:
    """Yield a file's batches. Those of a Parquet file have about `size` bytes."""
    if kind is Format.ARROW:
        with _arrow(file) as (schema, batches):
            for batch in batches:
                batch.validate(full=True)  # Arrow's reader trusts the offsets in a file
                yield batch.select(_wanted(schema))
        return
    with _parquet(file) as parquet:
        # The file tells only its encoded size, which may be a tiny part of the real one.
        if (first := next(parquet.iter_batches(_FIRST_ROWS), None)) is not None:
            for batch in parquet.iter_batches(rows_in(size, len(first), first.nbytes)):
                yield batch.select(_wanted(first.schema))


def _wanted(schema: pa.Schema) -> list[int]:
    return [i for i, name in enumerate(schema.names) if not name.startswith(_PANDAS_INDEX)]


@contextmanager
def _parquet(file: File) -> Iterator[pq.ParquetFile]:
    with (
        _seekable(file) as content,
        file.reading("Parquet file"),
        # With a buffer, pyarrow reads a page at a time and not a whole row group.
        pq.ParquetFile(content, buffer_size=_buffer_size(file), pre_buffer=False) as parquet,
    ):
        yield parquet


def _buffer_size(file: File) -> int:
    return 2**16 if file.is_local else 2**20  # for each column; in a bucket, a refill is a request


@contextmanager
def _arrow(file: File) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with _seekable(file) as content, file.reading("Arrow file"):
        is_stream = content.read(6) != b"ARROW1"
        if is_stream:
            # Arrow's reader takes a stream that stops between two batches for a whole one.
            content.seek(-len(_END_OF_STREAM), os.SEEK_END)
            if content.read(len(_END_OF_STREAM)) != _END_OF_STREAM:
                raise DataError(f"{file} is cut short, or is not an Arrow file", sqlstate="22000")
            content.seek(0)
            stream = pa.ipc.open_stream(content)
            yield stream.schema, iter(stream)
        else:
            reader = pa.ipc.open_file(content)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))


@contextmanager
def _seekable(file: File) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        content = stack.enter_context(file.open())
        if file.codec:
            copy = stack.enter_context(tempfile.TemporaryFile(prefix="cloudfetch-"))
            shutil.copyfileobj(content, copy)
            copy.seek(0)
            yield copy
        elif file.is_local:  # Arrow reads its own kind of file without the GIL
            yield stack.enter_context(pa.OSFile(str(file.path)))
        else:
            yield content
