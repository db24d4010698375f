"""Reading a plain scan in page ranges, on several connections that share one snapshot.

Each connection takes every nth range, and the reader takes the ranges in turn. So the rows come in
the table's own order, and no connection gets more than a few batches ahead.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any

import psycopg
from psycopg.sql import SQL, Literal

from ...._util.cancel import CancelToken
from ...._util.workers import Workers
from ....errors import CANCELLED, CONNECTION_LOST, ROLLED_BACK, Error, OperationalError
from . import libpq, plans
from .batches import Decoded
from .columns import Column
from .failures import translated
from .plain_scans import PlainScan
from .reading import RowReader
from .source import Connection, Source, first_row

logger = logging.getLogger("cloudfetch.endpoint")

_SCANS_AT_ONCE = 4  # beyond this many, a tenant's scans would crowd out the database's other users
_SETUP_TIMEOUT = 2.0  # a pool may have no connection to give, and DDL may be waiting for the table
_QUEUED_BATCHES = 4
_TICK = 0.1
_CLOSE_TIMEOUT = 10.0

_IDLE_TIMEOUT = "idle_in_transaction_session_timeout"
_IDENTITY = """SELECT current_user, session_user, pg_catalog.current_database(),
    pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())"""
_SETTINGS = """SELECT name, setting FROM pg_catalog.pg_settings
    WHERE context = 'user' AND name NOT LIKE 'transaction%'"""
_SET_LOCAL = """SELECT pg_catalog.set_config(key, value, true) FROM pg_catalog.jsonb_each_text($1)
    JOIN pg_catalog.pg_settings ON name = key WHERE setting <> value"""
# These leave the planner nothing but a scan of the range.
_FOR_RANGES = {
    **dict.fromkeys(["enable_seqscan", "enable_indexscan", "enable_bitmapscan", "jit"], "off"),
    "enable_tidscan": "on",
    "max_parallel_workers_per_gather": "0",
    _IDLE_TIMEOUT: "0",
}

# What a connection's thread passes on: some rows and whether they end their range, or its error.
_Message = tuple[Decoded, bool] | BaseException


class Scanner:
    """The opener of one engine's parallel scans, each on up to `size` connections."""

    def __init__(self, source: Source, size: int) -> None:
        self.size = size
        self._source = source
        self._permits = threading.BoundedSemaphore(_SCANS_AT_ONCE * size)

    def open(
        self,
        session: Connection,
        scan: PlainScan,
        snapshot: str | None,
        columns: Sequence[Column],
        cancel: CancelToken,
    ) -> ParallelScan | None:
        """Start a scan, or return None if fewer than two connections can take part.

        With no `snapshot` from the session, the first connection takes a new one.
        """
        identity = session.execute(_IDENTITY).fetchall()
        settings: dict[str, str] = dict(session.execute(_SETTINGS).fetchall())
        connections: list[Connection] = []
        try:
            wanted = min(self.size, len(scan.ranges()))
            while len(connections) < wanted and (connection := self._connect()):
                if not (snapshot := _join(connection, snapshot, identity, settings, scan)):
                    self.release(connection)
                    break
                connections.append(connection)
            if len(connections) < 2:
                return None
            logger.debug("a scan of %d pages uses %d connections", scan.pages, len(connections))
            opened = ParallelScan(self, session, settings, cancel)
            opened.start(connections, scan, columns)
            connections = []
            return opened
        finally:
            for connection in connections:
                self.release(connection)

    def release(self, connection: Connection) -> None:
        """Close one of a scan's connections."""
        if connection.info.transaction_status is psycopg.pq.TransactionStatus.INTRANS:
            with suppress(psycopg.Error):
                connection.execute("ROLLBACK")  # so that a pool can use it again
        connection.close()
        self._permits.release()

    def _connect(self) -> Connection | None:
        if not self._permits.acquire(blocking=False):
            return None
        try:
            return self._source.connect()
        except Error as error:
            self._permits.release()
            logger.info("a scan goes on with fewer connections (SQLSTATE %s)", error.sqlstate)
            return None


