"""`connect` and `Connection`, the PEP 249 entry points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Generic, Literal, TypeVar, overload

from . import errors
from ._session import ClientSession
from ._util.cancel import restoring_interruptions
from ._util.lifetime import Cleanup, in_background, in_collector
from .contract.backend import HasMetadata, Metadata
from .contract.query import Parameters
from .contract.status import StatementStatus
from .cursor import Cursor, checked_factory
from .options import Options, parse_options
from .rows import Row, RowFactory, TupleRow, tuple_row

OtherRow = TypeVar("OtherRow")


@overload
def connect(
    url: str = ..., *, row_factory: RowFactory[OtherRow], **options: Any
) -> Connection[OtherRow]: ...
@overload
def connect(url: str = ..., **options: Any) -> Connection[TupleRow]: ...
def connect(
    url: str = "cloudfetch://", *, row_factory: RowFactory[Any] | None = None, **options: Any
) -> Connection[Any]:
    """Open a connection to a database.

    The URL names the server, as in `cloudfetch://token:SECRET@host:8815`. With no host in it,
    the engine runs in this process: DuckDB for `cloudfetch://`, and for `cloudfetch_postgresql://`
    a reader of the database that `source` names. Each option can be given as a keyword or in the
    URL's query: docs/options.md lists them. Rows are tuples, unless there is a `row_factory`.
    """
    return Connection(parse_options(url, options), row_factory)


class Connection(errors.ErrorClasses, Generic[Row]):
    """A connection to a database, as `connect` returns it.

    Statements run in a transaction until `commit` or `rollback`, unless `autocommit` is on. As a
    context manager, the connection commits unless the block raised, and then closes.

    Threads may share a connection, and its statements then run one at a time. A forked process must
    open its own.
    """

    def __init__(self, options: Options, row_factory: RowFactory[Any] | None = None) -> None:
        self.row_factory: RowFactory[Row] = checked_factory(row_factory or tuple_row)  # type: ignore[arg-type]
        self._session = ClientSession(options)
        warning = (
            f"a connection to {options.host or 'an embedded database'} was never closed; "
            "call close(), or use it in a `with` block"
        )
        self._cleanup = Cleanup(self, self._session.close, warning)
        self._autocommit = options.autocommit

    def __enter__(self) -> Connection[Row]:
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

    @overload
    def cursor(self) -> Cursor[Row]: ...
    @overload
    def cursor(self, *, row_factory: RowFactory[OtherRow]) -> Cursor[OtherRow]: ...
    def cursor(self, *, row_factory: RowFactory[Any] | None = None) -> Cursor[Any]:
        """Return a new cursor, with the given row factory or else the connection's."""
        self._open_session()
        cursor: Cursor[Any] = Cursor(self)
        cursor.row_factory = row_factory or self.row_factory
        return cursor

    def execute(
        self, operation: str, parameters: Parameters | None = None, *, keep: bool = False
    ) -> Cursor[Row]:
        """Run a statement on a new cursor, as `Cursor.execute` does, and return that cursor."""
        return self.cursor().execute(operation, parameters, keep=keep)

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

    def cancel(self, session_id: str | None = None, *, statement_id: str | None = None) -> None:
        """Cancel this connection's statements, or those of the session with `session_id`.

        A submitted statement belongs to neither, and only its `statement_id` cancels it. Any thread
        may call this.
        """
        session = self._open_session()
        if statement_id is not None:
            if session_id is not None:
                raise errors.ProgrammingError("give a session_id or a statement_id, and not both")
            session.submitter.backend.cancel_statement(statement_id)
        elif session_id is not None and session_id != self.session_id:
            session.backend.cancel_session(session_id)
        else:
            session.cancel()

    def submit(self, operation: str, parameters: Parameters | None = None) -> str:
        """Start a statement, and return its id at once, for `status` and `attach` in any process.

        The statement goes on after this connection has closed, and its result is kept. It runs in
        the current catalog and schema, but outside the transaction, and commits by itself.
        """
        submitter = self._open_session().submitter
        with restoring_interruptions():
            return submitter.submit(operation, () if parameters is None else parameters)

    def status(self, statement_id: str) -> StatementStatus:
        """Return the state of a submitted statement, with its error or its number of rows."""
        with restoring_interruptions():
            return self._open_session().submitter.backend.status(statement_id)

    def attach(self, statement_id: str) -> Cursor[Row]:
        """Return a new cursor on the result of `submit` or of `execute(..., keep=True)`.

        This waits for a statement that still runs, and raises the error of one that has failed.
        A cancel, a timeout or Ctrl-C ends only the wait.
        """
        cursor = self.cursor()
        cursor._run(lambda backend: backend.attach(statement_id), "attach")
        return cursor

    def load(
        self,
        table: str | Sequence[str],
        data: object,
        mode: Literal["append", "create", "replace", "merge"] = "append",
        *,
        key: str | Sequence[str] | None = None,
        add_columns: bool = False,
        csv_options: Mapping[str, Any] | None = None,
        store_options: Mapping[str, Any] | None = None,
    ) -> int:
        """Write Arrow data, a DataFrame or files to a table, and return the number of rows.

        `mode` says whether to "append" to the table, "create" it, "replace" any that exists, or
        "merge" into it, which updates the rows whose `key` columns match and inserts the rest.
        `add_columns` adds the data's columns that the table lacks. docs/load.md describes the
        sources, `csv_options` and `store_options`.
        """
        from .load.load import load

        return load(
            self._open_session(),
            table,
            data,
            mode,
            csv_options,
            self._autocommit,
            key=key,
            add_columns=add_columns,
            store_options=store_options,
        )

    def register(self, name: str, data: object) -> None:
        """Let this connection's SQL read a pandas or polars DataFrame or an Arrow table as `name`.

        It needs embedded DuckDB. The name lasts until `unregister`, even through a rollback.
        """
        from .load.whole_table import whole_table

        self._open_session().register(name, lambda: whole_table(data))

    def unregister(self, name: str) -> None:
        """Take away a name that `register` gave. An unknown name is ignored."""
        self._open_session().register(name, lambda: None)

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
