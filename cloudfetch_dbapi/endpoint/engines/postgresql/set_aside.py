"""When a PostgreSQL session may leave its connection to an unread result.

A connection can hold much that no query shows, such as custom settings and the last value of a
sequence. So a session moves only if it has run nothing that could have left such state.
"""

from __future__ import annotations

import logging
import re
import threading
from contextlib import ExitStack

import psycopg

from ....errors import Error
from ..protocol import MustDrain, SetAsideResult
from ..transactions import only_ends_transaction, reads_start_time
from .queries import StreamedQuery
from .source import Connection, Source, first_row
from .statements import Script

logger = logging.getLogger("cloudfetch.endpoint")

_PLAIN_BEGIN = re.compile(r"\s*(begin|start)(\s+(transaction|work))?[\s;]*", re.IGNORECASE)
# Every transaction locks its `virtualxid`. One that has written also locks its own number.
_FACTS = """SELECT pg_catalog.current_setting('default_transaction_isolation'), pg_catalog.bool_or(
        locktype = 'advisory' OR (locktype <> 'virtualxid' AND mode <> 'AccessShareLock'))
    FROM pg_catalog.pg_locks WHERE pid = $1"""
_HOLD_NOBODY_UP = """SELECT pid FROM pg_catalog.pg_locks EXCEPT
    SELECT pg_catalog.unnest(pg_catalog.pg_blocking_pids(pid))
    FROM pg_catalog.pg_locks WHERE NOT granted"""
_WATCH_INTERVAL = 0.5  # seconds


class SessionRecord:
    """What a session has done so far."""

    def __init__(self) -> None:
        self.has_only_read = True
        self._has_read_time = False  # in the open transaction

    def note(self, script: Script, in_transaction: bool) -> None:
        """Record a statement that is about to run."""
        sql = script.sql
        self.has_only_read = self.has_only_read and bool(
            (script.query and not script.settings)
            or (script.verb == "SHOW" and not script.is_many)
            or only_ends_transaction(sql)
            or _PLAIN_BEGIN.fullmatch(sql)
        )
        if self.has_only_read:
            self._has_read_time = (in_transaction and self._has_read_time) or reads_start_time(sql)

    def require_movable(self, *, continues: bool) -> None:
        """Raise `MustDrain` unless the session can go on with another connection."""
        if not self.has_only_read:
            raise MustDrain("the session has done more than read, so its connection may hold state")
        if continues and self._has_read_time:
            raise MustDrain("the transaction has read the time, which must not change within it")


def require_no_effects(
    connection: Connection, process: int, query: StreamedQuery, *, continues: bool
) -> None:
    """Ask on a new connection whether it can take the place of the one that `process` serves."""
    isolation, has_locks = first_row(connection, _FACTS, [process])
    if has_locks is None:
        raise MustDrain("the session's connection was lost, or a second one reached another server")
    if continues and isolation not in ("read committed", "read uncommitted"):
        raise MustDrain("the transaction keeps one snapshot for all its statements")
    if has_locks or _plan_has_effects(connection, query):
        raise MustDrain("a query has called a function that may write or take locks")


def _plan_has_effects(connection: Connection, query: StreamedQuery) -> bool:
    # Planning would queue behind anyone who waits for the session's own locks: a deadlock.
    try:
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '100ms'")
            return query.plan_has_effects(connection)
    except psycopg.errors.LockNotAvailable:
        raise MustDrain("another connection is waiting for a table that the query reads") from None


class SetAsideResults:
    """The results of an engine that have been set aside, and a thread that watches their locks.

    A paused query keeps its tables' read locks after its session has committed. Whoever waits for
    one might wait for ever, so the query then runs on.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._changed = threading.Condition()
        self._results: dict[object, tuple[int, SetAsideResult]] = {}  # by the session of each
        self._is_watched = False

    def add(self, session: object, process: int, result: SetAsideResult) -> None:
        with self._changed:
            self._results[session] = process, result
            if not self._is_watched:
                threading.Thread(target=self._watch, name="cloudfetch-locks", daemon=True).start()
                self._is_watched = True

    def discard(self, session: object) -> None:
        with self._changed:
            self._results.pop(session, None)
            self._changed.notify()

    def _watch(self) -> None:
        connection: Connection | None = None
        logged: set[int] = set()
        with ExitStack() as running:
            while results := self._after_a_while():
                running.close()
                try:
                    connection = connection or self._source.connect()
                    harmless = {process for (process,) in connection.execute(_HOLD_NOBODY_UP)}
                    reason = "another connection is waiting for a table that it reads"
                except (Error, psycopg.Error) as error:
                    if connection:
                        connection.close()
                    connection, harmless = None, set()
                    reason = f"its locks cannot be watched ({type(error).__name__})"
                for process in results.keys() - harmless:
                    running.enter_context(results[process].unpaced())
                    if process not in logged:
                        logged.add(process)
                        logger.warning("an unread result is being stored, because %s", reason)
        if connection:
            connection.close()

    def _after_a_while(self) -> dict[int, SetAsideResult]:
        """Wait, and return the results by their process. If there are none, the watch is over."""
        with self._changed:
            self._changed.wait_for(lambda: not self._results, _WATCH_INTERVAL)
            self._is_watched = bool(self._results)
            return dict(self._results.values())
