"""`cloudfetch demo`: serve a database on loopback, and time a small and a large query on it."""

from __future__ import annotations

import argparse
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from .. import Cursor, connect
from .._util import units
from .arguments import add_command, add_setting

if TYPE_CHECKING:
    from .arguments import Commands

_TABLE = """
CREATE TABLE orders AS
SELECT i AS id, DATE '2024-01-01' + (i % 730)::INT AS day, (i % 9991 / 100)::DECIMAL(9, 2) AS total,
       ['north', 'east', 'south', 'west'][i % 4 + 1] AS region, md5(i::VARCHAR) AS reference
FROM range(?) t(i)
"""
_QUERIES = ["SELECT region, sum(total) FROM orders GROUP BY region", "SELECT * FROM orders"]


def register(commands: Commands) -> None:
    """Add the `demo` command and its flags."""
    summary = "serve a temporary database, and run a small and a large query on it"
    parser = add_command(commands, "demo", summary, "example:\n  cloudfetch demo --rows 20000000")
    add_setting(parser, "--rows", "N", "rows in the demo's table (5000000)", units.count, 5_000_000)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Create the demo's table, and report how each query was delivered."""
    token = secrets.token_urlsafe()
    with (
        _served(token) as url,
        connect(url, token=token, progress=True, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        print(f"Serving a temporary DuckDB database at {url}.", flush=True)
        print(f"Making a table of {arguments.rows:,} orders.", flush=True)
        cursor.execute(_TABLE, [arguments.rows])
        for sql in _QUERIES:
            print(f"\n{sql}", flush=True)
            print(_report(cursor, sql), flush=True)


@contextmanager
def _served(token: str) -> Iterator[str]:
    """Serve a new database in memory, and yield its URL. An embedded one would send no links."""
    from ..endpoint.engines.protocol import EngineConfig
    from ..endpoint.engines.registry import DEFAULT_ENGINE, open_engine
    from ..endpoint.http.server import ListenAddress
    from ..endpoint.service import EndpointService
    from ..endpoint.settings import Settings
    from ..endpoint.tenancy.tenant import TenantSpec

    tenant = TenantSpec("default", open_engine(DEFAULT_ENGINE, EngineConfig()), token)
    address = ListenAddress()
    with closing(EndpointService([tenant], Settings(), address)) as endpoint:
        yield f"cloudfetch://{address.host}:{endpoint.port}"


def _report(cursor: Cursor, sql: str) -> str:
    began, rows = time.perf_counter(), 0
    cursor.execute(sql)
    while some := cursor.fetchmany(10_000):
        rows += len(some)
    seconds, stats = time.perf_counter() - began, cursor.stats
    summary = f"  {rows:,} rows as tuples in {seconds:.3f} s"
    if stats.delivery == "inline":
        return f"{summary}\n  delivered inline, in the reply to execute"
    return (
        f"{summary} ({rows / seconds:,.0f} a second)\n  delivered by links: {stats.chunks} chunks, "
        f"{stats.bytes / 1e6:,.0f} MB, up to {stats.streams} downloads at once"
    )
