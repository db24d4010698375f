"""Noticing that a DuckDB database has failed for good, and telling its sessions so."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import duckdb

from ....errors import (
    CONNECTION_LOST,
    OUTCOME_UNKNOWN,
    ROLLED_BACK,
    Error,
    OperationalError,
    outcome_unknown,
)

logger = logging.getLogger("cloudfetch.endpoint")

_SUSPECT = re.compile(r"FATAL Error|INTERNAL Error|invalidated|checkpoint", re.IGNORECASE)
_CAUSE = re.compile(r'Original error: "?([^\n]*?)"?$', re.MULTILINE)


class Health:
    """Whether a database has had a fatal error, after which DuckDB refuses all work on it.

    The failure of an attached database counts only with `keeps_attached`. Otherwise a client can
    detach that one, and no other session need end.
    """

    def __init__(
        self, root: duckdb.DuckDBPyConnection, *, is_in_memory: bool, keeps_attached: bool
    ) -> None:
        self.is_in_memory = is_in_memory
        self.failure = ""  # its cause, in DuckDB's words
        self._root = root
        self._test = "SELECT count(*) FROM duckdb_schemas()" if keeps_attached else "SELECT 1"

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raise that the session is lost, if the database fails before or within a block."""
        if self.failure:
            raise self._lost()
        try:
            yield
        except Error as error:
            if error.sqlstate != OUTCOME_UNKNOWN and self._has_failed(error):
                raise self._lost() from None
            raise

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Wrap a block that may commit. The checkpoint that fails may come after the commit."""
        try:
            yield
        except duckdb.Error as error:
            if self._has_failed(error):
                raise outcome_unknown(self._lost()) from None
            raise

    def _has_failed(self, error: Exception) -> bool:
        """Ask DuckDB itself, as an error's message can hold any text of the user's."""
        if not self.failure and _SUSPECT.search(str(error)):
            try:
                with closing(self._root.cursor()) as connection:
                    connection.execute(self._test).fetchall()
            except duckdb.Error as answer:
                if "has been invalidated" in (text := str(answer)):
                    cause = _CAUSE.search(text)
                    self.failure = (cause and cause[1]) or text.partition("\n")[0]
                    logger.error("the database has had a fatal error, which ends its sessions")
        return bool(self.failure)

    def _lost(self) -> OperationalError:
        after = "its tables were in memory, and are lost" if self.is_in_memory else "connect again"
        return OperationalError(
            f"the session has ended, because the database had a fatal error ({self.failure}); "
            f"{after}{ROLLED_BACK}",
            sqlstate=CONNECTION_LOST,
        )
