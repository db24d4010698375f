"""Time grains, built from an engine's way of truncating a time."""

from __future__ import annotations

from collections.abc import Callable

from superset.constants import TimeGrain

# A spec's time grains: the SQL of each, by Superset's name for it.
Grains = dict[str | None, str]
Truncate = Callable[[str, str], str]  # from a unit and the SQL of a time to the SQL of its start

_UNITS = {
    TimeGrain.SECOND: "second",
    TimeGrain.MINUTE: "minute",
    TimeGrain.HOUR: "hour",
    TimeGrain.DAY: "day",
    TimeGrain.WEEK: "week",
    TimeGrain.MONTH: "month",
    TimeGrain.QUARTER: "quarter",
    TimeGrain.YEAR: "year",
}
# So many of one unit, counted from the start of the next larger.
_STEPS = {
    TimeGrain.FIVE_SECONDS: (5, "SECOND", "minute"),
    TimeGrain.THIRTY_SECONDS: (30, "SECOND", "minute"),
    TimeGrain.FIVE_MINUTES: (5, "MINUTE", "hour"),
    TimeGrain.TEN_MINUTES: (10, "MINUTE", "hour"),
    TimeGrain.FIFTEEN_MINUTES: (15, "MINUTE", "hour"),
    TimeGrain.THIRTY_MINUTES: (30, "MINUTE", "hour"),
    TimeGrain.SIX_HOURS: (6, "HOUR", "day"),
}
# The days by which the week starts before Monday, and those from its Monday to its label.
_WEEKS = {
    TimeGrain.WEEK_STARTING_SUNDAY: (1, -1),
    TimeGrain.WEEK_STARTING_MONDAY: (0, 0),
    TimeGrain.WEEK_ENDING_SATURDAY: (1, 5),
    TimeGrain.WEEK_ENDING_SUNDAY: (0, 6),
}


def date_trunc(unit: str, time: str) -> str:
    """Return the standard SQL that truncates a time to a unit."""
    return f"DATE_TRUNC('{unit}', {time})"


def whole_units(truncate: Truncate, time: str = "{col}") -> Grains:
    """Return the grains from a second to a year. `time` is SQL with the field `{col}`."""
    grains = {grain: truncate(unit, time) for grain, unit in _UNITS.items()}
    return {None: "{col}", **grains}


def every_grain(truncate: Truncate, time: str, extract: str = "{unit}({time})") -> Grains:
    """Return `whole_units`, steps such as five minutes, and weeks that start on other days.

    `extract` is the SQL that gives one unit of a time, such as its minute.
    """
    grains = whole_units(truncate, time)
    for grain, (size, unit, larger) in _STEPS.items():
        start = truncate(larger, time)
        steps = f"CAST(FLOOR({extract.format(unit=unit, time=time)} / {size}) AS INT)"
        grains[grain] = f"({start} + INTERVAL '{size}' {unit} * {steps})"
    for grain, (early, label) in _WEEKS.items():
        monday = truncate("week", f"{time} + INTERVAL '{early}' DAY")
        grains[grain] = f"({monday} + INTERVAL '{label}' DAY)"
    return grains
