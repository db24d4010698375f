"""The reading of CSV files into Arrow batches, with DuckDB's `read_csv`.

Left to guess, that function drops lines that do not fit and picks one meaning for a value that has
two. So it runs with defaults that lose nothing, after a first pass over each file as text.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.sql_types import sql_type
from ...errors import DataError
from .. import tables
from . import ambiguities, header
from .ambiguities import FileColumn
from .layout import LENIENT_OPTIONS, check_lengths, find_delimiter, read_head
from .notations import ColumnProfile
from .options import DEFAULTS, CsvOptions, parse_csv_options
from .queries import (
    BATCH_ROWS,
    LAYOUT_ADVICE,
    name_files,
    read_as_text,
    read_files,
    scratch_database,
    translated,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_THREAD_MEMORY = 32_000_000  # what one of DuckDB's threads needs, besides its batches
_PROFILE_BYTES = 4 * 2**20  # enough to repay the calls for each column
_NEEDING_ALL_ROWS = ("sample_size", "dateformat", "timestampformat", *LENIENT_OPTIONS)


@contextmanager
def read_csv_files(
    paths: Sequence[Path], options: CsvOptions, columns: pa.Schema | None, memory: int
) -> Iterator[tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]]:
    """Open CSV files, and yield their schema and their batches.

    `columns` are those of an existing table, whose types the text is then read as.
    """
    given = parse_csv_options(options)
    keep_empty_rows = given.pop("keep_empty_rows", False)
    threads = max(1, min(os.cpu_count() or 1, memory // _THREAD_MEMORY))
    with scratch_database(threads) as connection:
        if zones := [field.type.tz for field in columns or [] if ambiguities.has_zone(field.type)]:
            connection.execute("SET TimeZone = ?", zones[:1])
        heads = {path: read_head(connection, path, given) for path in paths}
        least = threads * (_THREAD_MEMORY + max(map(_batch_memory, heads.values())))
        connection.execute(f"SET memory_limit = '{max(memory, least)}B'")
        blank = [] if "header" in given else header.blank_columns(heads[paths[0]])
        with closing(_open(connection, paths, heads, given, columns)) as reader:
            schema = pa.schema(field for field in reader.schema if field.name not in blank)
            yield schema, _batches(reader, paths, blank, keep_empty_rows)


def _batch_memory(head: pa.Table) -> int:
    """Estimate the bytes that DuckDB needs to read one batch of a file."""
    # DuckDB reads 2,048 rows at a time, however wide they are, and holds a few copies.
    return int(4 * (head.nbytes + head.num_columns * BATCH_ROWS * 16))


def _open(
    connection: DuckDBPyConnection,
    paths: Sequence[Path],
    heads: Mapping[Path, pa.Table],
    given: CsvOptions,
    table: pa.Schema | None,
) -> pa.RecordBatchReader:
    names = set(heads[paths[0]].column_names)
    if isinstance(listed := given.get("types"), list | tuple) and 0 < len(listed) <= len(names):
        given = {**given, "types": dict(zip(heads[paths[0]].column_names, listed, strict=False))}
    file_columns: list[FileColumn] = []
    for path, head in heads.items():
        if differing := sorted(names ^ set(head.column_names)):
            raise DataError(f"only one of {paths[0]} and {path} has the column {differing[0]!r}")
        file_columns += _profile_file(connection, path, head, given, table)
    by_name: dict[str, list[FileColumn]] = {}
    for column in file_columns:
        by_name.setdefault(column.profile.name, []).append(column)
    types = {name: kind for name in by_name if (kind := ambiguities.choose_type(by_name[name]))}
    for name, (column, *_) in by_name.items():
        target = tables.find_column(table, name)
        if target is not None and sql_type(target) == "BLOB" and not column.chosen:
            types[name] = "BLOB"  # in a file, bytes are written with escapes such as \xFF
    options = {**DEFAULTS, "union_by_name": len(paths) > 1, **given}
    if types and isinstance(chosen := given.get("types", {}), Mapping):
        options["types"] = {**types, **chosen}
    with translated(paths):
        reader = _typed_reader(connection, paths, options, file_columns)
    # A row of another length, further down, makes DuckDB try a delimiter that splits nothing.
    if whole_lines := set(reader.schema.names) - names:
        for path in paths:
            check_lengths(connection, path, given, sorted(whole_lines))
        raise DataError(f"the rows of {name_files(paths)} differ in length; {LAYOUT_ADVICE}")
    for column in file_columns:
        ambiguities.check_result(column, reader.schema.field(column.profile.name).type)
    ambiguities.check_options_used(file_columns, reader.schema, given)
    return reader


def _typed_reader(
    connection: DuckDBPyConnection,
    paths: Sequence[Path],
    options: CsvOptions,
    file_columns: Sequence[FileColumn],
) -> pa.RecordBatchReader:
    """Start reading. DuckDB samples whole files, which is slow, only if the first rows won't do."""
    if file_columns and file_columns[0].options.keys().isdisjoint(_NEEDING_ALL_ROWS):
        sampled = {**options, "sample_size": 2 * BATCH_ROWS}
        reader = read_files(connection, paths, sampled).to_arrow_reader(BATCH_ROWS)
        kinds = dict(zip(reader.schema.names, reader.schema.types, strict=True))
        declared = ambiguities.chosen_types(list(kinds), options)
        is_declared = dict(zip(kinds, map(bool, declared), strict=True))
        if all(
            (name := column.profile.name) in kinds
            and column.confirms(kinds[name], is_declared[name])
            for column in file_columns
        ):
            return reader
        reader.close()
    return read_files(connection, paths, options).to_arrow_reader(BATCH_ROWS)