def _join(
    connection: Connection,
    snapshot: str | None,
    identity: list[Any],
    settings: dict[str, str],
    scan: PlainScan,
) -> str | None:
    """Make a connection see what the session sees. Return the snapshot's name, or None if it can't.

    Planning the query takes the table's lock, and shows that names and constants mean the same.
    """
    watchdog = threading.Timer(_SETUP_TIMEOUT, libpq.sever, [connection])
    watchdog.start()
    try:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if snapshot:
            connection.execute(SQL("SET TRANSACTION SNAPSHOT {}").format(Literal(snapshot)))
        else:
            snapshot = first_row(connection, "SELECT pg_catalog.pg_export_snapshot()")[0]
        connection.execute(_SET_LOCAL, [settings])
        is_same = connection.execute(_IDENTITY).fetchall() == identity
        is_same = is_same and plans.explain(connection, scan.sql, scan.values) == scan.plan
        connection.execute(_SET_LOCAL, [_FOR_RANGES])
        plans.explain(connection, scan.ranges()[0], scan.values)  # the role may not read `ctid`
    except psycopg.Error as error:
        logger.info("a scan goes on with fewer connections (SQLSTATE %s)", error.sqlstate)
        return None
    finally:
        was_in_time = watchdog.is_alive()
        watchdog.cancel()
    return snapshot if is_same and was_in_time else None


class ParallelScan:
    """A reader like `RowReader`, whose rows come from other connections than the session's."""

    def __init__(
        self, scanner: Scanner, session: Connection, settings: dict[str, str], cancel: CancelToken
    ) -> None:
        self.has_ended = False
        self._scanner, self._session, self._cancel = scanner, session, cancel
        self._workers = Workers("scan", scanner.size)
        self._queues: list[Queue[_Message]] = []
        self._stopping = CancelToken()
        self._range = self._range_count = 0  # the range that is being read, and how many there are
        # The server would apply this timeout to each range alone.
        timeout = int(settings["statement_timeout"]) / 1000
        self._deadline = time.monotonic() + (timeout or float("inf"))
        # And it would take the session, which waits for the scan, to be idle.
        self._idle_timeout = settings[_IDLE_TIMEOUT]
        self._set_idle_timeout("0")

    def start(
        self, connections: Sequence[Connection], scan: PlainScan, columns: Sequence[Column]
    ) -> None:
        """Give each connection a thread, which closes it when it is done."""
        ranges, values = scan.ranges(), libpq.bind(self._session, scan.values)
        self._range_count = len(ranges)
        self._queues = [Queue(_QUEUED_BATCHES) for _ in connections]
        for index, (connection, queue) in enumerate(zip(connections, self._queues, strict=True)):
            own = ranges[index :: len(connections)]
            self._workers.submit(self._work, connection, own, values, columns, queue)

    def read(self) -> Decoded:
        """Return the next rows. The last call, which sets `has_ended`, may return none."""
        while True:
            rows, ends_range = self._take(self._queues[self._range % len(self._queues)])
            self._range += ends_range
            self.has_ended = self._range == self._range_count
            if rows[0] or self.has_ended:
                return rows

    def stop(self) -> None:
        """End the scan's threads and connections. The session's transaction is left as it was."""
        if not self.has_ended:
            self._stopping.set()
        self._workers.close(_CLOSE_TIMEOUT)
        self._set_idle_timeout(self._idle_timeout)

    def _set_idle_timeout(self, value: str) -> None:
        if self._idle_timeout != "0":
            self._session.execute(_SET_LOCAL, [{_IDLE_TIMEOUT: value}])

    def _take(self, queue: Queue[_Message]) -> tuple[Decoded, bool]:
        while True:
            self._cancel.check()
            if time.monotonic() > self._deadline:
                message = "canceling statement due to statement timeout"
                raise OperationalError(message, sqlstate=CANCELLED)
            with suppress(Empty):
                if isinstance(taken := queue.get(timeout=_TICK), BaseException):
                    raise taken
                return taken

    def _work(
        self,
        connection: Connection,
        ranges: Sequence[str],
        values: libpq.Bound,
        columns: Sequence[Column],
        queue: Queue[_Message],
    ) -> None:
        interrupter = libpq.interrupter_of(connection)
        failure: BaseException | None = None
        try:
            with translated(connection), interrupter.interruptible(self._stopping):
                reader = RowReader(connection, columns)
                for sql in ranges:
                    reader.start(sql, values)
                    while not reader.has_ended:
                        self._put(queue, (reader.read(), reader.has_ended))
                        self._stopping.check()
        except BaseException as error:
            failure = error
            if getattr(error, "sqlstate", None) == CONNECTION_LOST:  # the session's own may be fine
                message = f"in a parallel scan, {str(error).removesuffix(ROLLED_BACK)}"
                failure = OperationalError(message, sqlstate="58000")
        finally:
            self._scanner.release(connection)
        if failure:
            self._put(queue, failure)

    def _put(self, queue: Queue[_Message], message: _Message) -> None:
        while not self._stopping.is_set:
            with suppress(Full):
                queue.put(message, timeout=_TICK)
                return
