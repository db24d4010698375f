"""The refresh of one table or query: which of its files are written, kept and removed."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import date, datetime, timezone

import pyarrow as pa

from ..._util.cancel import CancelToken
from ...cursor import Cursor
from ...errors import InterfaceError, ProgrammingError
from ..formats import Batches
from ..named_query import NamedQuery
from .columns import Columns, breaking_change, columns_of
from .dated_rows import DatedRows, Partitions
from .output import ExtractOutput
from .periods import Span, covering_spans, first_day
from .settings import ExtractSettings, Partitioning
from .state import UNDATED, WHOLE, UnfinishedRun, WrittenFile

_MOST_SPANS = 100  # in one query; each takes two parameters, and Databricks allows 256


@dataclass
class JobStats:
    """The counts of what a refresh has done so far. Another thread may read them."""

    fetched: int = 0  # rows, with those of a file that is not finished
    rows: int = 0
    written: int = 0
    unchanged: int = 0  # partitions that --changed-since had no need to write
    removed: int = 0
    kept: int = 0  # partitions that are kept although they are older than the query's oldest row
    newly_kept: list[str] = field(default_factory=list)  # those of them that had a fingerprint
    changed: list[str] = field(default_factory=list)  # modified by someone, so not removed
    new_columns: list[str] = field(default_factory=list)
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
        self.output.state.columns = columns_of(reader.schema)
        self._write(WHOLE, reader.schema, reader)

    def _partitioned(self, rows: DatedRows, by: Partitioning) -> None:
        columns = columns_of(rows.schema)
        self.output.choose_hive_key(rows.schema.names)
        self._check_columns(columns, by)
        kept_from, last = by.kept_from(self.settings.today), self._begin(columns)
        # With --changed-since, the fingerprints tell what an interrupted run has left to do.
        start = by.start if by.changed_since else self._start(by, last)
        span = Span(max(filter(None, [start, kept_from]), default=None), by.stop)
        if by.changed_since:
            self._copy_changed(rows, by, by.changed_since, span)
        else:
            self._copy_all(rows, by, span)
        self.output.state.columns = columns
        if kept_from:
            self._remove([label for label in self.output.periods if first_day(label) < kept_from])

    def _check_columns(self, columns: Columns, by: Partitioning) -> None:
        """Accept new columns. After any other change, insist that all partitions are refreshed."""
        state = self.output.state
        if not state.files:
            state.columns = columns
        elif not (change := breaking_change(state.columns, columns)):
            self.stats.new_columns = [new[0] for new in columns if new not in state.columns]
            state.columns = columns
        elif by.since or by.until or by.newest or (by.changed_since and not self.settings.restart):
            how = "--restart and " if by.changed_since else ""
            raise InterfaceError(
                f"the columns are no longer those of the files in {self.output.location} "
                f"({change}): refresh them all, with {how}no --since, --until or --newest"
            )

    def _begin(self, columns: Columns) -> str | None:
        """Start or resume a run. When resuming, return the last label that was written.

        A run is resumed only if its SQL, database, limits and columns were the same as now.
        """
        settings, by = self.settings, self.settings.partitioning
        limits = by and (by.since, by.until, by.newest, by.retention)
        asked = repr((self.query.sql, settings.origin, settings.spreadsheet, limits, columns))
        if by and by.changed_since:
            asked += by.changed_since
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
        start = by.start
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

    def _copy_all(self, rows: DatedRows, by: Partitioning, span: Span) -> None:
        """Write every partition in the span."""
        due = self._without_purged(self._held(by, span), rows, by)
        reader = rows.select([span], by.includes_undated)
        for label, batches in self._removing_empty(due, rows.partitions(reader)):
            self._write(label, reader.schema, batches)

    def _copy_changed(self, rows: DatedRows, by: Partitioning, column: str, span: Span) -> None:
        """Write the partitions in the span whose fingerprints are not those of their files."""
        files, held = self.output.state.files, self._held(by, span)
        found = rows.fingerprints(column, span, by.includes_undated, self.settings.today)
        newest = Span(self._start(by, None), None)
        for label in held:
            is_newest = by.newest and (label == UNDATED or newest.holds(first_day(label)))
            if is_newest or self.settings.restart:
                files[label].fingerprint = None
        known = {label: files[label].fingerprint for label in held if files[label].fingerprint}
        same = {label for label in found.keys() & known if found[label].digest == known[label]}
        changed, self.stats.unchanged = found.keys() - same, len(same)
        if held and held[0] not in found:
            held = self._without_purged(held, rows, by)
        # A purge looks just like rows that have moved. Tell the user, but only once.
        self.stats.newly_kept = sorted(known.keys() - held)
        for label in self.stats.newly_kept:
            files[label].fingerprint = None
        due = [label for label in held if label not in same]
        if not changed:
            self._remove(due)
            return
        spans = covering_spans(changed - {UNDATED}, same - {UNDATED}, by.grain, _MOST_SPANS)
        reader = rows.select(spans, UNDATED in changed)
        for label, batches in self._removing_empty(due, rows.partitions(reader)):
            if label in changed:
                file = self._write(label, reader.schema, batches)
                # Only now, as the state lists a file before it appears. If the counts differ, the
                # source has changed between the two queries, and the next run must look again.
                if file.rows == found[label].rows:
                    file.fingerprint = found[label].digest

    def _held(self, by: Partitioning, span: Span) -> list[str]:
        """Return the labels of the files that this run covers, in the order of the query's rows."""
        held = [label for label in self.output.periods if span.holds(first_day(label))]
        return held + [UNDATED] * (by.includes_undated and UNDATED in self.output.state.files)

    def _without_purged(self, held: list[str], rows: DatedRows, by: Partitioning) -> list[str]:
        """Leave out the partitions that are older than the source's oldest row.

        They are history that the database has purged, which only --retain or --since removes.
        """
        if held and held[0] != UNDATED and not by.since:
            self.stats.kept = bisect_left(held, rows.oldest() or UNDATED)
        return held[self.stats.kept :]

    def _removing_empty(self, due: list[str], partitions: Partitions) -> Partitions:
        """Pass the partitions on, and remove each file in `due` that proves to have no rows."""
        for label, batches in partitions:
            passed = bisect_left(due, label)
            self._remove(due[:passed])
            due = [later for later in due[passed:] if later != label]
            yield label, batches
        self._remove(due)

    def _counted(self, batches: Batches) -> Batches:
        for batch in batches:
            self.cancel.check()
            self.stats.fetched += len(batch)
            yield batch

    def _write(self, label: str, schema: pa.Schema, batches: Batches) -> WrittenFile:
        self.cancel.check()
        run = self.output.state.unfinished
        if label != UNDATED:  # it has no place among the dates, so a resumed run writes it again
            run = UnfinishedRun(self._request, self._began, label)
        file = self.output.write(label, schema, self._counted(batches), run)
        self.stats.rows += file.rows
        self.stats.written += 1
        return file

    def _remove(self, labels: list[str]) -> None:
        for label in labels:
            if self.output.remove(label):
                self.stats.removed += 1
            else:
                self.stats.changed.append(label)
        if labels:
            self.output.save()