def _profile_file(
    connection: DuckDBPyConnection,
    path: Path,
    head: pa.Table,
    given: CsvOptions,
    table: pa.Schema | None,
) -> list[FileColumn]:
    """Go through a file as text, and note how each column's values are written."""
    delimiter = given.get("delim") or find_delimiter(connection, path, head, given)
    marks = given.get("decimal_separator"), given.get("thousands")
    targets = {field.name.lower(): field.type for field in table or []}
    chosen = ambiguities.chosen_types(head.column_names, given)
    file_columns = [
        FileColumn(
            path, delimiter, ColumnProfile(name, *marks), given, kind, targets.get(name.lower())
        )
        for name, kind in zip(head.column_names, chosen, strict=True)
        if pa.types.is_string(head[name].type)  # not a column that an option adds
    ]
    profiles = [column.profile for column in file_columns]
    for column in file_columns:
        column.all_profiles = profiles
        if column.needs_more_values:
            column.profile.start(head[column.profile.name])
            ambiguities.check_dates(column)  # DuckDB takes the order from the first rows
    unsettled = [column for column in file_columns if column.needs_more_values]
    if len(head) < BATCH_ROWS or not unsettled:
        return file_columns
    head_bytes = sum(head[column.profile.name].nbytes for column in unsettled)
    rows = max(BATCH_ROWS, _PROFILE_BYTES * len(head) // head_bytes)
    with translated([path]):
        text = read_as_text(connection, path, {**given, "delim": delimiter})
        positions = (head.column_names.index(column.profile.name) + 1 for column in unsettled)
        wanted = text.select(", ".join(f"#{position}" for position in positions))
        with closing(wanted.to_arrow_reader(rows)) as batches:
            for batch in batches:
                for column, values in zip(unsettled, batch.columns, strict=True):
                    if column.needs_more_values:
                        column.profile.add(values)
    return file_columns


def _batches(
    reader: pa.RecordBatchReader, paths: Sequence[Path], blank: list[str], keep_empty_rows: bool
) -> Generator[pa.RecordBatch, None, None]:
    with translated(paths):
        for batch in reader:
            if any(batch[name].null_count < len(batch) for name in blank):
                raise DataError(
                    f"{name_files(paths)} has values in a column with no name; set the CSV option "
                    "names, or header=true"
                )
            batch = batch.drop_columns(blank) if blank else batch
            if keep_empty_rows or not all(column.null_count for column in batch.columns):
                yield batch
            else:
                yield batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))
