"""Corrections that keep values exact in pandas' `read_sql`, and errors clear in its `to_sql`.

pandas changes three kinds of value without a warning. It casts every reflected `Integer` to int64,
so 2**64 - 1 becomes -1. It makes floats of integers that have a NULL among them, which rounds those
beyond 2**53. And before version 3 it makes NaT of a date outside the years 1677 to 2262.

The corrections inspect the call stack, because nothing else tells that pandas is the caller: it has
no hook for a dialect, and it reflects and fetches with the same calls as any program. They cannot
apply to every caller either. A reflected type that is not an `Integer` or a `DateTime` would break
Alembic's comparisons and the copying of tables, and `pandas.NA` in place of `None` would break
every test for NULL.
"""

from __future__ import annotations

import sys
from datetime import date, datetime, time
from types import FrameType
from typing import Any

from sqlalchemy import types
from sqlalchemy.engine.cursor import CursorFetchStrategy

from .callers import calling_frame

_BEYOND_INT64 = {"UBIGINT", "HUGEINT", "UHUGEINT", "BIGNUM"}
_BEYOND_FLOAT = _BEYOND_INT64 | {"BIGINT"}
_LARGEST_EXACT_FLOAT = 2**53


class _Uncast(types.TypeDecorator):  # type: ignore[type-arg]
    """A type that pandas does not cast, so that it infers a dtype that holds the values."""

    impl = types.NullType
    cache_ok = True


class _UncastDate(_Uncast):
    """An uncast type for dates, which gives them to pandas as datetimes."""

    cache_ok = True

    def process_result_value(self, value: date | None, dialect: Any) -> datetime | None:
        # pandas infers datetime64 from datetimes, and not from dates.
        return None if value is None else datetime.combine(value, time())


def hide_lossy_type(column: dict[str, Any]) -> None:
    """Replace a reflected column's type, if `read_sql_table` would lose values by casting to it."""
    kind = column["type"]
    is_wide = type(kind).__name__ in _BEYOND_INT64
    if not (is_wide or isinstance(kind, types.Date | types.DateTime)):
        return
    if not _pandas_frame("read_table"):
        return
    if is_wide:
        column["type"] = _Uncast()
    elif sys.modules["pandas"].__version__.startswith(("1.", "2.")):
        column["type"] = _UncastDate() if isinstance(kind, types.Date) else _Uncast()


class ExactFetchStrategy(CursorFetchStrategy):
    """A fetch strategy that does not buffer rows, and keeps pandas from rounding large integers."""

    __slots__ = ()

    def fetchmany(self, result: Any, dbapi_cursor: Any, size: int | None = None) -> Any:
        description = dbapi_cursor.description  # the last fetch closes the cursor
        return _keep_integers(super().fetchmany(result, dbapi_cursor, size), description)

    def fetchall(self, result: Any, dbapi_cursor: Any) -> Any:
        description = dbapi_cursor.description
        return _keep_integers(super().fetchall(result, dbapi_cursor), description)


def _keep_integers(rows: Any, description: Any) -> Any:
    """Replace NULL by `pandas.NA` where floats would round a column, so pandas keeps objects."""
    wide = [index for index, column in enumerate(description or ()) if column[1] in _BEYOND_FLOAT]
    caller = rows and wide and _pandas_frame("read", "read_query", "_query_iterator")
    if not caller or caller.f_locals.get("dtype_backend", "numpy") != "numpy":
        return rows
    at_risk = [index for index in wide if _would_round([row[index] for row in rows])]
    if not at_risk:
        return rows
    missing = sys.modules["pandas"].NA
    columns = list(zip(*rows, strict=True))
    for index in at_risk:
        columns[index] = tuple(missing if value is None else value for value in columns[index])
    return list(zip(*columns, strict=True))


def _would_round(values: list[int | None]) -> bool:
    return None in values and any(value and abs(value) > _LARGEST_EXACT_FLOAT for value in values)


def is_pandas_failing() -> bool:
    """Tell whether the caller is pandas, as it leaves `to_sql` with an error.

    pandas commits even then. If that raised too, it would hide the error that matters.
    """
    caller = _pandas_frame("__exit__")
    return caller is not None and any(caller.f_locals.get("args", ()))


def _pandas_frame(*functions: str) -> FrameType | None:
    """Return the frame of one of these functions of `pandas.io.sql`, if it is calling us."""
    return calling_frame("pandas.io.sql", *functions)
