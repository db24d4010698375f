"""The steps of `cloudfetch check`: test queries on a connection, and advice for each failure."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc

from ._util.units import counted
from .connection import Connection
from .errors import (
    CANCELLED,
    CONNECTION_LOST,
    IO_FAILED,
    NOT_AUTHORIZED,
    DatabaseError,
    Error,
    InterfaceError,
    OperationalError,
)
from .options import Options

# The large query pairs a list of numbers with itself. That needs no table, and none of the
# functions in which SQL dialects differ.
_SIDE = 1000
_ROWS = _SIDE * _SIDE
_TEXT = "text that makes each row larger"
_LARGE_QUERY = (
    f"WITH numbers (n) AS (VALUES {', '.join(f'({n})' for n in range(_SIDE))}) "
    f"SELECT a.n * {_SIDE} + b.n AS id, '{_TEXT}' AS note "
    "FROM numbers a CROSS JOIN numbers b ORDER BY 1"
)
_PARAMETER_QUERY = "SELECT CAST(? AS INTEGER) AS n, CAST(? AS VARCHAR(100)) AS note"
_PARAMETERS = (42, "it's 100% text: ž ?")


class WrongAnswer(Exception):
    """A query ran, and did not return what it should."""


class Unsupported(Exception):
    """The server lacks an optional feature, which is no failure."""


@dataclass(frozen=True)
class Step:
    """One test of a connection."""

    name: str
    run: Callable[[], str]
    is_essential: bool = False  # if it fails, every later step would fail for the same reason


class ConnectionCheck:
    """A sequence of tests on one connection, which is opened by the first of them.

    A step raises if it fails, and otherwise returns a sentence about what it found.
    """

    _connection: Connection

    def __init__(
        self,
        read_options: Callable[[], Options],
        connect: Callable[[], Connection],
        resources: ExitStack,
    ) -> None:
        self._read_options, self._connect, self._resources = read_options, connect, resources
        self._options: Options | None = None  # until the URL has been read
        self._lacks_links = False

    def steps(self) -> list[Step]:
        """Return the steps in the order in which they must run."""
        return [
            Step("login", self._log_in, is_essential=True),
            Step("small query", self._small_query, is_essential=True),
            Step("large query", self._large_query),
            Step("parameters", self._parameters),
        ]

    def advice(self, step: Step, error: Exception) -> str:
        """Return what the user should do about a step's failure."""
        if self._lacks_links and step.name == "large query" and isinstance(error, DatabaseError):
            return (
                "The workspace refuses external links, so a result cannot pass 25 MiB. Ask "
                "Databricks' support to enable EXTERNAL_LINKS for the Statement Execution API."
            )
        return _advice(step.name, error, self._options)

    def without_secrets(self, text: str) -> str:
        """Mask the connection's secrets and the signatures of links in a message."""
        return _without_secrets(text, self._options)

    def _log_in(self) -> str:
        self._options = options = self._read_options()
        is_file = options.database and not options.database.startswith(":memory:")
        if is_file and not os.path.exists(options.database):  # connecting would create it
            raise InterfaceError(f"there is no database file {options.database}")
        connection = self._connect()
        self._connection = self._resources.enter_context(closing(connection))
        if options.source:
            return "connected to PostgreSQL, through an endpoint in this process"
        if options.host is None:
            return "opened an embedded DuckDB, which needs no login"
        if options.backend not in (None, "flight"):
            return f"opened the backend {options.backend}, which may log in only with a query"
        server = f"{options.host}, {'with' if options.uses_tls else 'without'} TLS"
        if options.backend is None and connection.session_id is None:
            return (
                f"reached {server}; it gives no session, so the next step tests the login, and "
                "USE, SET and transactions will not work"
            )
        return f"connected to {server}"

    def _small_query(self) -> str:
        with self._connection.cursor() as cursor:
            _expect(cursor.execute("SELECT 1 AS n").fetchall(), [(1,)])
            # The published API gives even one row by a link, unless links are refused.
            is_databricks = bool(self._options and self._options.http_path)
            self._lacks_links = is_databricks and cursor.stats.delivery == "inline"
        return "SELECT 1 returned 1"

    def _large_query(self) -> str:
        with self._connection.cursor() as cursor:
            table = cursor.execute(_LARGE_QUERY).fetchall_arrow()
            stats = cursor.stats
        _check_large_result(table)
        size = f"{stats.bytes / 1e6:,.1f} MB"
        delivery = {
            "links": f"by links ({counted(stats.chunks, 'chunk')}, {size})",
            "streams": f"as streams from the server ({size}), not by links",
            "inline": "inline, in the server's replies, so links were not tested",
        }[stats.delivery]
        retries = f"; {counted(stats.retries, 'request')} had to be repeated" * bool(stats.retries)
        return f"{_ROWS:,} rows, all correct, delivered {delivery}{retries}"

    def _parameters(self) -> str:
        with self._connection.cursor() as cursor:
            try:
                rows = cursor.execute(_PARAMETER_QUERY, _PARAMETERS).fetchall()
            except DatabaseError as error:
                # Parameters are optional outside the Statement API, and servers that lack them
                # refuse them in many ways: Sail, for one, reports a mistake in the SQL.
                is_optional = self._options is not None and self._options.backend is not None
                if isinstance(error, OperationalError) or not is_optional:
                    raise
                raise Unsupported(f"the server refused ? parameters: {error}") from None
        _expect(rows, [_PARAMETERS])
        return "a number and a text came back unchanged"


