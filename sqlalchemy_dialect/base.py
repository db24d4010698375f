"""The base class of the dialects: connections, pings and isolation levels, but no SQL flavour."""

from __future__ import annotations

import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import quote

from sqlalchemy import Table, event, exc
from sqlalchemy.engine import URL, Engine, default

import cloudfetch_dbapi
from cloudfetch_dbapi.errors import TRANSACTION_ABORTED
from cloudfetch_dbapi.rows import tuple_row

from .common.pandas_reads import ExactFetchStrategy, hide_lossy_type, is_pandas_failing
from .common.polars_reads import for_polars
from .common.versions import SQLALCHEMY

# The isolation level at which each statement commits itself.
AUTOCOMMIT = "AUTOCOMMIT"

_SQLGLOT_NAMES = {
    "cloudfetch": "duckdb",
    "cloudfetch_postgresql": "postgres",
    "cloudfetch_spark": "spark",
}

T = TypeVar("T")


class CloudFetchExecutionContext(default.DefaultExecutionContext):
    """The state of one execution of a statement, on any of the dialects."""

    # Given its own strategy, SQLAlchemy does not buffer rows ahead, which the driver does already.
    cursor_fetch_strategy = ExactFetchStrategy()

    def create_default_cursor(self) -> Any:
        if self.dialect.is_async:
            return self._dbapi_connection.buffered_cursor()
        return self._streaming_cursor()

    def create_server_side_cursor(self) -> Any:
        return self._streaming_cursor()

    def post_exec(self) -> None:
        self.cursor = for_polars(self.cursor)

    def _streaming_cursor(self) -> Any:
        # SQLAlchemy would take a dict's keys for the values of a row.
        return self._dbapi_connection.cursor(row_factory=tuple_row)


