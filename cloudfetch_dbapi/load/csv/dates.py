"""The `strptime` formats of dates that are not written in the ISO way, such as 25.12.2024."""

from __future__ import annotations

import re

from .notations import ALL_DATES, ISO_DATES, ColumnProfile, Notation

_TIMES = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def formats_of(profile: ColumnProfile) -> tuple[list[str], list[str]]:
    """Return the formats of a column's dates: those without a time of day, and those with one.

    The order of day and month comes from a value that allows only one, so there must be one.
    """
    days: list[str] = []
    times: list[str] = []
    for notation, value in profile.notations.items():
        if notation in ALL_DATES and notation not in (Notation.EITHER_ORDER, Notation.SHORT_YEAR):
            date, time = _split(value)
            days += _named_month(date) if notation is Notation.NAMED_MONTH else _numeric(date)[:1]
            # Anything more, such as a time zone, would be matched as mere text and so be lost.
            if re.fullmatch(r"[ T]+[\d:.]+ ?([AP]M)?", time, re.IGNORECASE):
                times.append(_time(time))
    days = list(dict.fromkeys(days))
    return days, [day + time for day in days for time in dict.fromkeys([*times, *_TIMES])]


def possible_formats(value: str) -> list[str]:
    """Return the formats that a date of three numbers may be in."""
    date, time = _split(value)
    return [day + _time(time) for day in _numeric(date)]


def need_formats(profile: ColumnProfile) -> bool:
    """Tell whether a column has dates that DuckDB's cast does not read."""
    is_dotted = "." in (profile.example(*ISO_DATES) or "")[:5]
    return is_dotted or bool(profile.example(*(ALL_DATES - ISO_DATES)))


def _split(value: str) -> tuple[str, str]:
    date = re.split(r"[ Tt]+\d\d?:\d\d", value)[0]
    return date, value[len(date) :]


def _numeric(date: str) -> list[str]:
    [(first, mark, second, other_mark, third)] = re.findall(r"(\d+)(\D)(\d+)(\D)(\d+)", date)
    year = "%Y" if 4 in (len(first), len(third)) else "%y"
    orders = [("%d", "%m", year)] if int(second) <= 12 and len(first) < 4 else []
    if int(first) <= 12 and len(first) < 4:
        orders.append(("%m", "%d", year))
    if year == "%y" or not orders:
        orders.append((year, "%m", "%d"))
    return [f"{a}{mark}{b}{other_mark}{c}" for a, b, c in orders]


def _named_month(date: str) -> list[str]:
    """Return the formats of a date such as 15-Mar-24, with short and long months and years."""
    before, between, after = re.split(r"\d+", re.sub(r"[A-Za-z]+", "{}", date))
    return [
        f"{before}%d{between}{year}{after}".format(month)
        for year in ("%y", "%Y")  # %Y would read 24 as the year 24
        for month in ("%b", "%B")
    ]


def _time(time: str) -> str:
    hour = "%I" if time.upper().endswith("M") else "%H"
    time = time.replace("%", "%%")
    for pattern, code in [
        (r"\d+:\d+", f"{hour}:%M"),
        (r":\d+", ":%S"),
        (r"\.\d+", ".%f"),
        (r"(?i)[AP]M$", "%p"),
        (r"[-+]\d.*", "%z"),
    ]:
        time = re.sub(pattern, code, time, count=1)
    return time
