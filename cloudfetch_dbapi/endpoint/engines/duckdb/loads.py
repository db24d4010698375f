"""Bulk loads into DuckDB, each of which reads one stream of the uploaded chunks."""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import duckdb
import pyarrow as pa

from ....arrow.sql_types import sql_type
from ....contract.query import LoadTarget
from ....errors import OperationalError
from ....sql import DUCKDB
from ....sql.merges import bad_key_error, bad_key_query, merge_statement
from ..protocol import Done, StagedChunks
from . import columns
from .results import RelationReader
from .row_order import in_table_order
from .table_rules import place_of, rules_of

_ROW_GROUP = 122_880
_MOST_GATHERED = 64_000_000


def run(connection: duckdb.DuckDBPyConnection, target: LoadTarget, staged: StagedChunks) -> Done:
    """Write a load's staged chunks to its table, in the open transaction."""
    source, names = f"staged_{uuid.uuid4().hex}", staged.schema.names
    values = (_value(connection, f"#{i}", field) for i, field in enumerate(staged.schema, 1))
    rows = f"SELECT {', '.join(values)} FROM {source}"
    with closing(_Feed(staged)) as feed:
        connection.register(source, pa.RecordBatchReader.from_batches(staged.schema, feed))
        try:
            with _new_columns(connection, target, names, rows):
                write = _merge if target.mode == "merge" else _write
                return Done(write(connection, target, names, rows))
        except duckdb.Error as error:
            raise feed.failure or error from None
        finally:
            with suppress(duckdb.Error):  # in an aborted transaction, the rollback does it
                connection.unregister(source)


def _write(
    connection: duckdb.DuckDBPyConnection, target: LoadTarget, names: Sequence[str], rows: str
) -> int:
    table = f"{DUCKDB.quote(*target.table)} ({', '.join(map(DUCKDB.quote, names))})"
    head = {
        "append": f"INSERT INTO {table}",
        "create": f"CREATE TABLE {table} AS",
        "replace": f"CREATE OR REPLACE TABLE {table} AS",
    }[target.mode]
    return connection.execute(f"{head} {rows}").rowcount


def _merge(
    connection: duckdb.DuckDBPyConnection, target: LoadTarget, names: Sequence[str], rows: str
) -> int:
    """Merge by way of a temporary table, where the keys have the target's types and collations."""
    _exclude_other_merges(connection, target)
    table, scratch = DUCKDB.quote(*target.table), f"merged_{uuid.uuid4().hex}"
    selected = ", ".join(map(DUCKDB.quote, names))
    connection.execute(f"CREATE TEMP TABLE {scratch} AS SELECT {selected} FROM {table} LIMIT 0")
    try:
        count = connection.execute(f"INSERT INTO {scratch} {rows}").rowcount
        if found := connection.execute(bad_key_query(DUCKDB, scratch, target.key)).fetchall():
            raise bad_key_error(target.key, found[0])
        source = in_table_order(scratch, table, target.key)
        connection.execute(merge_statement(DUCKDB, table, source, names, target.key))
        return count
    finally:
        with suppress(duckdb.TransactionException):  # it is aborted, so the rollback does it
            connection.execute(f"DROP TABLE {scratch}")


def _exclude_other_merges(connection: duckdb.DuckDBPyConnection, target: LoadTarget) -> None:
    """Fail if this transaction cannot see another's merge, as both could then insert one key.

    DuckDB has no locks to take. But two transactions that overlap cannot both create one name.
    """
    place = place_of(connection, target.table)
    if place is None or place.database == "temp":
        return
    rules, key = rules_of(connection, place), set(map(str.lower, target.key))
    if rules and any(unique <= key for unique in rules.unique_keys):
        return  # the constraint stops just the merges that do clash
    name = DUCKDB.quote(place.database, place.schema, f"cloudfetch_merge_{target.table[-1]}")
    try:
        connection.execute(f"CREATE SEQUENCE {name}; DROP SEQUENCE {name}")
    except duckdb.TransactionException as error:
        if "write-write conflict" not in str(error):
            raise
        raise OperationalError(
            "another transaction is merging into this table, or has since this one began; try "
            "again, or give the key a unique constraint so that merges can run at once",
            sqlstate="40001",
        ) from None


@contextmanager
def _new_columns(
    connection: duckdb.DuckDBPyConnection, target: LoadTarget, names: Sequence[str], rows: str
) -> Iterator[None]:
    """Add the columns that the table lacks, if the load asks. They stay only if the block ends."""
    table, added = DUCKDB.quote(*target.table), []
    if target.add_columns:
        known = {name.lower() for name in connection.sql(f"FROM {table}").columns}
        described = zip(names, connection.execute(f"DESCRIBE {rows}").fetchall(), strict=True)
        added = [(name, row[1]) for name, row in described if name.lower() not in known]
    try:
        for name, kind in added:
            connection.execute(f"ALTER TABLE {table} ADD COLUMN {DUCKDB.quote(name)} {kind}")
        yield
    except BaseException:
        if added:  # DuckDB has no savepoints, so the transaction must not be committed
            with suppress(duckdb.Error):
                connection.execute("SELECT error('a load has failed')").fetchall()
        raise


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
    """Join batches into row groups. DuckDB would store batches of any other size twice."""
    group: list[pa.RecordBatch] = []
    rows = size = 0
    with closing(staged.read()) as batches:
        for batch in batches:
            while rows + len(batch) >= _ROW_GROUP and size + batch.nbytes <= _MOST_GATHERED:
                last, batch = batch[: _ROW_GROUP - rows], batch[_ROW_GROUP - rows :]
                yield from pa.Table.from_batches([*group, last]).combine_chunks().to_batches()
                group, rows, size = [], 0, 0
            group.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if size > _MOST_GATHERED:
                yield from group
                group, rows, size = [], 0, 0
    yield from group


def _value(connection: duckdb.DuckDBPyConnection, column: str, field: pa.Field) -> str:
    """Give a column of one of our results its SQL type again, such as UUID for a string."""
    if not (text := sql_type(field)):
        return column
    try:
        kind = connection.sqltype(re.sub(r"^JSONB\b", "JSON", text))  # from PostgreSQL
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
