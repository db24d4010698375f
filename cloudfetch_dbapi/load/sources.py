"""The sources of a load: tables, frames, streams and files, each read as Arrow batches."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .._util.paths import local_path
from ..errors import IO_FAILED, DataError, OperationalError, ProgrammingError
from ..options import Options
from ..sql import flavour_of
from . import dataframes, hive
from .csv.reader import read_csv_files
from .upload import chunk_size
from .values.casts import LossyConversion
from .values.widening import plain, wider

_CSV_SUFFIXES = (".csv", ".tsv", ".psv", ".txt")
_PARQUET_MAGIC = b"PAR1"
_FIRST_ROWS = 1024
_PANDAS_INDEX = "__index_level_"  # how pandas names the column of an index that has no name


@dataclass(frozen=True)
class Source:
    """The data of a load: a schema, and Arrow batches that can be read once."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    row_count: int | None = None  # for the progress bar
    is_uniform: bool = True  # if false, later batches may have other types than `schema`


@contextmanager
def open_source(
    data: Any, csv_options: Mapping[str, Any] | None, columns: pa.Schema | None, options: Options
) -> Iterator[Source]:
    """Open anything that `load` takes. `columns` are those of the table, if it exists."""
    patterns, size = _patterns(data), chunk_size(options)
    paths = [path for pattern in patterns for path in _expand(pattern)]
    if paths and not _are_parquet(paths, csv_options is not None):

        @contextmanager
        def open_csv(files: Sequence[Path]) -> Iterator[Source]:
            memory = options.memory_limit // 3
            with read_csv_files(files, csv_options or {}, columns, memory) as (schema, batches):
                yield Source(schema, batches)

        if "hive_partitioning" in (csv_options or {}):  # the folders are left to the reader
            opened: AbstractContextManager[Source] = open_csv(paths)
        else:
            opened = _by_folder(paths, hive.folder_values(paths, patterns, columns), open_csv)
        with opened as source:
            yield source
    elif csv_options:
        raise ProgrammingError("csv_options were given, but the data is not a CSV file")
    elif paths:
        folders = hive.folder_values(paths, patterns, columns)
        with _open_parquet(paths, folders, columns, size) as source:
            yield source
    else:
        yield _in_memory(data, size, columns, flavour_of(options).json_type)


def _in_memory(data: Any, size: int, columns: pa.Schema | None, json_type: str | None) -> Source:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if isinstance(data, pa.RecordBatch):
        return Source(data.schema, [data], len(data))
    if isinstance(data, pa.Table):
        return Source(data.schema, data.to_batches(), len(data))
    if isinstance(data, pa.RecordBatchReader):
        return Source(data.schema, _read_stream(data))
    if pandas and isinstance(data, pandas.DataFrame):
        schema, batches, is_uniform = dataframes.from_pandas(data, size, columns, json_type)
        return Source(schema, batches, len(data), is_uniform)
    if polars and isinstance(data, polars.DataFrame):
        schema, batches, is_uniform = dataframes.from_polars(data, size, columns)
        return Source(schema, batches, len(data), is_uniform)
    if hasattr(data, "arrow_reader"):  # a cursor, whose errors would not cross the C interface
        return _in_memory(data.arrow_reader(), size, columns, json_type)
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return _in_memory(pa.RecordBatchReader.from_stream(data), size, columns, json_type)
        except pa.ArrowException:
            raise _unsupported(data) from None  # one column, such as a Series
    if isinstance(data, Iterator | list | tuple):
        return _chained(_in_memory(item, size, columns, json_type) for item in data)
    raise _unsupported(data)


