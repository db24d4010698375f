"""Showing or saving a statement's result, for `cloudfetch query` and `cloudfetch attach`."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from .._util import units
from .._util.units import counted
from ..buckets import is_bucket_url, without_options
from ..connection import Connection
from ..contract.stats import Stats
from ..cursor import Cursor
from ..errors import InterfaceError
from ..export.atomic_file import atomic_file, atomic_object
from .arguments import (
    add_store_options,
    check_local,
    checked,
    expand_home,
    open_connection,
    store_options,
)
from .terminal import escape_controls, report

if TYPE_CHECKING:
    from ..export.formats import Format

_FORMATS = ["table", "csv", "jsonl", "parquet", "arrow"]
_SUFFIXES = {f".{name}": name for name in _FORMATS[1:]} | {
    ".ndjson": "jsonl",
    ".arrows": "arrow",
    ".feather": "arrow",
}
_CODECS = {
    **dict.fromkeys([".gz", ".gzip"], "gzip"),
    **dict.fromkeys([".zst", ".zstd"], "zstd"),
    ".bz2": "bz2",
    ".lz4": "lz4",
}
_OTHER_COMPRESSIONS = (".7z", ".br", ".lzma", ".rar", ".snappy", ".tar", ".tgz", ".xz", ".zip")
# Suffixes that do not choose a format, but suggest one. Writing another gives a warning.
_SUGGESTED_FORMATS = {".json": "jsonl", ".pq": "parquet", ".ipc": "arrow"} | {
    f".{name}": name
    for name in ["avro", "duckdb", "ods", "orc", "psv", "tsv", "xls", "xlsx", "xml"]
}


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say where a result goes, and in which format."""
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="-",
        help="a file, or an s3://, az:// or gs:// URL (stdout); x.csv.gz is compressed",
    )
    parser.add_argument(
        "--format", choices=_FORMATS, help="(by the file's name; table on a terminal; else csv)"
    )
    parser.add_argument(
        "--spreadsheet", action="store_true", help="CSV in which no text can run as a formula"
    )
    parser.add_argument(
        "--max-rows", metavar="N", type=checked(units.count), help="rows in a table (1000)"
    )
    parser.add_argument(
        "--stats", action="store_true", help="show on stderr where the time went, and the traffic"
    )
    add_store_options(parser)


class _NoRows(Exception):
    """The statement had no result. Raising this leaves the output file as it was."""


def write_result(
    arguments: argparse.Namespace, get_cursor: Callable[[Connection[Any]], Cursor[Any]]
) -> None:
    """Connect, and write the result of the cursor, or else report how many rows were changed."""
    # The output is opened first, so that a bad path fails before the SQL changes anything.
    with suppress(_NoRows), _opened(arguments.output, store_options(arguments)) as file:
        write = _format(arguments, file)
        with open_connection(arguments) as connection:
            began = time.monotonic()
            cursor = get_cursor(connection)
            stats, changed, has_rows = cursor.stats, cursor.rowcount, cursor.description is not None
            if has_rows:
                if file.isatty():
                    _stop_progress(cursor)
                reader = cursor.arrow_reader()
                write(_Escaped(file) if file.isatty() else file, reader.schema, reader)
        if not has_rows:
            _report_changes(changed, arguments.output)
            raise _NoRows
    if arguments.stats:
        _report_stats(stats, time.monotonic() - began)


def _stop_progress(cursor: Cursor[Any]) -> None:
    """End the bar that has shown the query running, as it would be drawn among the rows."""
    if cursor._execution and cursor._execution.progress:
        cursor._execution.progress.finish()


def _report_changes(count: int, output: str) -> None:
    report(f"{counted(count, 'row')} changed" if count >= 0 else "done")
    if output not in ("-", "/dev/stdout", os.devnull):
        report(f"cloudfetch: warning: with no result, {without_options(output)} was not written")


