"""Reading a DataFrame's result, as batches or as chunks that Spark's tasks have stored."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, Row
from pyspark.sql.pandas.types import from_arrow_schema

from ....chunks.manifest import StoredChunk
from ..protocol import ChunkTarget, Piece
from . import columns, tasks
from .clusters import SparkConnection

_REPORT = from_arrow_schema(tasks.REPORT)


def schema_of(frame: DataFrame) -> pa.Schema:
    """Return the Arrow schema of a frame's result."""
    for each in frame.schema:
        columns.require_shallow(each.name, each.dataType)
    zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")
    return pa.schema(columns.field(each.name, each.dataType, zone) for each in frame.schema)


def pieces_of(
    connection: SparkConnection, frame: DataFrame, schema: pa.Schema, target: ChunkTarget | None
) -> Iterator[Piece]:
    """Run a frame, and yield its result in order. With no `target`, yield only batches."""
    if _is_listing(frame):
        values = list(zip(*frame.collect(), strict=True)) or [()] * len(schema)
        yield pa.record_batch(list(map(pa.array, values, schema.types)), schema=schema)
        return
    if target is None:  # every row comes through the driver, so it takes a partition at a time
        report = _exportable(frame).mapInArrow(tasks.returner(schema), _REPORT).toLocalIterator()
    else:
        report = connection.rows(
            _exportable(frame).mapInArrow(tasks.writer(schema, target), _REPORT)
        )
    for row in report:
        yield from _read(row)


def _is_listing(frame: DataFrame) -> bool:
    """Return whether Spark's driver has the rows already, as it does for SHOW and DESCRIBE."""
    plain = all(kind in ("string", "boolean") for _, kind in frame.dtypes)
    return plain and bool(frame.isLocal())


def _exportable(frame: DataFrame) -> DataFrame:
    # `mapInArrow` finds columns by name, and two may have the same.
    names = [f"c{index}" for index in range(len(frame.schema))]
    values = list(map(columns.exportable, names, (each.dataType for each in frame.schema)))
    renamed = frame.toDF(*names)
    return renamed if values == names else renamed.selectExpr(*values).toDF(*names)


def _read(row: Row) -> Iterator[Piece]:
    *chunk, batches = row
    if batches is None:
        yield StoredChunk(*chunk)
    else:
        yield from pa.ipc.open_stream(batches)
