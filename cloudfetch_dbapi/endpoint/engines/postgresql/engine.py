"""One PostgreSQL database, on which each session is a connection of its own."""

from __future__ import annotations

import logging
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

import psycopg
from psycopg.sql import SQL, Identifier, Literal

from ....errors import CONNECTION_LOST, Error, NotSupportedError, OperationalError, ProgrammingError
from ....sql import POSTGRESQL
from ..probes import Probe
from ..protocol import MustDrain, time_zone_of
from .failures import translated
from .parallel_scan import Scanner
from .session import PostgreSQLSession
from .set_aside import SetAsideResults
from .source import Connection, Source, first_row

logger = logging.getLogger("cloudfetch.endpoint")

_FACTS = """SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_database(),
    EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1)"""
# Without this, a statement runs on after our process has been killed, and may still commit.
_WATCH_CLIENT = """SELECT pg_catalog.set_config('client_connection_check_interval', '1s', false)
    WHERE pg_catalog.current_setting('client_connection_check_interval', true) = '0' """
_LOCK_WAITS = """SELECT pg_catalog.count(*) FROM pg_catalog.pg_stat_activity
    WHERE wait_event_type = 'Lock' AND datname = pg_catalog.current_database()"""
_LOCK_WAITS_TIME = 1.0  # seconds
_LIST_ITEM = re.compile(r'"((?:[^"]|"")*)"|([^,\s]+)')


class PostgreSQLEngine:
    """An engine on the database that `source` names. SQL can do whatever the source's role can.

    `settings` are PostgreSQL's own, for every session.
    """

    name = "postgresql"
    has_transactions = True

    def __init__(self, source: str, settings: Mapping[str, str], scan_connections: int) -> None:
        self._source, self._settings = Source(source), settings
        self._scanner = Scanner(self._source, scan_connections)
        self._set_aside = SetAsideResults(self._source)
        self._probe = Probe("PostgreSQL has not answered")
        self._lock_probe, self._lock_waits = Probe("PostgreSQL has not answered"), 0
        self._lock = threading.Lock()
        self._sessions: weakref.WeakSet[PostgreSQLSession] | None = weakref.WeakSet()

    def check_source(self, *, must_answer: bool) -> None:
        """Connect once, so that a wrong source or setting is reported when the endpoint starts."""
        try:
            with closing(self._source.connect()) as connection, translated(connection):
                self._configure(connection, None, None, None)
                if connection.info.parameter_status("is_superuser") == "on":
                    logger.warning(
                        "the source's role is a superuser, so clients can run programs on the "
                        "database's host; use a role with only the rights that they need"
                    )
        except OperationalError as error:
            if must_answer:
                raise
            logger.warning("%s", error)

    def check(self) -> None:
        self._probe.run(self._ask)

    def count_lock_waits(self, statements: Sequence[str]) -> int:
        try:
            self._lock_probe.run(self._ask_for_lock_waits, _LOCK_WAITS_TIME)
        except Error:  # they may be waiting for a pool's connections, as this is
            return len(statements)
        return self._lock_waits

    def connect(
        self,
        catalog: str | None,
        schema: str | None,
        settings: Mapping[str, str],
        read_only: bool = False,
    ) -> PostgreSQLSession:
        if read_only:
            raise NotSupportedError(
                "read-only does not work with PostgreSQL, where the source's role decides what SQL "
                "can do; give that role only the rights it needs",
                sqlstate="0A000",
            )
        connection = self._source.connect()
        try:
            with translated(connection):
                commands = self._configure(connection, catalog, schema, time_zone_of(settings))
            again = partial(self.connect, catalog, schema, settings)
            session = PostgreSQLSession(
                connection,
                commands or [],
                self._scanner,
                self._set_aside,
                again if commands is None else _refuse_second_connection,
            )
            with self._lock:
                if self._sessions is None:
                    raise OperationalError("the endpoint is closing", sqlstate=CONNECTION_LOST)
                self._sessions.add(session)
        except BaseException:
            connection.close()
            raise
        return session

    def close(self) -> None:
        with self._lock:
            sessions, self._sessions = list(self._sessions or ()), None
        for session in sessions:
            with suppress(Error):  # its connection is lost already
                session.close()

    def _ask(self) -> None:
        # A pool accepts a connection even if its server is down, so only a query tells.
        with closing(self._source.connect()) as connection, translated(connection):
            first_row(connection, "SELECT 1")

    def _ask_for_lock_waits(self) -> None:
        with closing(self._source.connect()) as connection, translated(connection):
            (self._lock_waits,) = first_row(connection, _LOCK_WAITS)

    def _configure(
        self, connection: Connection, catalog: str | None, schema: str | None, zone: str | None
    ) -> list[str] | None:
        """Apply a session's settings. Behind a pool, return commands for each transaction instead.

        Behind a pool such as pgbouncer, a setting that outlasts its transaction reaches others.
        """
        process, database, has_schema = first_row(connection, _FACTS, [schema])
        if catalog and catalog not in (database, connection.info.dbname):
            message = (
                f"the source is the database {database!r}, so the catalog cannot be {catalog!r}"
            )
            raise ProgrammingError(message, sqlstate="3D000")
        if schema and not has_schema:
            raise ProgrammingError(f"the database has no schema {schema!r}", sqlstate="3F000")
        settings = {name.lower(): value for name, value in self._settings.items()}
        settings |= {"timezone": zone} if zone else {}
        settings |= {"search_path": POSTGRESQL.quote(schema)} if schema else {}
        is_pooled = process != connection.info.backend_pid  # a pool makes up the one that it tells
        if not is_pooled:
            # A server on Windows cannot do it, and a role may be denied `set_config`.
            with suppress(psycopg.DataError, psycopg.ProgrammingError):
                connection.execute(_WATCH_CLIENT)
        for name, value in settings.items():
            connection.execute("SELECT pg_catalog.set_config($1, $2, $3)", [name, value, is_pooled])
        return list(map(_set_local, settings, settings.values())) if is_pooled else None


def _refuse_second_connection() -> PostgreSQLSession:
    raise MustDrain("the source is behind a pool, which may have no second connection to give")


def _set_local(name: str, value: str) -> str:
    """Return a SET command. `set_config` would take a snapshot, and so forbid SET TRANSACTION."""
    items = [value]
    if name == "search_path":  # SET would read the whole list as one name
        items = [a.replace('""', '"') or b.lower() for a, b in _LIST_ITEM.findall(value)] or [""]
    values = SQL(", ").join(map(Literal, items))
    return SQL("SET LOCAL {} = {}").format(Identifier(*name.split(".")), values).as_string()
