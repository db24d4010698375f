"""The refresh of one table or query: which of its files are written, kept and removed."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import date, datetime, timezone

import pyarrow as pa

from ..._util.cancel import CancelToken
from ...arrow.sql_types import sql_type
from ...cursor import Cursor
from ...errors import InterfaceError, ProgrammingError
from ..formats import Batches
from .dated_rows import DatedRows
from .folder import ExtractOutput
from .periods import first_day
from .settings import ExtractSettings, NamedQuery, Partitioning
from .state import UNDATED, WHOLE, UnfinishedRun


@dataclass
class JobStats:
    """The counts of what a refresh has done so far. Another thread may read them."""

    rows: int = 0
    written: int = 0
    removed: int = 0
    kept: int = 0  # partitions that are kept although they are older than the query's oldest row
    changed: list[str] = field(default_factory=list)  # modified by someone, so not removed
    resumed: str | None = None  # the start time of the interrupted run that this one resumes


@dataclass
class Refresh:
    """One run that brings the files of a table or query up to date."""

    query: NamedQuery
    settings: ExtractSettings
    output: ExtractOutput
    stats: JobStats
    cancel: CancelToken

    def run(self, cursor: Cursor) -> None:
        """Query the rows and write the files, resuming an interrupted run if there is one."""
        if by := self.settings.partitioning:
            self._partitioned(DatedRows(cursor, self.query, by, self.settings.flavour), by)
        else:
            self._whole(cursor)

    def _whole(self, cursor: Cursor) -> None:
        if self._begin([]) and self.output.is_intact(WHOLE):
            return
        self.stats.resumed = None
        if cursor.execute(self.query.sql).description is None:
            raise ProgrammingError("the statement is not a query")
        reader = cursor.arrow_reader()
        self.output.state.columns = _columns(reader.schema)
        self._write(WHOLE, reader.schema, self._counted(reader))

    def _partitioned(self, rows: DatedRows, by: Partitioning) -> None:
        state, columns = self.output.state, _columns(rows.schema)
        if not state.files:
            state.columns = columns
        if state.columns != columns and (by.since or by.until or by.newest):
            raise InterfaceError(
                f"the columns are no longer those of the files in {self.output.location}: "
                "refresh them all, with no --since, --until or --newest"
            )
        kept_from = by.kept_from(self.settings.today)
        starts = [self._start(by, self._begin(columns)), kept_from]
        self._copy(rows, by, max(filter(None, starts), default=None))
        state.columns = columns
        if kept_from:
            self._remove([label for label in self.output.periods if first_day(label) < kept_from])

    def _begin(self, columns: list[list[str]]) -> str | None:
        """Start or resume a run. When resuming, return the last label that was written.

        A run is resumed only if its SQL, database, limits and columns were the same as now.
        """
        settings, by = self.settings, self.settings.partitioning
        limits = by and (by.since, by.until, by.newest, by.retention)
        asked = repr((self.query.sql, settings.origin, settings.spreadsheet, limits, columns))
        self._request = hashlib.sha256(asked.encode()).hexdigest()
        self._began = datetime.now(timezone.utc).isoformat(timespec="seconds")
        run = self.output.state.unfinished
        if run and run.request == self._request and not settings.restart:
            self._began = self.stats.resumed = run.began
            return run.last
        self.output.state.unfinished = None
        return None

    def _start(self, by: Partitioning, last: str | None) -> date | None:
        """Return the first day to refresh, or None for all. `last` is from `_begin`."""
        start = by.since and by.grain.first_day(by.since)
        if last:
            start = first_day(last)
            if self.output.is_intact(last):
                start = by.grain.following(start) or start
        if not by.newest:
            return start
        # A stray date in the future must not pass for the newest partition.
        held = [day for day in map(first_day, self.output.periods) if day <= self.settings.today]
        if len(held) < by.newest:
            return None
        return min(held[-by.newest], start or date.max)

    def _copy(self, rows: DatedRows, by: Partitioning, start: date | None) -> None:
        """Write the partitions from `start` on, and remove those that have lost all their rows."""
        stop, undated = by.until and by.grain.following(by.until), not (by.since or by.until)
        days = {label: first_day(label) for label in self.output.periods}
        due = [
            label
            for label, day in days.items()
            if (not start or day >= start) and (not stop or day < stop)
        ]
        if due and not by.since:
            # Partitions older than the oldest row are history that the database has purged. They
            # are kept, and only --retain or --since removes them.
            oldest = rows.oldest()
            self.stats.kept = bisect_left(due, oldest) if oldest else len(due)
            del due[: self.stats.kept]
        due += [UNDATED] if undated and UNDATED in self.output.state.files else []
        reader = rows.select(start, stop, undated)
        for label, batches in rows.partitions(self._counted(reader)):
            passed = bisect_left(due, label)
            self._remove(due[:passed])
            due = [later for later in due[passed:] if later != label]
            self._write(label, reader.schema, batches)
        self._remove(due)

    def _counted(self, batches: Batches) -> Batches:
        for batch in batches:
            self.cancel.check()
            self.stats.rows += len(batch)
            yield batch

    def _write(self, label: str, schema: pa.Schema, batches: Batches) -> None:
        self.cancel.check()
        run = self.output.state.unfinished
        if label != UNDATED:  # it has no place among the dates, so a resumed run writes it again
            run = UnfinishedRun(self._request, self._began, label)
        self.output.write(label, schema, batches, run)
        self.stats.written += 1

    def _remove(self, labels: list[str]) -> None:
        for label in labels:
            if self.output.remove(label):
                self.stats.removed += 1
            else:
                self.stats.changed.append(label)
        if labels:
            self.output.save()


def _columns(schema: pa.Schema) -> list[list[str]]:
    return [[column.name, sql_type(column) or str(column.type)] for column in schema]
