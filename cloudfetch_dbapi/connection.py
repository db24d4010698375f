"""`connect` and `Connection`, the PEP 249 entry points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Literal

from . import errors
from ._session import ClientSession
from ._util.lifetime import Cleanup, in_background, in_collector
from .contract.backend import HasMetadata, Metadata
from .cursor import Cursor
from .options import Options, parse_options


def connect(url: str = "cloudfetch://", **options: Any) -> Connection:
    """Open a connection to a database.

    The URL names the server, as in `cloudfetch://token:SECRET@host:8815`. With no host in it,
    the engine runs in this process: DuckDB for `cloudfetch://`, and for `cloudfetch_postgresql://`
    a reader of the database that `source` names. Each option can be given as a keyword or in the
    URL's query: docs/options.md lists them.
    """
    return Connection(parse_options(url, options))


class Connection:
    """A connection to a database, as `connect` returns it.

    Statements run in a transaction until `commit` or `rollback`, unless `autocommit` is on. As a
    context manager, the connection commits unless the block raised, and then closes.

    Threads may share a connection, and its statements then run one at a time. A forked process must
    open its own.
    """

    Warning = errors.Warning
    Error = errors.Error
    InterfaceError = errors.InterfaceError
    DatabaseError = errors.DatabaseError
    DataError = errors.DataError
    OperationalError = errors.OperationalError
    IntegrityError = errors.IntegrityError
    InternalError = errors.InternalError
    ProgrammingError = errors.ProgrammingError
    NotSupportedError = errors.NotSupportedError

    def __init__(self, options: Options) -> None:
        self._session = ClientSession(options)
        self._cleanup = Cleanup(self, self._session.close)
        self._autocommit = options.autocommit

    def __enter__(self) -> Connection:
        self._open_session()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Commit unless the block raised, then close."""
        try:
            if error is None and not self.closed:
                self._session.release_results()  # or the commit would first finish them
                self.commit()
        finally:
            self.close()

    @property
    def closed(self) -> bool:
        """Whether the connection has been closed."""
        return self._cleanup.done

    @property
    def autocommit(self) -> bool:
        """Whether each statement commits by itself. Turning it on commits an open transaction."""
        return self._autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        if value and not self._autocommit:
            self.commit()
        self._autocommit = bool(value)

    @property
    def session_id(self) -> str | None:
        """The id of this connection's session, which `cancel` takes on another connection."""
        return self._session.backend.session_id

    def cursor(self) -> Cursor:
        """Return a new cursor, to run statements and read their results."""
        self._open_session()
        return Cursor(self)

    def commit(self) -> None:
        """Commit the open transaction.

        After an error with SQLSTATE 08007, the transaction may or may not have been stored.
        """
        session = self._open_session()
        with session.lock:
            session.commit()

    def rollback(self) -> None:
        """Roll back the open transaction.

        This raises an error with SQLSTATE 08007 if an earlier commit got no answer, and so may have
        stored the transaction.
        """
        session = self._open_session()
        if in_collector():  # as when SQLAlchemy's pool takes back a connection that was not closed
            _roll_back_soon(session)
            return
        with session.lock:
            session.rollback()

    def close(self) -> None:
        """Roll back and close. Closing again does nothing."""
        self._cleanup()

    def cancel(self, session_id: str | None = None) -> None:
        """Cancel this connection's statements, or those of the session with `session_id`.

        Any thread may call this.
        """
        session = self._open_session()
        if session_id is not None and session_id != self.session_id:
            session.backend.cancel_session(session_id)
        else:
            session.cancel()

    def attach(self, statement_id: str) -> Cursor:
        """Return a new cursor on a result that was kept with `execute(..., keep=True)`.

        `statement_id` is that of the cursor which ran the query, in this process or in another.
        """
        cursor = self.cursor()
        cursor._run(lambda backend: backend.attach(statement_id), "attach")
        return cursor

    def load(
        self,
        table: str | Sequence[str],
        data: object,
        mode: Literal["append", "create", "replace"] = "append",
        *,
        csv_options: Mapping[str, Any] | None = None,
    ) -> int:
        """Write Arrow data, a DataFrame or files to a table, and return the number of rows.

        `mode` says whether to "append" to the table, "create" it, or "replace" any that exists.
        docs/load.md describes the sources and `csv_options`.
        """
        from .load.load import load

        return load(self._open_session(), table, data, mode, csv_options, self._autocommit)

    def metadata(self) -> Metadata:
        """Return the server's own calls for listing schemas, tables and columns (Flight SQL)."""
        backend = self._open_session().backend
        if not isinstance(backend, HasMetadata):
            raise errors.NotSupportedError("this server has no metadata calls; ask it in SQL")
        return backend.metadata()

    def _open_session(self) -> ClientSession:
        if self._cleanup.inherited:
            raise errors.InterfaceError(
                "this connection belongs to the parent process; open a new one after a fork, and "
                "share a database between processes with `cloudfetch serve`"
            )
        if self.closed:
            raise errors.InterfaceError("the connection is closed")
        return self._session


def _roll_back_soon(session: ClientSession) -> None:
    """Roll back on another thread. With the lock taken here, the next statement waits for that."""
    is_locked = session.lock.acquire(blocking=False)

    def roll_back() -> None:
        if not is_locked:
            session.lock.acquire()
        try:
            with suppress(errors.Error):  # there is no caller to tell
                session.rollback()
        finally:
            session.lock.release()

    if not in_background(roll_back) and is_locked:
        session.lock.release()
