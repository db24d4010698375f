"""`AsyncCursor`, the cursor for asyncio."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import pyarrow as pa

from ..contract.query import Parameters
from ..contract.stats import Stats
from ..convert.frames import Dtypes
from ..cursor import Cursor
from ..partition import Partition
from ..rows import Row, RowFactory
from ..types import Column
from ._fetching import Fetcher
from ._threads import Call, Turns

if TYPE_CHECKING:
    import pandas
    import polars

    from ._connection import AsyncConnection

T = TypeVar("T")


class AsyncCursor(Generic[Row]):
    """A cursor whose methods are awaited. `AsyncConnection.cursor` makes one.

    Its methods and attributes mean what those of `Cursor` do. Cancelling a task in `execute` stops
    the statement. Cancelling it in a fetch leaves the result and the position as they were.
    """

    def __init__(self, connection: AsyncConnection[Any], blocking: Cursor[Row]) -> None:
        self._connection, self._blocking = connection, blocking
        self._turns = Turns()
        self._fetcher: Fetcher | None = None

    async def __aenter__(self) -> AsyncCursor[Row]:
        self._blocking._check_open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def __aiter__(self) -> AsyncCursor[Row]:
        return self

    async def __anext__(self) -> Row:
        """Return the next row, or raise `StopAsyncIteration` if no rows remain."""
        row: Row
        fetcher = self._fetcher
        if fetcher and self._turns.is_free and time.monotonic() < fetcher.pause_at:
            for row in fetcher.result.ready:
                return row
        for row in await self.fetchmany(1):
            return row
        raise StopAsyncIteration

    @property
    def connection(self) -> AsyncConnection[Any]:
        """The connection that made this cursor."""
        return self._connection

    @property
    def arraysize(self) -> int:
        """The default number of rows for `fetchmany`."""
        return self._blocking.arraysize

    @arraysize.setter
    def arraysize(self, size: int) -> None:
        self._blocking.arraysize = size

    @property
    def row_factory(self) -> RowFactory[Row]:
        """The function that chooses the kind of rows. Setting it applies from the next row on."""
        return self._blocking.row_factory

    @row_factory.setter
    def row_factory(self, factory: RowFactory[Row]) -> None:
        self._blocking.row_factory = factory

    @property
    def closed(self) -> bool:
        """Whether the cursor or its connection has been closed."""
        return self._blocking.closed

    @property
    def description(self) -> list[Column] | None:
        """The columns of the result, or None if the last statement returned no result set."""
        return self._blocking.description

    @property
    def rowcount(self) -> int:
        """The number of rows that the last statement changed or returned, or -1 until known."""
        return self._blocking.rowcount

    @property
    def rownumber(self) -> int | None:
        """The index of the next row to fetch, from 0, or None if there is no result set."""
        return self._blocking.rownumber

    @property
    def lastrowid(self) -> None:
        """The id of the last row inserted, which is always None. Use RETURNING instead."""

    @property
    def statement_id(self) -> str | None:
        """The id of the last statement, by which `attach` finds a kept result."""
        return self._blocking.statement_id

    @property
    def stats(self) -> Stats:
        """Counters that show how the result has been delivered so far, and where the time went."""
        return self._blocking.stats

    async def execute(
        self, operation: str, parameters: Parameters | None = None, *, keep: bool = False
    ) -> AsyncCursor[Row]:
        """Run a statement, and return the cursor."""
        await self._run(partial(self._blocking.execute, operation, parameters, keep=keep))
        return self

    async def executemany(
        self, operation: str, seq_of_parameters: Iterable[Parameters]
    ) -> AsyncCursor[Row]:
        """Run a statement once for each set of parameters. Another thread reads the sets."""
        await self._run(partial(self._blocking.executemany, operation, seq_of_parameters))
        return self

    async def fetchone(self) -> Row | None:
        """Return the next row, or None if no rows remain."""
        try:
            return await self.__anext__()
        except StopAsyncIteration:
            return None

    async def fetchmany(self, size: int | None = None) -> list[Row]:
        """Return the next `size` rows, or fewer at the end. The default size is `arraysize`."""
        return await self._rows(self._blocking._size(size))

    async def fetchall(self) -> list[Row]:
        """Return a list of all the remaining rows."""
        return await self._rows(None)

    async def fetchmany_arrow(self, size: int | None = None) -> pa.Table:
        """Return the next `size` rows as an Arrow table."""
        count = self._blocking._size(size)
        async with self._turns:
            return await self._open().arrow(count, partial(self._blocking.fetchmany_arrow, count))

    async def fetchall_arrow(self) -> pa.Table:
        """Return the remaining rows as an Arrow table."""
        async with self._turns:
            return await self._open().arrow(None, self._blocking.fetchall_arrow)

    async def fetch_pandas(self, *, dtypes: Dtypes = "exact") -> pandas.DataFrame:
        """Return the remaining rows as a pandas DataFrame."""
        return await self._frame(partial(self._blocking.fetch_pandas, dtypes=dtypes))

    async def fetch_polars(self) -> polars.DataFrame:
        """Return the remaining rows as a polars DataFrame."""
        return await self._frame(self._blocking.fetch_polars)

    def iter_pandas(
        self, max_bytes: int | str = "128MB", *, dtypes: Dtypes = "exact"
    ) -> AsyncIterator[pandas.DataFrame]:
        """Yield the remaining rows to `async for`, as DataFrames of under `max_bytes` each."""
        fetcher = self._open()
        frames: Iterator[pandas.DataFrame] = self._blocking.iter_pandas(max_bytes, dtypes=dtypes)
        empty: list[pandas.DataFrame] = []  # going back cannot bring the one empty frame again

        def next_frame() -> pandas.DataFrame | None:
            frame = empty[0] if empty else next(frames, None)
            if frame is not None and not len(frame):
                empty[:] = [frame]
            return frame

        async def fetch() -> pandas.DataFrame | None:
            frame = await fetcher.on_thread(next_frame)
            empty.clear()
            return frame

        return _Fetches(self, fetch)

    def arrow_reader(self) -> AsyncIterator[pa.RecordBatch]:
        """Yield the remaining rows to `async for`, as Arrow batches."""
        fetcher = self._open()
        return _Fetches(self, partial(fetcher.on_loop, fetcher.result.batch))

    async def partitions(self) -> list[Partition]:
        """Keep the whole result, and return it in pieces that other processes can read."""
        call = Call(self._blocking.partitions)
        async with self._turns:
            self._turns.hold_for(call)
            return await call.run()

    async def scroll(self, value: int, mode: Literal["relative", "absolute"] = "relative") -> None:
        """Move the position by `value` rows, or with the mode "absolute" to that row."""
        async with self._turns:
            await self._open().on_loop(partial(self._blocking.scroll, value, mode))

    async def cancel(self) -> None:
        """Cancel the statement. A running `execute`, and any later fetch, then raises."""
        await self._turns.canceller(self._blocking.cancel).run()

    async def close(self) -> None:
        """Release the result, unless it is kept. This is done even if the task is cancelled."""
        self._fetcher = None
        if self._blocking._execution is None and self._turns.is_free:
            self._blocking.close()  # it holds nothing
        else:
            await self._turns.canceller(self._blocking.close).run()

    def setinputsizes(self, sizes: object) -> None:
        """Do nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Do nothing, as PEP 249 allows."""

    async def _run(self, run_statement: Callable[[], object]) -> None:
        call = Call(run_statement, undo=lambda _: self._blocking._abandon())
        with self._turns.expecting(call):
            async with self._turns:
                self._fetcher = None
                await self._connection._in_turn(call, self._turns)

    async def _rows(self, count: int | None) -> list[Row]:
        async with self._turns:
            fetcher, result = self._open(), self._blocking._open_rows(self)
            await fetcher.build(count)
            return await fetcher.on_loop(partial(result.rows, count))

    async def _frame(self, fetch: Callable[[], T]) -> T:
        async with self._turns:
            fetcher = self._open()
            await fetcher.gather(None)
            return await fetcher.on_thread(fetch)

    def _open(self) -> Fetcher:
        result = self._blocking._open_result()
        if self._fetcher is None or self._fetcher.result is not result:
            self._fetcher = Fetcher(result, self._turns)
        return self._fetcher


class _Fetches(Generic[T]):
    """An iterator that fetches until it gets None. A generator would end when it is cancelled."""

    def __init__(self, cursor: AsyncCursor[Any], fetch: Callable[[], Awaitable[T | None]]) -> None:
        self._cursor, self._fetch = cursor, fetch  # this also keeps the cursor alive

    def __aiter__(self) -> _Fetches[T]:
        return self

    async def __anext__(self) -> T:
        async with self._cursor._turns:
            if (item := await self._fetch()) is None:
                raise StopAsyncIteration
            return item
