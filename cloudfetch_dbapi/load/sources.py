"""The sources of a load: tables, frames, streams, rows and files, each read as Arrow batches."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any

import pyarrow as pa

from ..errors import IO_FAILED, DataError, OperationalError, ProgrammingError
from ..options import Options
from ..sql import flavour_of
from . import columnar, dataframes, hive
from .csv.reader import read_csv_files
from .files import File, Format, find_files
from .json_lines import read_json_lines
from .python_rows import RowConverter, keys_of
from .upload import chunk_size
from .values.casts import LossyConversion
from .values.widening import plain, wider

# The methods by which other cursors give Arrow batches: DuckDB's, and ADBC's or an old DuckDB's.
_ARROW_READERS = ("to_arrow_reader", "fetch_record_batch")
# DuckDB's own cursor changes these in Arrow: it wraps numbers, drops zones and gives raw bytes.
_LOST_IN_ARROW = re.compile(r"\b(UHUGEINT|BIGNUM|VARINT|BIT|TIME WITH TIME ZONE)\b")


@dataclass(frozen=True)
class Source:
    """The data of a load: a schema, and Arrow batches that can be read once."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    row_count: int | None = None  # for the progress bar
    is_uniform: bool = True  # if false, later batches may have other types than `schema`


@contextmanager
def open_source(
    data: Any,
    csv_options: Mapping[str, Any] | None,
    columns: pa.Schema | None,
    options: Options,
    store_options: Mapping[str, str] | None = None,
    add_columns: bool = False,
) -> Iterator[Source]:
    """Open anything that `load` takes. `columns` are those of the table, if it exists.

    With `add_columns`, Hive-style folders also give the columns that the table lacks.
    """
    rows = RowConverter(chunk_size(options), columns, flavour_of(options).json_type)
    names = data if isinstance(data, list | tuple) else [data]
    are_files = all(isinstance(name, str | os.PathLike | File) for name in names)
    files = find_files(names, store_options) if are_files else []
    kind = _format_of(files, csv_options is not None)
    if csv_options and kind is not Format.CSV:
        raise ProgrammingError("csv_options were given, but the data is not a CSV file")
    if kind is None:
        yield _in_memory(data, rows)
        return

    @contextmanager
    def open_csv(group: Sequence[File]) -> Iterator[Source]:
        memory = options.memory_limit // 3
        with read_csv_files(group, csv_options or {}, columns, memory) as (schema, batches):
            yield Source(schema, batches)

    def open_json_lines(group: Sequence[File]) -> AbstractContextManager[Source]:
        return nullcontext(_varying(read_json_lines(group, rows)))

    if "hive_partitioning" in (csv_options or {}):  # the folders are left to the reader
        opened: AbstractContextManager[Source] = open_csv(files)
    else:
        folders = hive.folder_values(files, columns, add_columns)
        if kind in (Format.PARQUET, Format.ARROW):
            opened = _open_columnar(files, kind, folders, columns, rows.size)
        else:
            opened = _by_folder(files, folders, open_csv if kind is Format.CSV else open_json_lines)
    with opened as source:
        yield source


def _in_memory(data: Any, rows: RowConverter) -> Source:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    datasets = sys.modules.get("pyarrow.dataset")
    if isinstance(data, pa.RecordBatch):
        return Source(data.schema, [data], len(data))
    if isinstance(data, pa.Table):
        return Source(data.schema, data.to_batches(), len(data))
    if isinstance(data, pa.RecordBatchReader):
        return Source(data.schema, _read_stream(data))
    if pandas and isinstance(data, pandas.DataFrame):
        converted = dataframes.from_pandas(data, rows.size, rows.table, rows.json_type)
        return Source(converted[0], converted[1], len(data), converted[2])
    if polars and isinstance(data, polars.DataFrame):
        schema, batches, is_uniform = dataframes.from_polars(data, rows.size, rows.table)
        return Source(schema, batches, len(data), is_uniform)
    if datasets and isinstance(data, datasets.Dataset):
        # By default a scan reads many batches ahead in each of several files.
        return _in_memory(data.scanner(batch_readahead=1, fragment_readahead=1), rows)
    if datasets and isinstance(data, datasets.Scanner):
        return _in_memory(data.to_reader(), rows)
    if hasattr(data, "fetchmany") and hasattr(data, "description"):
        return _from_cursor(data, rows)
    if hasattr(data, "arrow_reader"):  # a partition, whose errors would not cross the C interface
        return _in_memory(data.arrow_reader(), rows)
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return _in_memory(pa.RecordBatchReader.from_stream(data), rows)
        except pa.ArrowException:
            raise _unsupported(data) from None  # one column, such as a Series
    if isinstance(data, Iterator | list | tuple):
        return _from_items(data, rows)
    raise _unsupported(data)


