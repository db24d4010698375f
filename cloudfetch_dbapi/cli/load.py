"""`cloudfetch load`: load files into a table."""

from __future__ import annotations

import argparse
import json
import logging
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._util.log import load_logger
from .._util.units import counted
from ..connection import Connection
from ..errors import Error
from ..load.csv.options import ALIASES, TEXT_OPTIONS
from ..load.files import File, find_files, local_file
from ..sql import Flavour, flavour_of
from ..sql.table_names import parse_name
from .arguments import (
    add_command,
    add_connection_arguments,
    add_load_mode,
    add_store_options,
    connection_options,
    key_value,
    load_mode,
    open_connection,
    store_options,
)
from .summary import TableSummary, add_json_flag, summarized
from .terminal import report, safe_line

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
examples:
  cloudfetch load --url cloudfetch:///sales.duckdb orders orders.csv --mode create
  cloudfetch load sales.orders 's3://lake/orders/*/*.parquet'
  cloudfetch load orders changes.jsonl --mode merge --key id --add-columns --json
  cloudfetch load orders export.csv --csv encoding=cp1252 --csv dateformat=%d.%m.%Y
  cloudfetch load orders export.csv --csv 'types={"zip": "VARCHAR"}' --mode replace
  unzip -p orders.zip | cloudfetch load orders -"""
_SUMMARY = "load CSV, JSON Lines, Parquet or Arrow files into a table"


def register(commands: Commands) -> None:
    """Add the `load` command and its flags."""
    parser = add_command(commands, "load", _SUMMARY, _EXAMPLES)
    parser.add_argument("table", metavar="TABLE", help="name, schema.name or catalog.schema.name")
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="a path, a bucket's URL, a pattern, or - for stdin"
    )
    add_load_mode(parser)
    parser.add_argument(
        "--csv",
        metavar="OPTION=VALUE",
        type=key_value,
        action="append",
        default=[],
        help="a CSV option, such as delim, skip, skip_footer, encoding, nullstr or types",
    )
    add_store_options(parser)
    add_json_flag(parser)
    add_connection_arguments(parser, needs_url=True)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Load the files, and report the rows, the lines left out, and a new table's columns."""
    with summarized(arguments) as tables:
        tables.append(table := TableSummary(arguments.table))
        with table.timed(), _reporting_notes() as notes:
            table.details["notes"] = notes
            _load(arguments, table)
    if re.match(r"cloudfetch://(/|/:memory:)?($|\?)", arguments.url):  # as from an unset variable
        report("cloudfetch: warning: the URL names no file or server, so the table is not kept")


def _load(arguments: argparse.Namespace, table: TableSummary) -> None:
    mode, options = load_mode(arguments), _csv_options(arguments.csv) or None
    # First, so that a wrong URL is refused before stdin or a bucket is read.
    flavour = flavour_of(connection_options(arguments))
    with (
        _found(arguments.files, store_options(arguments)) as files,
        open_connection(arguments) as connection,
    ):
        table.rows = connection.load(table.name, files, csv_options=options, **mode)
        table.files = len(files)
        report(f"loaded {counted(table.rows, 'row')} into {table.name}")
        if arguments.mode in ("create", "replace"):
            with suppress(Error):  # the rows are in, even if this user may not read them
                table.details["columns"] = columns = _columns(connection, flavour, table.name)
                report("columns: " + ", ".join(f"{name} {kind}" for name, kind in columns.items()))


def _columns(connection: Connection, flavour: Flavour, table: str) -> dict[str, str]:
    name = flavour.quote(*parse_name(table))
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {name} LIMIT 0")
        return {column[0]: str(column[1]) for column in cursor.description or []}


@contextmanager
def _reporting_notes() -> Iterator[list[str]]:
    """Print and collect what a load says: its warnings, and the lines that it was told to skip."""
    notes: list[str] = []

    def note(message: object, label: str = "") -> None:
        if (text := safe_line(str(message))) not in notes:
            notes.append(text)
            report(f"cloudfetch: {label}{text}")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage())

    handler, level = Handler(logging.INFO), load_logger.level
    load_logger.addHandler(handler)
    load_logger.setLevel(min(logging.INFO, load_logger.getEffectiveLevel()))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)  # whatever PYTHONWARNINGS says
            warnings.showwarning = lambda message, *_, **__: note(message, "warning: ")
            yield notes
    finally:
        load_logger.removeHandler(handler)
        load_logger.setLevel(level)


def _csv_options(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for alias, text in pairs:
        name = ALIASES.get(alias, alias)
        value = _value(name, text)
        earlier = options.get(name, value)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value  # error messages suggest one --csv types for each column
        elif earlier != value:
            report(f"cloudfetch: warning: --csv {name} is given twice, and the last one counts")
        options[name] = value
    return options


def _value(name: str, text: str) -> Any:
    """Read a value as JSON if it can be, also with the quotes that a shell would have removed."""
    if re.fullmatch(r"'[\[{].*'", text):
        text = text[1:-1]
    try:
        value = json.loads(text)
    except ValueError:
        return text
    if name == "nullstr":
        return value if isinstance(value, list) else text
    return text if name in TEXT_OPTIONS and not isinstance(value, str) else value


@contextmanager
def _found(names: Sequence[str], options: Mapping[str, str]) -> Iterator[list[File]]:
    """Find the files. For `-`, that is a copy of stdin, as files are read more than once."""
    if "-" not in names:
        yield find_files(names, options)
        return
    with tempfile.TemporaryDirectory(prefix="cloudfetch-") as folder:
        with (copy := Path(folder, "stdin")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        stdin = local_file(copy, copy, "stdin")
        yield find_files([stdin if name == "-" else name for name in names], options)