def _report_stats(stats: Stats, seconds: float) -> None:
    for name, value in (asdict(stats) | {"total_seconds": seconds}).items():
        text = f"{value:.3f}" if isinstance(value, float) else "-" if value is None else value
        report(f"{name:<16} {text}")


@contextmanager
def _opened(output: str, options: Mapping[str, str]) -> Iterator[BinaryIO]:
    """Open stdout, a device, a file or an object. The last two are replaced only on success."""
    if not is_bucket_url(output):
        check_local(output, "--output")
    if not os.path.basename(name := without_options(output)):  # pathlib would make a file of out/
        raise InterfaceError(f"--output needs the name of a file, not {name!r}")
    path = Path(expand_home(output))
    if is_bucket_url(output):
        with atomic_object(output, options) as upload:
            yield upload
    elif output in ("-", "/dev/stdout"):
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            yield stdout
    elif path.exists() and not path.is_file():
        with open(path, "wb") as device:
            yield device
    else:
        with atomic_file(path.resolve(), path.resolve().parent) as file:
            yield file


def _format(arguments: argparse.Namespace, file: BinaryIO) -> Format:
    """Return the writer that --format, the file's name or the terminal calls for."""
    # Imported here, as pyarrow.compute and rich would slow the start of every other command.
    from ..export import formats
    from .table import write_table

    suffix, codec = _split_name(without_options(arguments.output))
    name = _format_name(arguments, suffix, file.isatty())
    width = shutil.get_terminal_size().columns if file.isatty() else sys.maxsize
    is_stream = suffix in ("", ".arrows") or not (
        file.seekable() or is_bucket_url(arguments.output)
    )
    writers: dict[str, Format] = {
        "table": partial(write_table, most=arguments.max_rows or 1000, width=width),
        "csv": partial(formats.write_csv, spreadsheet=arguments.spreadsheet),
        "jsonl": formats.write_json_lines,
        "parquet": formats.write_parquet,
        "arrow": formats.write_arrow_stream if is_stream else formats.write_arrow_file,
    }
    if codec and name == "parquet":
        raise InterfaceError("Parquet is compressed within: end the file's name with .parquet")
    return formats.compressed(writers[name], codec) if codec else writers[name]


def _split_name(output: str) -> tuple[str, str | None]:
    """Return the suffix that names a file's format, and the codec that a further one names."""
    path = Path(output.lower())
    if codec := _CODECS.get(path.suffix):
        path = Path(path.stem)
    if path.suffix in (*_OTHER_COMPRESSIONS, *_CODECS):
        raise InterfaceError(
            f"cannot write a {path.suffix} file: to compress, end the name with one of .gz, .zst, "
            ".bz2 and .lz4, as in orders.csv.gz"
        )
    return path.suffix, codec


def _format_name(arguments: argparse.Namespace, suffix: str, to_terminal: bool) -> str:
    if suffix and suffix not in _SUFFIXES and not arguments.format:
        raise InterfaceError(f"no format goes with {suffix}: choose one with --format")
    default = "table" if to_terminal and not arguments.spreadsheet else "csv"
    name: str = arguments.format or _SUFFIXES.get(suffix, default)
    if to_terminal and name in ("parquet", "arrow"):
        raise InterfaceError(f"{name} is not for a terminal: use --output or a pipe")
    if arguments.spreadsheet and name != "csv":
        raise InterfaceError(f"--spreadsheet is for CSV, not {name}")
    if arguments.max_rows and name != "table":
        raise InterfaceError(f"--max-rows is for a table; for {name}, put LIMIT in the SQL")
    if (_SUFFIXES | _SUGGESTED_FORMATS).get(suffix, name) != name:
        report(f"cloudfetch: warning: writing {name}, as --format says, to a file named {suffix}")
    return name


class _Escaped:
    """A sink for a terminal, which escapes control characters. Write only whole UTF-8 lines."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: Any) -> None:
        """Show the text at once, with its control characters escaped."""
        self._file.write(escape_controls(str(data, "utf-8")).encode())
        self._file.flush()
