"""When a DuckDB session may leave its connection to an unread result, and when that must end."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import NamedTuple

import duckdb

from ...._util.cancel import CancelToken
from ..protocol import MustDrain, SetAsideResult
from ..transactions import reads_start_time
from .commits import Change, Commits
from .statements import outer_words

# DuckDB takes a database's snapshot when a transaction first uses it, and this uses them all.
_TAKE_SNAPSHOTS = "SELECT count(*) FROM duckdb_schemas()"
_FOREIGN_DATABASES = "SELECT 1 FROM duckdb_databases() WHERE type <> 'duckdb'"
_MAY_BE_HINDERED = ("CALL", "PRAGMA", "CREATE", "ALTER", "MULTI", "ATTACH", "DETACH")
_MAY_WRITE_FILES = ("COPY", "EXPORT")


@dataclass
class TransactionRecord:
    """What a transaction has done so far. Outside of one, each statement has its own record."""

    latest_commit: int  # of the engine, when it began
    begin_sql: str = "BEGIN"
    changes: Change = Change.NONE
    has_read_time: bool = False

    def note(self, sql: str) -> None:
        """Record a statement's use of the time. Once there are changes, that no longer matters."""
        self.has_read_time = self.has_read_time or (not self.changes and reads_start_time(sql))

    def require_movable(self, *, continues: bool) -> None:
        """Raise `MustDrain` unless the transaction can end, or continue, on another connection."""
        if self.changes:
            raise MustDrain("the transaction has uncommitted writes")
        if continues and self.has_read_time:
            raise MustDrain("the transaction has read the time, which must not change within it")

    def repeat_on(
        self, connection: duckdb.DuckDBPyConnection, commits: Commits
    ) -> TransactionRecord:
        """Give a new transaction this one's snapshot, and return its record."""
        connection.execute(_TAKE_SNAPSHOTS).fetchall()
        if commits.since(self.latest_commit):
            raise MustDrain("another session has committed since the transaction took its snapshot")
        return replace(self)


def has_foreign_databases(connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether a database that is not DuckDB's is attached."""
    return bool(connection.execute(_FOREIGN_DATABASES).fetchall())


def require_own_databases(connection: duckdb.DuckDBPyConnection) -> None:
    """Raise `MustDrain` if a paused query might hold locks, or no snapshot, in another system."""
    if has_foreign_databases(connection):
        raise MustDrain("a database that is not DuckDB's is attached")


class _Entry(NamedTuple):
    result: SetAsideResult
    client: object
    latest_commit: int


class SetAsideResults:
    """The results of an engine that have been set aside. Each holds an old snapshot open."""

    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._lock = threading.Lock()
        self._entries: dict[object, _Entry] = {}  # by the session that streams the result

    def add(
        self, session: object, result: SetAsideResult, client: object, latest_commit: int
    ) -> None:
        with self._lock:
            self._entries[session] = _Entry(result, client, latest_commit)

    def discard(self, session: object) -> None:
        with self._lock:
            self._entries.pop(session, None)

    def make_way(self, statement: duckdb.Statement, client: object, cancel: CancelToken) -> None:
        """Drain the results that would make a statement fail or hang, or that it could change."""
        if (
            not self._entries
            or (kind := statement.type.name) not in _MAY_BE_HINDERED + _MAY_WRITE_FILES
        ):
            return
        words = outer_words(statement.query)
        with self._lock:
            entries = list(self._entries.values())
        for entry in entries:
            if kind in _MAY_WRITE_FILES:
                is_writing = entry.client is client and "from" not in words
                reason = "the statement writes files, which its query may read" * is_writing
            else:
                reason = _hindrance(kind, words, self._commits.since(entry.latest_commit))
            if reason:
                entry.result.drain(reason, cancel)


def _hindrance(kind: str, words: list[str], changes: Change) -> str:
    """Say why a statement needs a snapshot to end, given the changes since. If not, return ''."""
    if kind == "DETACH" or words[:3] == ["attach", "or", "replace"]:
        return "a database is being detached"
    is_checkpoint = kind in ("CALL", "PRAGMA") and any(w.endswith("checkpoint") for w in words[:2])
    if is_checkpoint and changes & (Change.OLD_ROWS | Change.CATALOG):
        return "a checkpoint cannot keep the old data that it reads"
    is_index = kind == "CREATE" and "index" in words[:5]
    is_constraint = words[0] == "alter" and not {"null", "primary", "unique"}.isdisjoint(words)
    if (is_index or is_constraint) and changes & Change.OLD_ROWS:
        return "a new index or constraint would include the old rows that it reads"
    return ""
