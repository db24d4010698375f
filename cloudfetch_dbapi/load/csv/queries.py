"""Calls of DuckDB's CSV functions, and their errors as ours, with advice."""

from __future__ import annotations

import glob
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...errors import DataError, ProgrammingError
from .options import DEFAULTS, CsvOptions, without

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

BATCH_ROWS = 2048
LAYOUT_ADVICE = (
    "set the CSV option skip to the number of lines above the header, such as a title; delim if "
    "the delimiter is another; null_padding=true if rows may be short; or strict_mode=false if "
    "quotes or line ends are irregular"
)
# The first pattern that is in DuckDB's message gives the advice.
_ADVICE = {
    "Invalid unicode|not .* encoded|UTF-16": "set the CSV option encoding, to latin-1 or utf-16",
    "when converting column": (
        "set the CSV option dateformat, timestampformat, decimal_separator, thousands or nullstr "
        "to say how such values are written, types to read the column as another type, or skip if "
        "the header is not the first line"
    ),
    "Original Line:;": (
        "the line has only spaces: set the CSV option null_padding=true, and nullstr to a list of "
        "those spaces and the empty string"
    ),
    "Maximum line size": "raise the CSV option max_line_size",
    "could not allocate|failed to (allocate|pin)": "raise the connection's memory_limit",
    "when sniffing|CSV Error": LAYOUT_ADVICE,
}


@contextmanager
def scratch_database(threads: int) -> Iterator[DuckDBPyConnection]:
    """Open a DuckDB database in memory, with a temporary folder of its own."""
    import duckdb

    # A compressed file cannot be read twice, so DuckDB keeps what it has sampled.
    with tempfile.TemporaryDirectory(prefix="cloudfetch-csv-") as spill:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "threads": threads,
            "temp_directory": spill,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection


def read_as_text(connection: DuckDBPyConnection, path: Path, given: CsvOptions) -> DuckDBPyRelation:
    """Read a file with every column as text."""
    return read_files(connection, [path], text_options(given))


def text_options(given: CsvOptions) -> dict[str, Any]:
    """Return the user's options and our defaults, changed to read every column as text."""
    options = {**DEFAULTS, **without(given, "types"), "all_varchar": True}
    if isinstance(columns := given.get("columns"), Mapping):
        options["columns"] = dict.fromkeys(columns, "VARCHAR")
    return {**options, "sample_size": BATCH_ROWS}


def read_files(
    connection: DuckDBPyConnection, paths: Sequence[Path], options: CsvOptions
) -> DuckDBPyRelation:
    """Call `read_csv` on the files."""
    return call(connection, "read_csv", list(map(file_pattern, paths)), options)


def call(
    connection: DuckDBPyConnection, function: str, files: str | list[str], options: CsvOptions
) -> DuckDBPyRelation:
    """Call a table function, with the files and the options as bound parameters."""
    arguments = "".join(f', "{name}" = ?' for name in options)
    return connection.sql(f"FROM {function}(?{arguments})", params=[files, *options.values()])


def file_pattern(path: Path) -> str:
    """Return the pattern that matches only this file, even if its name has a wildcard."""
    return glob.escape(str(path.absolute()))


@contextmanager
def translated(paths: Sequence[Path]) -> Iterator[None]:
    """Keep DuckDB's account of the cause, without its page of settings."""
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        account = re.split(
            r"\n\s*\n|\n +file = |\nPossible |\nThe search space|\nLINE \d", str(error)
        )[0]
        cause = "; ".join(line[:200].rstrip(". ") for line in account.splitlines())
        cause = re.sub(r"^[\w ]+ Error: ", "", cause)
        if isinstance(error, duckdb.BinderException):
            raise ProgrammingError(f"bad CSV options for {name_files(paths)}: {cause}") from None
        advice = [text for pattern, text in _ADVICE.items() if re.search(pattern, cause)]
        message = "; ".join([f"cannot read {name_files(paths)}: {cause}", *advice[:1]])
        raise DataError(message, sqlstate="22000") from None


def name_files(paths: Sequence[Path]) -> str:
    """Name the files for a message."""
    return str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")
