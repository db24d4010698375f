"""A DuckDB relation as a stream of Arrow batches of a few megabytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from ....arrow.cutting import cut
from ....errors import DataError
from . import columns

_BATCH_BYTES = 4 * 2**20
_WORTH_JOINING = 2**20  # bytes; a batch of this size or more is left as it is
_MOST_ROWS = 65_536
# DuckDB takes the batch size in rows, before any row is seen, and a string may have any length.
_ROWS_OF_UNKNOWN_WIDTH = 2048
_ROWS_WITH_BLOBS = 256


class RelationReader:
    """A reader of a DuckDB relation's rows, as Arrow batches.

    Creating it starts the query, which occupies the connection until the reader is closed.
    """

    def __init__(self, relation: duckdb.DuckDBPyRelation, names: Sequence[str]) -> None:
        # DuckDB runs a query that writes at once, and holds its rows.
        self.has_run = relation.type == "MATERIALIZED_RELATION"
        self.has_ended = False
        types = relation.types
        for name, kind in zip(names, types, strict=True):
            columns.require_shallow(name, kind)
        relation, self._tested = _exact(relation, types)
        self._reader = relation.to_arrow_reader(_batch_rows(types))
        try:
            exported = self._reader.schema.types
            self.schema = pa.schema(map(columns.field, names, exported, types))
        except BaseException:
            self._reader.close()
            raise
        self._batches = map(self._typed, _resized(self._reader))

    def read(self) -> pa.RecordBatch | None:
        batch = next(self._batches, None)
        self.has_ended = batch is None
        return batch

    def close(self) -> None:
        self._reader.close()

    def _typed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        count = len(self.schema)
        for test, column in enumerate(self._tested, count):
            if batch.column(test).true_count:
                raise DataError(
                    f"column {self.schema[column].name!r} holds an INTERVAL of more than 2,562,047 "
                    "hours, which Arrow cannot hold; cast it to VARCHAR",
                    sqlstate="22015",
                )
        if self._tested:
            batch = batch.select(range(count))
        return pa.record_batch(_Relabelled(batch, self.schema))


class _Relabelled:
    """A view of a batch under another schema of the same layout, which copies no data."""

    def __init__(self, batch: pa.RecordBatch, schema: pa.Schema) -> None:
        self._batch, self._schema = batch, schema

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._schema.__arrow_c_schema__(), self._batch.__arrow_c_array__()[1]


def _exact(
    relation: duckdb.DuckDBPyRelation, types: Sequence[DuckDBPyType]
) -> tuple[duckdb.DuckDBPyRelation, list[int]]:
    """Cast the columns that need it, and append a test for each column that may overflow."""
    casts = [columns.exportable(kind) for kind in types]
    tests = {i: sql for i, t in enumerate(types) if (sql := columns.overflow_test(f"#{i + 1}", t))}
    if not tests and not any(casts):
        return relation, []
    values = [f"CAST(#{i} AS {cast})" if cast else f"#{i}" for i, cast in enumerate(casts, 1)]
    selected = (f"{sql} AS c{i}" for i, sql in enumerate([*values, *tests.values()]))
    return relation.project(", ".join(selected)), list(tests)


def _batch_rows(types: Sequence[DuckDBPyType]) -> int:
    widths = [columns.width(kind) for kind in types]
    rows = _BATCH_BYTES // sum(width or 8 for width in widths)
    if any(kind.id == "blob" for kind in types):
        rows = min(rows, _ROWS_WITH_BLOBS)
    return max(1, min(rows, _ROWS_OF_UNKNOWN_WIDTH if None in widths else _MOST_ROWS))


def _resized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join small batches and cut large ones, so that each has a few megabytes.

    Joining costs a copy. It saves more than that, as every later step has a cost for each batch,
    and it lets zstd find more repeats. No more is held back than has been yielded already, so the
    first rows come at once.
    """
    held: list[pa.RecordBatch] = []
    held_size = total = 0
    for batch in filter(len, batches):
        size = batch.get_total_buffer_size()
        total += size
        if size < _WORTH_JOINING and len(batch) < _MOST_ROWS:
            held.append(batch)
            held_size += size
            if held_size >= min(_BATCH_BYTES, total // 2):
                yield _joined(held)
                held_size = 0
            continue
        if held:
            yield _joined(held)
            held_size = 0
        if size < 2 * _BATCH_BYTES:
            yield batch
        else:
            yield from (piece for piece, _ in cut(batch, _BATCH_BYTES))
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the batches as one. The list is emptied, so that DuckDB can use their memory again."""
    whole = batches.pop()
    if batches:
        (whole,) = pa.Table.from_batches([*batches, whole]).combine_chunks().to_batches()
        batches.clear()
    return whole