def _read_stream(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except pa.ArrowException as error:
        raise DataError(f"the data cannot be read: {error}", sqlstate="22000") from error
    except OSError as error:
        if type(error) is not OSError:  # not Arrow's: a signal handler may raise TimeoutError
            raise
        raise OperationalError(f"the data cannot be read: {error}", sqlstate=IO_FAILED) from error


def _chained(sources: Iterator[Source]) -> Source:
    if (first := next(sources, None)) is None:
        raise ProgrammingError("there is nothing to load: the sequence of data is empty")
    rest = chain.from_iterable(source.batches for source in sources)
    return Source(first.schema, chain(first.batches, rest), is_uniform=False)


def _unsupported(data: object) -> ProgrammingError:
    return ProgrammingError(
        f"cannot load a {type(data).__name__}: give an Arrow table or stream, a pandas or polars "
        "DataFrame, or the paths of Parquet or CSV files"
    )


# Files


def _patterns(data: Any) -> list[str]:
    names = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return []
    return [os.path.expanduser(name) for name in names]


def _expand(name: str) -> list[Path]:
    try:
        local_path(name)
    except ValueError as error:
        raise OperationalError(f"cannot load a file: {error}", sqlstate=IO_FAILED) from None
    found = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
    if not found:
        raise OperationalError(f"there is no file {name!r}", sqlstate=IO_FAILED)
    if others := [path for path in found if not os.path.isfile(path)]:
        raise ProgrammingError(
            f"{others[0]!r} is not a regular file; for a folder give a pattern, such as "
            f"{os.path.join(others[0], '*.parquet')!r}"
        )
    return [Path(path) for path in found]


def _are_parquet(paths: Sequence[Path], has_csv_options: bool) -> bool:
    kinds = {_is_parquet(path, has_csv_options) for path in paths}
    if len(kinds) > 1:
        raise ProgrammingError("one load takes Parquet files or CSV files, not both")
    return kinds.pop()


def _is_parquet(path: Path, has_csv_options: bool) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    with _reading(path), path.open("rb") as file:
        if suffix == ".parquet" or (suffix not in _CSV_SUFFIXES and file.read(4) == _PARQUET_MAGIC):
            return True
    if suffix in ("", *_CSV_SUFFIXES) or has_csv_options:
        return False
    raise ProgrammingError(
        f"{str(path)!r} is neither Parquet nor named as CSV; if it is CSV, set the CSV option delim"
    )


@contextmanager
def _by_folder(
    paths: Sequence[Path],
    folders: Sequence[hive.FolderValues],
    open_files: Callable[[Sequence[Path]], AbstractContextManager[Source]],
) -> Iterator[Source]:
    """Read files with the columns of their Hive-style folders, one folder after another."""
    if not folders[0]:
        with open_files(paths) as source:
            yield source
        return

    def sources() -> Generator[Source, None, None]:
        for values, group in groupby(zip(folders, paths, strict=True), key=lambda pair: pair[0]):
            with open_files([path for _, path in group]) as source:
                batches = map(partial(hive.with_values, values=values), source.batches)
                yield replace(
                    source, schema=hive.with_fields(source.schema, values), batches=batches
                )

    with closing(sources()) as opened:
        yield _chained(opened)


@contextmanager
def _open_parquet(
    paths: Sequence[Path],
    folders: Sequence[hive.FolderValues],
    columns: pa.Schema | None,
    size: int,
) -> Iterator[Source]:
    schemas, rows = [], 0
    for path, values in zip(paths, folders, strict=True):
        with _reading(path), pq.ParquetFile(path) as file:
            fields = (f for f in file.schema_arrow if not f.name.startswith(_PANDAS_INDEX))
            schemas.append(hive.with_fields(pa.schema(fields), values))
            rows += file.metadata.num_rows
        if differing := sorted(set(schemas[0].names) ^ set(schemas[-1].names)):
            raise DataError(f"only one of {paths[0]} and {path} has the column {differing[0]!r}")
    schema = schemas[0]
    is_uniform = all(other.equals(schema, check_metadata=True) for other in schemas)
    if columns is None and not is_uniform:  # knowing the types now saves a second upload
        schema = pa.schema(_widest(field, schemas) for field in schema)
    with closing(_parquet_batches(paths, folders, size)) as batches:
        yield Source(schema, batches, rows, is_uniform)


def _widest(field: pa.Field, schemas: Sequence[pa.Schema]) -> pa.Field:
    kind = pa.null()
    for other in (f for schema in schemas for f in schema if f.name == field.name):
        with suppress(LossyConversion):  # the values will tell: one file may have only NULLs
            kind = wider(kind, plain(other.type, field.name), None)
    return field.with_type(kind)


def _parquet_batches(
    paths: Sequence[Path], folders: Sequence[hive.FolderValues], size: int
) -> Generator[pa.RecordBatch, None, None]:
    for path, values in zip(paths, folders, strict=True):
        # With a buffer, pyarrow reads a page at a time and not a whole row group.
        with _reading(path), pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            # The file tells only its encoded size, which may be a tiny part of the real one.
            if (first := next(file.iter_batches(_FIRST_ROWS), None)) is not None:
                rows = dataframes.rows_in(size, len(first), first.nbytes)
                names = [n for n in first.schema.names if not n.startswith(_PANDAS_INDEX)]
                for batch in file.iter_batches(rows):
                    yield hive.with_values(batch.select(names), values)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        if reason := getattr(error, "strerror", None):
            raise OperationalError(f"cannot read {path}: {reason}", sqlstate=IO_FAILED) from None
        raise DataError(f"{path} is not a readable Parquet file: {error}") from None
