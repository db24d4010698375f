"""The reading of CSV files into Arrow batches, with DuckDB's `read_csv`.

Left to guess, that function drops lines that do not fit and picks one meaning for a value that has
two. So a first pass reads each file as text, and the second is told the layout and every type.
"""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import reduce
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..._util.units import counted
from ...errors import DataError
from .. import tables
from ..files import File
from . import ambiguities, column_types
from .ambiguities import FileColumn
from .column_types import Reading
from .csv_file import CsvFile
from .notations import ColumnProfile
from .options import CsvOptions, option_text, parse_csv_options
from .queries import (
    BATCH_ROWS,
    CsvDatabase,
    identifier,
    literal,
    name_files,
    open_database,
    translated,
)

_THREAD_MEMORY = 32_000_000  # what one of DuckDB's threads needs, besides its batches
_PROFILE_BYTES = 4 * 2**20  # enough to repay the calls for each column


@contextmanager
def read_csv_files(
    files: Sequence[File], options: CsvOptions, columns: pa.Schema | None, memory: int
) -> Iterator[tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]]:
    """Open CSV files, and yield their schema and their batches.

    `columns` are those of an existing table, whose types the text is then read as.
    """
    given = parse_csv_options(options)
    threads = max(1, min(os.cpu_count() or 1, memory // _THREAD_MEMORY))
    known = {field.name.lower() for field in columns or []}
    with (
        tempfile.TemporaryDirectory(prefix="cloudfetch-csv-") as folder,
        open_database(given, threads, Path(folder)) as database,
    ):
        if zones := [field.type.tz for field in columns or [] if ambiguities.has_zone(field.type)]:
            database.connection.execute("SET TimeZone = ?", zones[:1])
        opened = [CsvFile(f, given, known, Path(folder, str(i))) for i, f in enumerate(files)]
        least = threads * (_THREAD_MEMORY + max(map(_batch_memory, opened)))
        database.connection.execute(f"SET memory_limit = '{max(memory, least)}B'")
        reader = _Reader(database, opened, given, columns)
        with closing(reader.batches()) as batches:
            yield reader.schema, batches


def _batch_memory(file: CsvFile) -> int:
    """Estimate the bytes that DuckDB needs to read one batch of a file."""
    # DuckDB reads 2,048 rows at a time, however wide they are, and holds a few copies.
    return 4 * BATCH_ROWS * (file.row_bytes + file.width * 16)


class _Reader:
    """The two passes over some files. Making a reader runs the first, and checks all it can."""

    def __init__(
        self,
        database: CsvDatabase,
        files: Sequence[CsvFile],
        given: CsvOptions,
        table: pa.Schema | None,
    ) -> None:
        self._database, self._files, self._given, self._table = database, files, given, table
        self._columns: dict[str, list[FileColumn]] = {}  # by name, with an item for each file
        self._unparsed: set[CsvFile] = set()  # those of which the first pass read only the start
        names = database.column_names(files[0])
        for file in files:
            if differing := sorted(set(names) ^ set(database.column_names(file))):
                raise DataError(
                    f"only one of {files[0]} and {file} has the column {differing[0]!r}"
                )
            for column in self._profile(file):
                ambiguities.check_values(column)
                self._columns.setdefault(column.profile.name, []).append(column)
        self._blank = self._blank_columns()
        self._quoted_nulls = self._has_quoted_nulls()
        self._readings = self._choose_readings()
        with translated(files), closing(self._select(files[:1], "LIMIT 0")) as empty:
            self.schema = pa.schema(f for f in empty.schema if f.name not in self._blank)
            kinds = dict(zip(empty.schema.names, empty.schema.types, strict=True))
        every = [column for columns in self._columns.values() for column in columns]
        for column in every:
            ambiguities.check_result(column, kinds[column.profile.name])
        ambiguities.check_marks_used(every, kinds)

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        """Read the rows, and then report those that were left out."""
        empty_rows = 0
        for _, group in groupby(self._files, lambda f: (f.options, self._database.column_names(f))):
            files = list(group)
            with closing(self._read(files)) as batches:
                for batch in batches:
                    rows = self._without_blanks(batch, files)
                    empty_rows += len(batch) - len(rows)
                    yield rows
        if empty_rows:
            warnings.warn(
                f"skipped {counted(empty_rows, 'row')} with no values in "
                f"{name_files(self._files)}; to load such rows as NULLs, set the CSV option "
                f"{option_text(keep_empty_rows=True)}",
                stacklevel=2,
            )

    # The first pass

    def _profile(self, file: CsvFile) -> list[FileColumn]:
        """Go through a file as text. If DuckDB cannot parse it, tidy it and try again."""
        try:
            columns = self._profile_once(file)
        except DataError:
            if file.is_tidy:
                raise
            file.tidy()
            columns = self._profile_once(file)
        if file.width == 1 and columns[0].profile.has_spaces and not columns[0].can_be_empty:
            file.drop_spaces()
        return columns

    def _profile_once(self, file: CsvFile) -> list[FileColumn]:
        given, names = self._given, self._database.column_names(file)
        marks = given.get("decimal_separator"), given.get("thousands")
        columns: list[FileColumn] = []
        for name, kind in zip(names, column_types.chosen_types(names, given), strict=True):
            profile, target = ColumnProfile(name, *marks), tables.find_column(self._table, name)
            columns.append(FileColumn(file, profile, given, kind, target, columns))
        with translated([file]):
            head = self._text(file, columns, f"LIMIT {BATCH_ROWS}").read_all()
            for column, values in zip(columns, head.columns, strict=True):
                column.take(values.combine_chunks())
            # If "" is to be NULL, the warning of that needs to know whether there is any.
            seeks_empty = file.layout.quotes_nulls and not any(c.profile.has_empty for c in columns)
            wanted = [column for column in columns if seeks_empty or not column.is_text]
            if len(head) == BATCH_ROWS and not wanted:
                self._unparsed.add(file)
            elif len(head) == BATCH_ROWS:
                size = sum(head[column.profile.name].nbytes for column in wanted)
                rows = max(BATCH_ROWS, _PROFILE_BYTES * BATCH_ROWS // size)
                with closing(self._text(file, wanted, batch_rows=rows)) as batches:
                    for batch in batches:
                        for column, values in zip(wanted, batch.columns, strict=True):
                            column.take(values)
        return columns

    def _text(
        self,
        file: CsvFile,
        columns: Sequence[FileColumn],
        rest: str = "",
        batch_rows: int = BATCH_ROWS,
    ) -> pa.RecordBatchReader:
        what = ", ".join(identifier(column.profile.name) for column in columns)
        quoted_nulls = self._given.get("allow_quoted_nulls", "nullstr" in self._given)
        return self._database.select_text(
            what, file, rest, batch_rows, allow_quoted_nulls=quoted_nulls
        )

    def _blank_columns(self) -> list[str]:
        """Return the columns with no name and no values, which a trailing delimiter produces."""
        file = self._files[0]
        if not self._given.keys().isdisjoint(["header", "names", "columns"]):
            return []
        names = zip(file.layout.names, self._database.column_names(file), strict=False)
        return [made_up for written, made_up in list(names)[1:] if not written]

    def _has_quoted_nulls(self) -> bool:
        """Tell whether `""` is NULL. It is the empty string, unless the file rules that out."""
        if "allow_quoted_nulls" in self._given or "nullstr" in self._given:
            return bool(self._given.get("allow_quoted_nulls", True))
        holders = [c for columns in self._columns.values() for c in columns if c.profile.has_empty]
        if any(file.layout.quotes_nulls for file in self._files):
            reason = "all its text is in quotes"
        elif others := [column for column in holders if not column.can_be_empty]:
            reason = f"it occurs in column {others[0].profile.name!r}, which is not text"
        else:
            return False
        if any(column.can_be_empty or column.is_inferred for column in holders):
            warnings.warn(
                f'"" in {name_files(self._files)} is read as NULL, as {reason}; for the empty '
                f"string, set the CSV option {option_text(allow_quoted_nulls=False)}",
                stacklevel=2,
            )
        return True

    def _choose_readings(self) -> dict[str, Reading]:
        """Give each column the first of its readings whose test all its values pass."""
        left = {name: column_types.readings(files) for name, files in self._columns.items()}
        misfits: dict[str, tuple[FileColumn, str]] = {}
        while failure := self._first_failure({name: each[0] for name, each in left.items()}):
            for name, misfit in failure.items():
                misfits.setdefault(name, misfit)
                del left[name][0]
        chosen = {name: each[0] for name, each in left.items()}
        column_types.check_failed_dates(list(self._columns.values()), chosen, misfits)
        if "auto_type_candidates" in self._given:
            for name, kind in self._database.sniffed_types(self._files[0]).items():
                if self._columns[name][0].is_inferred and chosen[name] != column_types.TEXT:
                    chosen[name] = Reading(kind)
        return chosen

    def _first_failure(self, readings: Mapping[str, Reading]) -> dict[str, tuple[FileColumn, str]]:
        """Find the first row in which tests fail, and return those values by column name."""
        failing = {
            name: f"if({reading.test}, NULL, {identifier(name)})"
            for name, reading in readings.items()
            if reading.test
        }
        values = ", ".join(failing.values())
        for index, file in enumerate(self._files if failing else []):
            rest = f"WHERE coalesce({values}) IS NOT NULL LIMIT 1"
            with translated([file]):
                found = self._database.select_text(
                    values, file, rest, allow_quoted_nulls=self._quoted_nulls
                ).read_all()
            if len(found):
                return {
                    name: (self._columns[name][index], value[0].as_py())
                    for name, value in zip(failing, found.columns, strict=True)
                    if not value.null_count
                }
        return {}

    # The second pass

    def _read(self, files: Sequence[CsvFile]) -> Generator[pa.RecordBatch, None, None]:
        """Read files that have the same layout. If DuckDB fails, tidy them and go on."""
        done = 0
        try:
            with closing(self._read_from(0, files)) as batches:
                for batch in batches:
                    done += len(batch)
                    yield batch
            return
        except DataError:
            if all(file.is_tidy or file not in self._unparsed for file in files):
                raise
        for file in files:
            file.tidy()
        yield from self._read_from(done, files)

    def _read_from(
        self, row: int, files: Sequence[CsvFile]
    ) -> Generator[pa.RecordBatch, None, None]:
        rejects = {"store_rejects": True} if self._given.get("ignore_errors") else {}
        with translated(files, lambda: self._advice(files)):
            with closing(self._select(files, f"OFFSET {row}" if row else "", **rejects)) as reader:
                yield from reader
            if rejects:
                self._database.report_rejects(files)

    def _select(
        self, files: Sequence[CsvFile], rest: str = "", **more: bool
    ) -> pa.RecordBatchReader:
        types, replaced = {}, {}
        for name in self._database.column_names(files[0]):
            reading = self._readings[name]
            types[name] = "VARCHAR" if reading.conversion else reading.type
            if reading.conversion:
                replaced[name] = reading.conversion
        copies = [file for file in files if file.path != file.source.path]
        if copies and (option := self._given.get("filename")):
            name = option if isinstance(option, str) else "filename"
            cases = (f"WHEN {literal(str(f.path))} THEN {literal(f.full_name)}" for f in copies)
            replaced[name] = (
                f"CASE {identifier(name)} {' '.join(cases)} ELSE {identifier(name)} END"
            )
        changes = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in replaced.items())
        what = f"* REPLACE ({changes})" if changes else "*"
        return self._database.select(
            what, files, types, rest, BATCH_ROWS, allow_quoted_nulls=self._quoted_nulls, **more
        )

    def _without_blanks(self, batch: pa.RecordBatch, files: Sequence[CsvFile]) -> pa.RecordBatch:
        """Drop the columns with no name, and the rows with no values."""
        if any(pc.not_equal(batch[name].cast("string"), "").true_count for name in self._blank):
            raise DataError(
                f"{name_files(files)} has values in a column with no name; to load that too, "
                f"set the CSV option {option_text(header=True)}"
            )
        batch = batch.drop_columns(self._blank) if self._blank else batch
        if self._given.get("keep_empty_rows") or not all(c.null_count for c in batch.columns):
            return batch
        return batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))

    def _advice(self, files: Sequence[CsvFile]) -> str:
        """Say what to do when the second pass fails, which a value or its bytes have caused."""
        for file in files:
            file.check_encoding()
        columns = (c for each in self._columns.values() for c in each if c.file in files)
        return ambiguities.conversion_advice(columns)
