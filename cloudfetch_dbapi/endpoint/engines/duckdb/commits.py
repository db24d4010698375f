"""A record of what an engine's sessions have committed.

DuckDB cannot give one transaction's snapshot to another. But two transactions see the same data if
nothing was committed between their starts, and the engine knows of every commit.
"""

from __future__ import annotations

import enum
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from ....contract.query import LoadTarget
from ....sql import DUCKDB
from .statements import outer_words

_WRITE_NOTHING = ("SET", "VARIABLE_SET", "LOAD", "PREPARE", "VACUUM", "ANALYZE", "EXPORT")
_DEFINITIONS = ("CREATE", "CREATE_FUNC", "ALTER", "DROP", "ATTACH", "DETACH")
_HARMLESS_CALL = re.compile(
    r"\s*(force\s+)?checkpoint\b|\s*(pragma|call)\s+"
    r"(pragma_|duckdb_|show|table_info|storage_info|database_(list|size)|version)[^;]*;?\s*$",
    re.IGNORECASE,
)
_UPSERT_WORDS = ("update", "replace", "delete")
_RECENT = 5.0  # seconds


class Change(enum.Flag):
    """The kinds of change that a statement or a transaction may have made."""

    NONE = 0
    NEW_ROWS = enum.auto()
    OLD_ROWS = enum.auto()  # updated or deleted
    CATALOG = enum.auto()
    ANY = NEW_ROWS | OLD_ROWS | CATALOG


def change_of(statement: duckdb.Statement) -> Change:
    """Return what a statement may change. One that is not known may change anything."""
    kind, sql = statement.type.name, statement.query
    if kind in ("SELECT", "EXPLAIN", "MULTI"):
        return Change.ANY if DUCKDB.effects_of(sql).writes else Change.NONE
    if kind in _WRITE_NOTHING or (kind in ("CALL", "PRAGMA") and _HARMLESS_CALL.match(sql)):
        return Change.NONE
    if kind == "INSERT":
        is_upsert = any(map(sql.lower().__contains__, _UPSERT_WORDS))
        return Change.ANY if is_upsert else Change.NEW_ROWS
    if kind == "COPY":
        return Change.NEW_ROWS if "from" in outer_words(sql) else Change.NONE
    return Change.CATALOG if kind in _DEFINITIONS else Change.ANY


def change_of_load(target: LoadTarget) -> Change:
    """Return what a load may change."""
    if target.mode == "merge":
        return Change.ANY
    return Change.CATALOG if target.is_new_table or target.add_columns else Change.NEW_ROWS


class Commits:
    """The commits of one engine. Each has a number, which it gets when it ends."""

    def __init__(self) -> None:
        self.latest = 0
        self._lock = threading.Lock()
        self._latest_of: dict[Change, int] = {}
        self._under_way: list[Change] = []
        self._quiet_from = 0.0

    @property
    def are_recent(self) -> bool:
        """Whether there was one a moment ago, so that another may well follow."""
        return time.monotonic() < self._quiet_from

    @contextmanager
    def committing(self, change: Change) -> Iterator[None]:
        """Record that a block may commit a change, at any moment within it."""
        with self._lock:
            self._under_way.append(change)
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove(change)
                self._latest_of[change] = self.latest = self.latest + 1
                self._quiet_from = time.monotonic() + _RECENT

    def since(self, number: int) -> Change:
        """Return all that may have been committed since `latest` was this number."""
        changes = Change.NONE
        with self._lock:
            ended = [change for change, latest in self._latest_of.items() if latest > number]
            for change in ended + self._under_way:
                changes |= change
        return changes