class CloudFetchDialect(default.DefaultDialect):
    """The base class of the dialects, which connects SQLAlchemy to `cloudfetch_dbapi`.

    A subclass adds a `name`, compilers and reflection. SQLAlchemy looks for
    `supports_statement_cache` on the class itself, so each one sets it.
    """

    driver = "dbapi"
    default_paramstyle = "qmark"
    execution_ctx_cls = CloudFetchExecutionContext

    supports_statement_cache = True
    supports_server_side_cursors = True
    supports_native_boolean = True
    supports_native_decimal = True
    returns_native_bytes = True
    postfetch_lastrowid = False
    description_encoding = None

    ping_sql = "SELECT 1"
    transaction_level = "SNAPSHOT"  # what the one isolation level besides AUTOCOMMIT is called

    def __init__(
        self,
        isolation_level: Any = None,
        json_serializer: Callable[[Any], str] | None = None,
        json_deserializer: Callable[[str], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(isolation_level=isolation_level, **options)
        self.isolation_level = isolation_level
        self._json_serializer, self._json_deserializer = json_serializer, json_deserializer
        self._in_memory = False
        # A connection that keeps a database in memory alive until the engine is disposed of.
        self._keepalive: Any = None
        self._keepalive_lock = threading.Lock()
        if "dlt" in sys.modules:
            _register_with_dlt()

    def __init_subclass__(cls) -> None:
        # SQLAlchemy 2 warns unless the class itself has it.
        cls.import_dbapi = cls.import_dbapi  # type: ignore[method-assign]

    @classmethod
    def import_dbapi(cls) -> Any:
        return cloudfetch_dbapi

    dbapi: Any = import_dbapi  # its name in SQLAlchemy 1.4

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> Any:
        from .aio import async_variant

        return cls if cls.is_async else async_variant(cls)  # type: ignore[arg-type]

    def schema_parts(self, schema: str) -> list[str]:
        """Split a table's `schema`, which may start with a catalog, into unquoted names."""
        return schema.split(".")

    # Connecting

    def create_connect_args(self, url: URL) -> tuple[list[str], dict[str, Any]]:
        """Return the driver's URL, and its options as keywords for `connect_args` to override."""
        database = url.database or ""
        # Other schemes never run embedded; a Databricks profile may supply their host.
        is_embedded = not url.host and url.get_backend_name() == "cloudfetch"
        if is_embedded and database in ("", ":memory:"):
            database = f":memory:{secrets.token_hex()}"
        self._in_memory = is_embedded and database.startswith(":memory:")
        # Before 2.1, SQLAlchemy leaves the path percent-encoded.
        path = quote(database, safe="/:" if SQLALCHEMY >= (2, 1) else "/:%")
        scheme = url.drivername.removesuffix("+dbapi")
        token = {} if url.password is None else {"token": str(url.password)}
        return [f"{scheme}://{_authority(url)}/{path}"], {**token, **url.query}

    def connect(self, *args: Any, **options: Any) -> Any:
        # A database in memory ends with its last connection, and a pool may close all of its own.
        if self._in_memory and not self._keepalive:
            # Not under the lock: a task that waited for it would stop the event loop.
            self._keep_alive(super().connect(*args, **options))
        return super().connect(*args, **options)

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        dialect = engine.dialect
        if isinstance(dialect, CloudFetchDialect) and dialect._in_memory:
            event.listen(engine, "engine_disposed", lambda _: dialect._keep_alive(None))

    def _keep_alive(self, connection: Any) -> None:
        """Let this connection keep the database alive, in place of any other."""
        with self._keepalive_lock:
            previous, self._keepalive = self._keepalive, connection
        if previous:
            previous.close()

    def on_connect(self) -> Callable[[Any], None] | None:
        if SQLALCHEMY >= (2, 0) or self.isolation_level is None:  # 2.0 sets the level itself
            return None
        return partial(self.set_isolation_level, level=self.isolation_level)

    def do_commit(self, dbapi_connection: Any) -> None:
        try:
            dbapi_connection.commit()
        except cloudfetch_dbapi.InternalError as error:
            # pandas commits even after an error, which this one would hide.
            if error.sqlstate != TRANSACTION_ABORTED or not is_pandas_failing():
                raise

    # Lost connections

    def do_ping(self, dbapi_connection: Any) -> bool:
        try:
            with closing(dbapi_connection.cursor()) as cursor:
                cursor.execute(self.ping_sql)
            dbapi_connection.rollback()  # or the next user would read the ping's snapshot
        except cloudfetch_dbapi.Error:
            # Any failure is a disconnect, as servers have no one way to say that a session has
            # expired. `is_disconnect` says so of a closed connection.
            dbapi_connection.close()
            if SQLALCHEMY < (2, 0):
                return False  # 2.0 asks `is_disconnect`, and tells `handle_error` listeners
            raise
        return True

    def is_disconnect(self, e: Exception, connection: Any, cursor: Any) -> bool:
        if not isinstance(e, cloudfetch_dbapi.Error):
            return False
        return (e.sqlstate or "").startswith("08") or getattr(connection, "closed", False)

    # Isolation

    def get_isolation_level_values(self, dbapi_conn: Any) -> list[Any]:
        return list(dict.fromkeys([self.transaction_level, AUTOCOMMIT]))

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return AUTOCOMMIT if dbapi_connection.autocommit else self.transaction_level

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        level = self._checked_level(dbapi_connection, level)
        _unproxied(dbapi_connection).autocommit = level == AUTOCOMMIT

    def _checked_level(self, dbapi_connection: Any, level: str) -> str:
        levels = self.get_isolation_level_values(dbapi_connection)
        if (level := level.replace("_", " ").upper()) not in levels:
            raise exc.ArgumentError(
                f"Invalid value {level!r} for isolation_level. "
                f"Valid isolation levels for {self.name!r} are {', '.join(levels)}"
            )
        return level

    def detect_autocommit_setting(self, dbapi_conn: Any) -> bool:
        return bool(dbapi_conn.autocommit)


def with_driver(dbapi_connection: Any, function: Callable[[Any], T]) -> T:
    """Call a function with the driver's blocking connection, on a worker thread under asyncio."""
    connection = _unproxied(dbapi_connection)
    if run_blocking := getattr(connection, "run_blocking", None):
        return run_blocking(function)  # type: ignore[no-any-return]
    return function(connection)


def _unproxied(dbapi_connection: Any) -> Any:
    # SQLAlchemy may pass the pool's proxy, which forwards reads but not writes.
    return getattr(dbapi_connection, "dbapi_connection", dbapi_connection)


def _register_with_dlt() -> None:
    """Tell dlt which SQL to write when it reads a dataset back. It would guess from the scheme."""
    with suppress(ImportError):  # older releases have no such table
        module = import_module("dlt.destinations.impl.sqlalchemy.dialect")
        for scheme, grammar in _SQLGLOT_NAMES.items():
            module.DialectCapabilities.SQLGLOT_DIALECTS.setdefault(scheme, grammar)


@event.listens_for(Table, "column_reflect")
def _on_column_reflect(inspector: Any, table: Table, column: dict[str, Any]) -> None:
    if isinstance(inspector.dialect, CloudFetchDialect):
        hide_lossy_type(column)


def _authority(url: URL) -> str:
    user = f"{quote(url.username, safe='')}@" if url.username else ""
    host = f"[{url.host}]" if ":" in (url.host or "") else url.host or ""
    return user + host + ("" if url.port is None else f":{url.port}")
