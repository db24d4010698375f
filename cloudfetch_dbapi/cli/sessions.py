"""`cloudfetch sessions`: list an endpoint's sessions and statements, or end one."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from .._util.units import counted
from ..backends.statement_api import administration
from ..backends.statement_api.client import Json
from ..backends.statement_api.replies import understood
from ..errors import InterfaceError
from ..net.http import HttpClient
from .arguments import add_command, add_setting, checked, connection_options
from .terminal import one_line, report

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
The operator's token shows all tenants, and a tenant's token shows that tenant.
Each session's statements are listed below it. AGE is the time since each began,
and ROWS counts those stored so far. SQL is shown if the endpoint has --log-sql.

states:
  running         the engine is working on a statement
  queued          a statement waits, as the tenant is at --max-running
  paused          a query waits for its reader
  stopping        a statement has been cancelled, and has not stopped yet
  finished        a statement has ended, and its result is still open
  in transaction  the session runs nothing, but has a transaction open
  idle            the session runs nothing, and has no transaction
  lapsed          the client has died, is asleep or is cut off
  submitted       the session runs a statement that needs no client

examples:
  export CLOUDFETCH_URL=cloudfetch://warehouse.example.com:8815 CLOUDFETCH_TOKEN=SECRET
  cloudfetch sessions
  cloudfetch sessions --json --node 2
  cloudfetch sessions --end 0002c1d7e04b4f7f9a3e5b8d26c90f14
"""
_HEADINGS = ["ID", "TENANT", "STATE", "AGE", "ROWS", "CLIENT OR SQL"]
_SQL_WIDTH = 80


def register(commands: Commands) -> None:
    """Add the `sessions` command and its flags."""
    summary = "list an endpoint's sessions and statements, or end one"
    parser = add_command(commands, "sessions", summary, _EXAMPLES)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--json", action="store_true", help="print JSON in place of a table")
    action.add_argument(
        "--end", metavar="ID", help="end a session and roll it back, or cancel a statement"
    )
    group = parser.add_argument_group("connection")
    add_setting(group, "--url", "URL", "the endpoint (CLOUDFETCH_URL)")
    group.add_argument(
        "--token", help="the operator's or a tenant's token (the URL's, or CLOUDFETCH_TOKEN)"
    )
    group.add_argument(
        "--node",
        metavar="N",
        type=checked(_node),
        help="the node to ask; behind a balancer, each lists only its own sessions",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """List the sessions that the token may see, or end one of them."""
    options = connection_options(arguments)
    if options.host is None or options.backend:
        raise InterfaceError(
            "sessions needs the URL of an endpoint, as in cloudfetch://HOST:8815; "
            "`cloudfetch serve` starts one"
        )
    with closing(HttpClient(options)) as http:
        if arguments.end is not None:
            kind = administration.end(options, http, arguments.end, arguments.node)
            report(f"{'ended' if kind == 'session' else 'cancelled'} {kind} {arguments.end}")
            return
        listing = administration.list_sessions(options, http, arguments.node)
    with understood():
        # JSON is written in ASCII, so it holds no control character either.
        text = json.dumps(listing, indent=2) if arguments.json else "\n".join(_table(listing))
        silent = ", ".join(listing.get("unavailable", ()))
    print(text, flush=True)
    if silent:
        report(f"cloudfetch: warning: these tenants did not answer, and are left out: {silent}")


def _node(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and 1 <= int(text) <= 65535):
        raise ValueError("expected a number from 1 to 65535")
    return int(text)


def _table(listing: Json) -> Iterator[str]:
    """Yield a line for each session, the oldest first, and below it one for each statement."""
    sessions = sorted(listing["sessions"], key=lambda session: -session["age"])
    rows = [[one_line(cell) for cell in row] for session in sessions for row in _rows(session)]
    if rows:
        widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
        pads = [str.ljust, str.ljust, str.ljust, str.rjust, str.rjust, str.ljust]
        for row in [_HEADINGS, *rows]:
            cells = zip(pads, row, widths, strict=True)
            yield "  ".join(pad(cell, width) for pad, cell, width in cells).rstrip()
    statements = counted(len(rows) - len(sessions), "statement")
    where = f" on node {int(listing['node'])}" if listing.get("node") else ""
    yield f"({counted(len(sessions), 'session')} and {statements}{where})"


def _rows(session: Json) -> Iterator[list[str]]:
    client = " from ".join(filter(None, [session.get("client"), session.get("address")]))
    age = _age(session["age"])
    yield [session["session_id"], session["tenant"], session["state"], age, "", client]
    for statement in session["statements"]:
        sql = " ".join(statement.get("sql", "").split())
        sql = sql if len(sql) <= _SQL_WIDTH else f"{sql[: _SQL_WIDTH - 3]}..."
        age, count = _age(statement["age"]), f"{statement['rows']:,}"
        yield [f"  {statement['statement_id']}", "", statement["state"], age, count, sql]


def _age(seconds: float) -> str:
    """Return a time as hours, minutes and seconds, such as `26:03:09`."""
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
