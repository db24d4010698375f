"""`cloudfetch submit`, `status`, `attach` and `cancel`: start a statement, and come back later."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .._util.units import counted
from ..errors import InterfaceError
from .arguments import add_command, add_connection_arguments, connection_options, open_connection
from .output import add_output_arguments, write_result
from .query import add_sql_arguments, given_sql
from .terminal import Reported, report

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
examples:
  export CLOUDFETCH_URL=cloudfetch://warehouse.example.com:8815 CLOUDFETCH_TOKEN=SECRET
  id=$(cloudfetch submit -f report.sql)
  cloudfetch status "$id"
  cloudfetch attach "$id" -o report.parquet
  cloudfetch cancel "$id"
"""


def register(commands: Commands) -> None:
    """Add the four commands and their flags."""
    for name, run, summary in [
        ("submit", _submit, "start SQL on a server, and print its id at once"),
        ("status", _status, "print the state of a submitted statement"),
        ("attach", _attach, "wait for a submitted statement, and show or save its result"),
        ("cancel", _cancel, "stop a submitted statement"),
    ]:
        parser = add_command(commands, name, summary, _EXAMPLES)
        parser.set_defaults(run=run)
        if run is _submit:
            add_sql_arguments(parser)
        else:
            parser.add_argument("id", metavar="ID", help="what `cloudfetch submit` printed")
        if run is _attach:
            add_output_arguments(parser)
        add_connection_arguments(parser, needs_url=True)


def _submit(arguments: argparse.Namespace) -> None:
    _require_server(arguments)
    sql = given_sql(arguments)
    with open_connection(arguments) as connection:
        print(connection.submit(sql), flush=True)


def _status(arguments: argparse.Namespace) -> None:
    """Print the state alone on stdout, for scripts, and what else is known on stderr."""
    _require_server(arguments)
    with open_connection(arguments) as connection:
        status = connection.status(arguments.id)
    print(status.state, flush=True)
    if status.error:
        raise status.error
    if status.state == "CANCELED":
        raise Reported
    if status.row_count is not None:
        report(counted(status.row_count, "row"))
    elif status.percent_done is not None:
        report(f"{status.percent_done:.0f}% done")


def _attach(arguments: argparse.Namespace) -> None:
    _require_server(arguments)
    write_result(arguments, lambda connection: connection.attach(arguments.id))


def _cancel(arguments: argparse.Namespace) -> None:
    _require_server(arguments)
    with open_connection(arguments) as connection:
        connection.cancel(statement_id=arguments.id)


def _require_server(arguments: argparse.Namespace) -> None:
    if connection_options(arguments).host is None:
        raise InterfaceError(
            f"{arguments.command} needs the URL of a server, as an embedded database ends with "
            "this command; start one with `cloudfetch serve`"
        )
