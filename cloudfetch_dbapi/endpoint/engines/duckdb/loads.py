"""Bulk loads into DuckDB, each as one statement that reads a stream of the uploaded chunks."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import duckdb
import pyarrow as pa

from ....arrow.sql_types import sql_type
from ....contract.query import LoadTarget
from ....sql import DUCKDB
from ..protocol import Done, StagedChunks
from . import columns
from .results import RelationReader

_ROW_GROUP = 122_880
_MOST_GATHERED = 64_000_000


def run(connection: duckdb.DuckDBPyConnection, target: LoadTarget, staged: StagedChunks) -> Done:
    """Write a load's staged chunks to its table, and report the number of rows."""
    source = f"staged_{uuid.uuid4().hex}"
    sql = _statement(connection, target, staged.schema, source)
    with closing(_Feed(staged)) as feed:
        connection.register(source, pa.RecordBatchReader.from_batches(staged.schema, feed))
        try:
            return Done(connection.execute(sql).rowcount)
        except duckdb.Error as error:
            raise feed.failure or error from None
        finally:
            with suppress(duckdb.Error):  # in an aborted transaction, the rollback does it
                connection.unregister(source)


class _Feed:
    """The stream of a load's batches, which remembers the error that ended it.

    DuckDB reads the stream on its own threads, and would pass that error on only as text.
    """

    def __init__(self, staged: StagedChunks) -> None:
        self.failure: Exception | None = None
        self._batches = _in_row_groups(staged)
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self

    def __next__(self) -> pa.RecordBatch:
        with self._lock:
            try:
                return next(self._batches)
            except StopIteration:
                raise
            except Exception as error:
                self.failure = error
                raise

    def close(self) -> None:
        with self._lock:
            self._batches.close()


def _in_row_groups(staged: StagedChunks) -> Generator[pa.RecordBatch, None, None]:
    """Join batches into row groups. To keep their order, DuckDB would store smaller ones twice."""
    group: list[pa.RecordBatch] = []
    rows = size = 0
    with closing(staged.read()) as batches:
        for batch in batches:
            group.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if size > _MOST_GATHERED:
                yield from group
            elif rows >= _ROW_GROUP:
                yield from pa.Table.from_batches(group).combine_chunks().to_batches()
            else:
                continue
            group, rows, size = [], 0, 0
    yield from group


def _statement(
    connection: duckdb.DuckDBPyConnection, target: LoadTarget, schema: pa.Schema, source: str
) -> str:
    table = DUCKDB.quote(*target.table)
    names = ", ".join(map(DUCKDB.quote, schema.names))
    values = ", ".join(_value(connection, f"#{i}", field) for i, field in enumerate(schema, 1))
    head = {
        "append": f"INSERT INTO {table} ({names})",
        "create": f"CREATE TABLE {table} ({names}) AS",
        "replace": f"CREATE OR REPLACE TABLE {table} ({names}) AS",
    }[target.mode]
    return f"{head} SELECT {values} FROM {source}"


def _value(connection: duckdb.DuckDBPyConnection, column: str, field: pa.Field) -> str:
    """Give a column of one of our results its SQL type again, such as UUID for a string."""
    if not (text := sql_type(field)):
        return column
    try:
        kind = connection.sqltype(text)
        with closing(
            RelationReader(connection.sql(f"SELECT NULL::{kind}"), [field.name])
        ) as exported:
            if exported.schema[0].type != field.type:  # the column has been converted since
                return column
    except duckdb.InterruptException:
        raise
    except duckdb.Error:  # another engine's type
        return column
    if as_text := columns.exportable(kind):
        column = f"CAST({column} AS {as_text})"
    return f"CAST({column} AS {kind})"
