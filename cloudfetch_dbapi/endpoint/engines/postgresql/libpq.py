"""The steps of PostgreSQL's protocol that psycopg's cursors do not offer."""

from __future__ import annotations

import selectors
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import psycopg
from psycopg import pq
from psycopg.abc import Buffer
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq.abc import PGconn, PGresult

from ..interrupts import Interrupter
from .failures import server_error
from .source import Connection

_CANCEL_INTERVAL = 0.2  # each cancel is a new connection to the server
_CANCEL_TIMEOUT = 5.0
# libpq holds this many rows at once, however long they are. With fewer it takes longer for each.
_ROWS_A_CHUNK = 64


class Bound(NamedTuple):
    """A statement's parameters as libpq takes them. With no `formats`, all are text."""

    data: Sequence[Buffer | None]
    types: Sequence[int] | None
    formats: Sequence[pq.Format] | None


def bind(connection: Connection, values: Sequence[object]) -> Bound:
    """Return Python values as psycopg would send them."""
    transformer = Transformer(connection)
    data = transformer.dump_sequence(values, [PyFormat.AUTO] * len(values))
    return Bound(data, transformer.types, transformer.formats)


def describe(connection: Connection, commands: Sequence[str], sql: str, values: Bound) -> PGresult:
    """Run some commands, and then ask for a query's parameters and columns, in one round trip."""
    pgconn = connection.pgconn
    pgconn.enter_pipeline_mode()
    for command in commands:
        pgconn.send_query_params(command.encode(), None)
    pgconn.send_prepare(b"", sql.encode(), values.types)
    pgconn.send_describe_prepared(b"")
    pgconn.pipeline_sync()
    results: list[PGresult] = []
    try:
        while not results or results[-1].status != pq.ExecStatus.PIPELINE_SYNC:
            results += filter(None, [next_result(pgconn)])
            if connection.broken:
                raise psycopg.OperationalError(pgconn.get_error_message())
        pgconn.exit_pipeline_mode()
    finally:
        for result in results:  # even if the connection is lost: the server may have said why
            check(result)
    return results[-2]


def start_query(connection: Connection, sql: str, values: Bound) -> None:
    """Send a query, and ask for its rows in binary, a few at a time."""
    pgconn = connection.pgconn
    pgconn.send_query_params(sql.encode(), *values, pq.Format.BINARY)
    if psycopg.capabilities.has_stream_chunked():
        pgconn.set_chunked_rows_mode(_ROWS_A_CHUNK)
    else:
        pgconn.set_single_row_mode()


def next_result(pgconn: PGconn) -> PGresult | None:
    """Wait for the next result without holding the GIL. None follows the last of a statement."""
    flush(pgconn)
    while pgconn.is_busy():
        _exchange(pgconn, selectors.EVENT_READ)
    return pgconn.get_result()


def flush(pgconn: PGconn) -> None:
    """Wait until all that libpq has queued is sent."""
    while pgconn.flush():
        _exchange(pgconn, selectors.EVENT_READ | selectors.EVENT_WRITE)


def discard_results(pgconn: PGconn) -> None:
    """Read and drop what is left of a statement's results."""
    while pgconn.status == pq.ConnStatus.OK and next_result(pgconn):
        pass


def check(result: PGresult) -> None:
    """Raise the error that a result reports, if it is one."""
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise server_error(result.error_message, result.error_field(pq.DiagnosticField.SQLSTATE))


def require_alive(connection: Connection) -> None:
    """Raise if the server has closed an idle connection, so that no write is sent in vain."""
    for _ in range(2):  # its parting message, and then the end of the stream
        connection.pgconn.consume_input()
    while connection.pgconn.notifies():  # nobody reads these, so they would pile up
        pass


def interrupter_of(connection: Connection) -> Interrupter:
    """Make the `Interrupter` that cancels a connection's statements."""
    return Interrupter(partial(_cancel, connection), _CANCEL_INTERVAL)


def sever(connection: Connection) -> None:
    """Break a connection from another thread, so that the one which waits for it fails."""
    with (
        suppress(psycopg.Error, OSError),
        socket.socket(fileno=socket.dup(connection.pgconn.socket)) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)


def _exchange(pgconn: PGconn, events: int) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, events)
        selector.select()
    pgconn.consume_input()


def _cancel(connection: Connection) -> None:
    try:
        connection.cancel_safe(timeout=_CANCEL_TIMEOUT)
    except psycopg.Error:  # a server that is out of reach would never end the statement
        sever(connection)
