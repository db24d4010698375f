"""What a DuckDB connection holds for its session alone, and how that is copied to another.

A connection cannot be asked anything while it streams a result. So its state is read just before a
query starts, and only if a statement since the last reading may have changed it.
"""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice

import duckdb
import pyarrow as pa

from ....sql import DUCKDB
from ..protocol import MustDrain

_Connection = duckdb.DuckDBPyConnection

_TEMP = re.compile(r"\btemp(orary)?\b", re.IGNORECASE)
_SWITCH = re.compile(r"(enable|disable|verify)_(?!progress_bar|print_progress_bar)")
_SYNTAX = ("set", "reset", "pragma", "call", "session", "local", "global", "time", "zone")
# Casting a value of these types to text and back could change it.
_NOT_FROM_TEXT = re.compile(r"\b(VARIANT|UNION)\b")
_REGISTERED_VIEW = "__duckdb_source_"  # in the SQL that DuckDB shows for one
_VIEWS = "SELECT view_name, sql FROM duckdb_views() WHERE database_name = 'temp' AND NOT internal"
_OTHER_OBJECTS = [  # the slowest to list come last
    "duckdb_prepared_statements()",
    "duckdb_sequences() WHERE database_name = 'temp'",
    "duckdb_tables() WHERE database_name = 'temp'",
    "duckdb_types() WHERE database_name = 'temp' AND NOT internal"
    " AND NOT starts_with(type_name, '__pivot_enum')",
    "duckdb_functions() WHERE database_name = 'temp'",
]


