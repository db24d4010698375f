"""The inputs of an extract: its queries, and how their files are written."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date
from functools import partial

from ...sql import Flavour
from ...sql.table_names import parse_name
from .. import formats
from .periods import Grain, Retention

_UNSAFE_IN_A_NAME = re.compile(r'^\.|[. ]$|[\x00-\x1f\x7f-\x9f/\\:*?"<>|%]')


@dataclass(frozen=True)
class NamedQuery:
    """One query to extract, and the name that its files get."""

    name: str
    sql: str

    @classmethod
    def of_table(cls, table: str, flavour: Flavour) -> NamedQuery:
        """Return the query for all the rows of a table."""
        parts = parse_name(table)
        return cls(".".join(parts), f"SELECT * FROM {flavour.quote(*parts)}")

    @property
    def file_name(self) -> str:
        """The name as a safe file name: not hidden, and with unsafe characters percent-encoded."""
        return _UNSAFE_IN_A_NAME.sub(_encoded, self.name)

    def subquery(self, flavour: Flavour) -> str:
        """Return the query as an item of a FROM clause, without the semicolons that may end it."""
        return f"({flavour.without_terminator(self.sql)}\n) AS extracted"


def _encoded(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


@dataclass(frozen=True)
class Partitioning:
    """How rows are split into files by date, and which of the files a run refreshes."""

    column: str
    grain: Grain
    since: date | None = None
    until: date | None = None  # inclusive
    newest: int | None = None
    retention: Retention | None = None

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
        if self.format == "csv":
            return partial(formats.write_csv, spreadsheet=self.spreadsheet)
        return formats.write_parquet
