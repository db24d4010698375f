"""`cloudfetch query`: run SQL, and show or save its result."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .arguments import add_command, add_connection_arguments, read_sql
from .output import add_output_arguments, write_result

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
examples:
  export CLOUDFETCH_URL=cloudfetch://warehouse.example.com:8815 CLOUDFETCH_TOKEN=SECRET
  cloudfetch query 'SELECT region, sum(total) FROM orders GROUP BY region'
  cloudfetch query 'SELECT * FROM orders' -o orders.parquet
  cloudfetch query -f report.sql --spreadsheet -o report.csv
  cloudfetch query 'SELECT * FROM orders' --format jsonl | head
"""


def register(commands: Commands) -> None:
    """Add the `query` command and its flags."""
    parser = add_command(commands, "query", "run SQL, and show or save its result", _EXAMPLES)
    parser.set_defaults(run=run)
    add_sql_arguments(parser)
    add_output_arguments(parser)
    add_connection_arguments(parser)


def add_sql_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the two ways to give a statement, of which a command needs one."""
    sql = parser.add_mutually_exclusive_group(required=True)
    sql.add_argument("sql", metavar="SQL", nargs="?", help="the statement, or - to read stdin")
    sql.add_argument("-f", "--file", help="read the statement from a UTF-8 file")


def given_sql(arguments: argparse.Namespace) -> str:
    """Return the statement from the command line, a file or standard input."""
    from_file = arguments.file is not None or arguments.sql == "-"
    return read_sql(arguments.sql or arguments.file) if from_file else str(arguments.sql)


def run(arguments: argparse.Namespace) -> None:
    """Run the SQL and write its result, or else report how many rows it changed."""
    sql = given_sql(arguments)
    write_result(arguments, lambda connection: connection.execute(sql))