def _from_cursor(cursor: Any, rows: RowConverter) -> Source:
    if cursor.description is None:
        raise ProgrammingError("cannot load a cursor that has no result; execute a query first")
    if hasattr(cursor, "arrow_reader"):  # ours
        return _in_memory(cursor.arrow_reader(), rows)
    method = next((name for name in _ARROW_READERS if hasattr(cursor, name)), None)
    # After a fetch, ADBC's reader would go on from the next batch and not from the next row.
    if method is None or getattr(cursor, "rownumber", None):
        return _varying(rows.from_cursor(cursor))
    for name, kind, *_ in cursor.description:
        if _LOST_IN_ARROW.search(str(kind)):
            raise DataError(
                f"column {name!r} cannot be loaded: this cursor changes values of the type {kind}; "
                "cast it to VARCHAR in the query",
                sqlstate="22000",
            )
    return _in_memory(getattr(cursor, method)(), rows)


def _from_items(data: Iterable[Any], rows: RowConverter) -> Source:
    """Read a sequence of dicts, or of other sources."""
    items = iter(data)
    try:
        first = next(items)
    except StopIteration:
        raise ProgrammingError("there is nothing to load: the sequence of data is empty") from None
    if isinstance(first, Mapping):
        names = None if isinstance(data, Iterator) else keys_of(data)
        return _varying(rows.from_dicts(chain([first], items), names))
    return _chained(_in_memory(item, rows) for item in chain([first], items))


def _read_stream(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except pa.ArrowException as error:
        raise DataError(f"the data cannot be read: {error}", sqlstate="22000") from error
    except OSError as error:
        if type(error) is not OSError:  # not Arrow's: a signal handler may raise TimeoutError
            raise
        raise OperationalError(f"the data cannot be read: {error}", sqlstate=IO_FAILED) from error


def _varying(batches: Iterator[pa.RecordBatch]) -> Source:
    """Make a source of one or more batches whose types may differ."""
    first = next(batches)
    return Source(first.schema, chain([first], batches), is_uniform=False)


def _chained(sources: Iterator[Source]) -> Source:
    first = next(sources)
    rest = chain.from_iterable(source.batches for source in sources)
    return Source(first.schema, chain(first.batches, rest), is_uniform=False)


def _unsupported(data: object) -> ProgrammingError:
    return ProgrammingError(
        f"cannot load a {type(data).__name__}: give Arrow data, a pandas or polars DataFrame, "
        "a cursor, a list of dicts, or the paths or URLs of files"
    )


# Files


def _format_of(files: Sequence[File], has_csv_options: bool) -> Format | None:
    kinds = {file.format(has_csv_options): file for file in files}
    if len(kinds) > 1:
        first, second, *_ = (f"{kind.value} ({file})" for kind, file in kinds.items())
        raise ProgrammingError(f"one load takes {first} or {second}, not both")
    return next(iter(kinds), None)


@contextmanager
def _by_folder(
    files: Sequence[File],
    folders: Sequence[hive.FolderValues],
    open_files: Callable[[Sequence[File]], AbstractContextManager[Source]],
) -> Iterator[Source]:
    """Read files with the columns of their Hive-style folders, one folder after another."""
    if not folders[0]:
        with open_files(files) as source:
            yield source
        return

    def sources() -> Generator[Source, None, None]:
        for values, group in groupby(zip(folders, files, strict=True), key=lambda pair: pair[0]):
            with open_files([file for _, file in group]) as source:
                batches = map(partial(hive.with_values, values=values), source.batches)
                yield replace(
                    source, schema=hive.with_fields(source.schema, values), batches=batches
                )

    with closing(sources()) as opened:
        yield _chained(opened)


@contextmanager
def _open_columnar(
    files: Sequence[File],
    kind: Format,
    folders: Sequence[hive.FolderValues],
    columns: pa.Schema | None,
    size: int,
) -> Iterator[Source]:
    schemas, counts = [], []
    for file, values in zip(files, folders, strict=True):
        own, count = columnar.describe(file, kind)
        schemas.append(hive.with_fields(own, values))
        counts.append(count or 0)
        if differing := sorted(set(schemas[0].names) ^ set(schemas[-1].names)):
            raise DataError(f"only one of {files[0]} and {file} has the column {differing[0]!r}")
    schema = schemas[0]
    is_uniform = all(other.equals(schema, check_metadata=True) for other in schemas)
    if columns is None and not is_uniform:  # knowing the types now saves a second upload
        schema = pa.schema(_widest(field, schemas) for field in schema)

    def read() -> Generator[pa.RecordBatch, None, None]:
        for file, values in zip(files, folders, strict=True):
            with closing(columnar.read(file, kind, size)) as batches:
                yield from (hive.with_values(batch, values) for batch in batches)

    with closing(read()) as batches:
        yield Source(schema, batches, sum(counts) or None, is_uniform)


def _widest(field: pa.Field, schemas: Sequence[pa.Schema]) -> pa.Field:
    kind = pa.null()
    for other in (f for schema in schemas for f in schema if f.name == field.name):
        with suppress(LossyConversion):  # the values will tell: one file may have only NULLs
            kind = wider(kind, plain(other.type, field.name), None)
    return field.with_type(kind)
