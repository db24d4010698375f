"""`cloudfetch load`: load Parquet or CSV files into a table."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..contract.query import LOAD_MODES
from ..load.csv.options import ALIASES
from .arguments import (
    add_command,
    add_connection_arguments,
    check_local,
    key_value,
    open_connection,
)
from .terminal import report

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
examples:
  cloudfetch load --url cloudfetch:///sales.duckdb orders orders.csv --mode create
  cloudfetch load sales.orders 'parts/*.parquet'
  cloudfetch load orders export.csv --csv skip=2 --csv decimal_separator=, --csv dateformat=%d.%m.%Y
  cloudfetch load orders export.csv --csv 'types={"zip": "VARCHAR"}' --mode replace
  unzip -p orders.zip | cloudfetch load orders -"""
# Any other option's value is JSON if it can be: a number, true, false, a list or an object.
_TEXT_OPTIONS = ("quote", "escape", "comment", "nullstr")


def register(commands: Commands) -> None:
    """Add the `load` command and its flags."""
    parser = add_command(commands, "load", "load Parquet or CSV files into a table", _EXAMPLES)
    parser.add_argument("table", metavar="TABLE", help="name, schema.name or catalog.schema.name")
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="a path, a pattern, or - for stdin"
    )
    parser.add_argument(
        "--mode",
        choices=LOAD_MODES,
        default="append",
        help="add to a table (the default), make a new one, or replace any that exists",
    )
    parser.add_argument(
        "--csv",
        metavar="OPTION=VALUE",
        type=key_value,
        action="append",
        default=[],
        help="a CSV option: any of DuckDB's read_csv, such as delim, skip, encoding or types",
    )
    add_connection_arguments(parser, needs_url=True)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Load the files, and report the number of rows."""
    for name in arguments.files:
        check_local(name, "FILE")
    options = _csv_options(arguments.csv) or None
    with open_connection(arguments) as connection, _with_stdin(arguments.files) as files:
        rows = connection.load(arguments.table, files, arguments.mode, csv_options=options)
    report(f"loaded {rows:,} row{'s' * (rows != 1)} into {arguments.table}")
    if re.match(r"cloudfetch://(/|/:memory:)?($|\?)", arguments.url):  # as from an unset variable
        report("cloudfetch: warning: the URL names no file or server, so the table is not kept")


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
    try:
        value = json.loads(text)
    except ValueError:
        return text
    if name == "delim":
        return value if isinstance(value, str) else text
    return text if name in _TEXT_OPTIONS and not isinstance(value, list) else value


@contextmanager
def _with_stdin(files: Sequence[str]) -> Iterator[Sequence[str | Path]]:
    """Replace `-` with a temporary copy of stdin, as files are read more than once."""
    if "-" not in files:
        yield files
        return
    with tempfile.TemporaryDirectory(prefix="cloudfetch-") as folder:
        with (copy := Path(folder, "stdin")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield [copy if name == "-" else name for name in files]