class SessionState:
    """The settings, variables, temporary objects and registered tables of one connection."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection
        self._settings: dict[str, str | None] | None = None  # None until a statement changes one
        self._variables: dict[str, tuple[str, str | None]] = {}  # each one's type, and its text
        self._registered: dict[str, tuple[str, pa.Table]] = {}  # by the folded name
        self._uncommitted: set[str] = set()  # names whose registration a rollback would undo
        self._has_objects = False
        self._objects_may_revert = False  # they were last listed inside the open transaction
        self._named_settings: set[str] = set()
        self._hidden = ""  # state that DuckDB does not show
        self._stale: set[str] = set()  # of "settings", "variables" and "objects"

    @property
    def has_own_settings(self) -> bool:
        """Whether the settings may differ from those that the session was opened with."""
        return self._settings is not None

    @property
    def is_pristine(self) -> bool:
        """Whether the connection is known to hold nothing but the options that it started with."""
        held = self._hidden, self._stale, self._has_objects, self._variables, self._registered
        return not (any(held) or self.has_own_settings)

    def note(self, statement: duckdb.Statement, *, succeeded: bool) -> None:
        """Record what a statement may have changed."""
        kind, sql = statement.type.name, statement.query
        lowered = sql.lower()
        if "setseed" in lowered:
            self._hidden = "a seed for random numbers"
        if "able_profiling" in lowered:  # a query can call these functions too
            self._stale.add("settings")
        if kind in ("SET", "VARIABLE_SET", "PRAGMA", "CALL"):
            self._note_setting(kind, sql, succeeded)
        if kind == "EXPLAIN" and "analy" in lowered:  # it runs any statement
            self._stale |= {"settings", "variables", "objects"}
        may_create = kind in ("CREATE", "CREATE_FUNC", "MULTI", "CALL") and _TEMP.search(sql)
        may_drop = kind in ("DROP", "ALTER") and (self._has_objects or self._registered)
        if kind == "PREPARE" or may_create or may_drop:
            self._stale.add("objects")

    def refresh(self, *, in_transaction: bool) -> None:
        """Read whatever may have changed. If that fails, the state cannot be copied."""
        if not self._stale:
            return
        with suppress(duckdb.Error):  # as in an aborted transaction, which the query will report
            if "settings" in self._stale:
                self._read_settings()
            if "variables" in self._stale or self._variables:  # their text shows the time zone
                self._variables = _variables(self._connection)
            if "objects" in self._stale:
                self._read_objects()
                self._objects_may_revert = in_transaction
            self._stale.clear()

    def register(self, name: str, table: pa.Table | None, *, in_transaction: bool) -> None:
        """Make a table a temporary view, or with None drop that view."""
        key = _folded(name)
        if table is not None:
            self._connection.register(name, table)
            self._registered[key] = name, table
        elif key in self._registered:
            self._connection.unregister(self._registered[key][0])
            del self._registered[key]
        else:
            return
        if in_transaction:
            self._uncommitted.add(key)

    def after_commit(self) -> None:
        self._uncommitted.clear()

    def after_transaction(self) -> None:
        """Make up for a rollback, which undoes registrations and brings dropped objects back."""
        if self._objects_may_revert:
            self._objects_may_revert = False
            self._stale.add("objects")
        while self._uncommitted:
            if (key := self._uncommitted.pop()) in self._registered:
                with suppress(duckdb.CatalogException):  # a temporary table has the name again
                    self._connection.register(*self._registered[key])
            else:
                self._connection.unregister(key)

    def require_copyable(self) -> None:
        """Raise `MustDrain` if another connection could not be given this state."""
        if self._hidden:
            raise MustDrain(f"the session has {self._hidden}")
        if self._stale:
            raise MustDrain("the session's settings or temporary objects may have changed")
        if self._has_objects:
            raise MustDrain("the session has temporary objects or prepared statements")
        if any(_NOT_FROM_TEXT.search(kind) for kind, _ in self._variables.values()):
            raise MustDrain("the session has a variable of the type VARIANT or UNION")

    def copy_from(self, other: SessionState, *, in_transaction: bool) -> None:
        """Give this new connection the state of another, and check that it arrived."""
        connection = self._connection
        if (wanted := other._settings) is not None:
            found = _session_settings(connection)
            for name, value in wanted.items():
                # `schema` follows from `search_path`.
                if name != "schema" and (name, value) not in found.items():
                    connection.execute(f"SET SESSION {DUCKDB.quote(name)} = ?", [value])
            self._settings = _session_settings(connection)
        if other._variables:
            for name, (kind, text) in other._variables.items():
                connection.execute(f"SET VARIABLE {DUCKDB.quote(name)} = ?::{kind}", [text])
            self._variables = _variables(connection)
        if (self._settings, self._variables) != (other._settings, other._variables):
            raise MustDrain("the session has a setting or a variable that cannot be copied")
        for name, table in other._registered.values():
            self.register(name, table, in_transaction=in_transaction)

    def _note_setting(self, kind: str, sql: str, succeeded: bool) -> None:
        words = [DUCKDB.unquote(token.text).lower() for token in islice(DUCKDB.tokens(sql), 4)]
        name = next((word for word in words if word not in _SYNTAX), "")
        if name == "variable":
            self._stale.add("variables")
        elif kind == "SET" or _SWITCH.match(name) or "progress_bar" in name:
            self._stale.add("settings")
            is_special = words[0] == "use" or "zone" in words or "progress_bar" in name
            if succeeded and not is_special and "global" not in words:
                self._named_settings.add(name)

    def _read_settings(self) -> None:
        rows = self._connection.execute("SELECT lower(name) FROM duckdb_settings()").fetchall()
        if self._named_settings - {name for (name,) in rows}:
            self._hidden = "a setting that DuckDB does not list"
        self._named_settings.clear()
        self._settings = _session_settings(self._connection)

    def _read_objects(self) -> None:
        connection = self._connection
        views = {_folded(name): sql for name, sql in connection.execute(_VIEWS).fetchall()}
        for key in self._registered.keys() - views.keys():  # SQL has dropped it
            del self._registered[key]
        self._has_objects = any(
            name not in self._registered or _REGISTERED_VIEW not in sql
            for name, sql in views.items()
        ) or any(connection.execute(f"FROM {each} LIMIT 1").fetchall() for each in _OTHER_OBJECTS)


def _folded(name: str) -> str:
    """Return a name as DuckDB compares it, which ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def _session_settings(connection: _Connection) -> dict[str, str | None]:
    sql = "SELECT name, value FROM duckdb_settings() WHERE scope = 'LOCAL'"
    return dict(connection.execute(sql).fetchall())


def _variables(connection: _Connection) -> dict[str, tuple[str, str | None]]:
    # The list itself shows NULL as the text 'NULL'.
    read = "SELECT getvariable(?)::VARCHAR"
    return {
        name: (kind, connection.execute(read, [name]).fetchall()[0][0])
        for name, kind in connection.execute("SELECT name, type FROM duckdb_variables()").fetchall()
    }
