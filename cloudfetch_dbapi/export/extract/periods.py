"""Date arithmetic for partitions. A period is a day, month or year, labelled like 2024-03."""

from __future__ import annotations

import re
from bisect import bisect
from calendar import monthrange
from collections.abc import Set
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum
from itertools import chain, pairwise
from typing import NamedTuple


class Grain(Enum):
    """The length of the period that one partition covers."""

    DAY = "day"
    MONTH = "month"
    YEAR = "year"

    def first_day(self, day: date) -> date:
        """Return the first day of the period that contains `day`."""
        if self is Grain.DAY:
            return day
        return date(day.year, day.month if self is Grain.MONTH else 1, 1)

    def last_day(self, day: date) -> date:
        """Return the last day of the period that contains `day`."""
        if self is Grain.DAY:
            return day
        month = day.month if self is Grain.MONTH else 12
        return date(day.year, month, monthrange(day.year, month)[1])

    def following(self, day: date) -> date | None:
        """Return the first day of the next period, or None if that is after 9999-12-31."""
        last = self.last_day(day)
        return None if last == date.max else last + timedelta(1)

    def label(self, day: date) -> str:
        """Return the label of the period that contains `day`, such as 2024-03."""
        return day.isoformat()[: {Grain.DAY: 10, Grain.MONTH: 7, Grain.YEAR: 4}[self]]


def first_day(label: str) -> date:
    """Return the first day of a period that is written as 2024, 2024-03 or 2024-03-15."""
    if not re.fullmatch(r"\d{4}(-\d\d){0,2}", label, re.ASCII):
        raise ValueError(f"expected a date such as 2024-03-15, 2024-03 or 2024, not {label!r}")
    return date.fromisoformat((label + "-01-01")[:10])


def last_day(label: str) -> date:
    """Return the last day of a period that is written as 2024, 2024-03 or 2024-03-15."""
    day = first_day(label)
    return [Grain.YEAR, Grain.MONTH, Grain.DAY][label.count("-")].last_day(day)


class Span(NamedTuple):
    """The days from `start` to before `stop`. None leaves that end open."""

    start: date | None
    stop: date | None

    def holds(self, day: date) -> bool:
        """Tell whether the day is in the span."""
        return (not self.start or day >= self.start) and (not self.stop or day < self.stop)


def covering_spans(wanted: Set[str], unwanted: Set[str], grain: Grain, most: int) -> list[Span]:
    """Return up to `most` spans that cover the wanted periods, and few of the unwanted ones."""
    starts, avoided = sorted(map(first_day, wanted)), sorted(map(first_day, unwanted))
    if not starts:
        return []
    gaps = [
        (grain.following(a) or b, b)
        for a, b in pairwise(starts)
        if bisect(avoided, a) < bisect(avoided, b)
    ]
    widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: most - 1])
    edges = [starts[0], *chain.from_iterable(widest), grain.following(starts[-1])]
    return list(map(Span, edges[::2], edges[1::2]))


@dataclass(frozen=True)
class Retention:
    """How far back an extract keeps its partitions."""

    days: int = 0
    months: int = 0

    @classmethod
    def parse(cls, text: str) -> Retention:
        """Read a length of time such as 90days, 18months or 7years."""
        match = re.fullmatch(r"([1-9]\d{0,5}) ?(d|days?|mo|months?|y|years?)", text.lower())
        if not match:
            raise ValueError(f"expected a time such as 90days, 18months or 7years, not {text!r}")
        count, unit = int(match[1]), match[2][0]
        return cls(days=count) if unit == "d" else cls(months=count * (12 if unit == "y" else 1))

    def oldest_day(self, today: date) -> date:
        """Return the oldest day that is still kept."""
        year, month = divmod(today.year * 12 + today.month - 1 - self.months, 12)
        if year < 1:
            return date.min
        day = date(year, month + 1, min(today.day, monthrange(year, month + 1)[1]))
        return date.fromordinal(max(1, day.toordinal() - self.days))