def _expect(rows: object, expected: object) -> None:
    if rows != expected:
        raise WrongAnswer(f"expected {expected!r}, but got {rows!r:.200}")


def _check_large_result(table: pa.Table) -> None:
    if table.shape != (_ROWS, 2):
        raise WrongAnswer(
            f"expected {_ROWS:,} rows of 2 columns, "
            f"but got {table.num_rows:,} of {table.num_columns}"
        )
    ids, notes = table[0].cast(pa.int64()), table[1].cast(pa.string())
    is_right = pc.and_(pc.equal(ids, pa.array(range(_ROWS))), pc.equal(notes, _TEXT))
    if (row := pc.index(is_right.fill_null(False), False).as_py()) >= 0:
        _expect((ids[row].as_py(), notes[row].as_py()), (row, _TEXT))


def _advice(step: str, error: Exception, options: Options | None) -> str:
    sqlstate = error.sqlstate if isinstance(error, Error) else None
    is_databricks = options is not None and options.http_path is not None
    if isinstance(error, WrongAnswer):
        return "Do not rely on results from this connection, and report this output as a bug."
    if isinstance(error, InterfaceError):
        return "Correct the URL or its options; docs/options.md lists them."
    if options is not None and options.source and step == "login":
        return "Check the source: its host, port, database, role and password."
    if sqlstate == NOT_AUTHORIZED:
        rights = " The user needs CAN USE on the warehouse." if is_databricks else ""
        return (
            "Check that the login is for this server and has not expired. A token is taken from "
            f"--token, then from the URL, then from CLOUDFETCH_TOKEN.{rights}"
        )
    if sqlstate == CANCELLED:
        return "The server may be starting or busy. Try again, or raise the option timeout."
    if options is not None and options.host is None and not options.source:
        return "Check that this is a DuckDB file that no other process has open, and free disk."
    if sqlstate == CONNECTION_LOST:
        return (
            "Check the host and the port, that the server is running, and any VPN or firewall "
            "between. The options tls, ca_file and proxy change how it is reached."
        )
    if sqlstate == IO_FAILED and step != "login":
        return (
            "The server ran the query, but its rows could not be read. Links lead to object "
            "storage, which this machine must reach too: check the firewall for the host above, "
            "and the options proxy, ca_file and allow_http_links."
        )
    if is_databricks and step in ("login", "small query"):
        return (
            "Check that the host is the workspace's, that http_path is the one in the SQL "
            "warehouse's connection details, and that any catalog and schema exist."
        )
    if step == "login":
        return (
            "Check that the URL names the right server and that its scheme fits it. For "
            "Databricks, add ?http_path=/sql/1.0/warehouses/ID."
        )
    return "See the server's own log. If nothing there explains it, report this output as a bug."


def _without_secrets(text: str, options: Options | None) -> str:
    """Mask what a server, or a backend from another package, may have quoted in a message."""
    secrets = []
    if options is not None:
        secrets = [options.token, options.client_secret, *dict(options.headers).values()]
        if options.proxy:
            secrets.append(unquote(urlsplit(options.proxy).password or ""))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for form in (secret, quote(secret, safe="")):
            # A short one, such as a header's "1", would be found inside ordinary words.
            pattern = re.escape(form) if len(form) >= 8 else rf"(?<!\w){re.escape(form)}(?!\w)"
            text = re.sub(pattern, "***", text)
    return re.sub(r"(https?://[^\s?]+\?)\S+", r"\1***", text)  # the signature of a link
