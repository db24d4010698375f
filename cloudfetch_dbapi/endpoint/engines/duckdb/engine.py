"""The DuckDB engine, which opens its database again after a fatal error."""

from __future__ import annotations

import gc
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from ....errors import CONNECTION_LOST, Error, NotSupportedError, OperationalError
from ..probes import CHECK_TIME, Probe
from ..protocol import EngineConfig, time_zone_of

if TYPE_CHECKING:
    from .database import Database
    from .session import DuckDBSession

logger = logging.getLogger("cloudfetch.endpoint")

T = TypeVar("T")

_REOPEN_TIME = 20.0  # seconds that a new session waits for the database to be reopened


class DuckDBEngine:
    """An engine on a DuckDB file, or on a new database in memory.

    With `allowed_folders=None`, SQL may use any file of the process. With a list, even an empty
    one, it reaches only those folders and cannot change the configuration. The other
    arguments are those of `EngineConfig`.
    """

    name = "duckdb"
    has_transactions = True

    def __init__(
        self,
        database: str | None = None,
        *,
        allowed_folders: Sequence[str] | None,
        **options: Any,
    ) -> None:
        _require_duckdb_2()
        from .database import Database

        self._config = EngineConfig(database, allowed_folders=allowed_folders, **options)
        self._database = Database(self._config)
        self._is_file = bool(database) and os.path.isfile(os.path.expanduser(str(database)))
        self._lock = threading.Lock()
        self._is_closed = False
        self._checking = Probe("DuckDB has not answered")
        self._reopening = Probe("the database has failed, and is still being reopened")

    def connect(
        self,
        catalog: str | None,
        schema: str | None,
        settings: Mapping[str, str],
        read_only: bool = False,
    ) -> DuckDBSession:
        from .failures import translated

        def open_session(database: Database) -> DuckDBSession:
            with database.health.watching(), translated(), ExitStack() as undo:
                session = database.new_session(read_only)
                undo.callback(session.close)
                session.configure(catalog, schema, time_zone_of(settings))
                undo.pop_all()
            return session

        return self._with_database(open_session, _REOPEN_TIME)

    def check(self) -> None:
        self._with_database(lambda database: self._checking.run(database.check), CHECK_TIME)

    def count_lock_waits(self, statements: Sequence[str]) -> int:
        if self._database.has_foreign_databases:
            return len(statements)
        return sum("checkpoint" in sql.lower() for sql in statements)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._database.close()

    def _with_database(self, action: Callable[[Database], T], reopen_time: float) -> T:
        """Do something with the database. If that has failed, or does now, reopen it first."""
        database = self._database
        if not database.health.failure:
            try:
                return action(database)
            except Error:
                if not database.health.failure:
                    raise
        self._reopening.run(self._reopen, reopen_time)
        return action(self._database)

    def _reopen(self) -> None:
        from .database import Database

        failed = self._database
        if not (cause := failed.health.failure):
            return  # another thread has just done it
        if self._is_closed:
            raise OperationalError("the database is closed", sqlstate=CONNECTION_LOST)
        failed.close()
        gc.collect()  # DuckDB hands out the failed database for as long as anything refers to it
        try:
            if self._is_file and not os.path.isfile(os.path.expanduser(str(self._config.database))):
                raise OperationalError("its file is gone")  # DuckDB would make an empty one
            with ExitStack() as undo:
                database = Database(self._config)
                undo.callback(database.close)
                database.check()
                with self._lock:
                    if self._is_closed:
                        raise OperationalError("it has been closed")
                    self._database = database
                undo.pop_all()
        except Error as error:
            message = f"the database has failed ({cause}), and cannot be reopened yet: {error}"
            raise OperationalError(message, sqlstate="57P03") from None
        emptied = ", and is empty, as it was in memory" if database.is_in_memory else ""
        logger.warning("the database has been reopened after a fatal error%s", emptied)


def _require_duckdb_2() -> None:
    """Check DuckDB's version. The modules that import duckdb are loaded only after this."""
    try:
        import duckdb
    except ImportError:
        found = "it is not installed"
    else:
        if duckdb.__version__.startswith("2."):
            return
        found = f"{duckdb.__version__} is installed"
    raise NotSupportedError(
        f"the DuckDB engine needs duckdb 2.x, but {found}: run pip install 'duckdb>=2,<3', "
        "or connect to an endpoint that `cloudfetch serve` runs elsewhere",
        sqlstate="0A000",
    )
