"""When a PostgreSQL session may leave its connection to an unread result.

A connection can hold much that no query shows, such as custom settings and the last value of a
sequence. So a session moves only if it has run nothing that could have left such state.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..protocol import MustDrain, SetAsideResult
from ..transactions import only_ends_transaction, reads_start_time
from .queries import StreamedQuery
from .source import Connection, first_row
from .statements import Script

_PLAIN_BEGIN = re.compile(r"\s*(begin|start)(\s+(transaction|work))?[\s;]*", re.IGNORECASE)
# A transaction that has written holds an exclusive lock on its own number.
_FACTS = """SELECT pg_catalog.current_setting('default_transaction_isolation'), EXISTS (
    SELECT FROM pg_catalog.pg_locks WHERE pid = $1 AND locktype <> 'virtualxid'
    AND (locktype = 'advisory' OR mode <> 'AccessShareLock'))"""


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
    if continues and isolation not in ("read committed", "read uncommitted"):
        raise MustDrain("the transaction keeps one snapshot for all its statements")
    if has_locks or query.plan_has_effects(connection):
        raise MustDrain("a query has called a function that may write or take locks")


class SetAsideResults:
    """The results of an engine that have been set aside. Each holds locks on its tables."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._results: dict[object, SetAsideResult] = {}  # by the session that streams each

    def add(self, session: object, result: SetAsideResult) -> None:
        with self._lock:
            self._results[session] = result

    def discard(self, session: object) -> None:
        with self._lock:
            self._results.pop(session, None)

    @contextmanager
    def unpaced(self) -> Iterator[None]:
        """Let them all run on during a statement, which may be waiting for one of their locks.

        PostgreSQL could not see that deadlock, as a paused query waits for its client.
        """
        with self._lock:
            results = list(self._results.values())
        with ExitStack() as blocks:
            for result in results:
                blocks.enter_context(result.unpaced())
            yield
