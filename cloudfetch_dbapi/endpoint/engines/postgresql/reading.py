"""Reading a query's rows from one connection, a few megabytes at a time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from psycopg import pq
from psycopg.pq.abc import PGresult

from ...._util.cancel import CancelToken
from ....errors import LIMIT_EXCEEDED, Error, InternalError, OperationalError
from . import libpq
from .batches import Decoded, Unreadable
from .columns import Column, decodable
from .decoding.plan import Problem, Undecodable
from .decoding.python import PythonDecoder
from .failures import server_error
from .source import Connection

try:
    from .decoding import compiled
except ImportError:
    compiled = None  # type: ignore[assignment]

_BATCH_BYTES = 4 * 2**20
_PYTHON_BATCH_BYTES = 2**20  # as Python objects, the values take many times as much
_PARAMETERS_A_QUERY = 5000
_CANNOT_HOLD = {
    Problem.INFINITE: "an infinite date, timestamp or interval, which Arrow cannot hold",
    Problem.NOT_FINITE: "NaN, which Arrow's decimals lack (a NUMERIC with no precision has it)",
    Problem.OUT_OF_RANGE: "a value beyond the range of its Arrow type",
}


class RowReader:
    """A reader of the rows of queries that have these columns, one query after another."""

    def __init__(self, connection: Connection, columns: Sequence[Column]) -> None:
        self.has_ended = False
        self._connection, self._columns = connection, columns
        self._types = [column.received_as for column in columns]
        plans = [column.plan for column in columns]
        self._decoder = compiled.CompiledDecoder(plans) if compiled else PythonDecoder(plans)

    def start(self, sql: str, values: libpq.Bound) -> RowReader:
        """Start a query, which occupies the connection until it has ended or is stopped."""
        self.has_ended = False
        libpq.start_query(self._connection, decodable(sql, self._columns), values)
        return self

    def read(self) -> Decoded:
        """Return the next rows. The last call, which sets `has_ended`, may return none."""
        try:
            if compiled and (functions := compiled.libpq_functions()):
                self._receive_in_c(functions)
            else:
                self._receive_in_python()
        except Undecodable as error:
            raise _explained(self._columns[error.column], error.problem) from None
        return self._decoder.take()

    def stop(self) -> None:
        """Cancel the query, unless it has ended. That aborts the transaction or its savepoint."""
        if self._connection.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            with libpq.interrupter_of(self._connection).interruptible(now := CancelToken()):
                now.set()
                self._end()

    def _receive_in_c(self, functions: bytes) -> None:
        assert isinstance(self._decoder, compiled.CompiledDecoder)
        pgconn = self._connection.pgconn
        if end := self._decoder.receive(functions, pgconn, self._types, _BATCH_BYTES):
            self._end()
            succeeded, message, sqlstate = end
            if not succeeded:
                raise server_error(message, sqlstate)

    def _receive_in_python(self) -> None:
        size, indexes = 0, range(len(self._types))
        while size < _PYTHON_BATCH_BYTES:
            result = libpq.next_result(self._connection.pgconn)
            assert result is not None
            if not result.ntuples:
                self._end()
                libpq.check(result)
                return
            if list(map(result.ftype, range(result.nfields))) != self._types:
                raise Undecodable(0, Problem.DAMAGED)
            for number in range(result.ntuples):
                row = [result.get_value(number, index) for index in indexes]
                self._decoder.append(row)
                size += 4 * len(row) + sum(map(len, filter(None, row)))

    def _end(self) -> None:
        libpq.discard_results(self._connection.pgconn)
        self.has_ended = True


def decode_text(
    connection: Connection, result: PGresult, columns: Sequence[Column]
) -> list[Decoded]:
    """Decode a result that came as text, by having the server send its values again in binary.

    This is for statements that cannot be a subquery, such as SHOW, CALL and INSERT ... RETURNING.
    """
    width, reader, decoded = len(columns), RowReader(connection, columns), []
    step = max(1, _PARAMETERS_A_QUERY // width)
    for start in range(0, result.ntuples, step):
        rows = range(start, min(start + step, result.ntuples))
        data = [result.get_value(row, index) for row in rows for index in range(width)]
        markers = (f"${number}" for number in range(1, len(data) + 1))
        sql = "VALUES " + ",".join(f"({','.join(islice(markers, width))})" for _ in rows)
        types = [_sent_as(column) for column in columns] * len(rows)
        reader.start(sql, libpq.Bound(data, types, None))
        try:
            while not reader.has_ended:
                decoded.append(reader.read())
        finally:
            libpq.discard_results(connection.pgconn)
    return decoded or [PythonDecoder([column.plan for column in columns]).take()]


def _sent_as(column: Column) -> int:
    """Return the type to give a column's text. Some, such as `record`, cannot be read back."""
    item = column.type.item
    return column.type.oid if item and item.delimiter != "," else column.received_as


def _explained(column: Column, problem: Problem) -> Error:
    if problem in _CANNOT_HOLD:
        return Unreadable.in_column(column.name, _CANNOT_HOLD[problem])
    if problem is Problem.TOO_LARGE:
        message = f"column {column.name!r} holds a value of more than 2 GB"
        return OperationalError(message, sqlstate=LIMIT_EXCEEDED)
    message = f"PostgreSQL sent column {column.name!r} in another form than it had described"
    return InternalError(message, sqlstate="XX001")
