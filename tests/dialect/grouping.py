"""Queries that write an expression with a parameter more than once, for any engine."""

from datetime import date

import sqlalchemy as sa
from sqlalchemy import func

DAYS = [date(2024, 1, 5), date(2024, 1, 20), date(2024, 2, 1), date(2025, 2, 1)]
SALES = sa.union_all(
    *(
        sa.select(sa.cast(sa.literal(day), sa.Date).label("day"), sa.literal_column(f"{n} AS n"))
        for n, day in enumerate(DAYS)
    )
).subquery("sales")
DAY, N = SALES.c.day, sa.literal_column("sales.n", sa.Integer)


def period(unit="month"):
    return sa.cast(func.date_trunc(unit, DAY), sa.Date)


def size():
    return sa.case((N.in_([0, 1, 2]), "small"), else_="large")


def counting(*columns):
    return sa.select(*columns, func.count()).select_from(SALES)


JANUARY, FEBRUARY, NEXT_YEAR = date(2024, 1, 1), date(2024, 2, 1), date(2025, 2, 1)
BY_MONTH = [(JANUARY, 2), (FEBRUARY, 1), (NEXT_YEAR, 1)]

# Each query, and its rows.
QUERIES = {
    "month": (counting(period()).group_by(period()).order_by(period()), BY_MONTH),
    "year": (
        counting(period("year")).group_by(period("year")).order_by(period("year").desc()),
        [(date(2025, 1, 1), 1), (JANUARY, 3)],
    ),
    "label": (counting(period().label("m")).group_by("m").order_by("m"), BY_MONTH),
    "having": (
        counting(period()).where(N < 9).group_by(period()).having(period() < FEBRUARY).limit(9),
        BY_MONTH[:1],
    ),
    "distinct": (
        sa.select(period()).distinct().order_by(period().desc().nulls_last()),
        [(NEXT_YEAR,), (FEBRUARY,), (JANUARY,)],
    ),
    "rollup": (
        counting(period()).group_by(func.rollup(period())).order_by(period().nulls_last()),
        [*BY_MONTH, (None, 4)],
    ),
    "case": (counting(size()).group_by(size()).order_by(size()), [("large", 1), ("small", 3)]),
    "operators": (
        counting((N % 2) * 10, N % 3).where(N < 2).group_by(N % 2, N % 3).order_by(N % 2),
        [(0, 0, 1), (10, 1, 1)],
    ),
    "subquery": (
        sa.select(func.count()).select_from(counting(period()).group_by(period()).subquery()),
        [(3,)],
    ),
    "other values": (
        sa.select(N % 2, N % 3).select_from(SALES).order_by(N % 4),
        [(0, 0), (1, 1), (0, 2), (1, 0)],
    ),
}
