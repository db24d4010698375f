"""A query's rows sorted by date, and split into one partition for each day, month or year.

One sorted query serves any number of partitions. It scans the table once, sees one snapshot of it,
and needs only one file open at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.sql_types import sql_type
from ...cursor import Cursor
from ...errors import DataError, InternalError, ProgrammingError
from ...sql import Flavour
from ..formats import Batches
from .periods import Grain
from .settings import NamedQuery, Partitioning
from .state import UNDATED

_EPOCH = date(1970, 1, 1)


class DatedRows:
    """Selects the rows of a query by its partition column, and splits them by period."""

    def __init__(
        self, cursor: Cursor, query: NamedQuery, by: Partitioning, flavour: Flavour
    ) -> None:
        self._cursor, self._from, self._grain = cursor, query.subquery(flavour), by.grain
        self.schema = cursor.execute(f"SELECT * FROM {self._from} LIMIT 0").arrow_reader().schema
        self._index = _find_column(self.schema, by.column)
        self._field = self.schema.field(self._index)
        self._column = flavour.quote(self._field.name)

    def oldest(self) -> str | None:
        """Return the label of the oldest row's partition, or None if no row has a date."""
        self._cursor.execute(f"SELECT min({self._column}) FROM {self._from}")
        [(label, _)] = self._runs(self._cursor.fetchall_arrow().column(0).combine_chunks())
        return None if label == UNDATED else label

    def select(self, start: date | None, stop: date | None, undated: bool) -> pa.RecordBatchReader:
        """Select the rows from `start` to before `stop`, and with `undated` those with NULL."""
        bounds = {sign: self._bound(day) for sign, day in [(">=", start), ("<", stop)] if day}
        test = " AND ".join(f"{self._column} {sign} ?" for sign in bounds) or "true"
        if undated and bounds:
            test += f" OR {self._column} IS NULL"
        elif not undated:
            test += f" AND {self._column} IS NOT NULL"
        sql = f"SELECT * FROM {self._from} WHERE {test} ORDER BY {self._column} ASC NULLS LAST"
        reader = self._cursor.execute(sql, list(bounds.values())).arrow_reader()
        if reader.schema.names != self.schema.names:
            raise ProgrammingError("the columns changed while the extract ran")
        return reader

    def partitions(self, batches: Batches) -> Iterator[tuple[str, Batches]]:
        """Split the batches from `select`, and yield each partition's label and batches."""
        for label, pieces in groupby(self._pieces(batches), itemgetter(0)):
            yield label, (piece for _, piece in pieces)

    def _bound(self, day: date) -> date:
        kind = self._field.type
        if not pa.types.is_timestamp(kind):
            return day
        return datetime.combine(day, time(), timezone.utc if kind.tz else None)

    def _pieces(self, batches: Batches) -> Iterator[tuple[str, pa.RecordBatch]]:
        previous = ""
        for batch in filter(len, batches):
            start = 0
            for label, end in self._runs(batch.column(self._index)):
                if label < previous:  # labels sort as text, with "null" last
                    raise InternalError(f"the server did not sort the rows by {self._column}")
                yield label, batch.slice(start, end - start)
                previous, start = label, end

    def _runs(self, values: pa.Array) -> Iterator[tuple[str, int]]:
        """Return the label and the end position of each run of rows in the same period."""
        if pa.types.is_timestamp(values.type):
            values = values.view(pa.timestamp(values.type.unit))  # in UTC, if it has a zone
        days = values.cast(pa.date32())
        for extreme in pc.min_max(days.view(pa.int32())).values():
            self._label(extreme.as_py())  # Arrow would wrap a far year round
        if self._grain is not Grain.DAY:
            days = pc.floor_temporal(days, unit=self._grain.value)
        runs = pc.run_end_encode(days.view(pa.int32()))
        labels = map(self._label, runs.values.to_pylist())
        return zip(labels, runs.run_ends.to_pylist(), strict=True)

    def _label(self, day: int | None) -> str:
        try:
            return UNDATED if day is None else self._grain.label(_EPOCH + timedelta(day))
        except OverflowError:
            raise DataError(
                f"column {self._field.name!r} holds a year outside 1 to 9999, which has no "
                "partition: leave it out with --since and --until"
            ) from None


def _find_column(schema: pa.Schema, name: str) -> int:
    names = schema.names if name in schema.names else [each.lower() for each in schema.names]
    try:
        index: int = names.index(name if name in names else name.lower())
    except ValueError:
        listed = ", ".join(schema.names)
        raise ProgrammingError(f"no column {name!r} to partition by; there are {listed}") from None
    field = schema.field(index)
    if not (pa.types.is_date(field.type) or pa.types.is_timestamp(field.type)):
        raise ProgrammingError(
            f"column {name!r} is {sql_type(field) or field.type}, and partitions need a date or a "
            "timestamp: cast it in a --query"
        )
    return index
