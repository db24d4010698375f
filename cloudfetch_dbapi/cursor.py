"""`Cursor`, which runs statements and returns their results as rows, Arrow or DataFrames."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import pyarrow as pa

from ._parameter_advice import advising
from ._session import Execution, on_task_cancel
from ._util import units
from ._util.cancel import CancelToken
from ._util.lifetime import Cleanup
from .contract.backend import Backend, Statement
from .contract.query import Parameters, Query
from .contract.stats import Stats
from .convert import frames
from .convert.frames import read_database
from .errors import CONNECTION_LOST, Error, InterfaceError, ProgrammingError, outcome_unknown
from .fetch.arrow_streams import ArrowStreams
from .fetch.result import ResultSet
from .load.parameter_batches import FEWEST_LOADED, in_batches
from .partition import Partition
from .rows import Row, RowFactory
from .sql import flavour_of
from .types import Column, describe

if TYPE_CHECKING:
    import pandas
    import polars

    from .connection import Connection

T = TypeVar("T")


class Cursor(Generic[Row]):
    """A cursor, which runs statements and reads their results. `Connection.cursor` makes one.

    A result can be fetched as rows, as Arrow data or as DataFrames. All fetch methods share one
    position, and a fetch that fails does not move it. A cursor is also an iterator of rows, an
    Arrow stream, and a context manager that closes it.

    One thread at a time may use a cursor. Only `cancel` may be called from another.
    """

    def __init__(self, connection: Connection[Any]) -> None:
        self.arraysize = 1
        self._connection = connection
        self._row_factory: RowFactory[Row] = connection.row_factory
        self._execution: Execution | None = None
        self._release: Callable[[], None] | None = None
        self._result: ResultSet | None = None
        self._streams = ArrowStreams()
        self._cancel = CancelToken()  # of the latest `executemany`
        self._rowcount = -1
        self._closed = False

    def __enter__(self) -> Cursor[Row]:
        self._check_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Cursor[Row]:
        return self

    def __next__(self) -> Row:
        """Return the next row, or raise `StopIteration` if no rows remain."""
        row: Row
        # As in `fetchone`, nothing can interrupt between taking a row and returning it.
        for row in self._result.ready if self._result else (): return row  # noqa: E701  # fmt: skip
        for row in self._open_rows().refill(): return row  # noqa: E701  # fmt: skip
        raise StopIteration

    next = __next__

    @property
    def connection(self) -> Connection[Any]:
        """The connection that made this cursor."""
        return self._connection

    @property
    def row_factory(self) -> RowFactory[Row]:
        """The function that chooses the kind of rows. Setting it applies from the next row on."""
        return self._row_factory

    @row_factory.setter
    def row_factory(self, factory: RowFactory[Row]) -> None:
        self._row_factory = checked_factory(factory)
        if result := self._result:
            result.maker = None
            result.rewind(result.position)

    @property
    def closed(self) -> bool:
        """Whether the cursor or its connection has been closed."""
        return self._closed or self._connection.closed

    @property
    def description(self) -> list[Column] | None:
        """The columns of the result, or None if the last statement returned no result set."""
        return [describe(field) for field in self._result.schema] if self._result else None

    @property
    def rowcount(self) -> int:
        """The number of rows that the last statement changed or returned, or -1 until known."""
        count = self._execution.row_count if self._execution else None
        return self._rowcount if count is None else count

    @property
    def rownumber(self) -> int | None:
        """The index of the next row to fetch, from 0, or None if there is no result set."""
        return self._result.position if self._result else None

    @property
    def lastrowid(self) -> None:
        """The id of the last row inserted, which is always None. Use RETURNING instead."""

    @property
    def statement_id(self) -> str | None:
        """The id of the last statement, by which `Connection.attach` finds a kept result."""
        return self._execution.statement.id if self._execution else None

    @property
    def stats(self) -> Stats:
        """Counters that show how the result has been delivered so far, and where the time went."""
        return self._execution.stats if self._execution else Stats()

    def execute(
        self, operation: str, parameters: Parameters | None = None, *, keep: bool = False
    ) -> Cursor[Row]:
        """Run a statement, and return the cursor.

        A sequence of `parameters` binds `?` markers, and a mapping binds `:name` markers. A write
        has finished when this returns, while a query may still be producing rows.

        With `keep`, the whole result is stored before this returns, and stays until it expires.
        """
        read_database.register()
        if keep or parameters is None or not self._ran_as_load(operation, parameters):
            self._run_query(operation, [() if parameters is None else parameters], keep=keep)
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Cursor[Row]:
        """Run a statement once for each set of parameters, many sets to a request."""
        self._reset()
        session, counts = self._connection._open_session(), []
        with session.cancellable() as cancel:
            self._cancel = cancel
            try:
                for batch in in_batches(seq_of_parameters):
                    counts.append(self._run_batch(operation, batch, cancel))
            except Error as error:
                # The earlier batches are stored, so it would be wrong to send them all again.
                flavour = flavour_of(session.options)
                stores_each = self._connection.autocommit or not flavour.has_transactions
                if counts and stores_each and error.sqlstate == CONNECTION_LOST:
                    raise outcome_unknown(error) from None
                raise
        self._reset()
        self._rowcount = -1 if -1 in counts else sum(counts)
        return self

    def fetchone(self) -> Row | None:
        """Return the next row, or None if no rows remain."""
        row: Row
        # Python runs signal handlers after a call such as `next`, and a debugger can stop at a new
        # line. Either could lose a row that has been taken, so a one-line loop takes it.
        for row in self._result.ready if self._result else (): return row  # noqa: E701  # fmt: skip
        for row in self._open_rows().refill(): return row  # noqa: E701  # fmt: skip
        return None

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """Return the next `size` rows, or fewer at the end. The default size is `arraysize`."""
        return self._open_rows().rows(self._size(size))

    def fetchall(self) -> list[Row]:
        """Return a list of all the remaining rows."""
        return self._open_rows().rows(None)

    def fetchmany_arrow(self, size: int | None = None) -> pa.Table:
        """Return the next `size` rows as an Arrow table."""
        return self._open_result().table(self._size(size))

    def fetchall_arrow(self) -> pa.Table:
        """Return the remaining rows as an Arrow table."""
        return self._open_result().table(None)

    def fetch_pandas(self, *, dtypes: frames.Dtypes = "exact") -> pandas.DataFrame:
        """Return the remaining rows as a pandas DataFrame.

        Its `dtypes` are "exact", which changes no value, "numpy" for computing, or "arrow".
        """
        return self._open_result().table(None, frames.pandas_converter(dtypes))

    def fetch_polars(self) -> polars.DataFrame:
        """Return the remaining rows as a polars DataFrame."""
        return self._open_result().table(None, frames.to_polars)  # type: ignore[no-any-return]

    def iter_pandas(
        self, max_bytes: int | str = "128MB", *, dtypes: frames.Dtypes = "exact"
    ) -> Iterator[pandas.DataFrame]:
        """Yield the remaining rows as DataFrames, each under `max_bytes` in memory."""
        from .fetch.sized_frames import iter_frames

        try:
            budget = units.positive_size(max_bytes)
        except ValueError as error:
            raise ProgrammingError(f"bad value for max_bytes: {error}") from None
        return self._while_open(iter_frames(self._open_result(), budget, dtypes))

    def partitions(self) -> list[Partition]:
        """Keep the whole result, and return it in pieces that other processes can read."""
        self._open_result()
        assert self._execution is not None
        options = self._connection._open_session().partition_options()
        with on_task_cancel(self._execution.cancel):
            return [Partition(share, options) for share in self._execution.statement.shares()]

    def arrow_reader(self) -> pa.RecordBatchReader:
        """Return the remaining rows as a stream of Arrow batches.

        It reads ahead within `memory_limit`, and is valid until the cursor is closed or reused.
        """
        return self._stream(is_export=False)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream(is_export=True).__arrow_c_stream__(requested_schema)

    def scroll(self, value: int, mode: Literal["relative", "absolute"] = "relative") -> None:
        """Move the position by `value` rows, or with the mode "absolute" to that row.

        A row outside the result raises `IndexError`, and the position stays where it was.
        """
        result = self._open_result()
        if mode not in ("relative", "absolute"):
            raise ProgrammingError(f"the mode must be 'relative' or 'absolute', not {mode!r}")
        result.seek(operator.index(value) + (result.position if mode == "relative" else 0))
        self._streams.note_scroll()

    def cancel(self) -> None:
        """Cancel the statement, from any thread.

        A running `execute`, and any fetch from now on, raises `OperationalError`. A write that
        finishes before the cancel reaches it is reported as done.
        """
        self._check_open()
        self._cancel.set()
        if execution := self._execution:
            execution.cancel()

    def close(self) -> None:
        """Release the result, unless it is kept. Closing again does nothing."""
        self._closed = True
        if self._release:
            self._release()

    def setinputsizes(self, sizes: object) -> None:
        """Do nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Do nothing, as PEP 249 allows."""

    def _read_database(self, batch_size: int | None = None) -> Any:
        """Return the remaining rows for `polars.read_database`, which calls this by its name."""
        return read_database.read(self._open_result().table, batch_size)

    def _run_batch(self, sql: str, batch: list[Parameters], cancel: CancelToken) -> int:
        from .load.bulk_insert import insert_many

        cancel.check()
        connection = self._connection
        loaded = insert_many(connection._open_session(), sql, batch, connection.autocommit, cancel)
        if loaded is not None:
            return loaded
        self._run_query(sql, batch)
        return self.rowcount

    def _ran_as_load(self, sql: str, parameters: Parameters) -> bool:
        """Run an INSERT of very many rows of markers as a load, if the result is the same."""
        if not isinstance(parameters, (list, tuple, dict)) or len(parameters) < FEWEST_LOADED:
            return False
        from .load.bulk_insert import insert_value_list

        self._reset()
        session = self._connection._open_session()
        with session.cancellable() as cancel:
            self._cancel = cancel
            count = insert_value_list(session, sql, parameters, self._connection.autocommit, cancel)
        self._reset()
        self._rowcount = -1 if count is None else count
        return count is not None

    def _run_query(self, sql: str, parameter_sets: list[Parameters], keep: bool = False) -> None:
        query = Query(sql, parameter_sets, self._connection.autocommit, keep)
        kind = "execute" if len(parameter_sets) == 1 else "executemany"
        with advising(flavour_of(self._connection._session.options), sql, parameter_sets[0]):
            self._run(lambda backend: backend.statement(query), kind, sql)

    def _run(
        self, make_statement: Callable[[Backend], Statement], kind: str, sql: str = ""
    ) -> None:
        self._reset()
        session = self._connection._open_session()
        self._execution = execution = Execution(session, make_statement(session.backend))
        self._release = Cleanup(self, execution.close)
        with on_task_cancel(execution.cancel):
            execution.run(kind, sql)
        self._result = execution.result

    def _reset(self) -> None:
        self._check_open()
        if self._release:
            self._release()
        self._execution = self._release = self._result = None
        self._streams = ArrowStreams()
        self._rowcount = -1

    def _abandon(self) -> None:
        """Stop and release a statement whose caller has gone."""
        if self._execution and self._release:
            self._result = None
            try:
                self._execution.cancel()
            finally:
                self._release()

    def _stream(self, *, is_export: bool) -> pa.RecordBatchReader:
        result = self._open_result()
        batches = self._streams.open(result.batch, is_export=is_export)
        return pa.RecordBatchReader.from_batches(result.schema, self._while_open(batches))

    def _while_open(self, items: Iterator[T]) -> Iterator[T]:
        def step(_: None) -> T:
            self._check_open()  # this also keeps the cursor alive
            return next(items)

        # Not a generator, which after an error would look as if it had ended.
        return map(step, repeat(None))

    def _size(self, size: Any) -> int:
        if (count := operator.index(self.arraysize if size is None else size)) < 0:
            raise ProgrammingError(f"the number of rows to fetch cannot be negative: {count}")
        return count

    def _check_open(self) -> None:
        self._connection._open_session()
        if self._closed:
            raise InterfaceError("the cursor is closed")

    def _open_result(self) -> ResultSet:
        self._check_open()
        if self._result is None:
            raise ProgrammingError("nothing to fetch: the cursor holds no result set")
        return self._result

    def _open_rows(self, owner: object = None) -> ResultSet:
        """Return the result, ready to make rows. The row factory is given `owner`, or `self`."""
        result = self._open_result()
        if result.maker is None:
            if not callable(maker := self._row_factory(owner or self)):
                raise ProgrammingError(
                    "a row factory must return the function that makes each row, "
                    f"not {type(maker).__name__}"
                )
            result.maker = maker
        return result


def checked_factory(factory: RowFactory[Row]) -> RowFactory[Row]:
    """Return a row factory, or raise if it cannot be one."""
    if not callable(factory):
        raise ProgrammingError(
            f"row_factory must be a function such as rows.dict_row, not {type(factory).__name__}"
        )
    return factory
