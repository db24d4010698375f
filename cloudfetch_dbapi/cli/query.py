"""`cloudfetch query`: run SQL, and show or save its result."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from .._util import units
from .._util.units import counted
from ..errors import InterfaceError
from ..export.atomic_file import atomic_file
from .arguments import (
    add_command,
    add_connection_arguments,
    check_local,
    checked,
    expand_home,
    open_connection,
    read_sql,
    shows_progress,
)
from .terminal import escape_controls, report

if TYPE_CHECKING:
    from ..export.formats import Format
    from .arguments import Commands

_EXAMPLES = """\
examples:
  export CLOUDFETCH_URL=cloudfetch://warehouse.example.com:8815 CLOUDFETCH_TOKEN=SECRET
  cloudfetch query 'SELECT region, sum(total) FROM orders GROUP BY region'
  cloudfetch query 'SELECT * FROM orders' -o orders.parquet
  cloudfetch query -f report.sql --spreadsheet -o report.csv
  cloudfetch query 'SELECT * FROM orders' --format jsonl | head
"""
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


def register(commands: Commands) -> None:
    """Add the `query` command and its flags."""
    parser = add_command(commands, "query", "run SQL, and show or save its result", _EXAMPLES)
    parser.set_defaults(run=run)
    sql = parser.add_mutually_exclusive_group(required=True)
    sql.add_argument("sql", metavar="SQL", nargs="?", help="the statement, or - to read stdin")
    sql.add_argument("-f", "--file", help="read the statement from a UTF-8 file")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="-",
        help="write here (stdout); a name such as x.csv.gz is compressed",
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
    add_connection_arguments(parser)


class _NoRows(Exception):
    """The statement had no result. Raising this leaves the output file as it was."""


def run(arguments: argparse.Namespace) -> None:
    """Run the SQL and write its result, or else report how many rows it changed."""
    from_file = arguments.file is not None or arguments.sql == "-"
    sql = read_sql(arguments.sql or arguments.file) if from_file else arguments.sql
    # The output is opened first, so that a bad path fails before the SQL changes anything.
    with suppress(_NoRows), _opened(arguments.output) as file:
        write, to_terminal = _format(arguments, file), file.isatty()
        progress = arguments.progress or (shows_progress(arguments) and not to_terminal)
        with open_connection(arguments, progress=progress) as connection:
            cursor = connection.cursor().execute(sql)
            if cursor.description is not None:
                reader = cursor.arrow_reader()
                write(_Escaped(file) if to_terminal else file, reader.schema, reader)
                return
            changed = cursor.rowcount
        report(f"{counted(changed, 'row')} changed" if changed >= 0 else "done")
        if arguments.output not in ("-", "/dev/stdout", os.devnull):
            report(f"cloudfetch: warning: with no result, {arguments.output} was not written")
        raise _NoRows


@contextmanager
def _opened(output: str) -> Iterator[BinaryIO]:
    """Open stdout, a device or a regular file. A file is replaced only on success."""
    check_local(output, "--output")
    if not os.path.basename(output):  # pathlib would make a file of out/
        raise InterfaceError(f"--output needs the name of a file, not {output!r}")
    path = Path(expand_home(output))
    if output in ("-", "/dev/stdout"):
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

    suffix, codec = _split_name(arguments.output)
    name = _format_name(arguments, suffix, file.isatty())
    width = shutil.get_terminal_size().columns if file.isatty() else sys.maxsize
    is_stream = suffix in ("", ".arrows") or not file.seekable()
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
