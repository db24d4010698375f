"""`connect` and `AsyncConnection`, the entry points for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from functools import partial
from types import TracebackType
from typing import Any, Generic, Literal, TypeVar, overload

from .. import connection as blocking_api
from ..connection import Connection, OtherRow
from ..contract.query import Parameters
from ..contract.status import StatementStatus
from ..errors import ErrorClasses, ProgrammingError
from ..rows import Row, RowFactory, TupleRow
from ._cursor import AsyncCursor
from ._threads import Call, Turns

T = TypeVar("T")


@overload
async def connect(
    url: str = ..., *, row_factory: RowFactory[OtherRow], **options: Any
) -> AsyncConnection[OtherRow]: ...
@overload
async def connect(url: str = ..., **options: Any) -> AsyncConnection[TupleRow]: ...
async def connect(url: str = "cloudfetch://", **options: Any) -> AsyncConnection[Any]:
    """Open a connection to a database, with the URL and options of `cloudfetch_dbapi.connect`."""
    return await AsyncConnection._open(partial(blocking_api.connect, url, **options))


class AsyncConnection(ErrorClasses, Generic[Row]):
    """A connection whose methods are awaited, as `aio.connect` returns it.

    Its methods and attributes mean what those of `Connection` do. The tasks of one event loop may
    share it, and its statements then run one at a time.
    """

    def __init__(self, blocking: Connection[Row]) -> None:
        self._blocking = blocking
        self._turns = Turns()

    async def __aenter__(self) -> AsyncConnection[Row]:
        self._blocking.__enter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Commit unless the block raised, then close, even if the task is cancelled meanwhile."""
        await self._turns.closer(partial(self._blocking.__exit__, kind, error, traceback)).run()

    @property
    def closed(self) -> bool:
        """Whether the connection has been closed."""
        return self._blocking.closed

    @property
    def autocommit(self) -> bool:
        """Whether each statement commits by itself. `set_autocommit` changes it."""
        return self._blocking.autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        raise AttributeError("this may have to commit, so await connection.set_autocommit(...)")

    @property
    def session_id(self) -> str | None:
        """The id of this connection's session, which `cancel` takes on another connection."""
        return self._blocking.session_id

    @property
    def row_factory(self) -> RowFactory[Row]:
        """The row factory of the cursors that are made from now on."""
        return self._blocking.row_factory

    @row_factory.setter
    def row_factory(self, factory: RowFactory[Row]) -> None:
        self._blocking.row_factory = factory

    @overload
    def cursor(self) -> AsyncCursor[Row]: ...
    @overload
    def cursor(self, *, row_factory: RowFactory[OtherRow]) -> AsyncCursor[OtherRow]: ...
    def cursor(self, *, row_factory: RowFactory[Any] | None = None) -> AsyncCursor[Any]:
        """Return a new cursor, with the given row factory or else the connection's."""
        return AsyncCursor(self, self._blocking.cursor(row_factory=row_factory or self.row_factory))

    async def execute(
        self, operation: str, parameters: Parameters | None = None, *, keep: bool = False
    ) -> AsyncCursor[Row]:
        """Run a statement on a new cursor, and return that cursor."""
        return await self.cursor().execute(operation, parameters, keep=keep)

    async def set_autocommit(self, value: bool) -> None:
        """Choose whether each statement commits by itself. Turning it on commits."""
        change = partial(setattr, self._blocking, "autocommit", value)
        await self._in_turn(Call(change, delays_close=True))

    async def commit(self) -> None:
        """Commit the open transaction. Once begun, this goes on even if the task is cancelled."""
        await self._in_turn(Call(self._blocking.commit, delays_close=True))

    async def rollback(self) -> None:
        """Roll back. Once begun, this goes on even if the task is cancelled."""
        await self._run(self._blocking.rollback)

    async def close(self) -> None:
        """Roll back and close, even if the task is cancelled meanwhile."""
        await self._turns.closer(self._blocking.close).run()

    async def cancel(
        self, session_id: str | None = None, *, statement_id: str | None = None
    ) -> None:
        """Cancel this connection's statements, another session's, or a submitted one."""
        cancel = partial(self._blocking.cancel, session_id, statement_id=statement_id)
        is_own = statement_id is None and session_id in (None, self.session_id)
        await (self._turns.canceller(cancel) if is_own else Call(cancel)).run()

    async def submit(self, operation: str, parameters: Parameters | None = None) -> str:
        """Start a statement that outlives this connection, and return its id."""
        call = Call(
            partial(self._blocking.submit, operation, parameters),
            undo=lambda unclaimed: self._blocking.cancel(statement_id=unclaimed),
        )
        return await self._in_turn(call)

    async def status(self, statement_id: str) -> StatementStatus:
        """Return the state of a submitted statement, with its error or its number of rows."""
        return await Call(partial(self._blocking.status, statement_id)).run(grace=0)

    async def attach(self, statement_id: str) -> AsyncCursor[Row]:
        """Return a new cursor on a kept result. If its statement still runs, wait for that."""
        call = Call(
            partial(self._blocking.attach, statement_id), undo=lambda cursor: cursor.close()
        )
        return AsyncCursor(self, await self._in_turn(call))

    async def load(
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
        """Write data to a table, and return the number of rows. Another thread reads the data."""
        if isinstance(data, AsyncIterable) and not isinstance(data, Iterable):
            raise ProgrammingError(
                "cannot load an asynchronous cursor or iterator; give a blocking one, the table of "
                "`await cursor.fetchall_arrow()`, or each batch in a load of its own"
            )
        load = partial(
            self._blocking.load,
            key=key,
            add_columns=add_columns,
            csv_options=csv_options,
            store_options=store_options,
        )
        return await self._run(load, table, data, mode)

    async def register(self, name: str, data: object) -> None:
        """Let this connection's SQL read a DataFrame or an Arrow table as `name`."""
        await self._run(self._blocking.register, name, data)

    async def unregister(self, name: str) -> None:
        """Take away a name that `register` gave. An unknown name is ignored."""
        await self._run(self._blocking.unregister, name)

    @classmethod
    async def _open(cls, open_blocking: Callable[[], Connection[Any]]) -> AsyncConnection[Any]:
        # A request that was cut short could open a session whose id nobody learns.
        return cls(await Call(open_blocking, undo=lambda opened: opened.close()).run(grace=0))

    async def _run(self, function: Callable[..., T], *args: object) -> T:
        return await self._in_turn(Call(partial(function, *args)))

    async def _in_turn(self, call: Call[T], cursor_turns: Turns | None = None) -> T:
        with self._turns.expecting(call):
            async with self._turns:
                self._turns.hold_for(call)
                if cursor_turns:
                    cursor_turns.hold_for(call)
                return await call.run()
