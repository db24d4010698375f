"""A query's rows sorted by date, and split into one partition for each day, month or year.

One sorted query serves any number of partitions. It scans the table once, sees one snapshot of it,
and needs only one file open at a time.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta, timezone
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.sql_types import sql_type
from ...cursor import Cursor
from ...errors import DataError, InternalError, ProgrammingError
from ...sql import Flavour
from ..formats import Batches
from ..named_query import NamedQuery
from .periods import Grain, Span
from .settings import Partitioning
from .state import UNDATED

_EPOCH = date(1970, 1, 1)

Partitions = Iterator[tuple[str, Batches]]


class Fingerprint(NamedTuple):
    """A summary of one partition's rows in the source, which differs after they have changed."""

    rows: int
    digest: str | None  # None if the rows may yet change without changing it


class DatedRows:
    """Selects the rows of a query by its partition column, and splits them by period."""

    def __init__(
        self, cursor: Cursor, query: NamedQuery, by: Partitioning, flavour: Flavour
    ) -> None:
        self._cursor, self._from, self._grain = cursor, query.subquery(flavour), by.grain
        self.schema = cursor.execute(f"SELECT * FROM {self._from} LIMIT 0").arrow_reader().schema
        self._index = _find_column(self.schema, by.column, "to partition by")
        self._field = self.schema.field(self._index)
        self._flavour, self._column = flavour, flavour.quote(self._field.name)
        _check_is_date(self._field)

    def oldest(self) -> str | None:
        """Return the label of the oldest row's partition, or None if no row has a date."""
        self._cursor.execute(f"SELECT min({self._column}) FROM {self._from}")
        [(label, _)] = self._runs(self._cursor.fetchall_arrow().column(0).combine_chunks())
        return None if label == UNDATED else label

    def fingerprints(
        self, column: str, span: Span, undated: bool, today: date
    ) -> dict[str, Fingerprint]:
        """Return the fingerprint of each partition's values in `column`, under its label.

        The server counts and hashes each day's values. Comparing them with the time of the last
        run instead would miss late commits, deletes, and the partition that a row has left.
        """
        field = self.schema.field(_find_column(self.schema, column, "for --changed-since"))
        name, day = self._flavour.quote(field.name), self._day()
        # A date stays the same if its row changes again on that day, in any time zone.
        is_recent = f"{name} >= DATE '{today - timedelta(1)}'"
        recent = f"count(CASE WHEN {is_recent} THEN 1 END)" if pa.types.is_date(field.type) else "0"
        test, bounds = self._filter([span], undated)
        sql = (
            f"SELECT {day} AS d, count(*) AS n, count({name}) AS known, "
            f"{self._flavour.column_digest.format(name)} AS digest, {recent} AS recent "
            f"FROM {self._from} WHERE {test} GROUP BY {day}"
        )
        days = self._cursor.execute(sql, bounds).fetchall_arrow().sort_by("d")
        found = {}
        for label, pieces in groupby(self._pieces(days.to_batches(), 0), itemgetter(0)):
            rows = [row for _, piece in pieces for row in piece.to_pylist()]
            text = " ".join(f"{row['d']} {row['n']} {row['known']} {row['digest']}" for row in rows)
            digest = hashlib.sha256(f"{field.name} {text}".encode()).hexdigest()[:32]
            is_settled = not any(row["recent"] for row in rows)
            found[label] = Fingerprint(
                sum(row["n"] for row in rows), digest if is_settled else None
            )
        return found

    def select(self, spans: Sequence[Span], undated: bool) -> pa.RecordBatchReader:
        """Select the rows in any of the spans, and with `undated` those with NULL."""
        test, bounds = self._filter(spans, undated)
        sql = f"SELECT * FROM {self._from} WHERE {test} ORDER BY {self._column} ASC NULLS LAST"
        reader = self._cursor.execute(sql, bounds).arrow_reader()
        if reader.schema.names != self.schema.names:
            raise ProgrammingError("the columns changed while the extract ran")
        return reader

    def partitions(self, batches: Batches) -> Partitions:
        """Split the batches from `select`, and yield each partition's label and batches."""
        for label, pieces in groupby(self._pieces(batches, self._index), itemgetter(0)):
            yield label, (piece for _, piece in pieces)

    def _filter(self, spans: Sequence[Span], undated: bool) -> tuple[str, list[date]]:
        """Return a condition for WHERE, and its parameters."""
        tests: list[str] = []
        parameters: list[date] = []
        for start, stop in spans:
            bounds = {sign: self._bound(day) for sign, day in [(">=", start), ("<", stop)] if day}
            if undated and not bounds:
                return "true", []
            test = " AND ".join(f"{self._column} {sign} ?" for sign in bounds)
            tests.append(test or f"{self._column} IS NOT NULL")
            parameters += bounds.values()
        return " OR ".join(tests + [f"{self._column} IS NULL"] * undated), parameters

    def _day(self) -> str:
        """Return the SQL for the date of a row, which is in UTC if the column has a time zone."""
        if getattr(self._field.type, "tz", None):
            return self._flavour.utc_date.format(self._column)
        day = f"CAST({self._column} AS DATE)"
        if self._field.type != pa.timestamp("ns"):
            return day
        # DuckDB first rounds to microseconds, which takes 23:59:59.9999999 to the next day.
        day_before = f"CAST({day} - INTERVAL '1' DAY AS DATE)"
        return f"CASE WHEN {self._column} < {day} THEN {day_before} ELSE {day} END"

    def _bound(self, day: date) -> date:
        kind = self._field.type
        if not pa.types.is_timestamp(kind):
            return day
        return datetime.combine(day, time(), timezone.utc if kind.tz else None)

    def _pieces(self, batches: Batches, index: int) -> Iterator[tuple[str, pa.RecordBatch]]:
        previous = ""
        for batch in filter(len, batches):
            start = 0
            for label, end in self._runs(batch.column(index)):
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


def _find_column(schema: pa.Schema, name: str, purpose: str) -> int:
    names: list[str] = schema.names
    if name not in names:
        names = [each.lower() for each in names]
    try:
        return names.index(name if name in names else name.lower())
    except ValueError:
        listed = ", ".join(schema.names)
        raise ProgrammingError(f"no column {name!r} {purpose}; there are {listed}") from None


def _check_is_date(field: pa.Field) -> None:
    if not (pa.types.is_date(field.type) or pa.types.is_timestamp(field.type)):
        raise ProgrammingError(
            f"column {field.name!r} is {sql_type(field) or field.type}, and partitions need a date "
            "or a timestamp: cast it in a --query"
        )
