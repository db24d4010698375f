"""The settings of an extract: how its files are written, and which of them a run refreshes."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from functools import partial

from ...sql import Flavour
from .. import formats
from .periods import Grain, Retention
from .state import Layout

_CODECS = {"csv.gz": "gzip", "csv.zst": "zstd"}


@dataclass(frozen=True)
class Partitioning:
    """How rows are split into files by date, and which of the files a run refreshes."""

    column: str
    grain: Grain
    since: date | None = None
    until: date | None = None  # inclusive
    newest: int | None = None
    retention: Retention | None = None
    changed_since: str | None = None  # a column whose value changes whenever its row does
    hive: bool = False

    @property
    def start(self) -> date | None:
        """The first day of the partition that `since` falls in."""
        return self.since and self.grain.first_day(self.since)

    @property
    def stop(self) -> date | None:
        """The day after the partition that `until` falls in."""
        return self.until and self.grain.following(self.until)

    @property
    def includes_undated(self) -> bool:
        """Whether the run covers the rows that have no date."""
        return not (self.since or self.until)

    def kept_from(self, today: date) -> date | None:
        """Return the first day of the oldest partition that the retention keeps."""
        return self.grain.first_day(self.retention.oldest_day(today)) if self.retention else None


@dataclass(frozen=True)
class ExtractSettings:
    """The settings that apply to every query of an extract."""

    flavour: Flavour
    origin: str  # identifies the database, without any secret
    format: str
    spreadsheet: bool
    partitioning: Partitioning | None
    restart: bool
    today: date

    @property
    def write(self) -> formats.Format:
        """The function that writes one file in the chosen format."""
        if self.format == "parquet":
            return formats.write_parquet
        write_csv = partial(formats.write_csv, spreadsheet=self.spreadsheet)
        codec = _CODECS.get(self.format)
        return formats.compressed(write_csv, codec) if codec else write_csv

    @property
    def layout(self) -> Layout:
        """The layout that the flags ask for."""
        if not (by := self.partitioning):
            return Layout(self.format)
        every = by.grain.value
        return Layout(self.format, by.column.lower(), every, every if by.hive else None)
