"""The dialects under `create_async_engine`.

SQLAlchemy runs its usual blocking code in a greenlet, from which `await_only` can wait for a
coroutine. So each dialect serves as it is, on a PEP 249 face for `cloudfetch_dbapi.aio`.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from itertools import count, islice
from typing import Any, TypeVar

from sqlalchemy.engine import AdaptedConnection
from sqlalchemy.exc import MissingGreenlet
from sqlalchemy.pool import AsyncAdaptedQueuePool
from sqlalchemy.util import await_only

import cloudfetch_dbapi
from cloudfetch_dbapi import aio
from cloudfetch_dbapi._util.lifetime import in_background, in_collector
from cloudfetch_dbapi.rows import tuple_row

T = TypeVar("T")

_ROWS_PER_TURN = 200  # SQLAlchemy takes a few milliseconds over this many


@cache
def async_variant(dialect: type[Any]) -> type[Any]:
    """Return the subclass of a dialect that runs on asyncio."""
    attributes = {
        "is_async": True,
        "has_terminate": True,  # `close` serves, as it works even without a greenlet
        "poolclass": AsyncAdaptedQueuePool,
        "supports_statement_cache": vars(dialect).get("supports_statement_cache"),
        "import_dbapi": classmethod(lambda cls: _Module()),
        "get_driver_connection": lambda self, connection: connection.driver_connection,
        "__module__": __name__,
    }
    return type(f"Async{dialect.__name__}", (dialect,), attributes)


class _Module:
    """The driver's module, with a `connect` that opens an asyncio connection."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cloudfetch_dbapi, name)

    def connect(
        self,
        *args: Any,
        async_creator_fn: Callable[..., Awaitable[aio.AsyncConnection[Any]]] = aio.connect,
        **options: Any,
    ) -> _Connection:
        return _Connection(await_only(async_creator_fn(*args, **options)))


class _Connection(AdaptedConnection):
    """A PEP 249 connection whose methods await those of an asyncio connection."""

    __slots__ = ()
    _connection: Any

    def __init__(self, connection: aio.AsyncConnection[Any]) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return _awaiting(getattr(self._connection, name))

    @property
    def autocommit(self) -> bool:
        return bool(self._connection.autocommit)

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        await_only(self._connection.set_autocommit(value))

    def cursor(self, **options: Any) -> _Cursor:
        return _Cursor(self._connection.cursor(**options))

    def buffered_cursor(self) -> _BufferedCursor:
        """Return a cursor whose rows can be read without a greenlet."""
        return _BufferedCursor(self._connection)

    def run_blocking(self, function: Callable[[Any], T]) -> T:
        """Call a function with the driver's blocking connection, on a worker thread."""
        return await_only(self._connection._run(function, self._connection._blocking))  # type: ignore[no-any-return]

    def close(self) -> None:
        """Close the connection. Where nothing can be awaited, a thread does that soon after."""
        try:
            if not in_collector():
                return await_only(self._connection.close())  # type: ignore[no-any-return]
        except MissingGreenlet:  # the pool is taking back a connection that was dropped
            pass
        in_background(self._connection._blocking.close)
        return None


class _Cursor:
    """A PEP 249 cursor whose methods await those of an asyncio cursor, as `stream()` needs."""

    __slots__ = ("_cursor", "_fetches")

    def __init__(self, cursor: aio.AsyncCursor[Any]) -> None:
        self._cursor = cursor
        self._fetches = count(1)

    def __getattr__(self, name: str) -> Any:
        return _awaiting(getattr(self._cursor, name))

    def __enter__(self) -> _Cursor:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetchone, None)

    def fetchone(self) -> Any:
        # Rows that have arrived need no waiting, so a loop over them would starve other tasks.
        if next(self._fetches) % _ROWS_PER_TURN == 0:
            await_only(asyncio.sleep(0))
        return await_only(self._cursor.fetchone())


class _BufferedCursor:
    """A cursor that fetches its whole result in `execute`.

    The caller of `await connection.execute(...)` reads the rows where nothing can be awaited.
    """

    arraysize = 1
    lastrowid = None

    def __init__(self, connection: aio.AsyncConnection[Any]) -> None:
        self.description: Any = None
        self.rowcount = -1
        self._connection = connection
        self._rows: Iterator[Any] = iter(())

    def execute(self, *args: Any) -> None:
        await_only(self._buffer(lambda cursor: cursor.execute(*args)))

    def executemany(self, *args: Any) -> None:
        await_only(self._buffer(lambda cursor: cursor.executemany(*args)))

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self._rows, self.arraysize if size is None else size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())

    async def _async_soft_close(self) -> None:
        """Do nothing. SQLAlchemy asks for the driver's cursor to be closed, as it already is."""

    async def _buffer(self, run: Callable[[aio.AsyncCursor[Any]], Awaitable[object]]) -> None:
        async with self._connection.cursor(row_factory=tuple_row) as cursor:
            await run(cursor)
            self.description = cursor.description
            self._rows = iter(await cursor.fetchall() if self.description else ())
            self.rowcount = cursor.rowcount


def _awaiting(attribute: Any) -> Any:
    """Return a coroutine function as a plain one, and any other attribute as it is."""
    if not inspect.iscoroutinefunction(attribute):
        return attribute

    def call(*args: Any, **options: Any) -> Any:
        result = await_only(attribute(*args, **options))
        return _Cursor(result) if isinstance(result, aio.AsyncCursor) else result

    return call
