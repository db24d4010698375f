"""Queries of CSV files in DuckDB, which is told their layout and types and so guesses nothing."""

from __future__ import annotations

import glob
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..._util.units import counted
from ...errors import DataError, OperationalError, ProgrammingError
from .csv_file import CsvFile
from .options import CsvOptions

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

BATCH_ROWS = 2048
_MOST_LISTED_LINES = 10
# The options that we have applied before DuckDB reads a row, or that only steer its guesses.
_APPLIED = {
    *("encoding", "compression", "new_line", "skip", "skip_footer", "header", "keep_empty_rows"),
    *("names", "normalize_names", "types", "columns", "all_varchar", "union_by_name"),
    *("auto_detect", "auto_type_candidates", "sample_size", "files_to_sniff"),
    *("rejects_table", "rejects_scan", "rejects_limit"),
}


class CsvDatabase:
    """A DuckDB database in memory that reads CSV files with the user's options."""

    def __init__(self, connection: DuckDBPyConnection, given: CsvOptions, folder: Path) -> None:
        self.connection, self._given, self._folder = connection, given, folder
        self._options = {
            "auto_detect": False,
            "header": False,
            "hive_partitioning": False,
            # Just over the longest line. The default is 16 times that.
            "buffer_size": given.get("max_line_size", 2**21),
            **{name: value for name, value in given.items() if name not in _APPLIED},
        }
        if given.get("null_padding"):  # in parallel, DuckDB then fails at a quoted line break
            self._options.setdefault("parallel", False)
        self._names: dict[tuple[str, ...], list[str]] = {}

    def column_names(self, file: CsvFile) -> list[str]:
        """Return a file's column names. DuckDB makes up missing ones, and tells repeats apart."""
        if columns := self._given.get("columns"):
            return list(columns)
        has_header = self._given.get("header", True)
        header = file.layout.names if has_header else []
        key = (*header, *[""] * (file.width - len(header)))
        if key not in self._names:
            line = ",".join('"' + name.replace('"', '""') + '"' for name in key)
            (path := self._folder / "header.csv").write_text(
                f"{line}\n", encoding="utf-8", errors="replace", newline=""
            )
            options = {"header": True, "delim": ",", "quote": '"', "escape": '"', "new_line": r"\n"}
            options |= {n: self._given[n] for n in ("names", "normalize_names") if n in self._given}
            with translated([file]):
                result = self._run("*", [path], {**options, "hive_partitioning": False}, "LIMIT 0")
                self._names[key] = result.columns
        return self._names[key]

    def select(
        self,
        what: str,
        files: Sequence[CsvFile],
        columns: Mapping[str, str],
        rest: str = "",
        batch_rows: int = BATCH_ROWS,
        **options: Any,
    ) -> pa.RecordBatchReader:
        """Query files that have one layout. `columns` has the name and SQL type of each field."""
        options = {**self._options, **files[0].options, "columns": dict(columns), **options}
        result = self._run(what, [file.path for file in files], options, rest)
        return result.to_arrow_reader(batch_rows)

    def select_text(
        self, what: str, file: CsvFile, rest: str = "", batch_rows: int = BATCH_ROWS, **options: Any
    ) -> pa.RecordBatchReader:
        """Query a file with every column as text."""
        columns = dict.fromkeys(self.column_names(file), "VARCHAR")
        return self.select(what, [file], columns, rest, batch_rows, **options)

    def sniffed_types(self, file: CsvFile) -> dict[str, str]:
        """Return the types that DuckDB chooses among the user's `auto_type_candidates`."""
        options = {**self._options, **file.options, "auto_detect": True, "sample_size": -1}
        options["auto_type_candidates"] = self._given["auto_type_candidates"]
        with translated([file]):
            found = self._run("*", [file.path], options, "LIMIT 0")
        return dict(zip(self.column_names(file), map(str, found.types), strict=False))

    def report_rejects(self, files: Sequence[CsvFile]) -> None:
        """Warn of the lines that a query with `store_rejects` has left out of these files."""
        rejects = self.connection.execute(
            f"""SELECT file_path, count(DISTINCT line), min(DISTINCT line, {_MOST_LISTED_LINES}),
                arg_min(error_message, line)
            FROM reject_errors JOIN reject_scans USING (scan_id, file_id) GROUP BY ALL ORDER BY 1"""
        ).fetchall()
        self.connection.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
        for path, count, lines, cause in rejects:
            listed = ", ".join(map(str, lines)) + ", ..." * (count > len(lines))
            warnings.warn(
                f"rejected {counted(count, 'line')} of {_with_names(path, files)}: {listed} "
                f"(line {lines[0]}: {cause[:200]})",
                stacklevel=2,
            )

    def _run(
        self, what: str, paths: Sequence[Path], options: CsvOptions, rest: str
    ) -> DuckDBPyRelation:
        arguments = "".join(f', "{name}" = ?' for name in options)
        patterns = [glob.escape(str(path.absolute())) for path in paths]
        sql = f"SELECT {what} FROM read_csv(?{arguments}) {rest}"
        return self.connection.sql(sql, params=[patterns, *options.values()])


@contextmanager
def open_database(given: CsvOptions, threads: int, folder: Path) -> Iterator[CsvDatabase]:
    """Open a database that keeps its temporary files in `folder`."""
    import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "threads": threads,
        "temp_directory": str(folder / "spill"),
    }
    with duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        yield CsvDatabase(connection, given, folder)


def identifier(name: str) -> str:
    """Quote a column's name for SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Quote text for SQL."""
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def translated(files: Sequence[CsvFile], advice: Callable[[], str] = str) -> Iterator[None]:
    """Raise DuckDB's errors as ours, with its account of the cause but not its page of settings."""
    import duckdb

    try:
        yield
    except TimeoutError:  # a signal handler's
        raise
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        lines = _with_names(str(error), files).splitlines()
        account = takewhile(lambda line: line.strip() and not line.startswith("  file = "), lines)
        cause = "; ".join(line[:200].rstrip(". ") for line in islice(account, 3))
        cause = re.sub(r"^[\w ]+ Error: ", "", cause)
        names = name_files(files)
        if isinstance(error, duckdb.BinderException | duckdb.CatalogException):
            raise ProgrammingError(f"bad CSV options for {names}: {cause}") from None
        if isinstance(error, duckdb.OutOfMemoryException):
            message = f"cannot read {names}: {cause}; raise the connection's memory_limit"
            raise OperationalError(message, sqlstate="53200") from None
        raise DataError(f"cannot read {names}: {cause}{advice()}", sqlstate="22000") from None


def name_files(files: Sequence[CsvFile]) -> str:
    """Name the files for a message."""
    return str(files[0]) + (f" and {len(files) - 1} more" if files[1:] else "")


def _with_names(text: str, files: Sequence[CsvFile]) -> str:
    """Replace the paths that DuckDB has read, which may be those of copies, by the files' names."""
    for file in files:
        text = text.replace(str(file.path.absolute()), str(file))
    return text
