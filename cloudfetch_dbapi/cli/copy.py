"""`cloudfetch copy`: copy tables or queries from one database to another."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .._util.units import counted
from ..errors import Error, InterfaceError
from ..export.copy import Copier, Database
from ..sql import Flavour, flavour_of
from ..sql.table_names import parse_name
from .arguments import (
    add_command,
    add_load_mode,
    add_progress,
    add_queries,
    add_setting,
    load_mode,
    named_queries,
    shows_progress,
)
from .summary import TableSummary, add_json_flag, summarized
from .terminal import Reported, explain, report

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
Each table is copied whole or not at all. If one fails, the others are still copied.

examples:
  export CLOUDFETCH_FROM=postgresql://reader:SECRET@db.example.com/sales
  export CLOUDFETCH_TO=cloudfetch:///sales.duckdb
  cloudfetch copy customers orders --mode replace
  cloudfetch copy --query 'orders=SELECT * FROM shop.orders' --mode create
  cloudfetch copy orders --mode merge --key id --add-columns --json
"""


def register(commands: Commands) -> None:
    """Add the `copy` command and its flags."""
    summary = "copy tables or queries from one database to another"
    parser = add_command(commands, "copy", summary, _EXAMPLES)
    parser.set_defaults(run=run)
    add_queries(parser)
    add_setting(parser, "--from", "URL", "database to read; also postgresql:// (CLOUDFETCH_FROM)")
    add_setting(parser, "--to", "URL", "database to write; also postgresql:// (CLOUDFETCH_TO)")
    add_load_mode(parser)
    add_json_flag(parser)
    add_progress(parser)


def run(arguments: argparse.Namespace) -> None:
    """Copy each table or query in turn, and fail if any of them does."""
    with summarized(arguments) as tables:
        origin, destination = _database(arguments, "from"), _database(arguments, "to")
        load_options = load_mode(arguments)
        copies = _copies(arguments, flavour_of(origin.options))
        if destination.is_in_memory:
            raise InterfaceError("--to names no file or server, so the copy would not be kept")
        copier = Copier(origin, destination, shows_progress(arguments))
        with copier.opened():
            for name, sql in copies.items():
                tables.append(table := TableSummary(".".join(name)))
                try:
                    with table.timed():
                        table.rows = copier.copy(sql, name, **load_options)
                except Error as error:
                    report(f"cloudfetch: {table.name}: {explain(error)}")
                else:
                    if arguments.progress is not False:
                        report(f"{table.name}: {counted(table.rows, 'row')}")
        if any(table.error for table in tables):
            raise Reported


def _database(arguments: argparse.Namespace, flag: str) -> Database:
    if not (url := getattr(arguments, flag)):
        raise InterfaceError(f"name the database with --{flag} or CLOUDFETCH_{flag.upper()}")
    return Database.at(f"--{flag}", url)


def _copies(arguments: argparse.Namespace, flavour: Flavour) -> dict[tuple[str, ...], str]:
    """Return the query for each table to be written, by the parts of that table's name."""
    queries = named_queries(arguments, flavour)
    # A table's name is parsed as it was typed, since quotes may hold a dot.
    typed = [*arguments.tables, *(query.name for query in queries[len(arguments.tables) :])]
    copies: dict[tuple[str, ...], str] = {}
    taken = set()
    for text, query in zip(typed, queries, strict=True):
        name = tuple(parse_name(text))
        if query.name.casefold() in taken:  # as DuckDB compares them
            raise InterfaceError(f"two tables or queries are named {query.name!r}")
        taken.add(query.name.casefold())
        copies[name] = query.sql
    return copies
