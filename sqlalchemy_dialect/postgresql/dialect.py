"""The dialect class for PostgreSQL: SQLAlchemy's own, on our driver."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy.dialects.postgresql.base import PGDialect, PGExecutionContext

from cloudfetch_dbapi.sql import POSTGRESQL

from ..base import AUTOCOMMIT, CloudFetchDialect, CloudFetchExecutionContext, with_driver
from ..common.grouping import share_parameters
from ..common.versions import SQLALCHEMY
from .connection import Connection
from .types import COLSPECS

if SQLALCHEMY < (2, 0):
    from .legacy import LegacyCompiler

_LEVELS = [AUTOCOMMIT, "READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


class PostgreSQLExecutionContext(CloudFetchExecutionContext, PGExecutionContext):
    """The state of one execution of a statement on PostgreSQL."""

    def pre_exec(self) -> None:
        share_parameters(self, POSTGRESQL)


class PostgreSQLDialect(CloudFetchDialect, PGDialect):
    """The SQLAlchemy dialect for PostgreSQL, embedded or served: `cloudfetch_postgresql://`."""

    name = "cloudfetch_postgresql"
    execution_ctx_cls = PostgreSQLExecutionContext
    colspecs = COLSPECS
    supports_statement_cache = True
    # The server's default. Superset compiles filters with a dialect that has never connected.
    _backslash_escapes = False

    if SQLALCHEMY >= (2, 0):
        # With `?`, PostgreSQL cannot tell that `GROUP BY f(x, ?)` is the selected `f(x, ?)`.
        default_paramstyle = "numeric_dollar"
    else:
        statement_compiler = LegacyCompiler

    def __init__(self, paramstyle: Any = None, **options: Any) -> None:
        super().__init__(paramstyle=paramstyle or self.default_paramstyle, **options)
        # Programs look for this name on an instance. The class keeps its own, because Superset
        # offers a database only if the name of some dialect class is that of its URL scheme.
        self.name = PGDialect.name

    def on_connect(self) -> Callable[[Any], None]:
        finishers: dict[str, Any] = {}
        if self._json_deserializer:
            finishers["json"] = self._json_deserializer
        if getattr(self, "_native_inet_types", None) is False:
            finishers["inet"] = finishers["cidr"] = str
        set_level = super().on_connect()

        def set_up(dbapi_connection: Any) -> None:
            with_driver(dbapi_connection, partial(Connection.adopt, finishers=finishers))
            if set_level:
                set_level(dbapi_connection)

        return set_up

    def schema_parts(self, schema: str) -> list[str]:
        return [schema]

    # SQLAlchemy's range types for psycopg ask the dialect for these classes.

    @property
    def _psycopg_Range(self) -> Any:
        from psycopg.types.range import Range

        return Range

    @property
    def _psycopg_Multirange(self) -> Any:
        from psycopg.types.multirange import Multirange

        return Multirange

    # The modes of a transaction

    def get_isolation_level_values(self, dbapi_conn: Any) -> list[Any]:
        return list(_LEVELS)

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return with_driver(dbapi_connection, Connection.isolation_level)

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        level = self._checked_level(dbapi_connection, level)
        super().set_isolation_level(dbapi_connection, level)
        _modes(dbapi_connection)["level"] = (
            "" if level == AUTOCOMMIT else f"ISOLATION LEVEL {level}"
        )

    def reset_isolation_level(self, dbapi_conn: Any) -> None:
        self.set_isolation_level(dbapi_conn, self.isolation_level or "READ COMMITTED")
        if not self.isolation_level:
            _modes(dbapi_conn)["level"] = ""  # the server's default, which needs no BEGIN of ours

    def get_readonly(self, connection: Any) -> bool:
        return bool(_modes(connection).get("readonly"))

    def set_readonly(self, connection: Any, value: bool) -> None:
        _modes(connection)["readonly"] = "READ ONLY" if value else ""

    def get_deferrable(self, connection: Any) -> bool:
        return bool(_modes(connection).get("deferrable"))

    def set_deferrable(self, connection: Any, value: bool) -> None:
        _modes(connection)["deferrable"] = "DEFERRABLE" if value else ""


def _modes(dbapi_connection: Any) -> Any:
    """Return the `modes` of the driver's connection, to read or to change."""
    return with_driver(dbapi_connection, lambda connection: connection.modes)
