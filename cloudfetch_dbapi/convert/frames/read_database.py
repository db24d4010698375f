"""Support for `polars.read_database` on a connection or a cursor.

polars reads Arrow only from the drivers in a table of its own. From any other it fetches tuples,
and guesses their dtypes from the SQL types' names, which fails on `FLOAT[2]` and `INTEGER[][]`. So
the driver adds itself to that table.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from itertools import repeat, takewhile
from typing import Any

import pyarrow as pa

from ...arrow.sql_types import row_form, sql_type
from . import distinct_names, require, to_polars
from .columns import row_values

# `ResultSet.table`: it fetches that many rows, or all, and converts them.
Fetch = Callable[[int | None, Callable[[pa.Table], Any]], Any]

_DRIVER = "cloudfetch_dbapi"
_METHODS = {
    "fetch_all": "_read_database",
    "fetch_batches": "_read_database",
    "exact_batch_size": True,
    "repeat_batch_calls": False,
    "minimum_version": None,
}


def register() -> None:
    """Tell polars, if it has been imported, which method of the cursor to call."""
    module = sys.modules.get("polars.io.database._arrow_registry")
    drivers = getattr(module, "ARROW_DRIVER_REGISTRY", None)
    if drivers and _DRIVER not in drivers:
        drivers[_DRIVER] = [_METHODS] if _polars_version() >= (1, 35) else _METHODS


def read(fetch: Fetch, batch_size: int | None) -> Any:
    """Return the remaining rows in the form that `read_database` expects of a driver."""
    if batch_size:
        batches: Iterator[Any] = map(fetch, repeat(batch_size), repeat(_to_frame))
        return takewhile(len, batches)
    frame = fetch(None, _to_frame)
    return iter([frame]) if _polars_version() >= (1, 43, 2) else frame


def _polars_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", require("polars").__version__)))


def _to_frame(table: pa.Table) -> Any:
    columns = (_to_series(table.select([index])) for index in range(table.num_columns))
    names = distinct_names(table.column_names)
    return require("polars").DataFrame(dict(zip(names, columns, strict=True)))


def _to_series(table: pa.Table) -> Any:
    """Convert a column as `fetch_polars` does, unless polars makes more of its rows."""
    polars, field = require("polars"), table.schema.field(0)
    if row_form(field) == "decimal":  # PostgreSQL's unlimited numeric, which is text in Arrow
        return to_polars(table).to_series().cast(polars.Float64)
    if _has_form(field):
        rows = [(value,) for value in row_values(table)]
        return polars.DataFrame(rows, ["value"], orient="row", infer_schema_length=None)["value"]
    series = to_polars(table).to_series()
    # As a decimal with no fraction, a sum would divide to whole numbers.
    return series.cast(polars.Int128) if sql_type(field) == "HUGEINT" else series


def _has_form(field: pa.Field) -> bool:
    """Tell whether rows give some part of a column a form that its Arrow type does not show."""
    members = (field.type.field(index) for index in range(field.type.num_fields))
    is_special = row_form(field) not in (None, "shortest") or pa.types.is_union(field.type)
    return is_special or any(map(_has_form, members))
