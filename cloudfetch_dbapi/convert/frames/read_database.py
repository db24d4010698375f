"""Support for `polars.read_database` on a connection or a cursor.

polars reads Arrow only from the drivers in a private table. From any other it fetches tuples, and
guesses their dtypes from the SQL types' names, which fails on `FLOAT[2]` and `INTEGER[][]`. So the
driver adds itself to that table. Programs rely on the guesses that work, such as `Int64` for an
`INTEGER`, so each column still gets the dtype that polars would give its tuples.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import repeat, takewhile
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from ...arrow.layout import is_list
from ...arrow.sql_types import row_form, sql_type
from ...types import describe
from ..rows.scalars import TEXT, text_parser
from . import distinct_names, require, to_polars
from .columns import row_values

# `ResultSet.table`: it fetches that many rows, or all, and converts them.
Fetch = Callable[[int | None, Callable[[pa.Table], Any]], Any]

_REGISTRY = "polars.io.database._arrow_registry"
_DRIVER = "cloudfetch_dbapi"
_METHODS = {
    "fetch_all": "_read_database",
    "fetch_batches": "_read_database",
    "exact_batch_size": True,
    "repeat_batch_calls": False,
    "minimum_version": None,
}
_PLAIN_LISTS = {"INTEGER[]", "BIGINT[]", "FLOAT[]", "DOUBLE[]", "VARCHAR[]"}
# An array, a list of lists, or a list of decimals.
_MISREAD_LIST = re.compile(r"[\w ]+(\[\d+\]|(\[\d*\]){2,})|DECIMAL\(.*\]")


def register() -> None:
    """Tell polars, if it has been imported, which method of the cursor to call."""
    if hasattr(sys.modules.get("polars"), "read_database"):  # and is not still being imported
        _register_once()


def read(fetch: Fetch, batch_size: int | None) -> Any:
    """Return the remaining rows in the form that `read_database` expects of a driver."""
    if batch_size:
        batches: Iterator[Any] = map(fetch, repeat(batch_size), repeat(_to_frame))
        return takewhile(len, batches)
    frame = fetch(None, _to_frame)
    return iter([frame]) if _polars_version() >= (1, 43, 2) else frame


def readable_list_name(field: pa.Field) -> str | None:
    """Return a type name that polars understands, for a list whose own name it would misread."""
    name, item, depth = sql_type(field) or "", field, 0
    while is_list(item.type) and not pa.types.is_map(item.type):
        item, depth = item.type.field(0), depth + 1
    # PostgreSQL's name for an array does not give its dimensions.
    is_nested = depth > 1 and name.endswith("[]")
    if pa.types.is_nested(item.type) or not (depth and (is_nested or _is_misread(field))):
        return None
    item_name = sql_type(item) or re.sub(r"(\[\d*\])+$", "", name)
    return "ARRAY<" * depth + item_name + ">" * depth


@cache
def _register_once() -> None:
    """Join the table and try it out. A polars that has changed the table goes on with tuples."""
    with suppress(Exception):
        polars = require("polars")
        drivers = sys.modules[_REGISTRY].ARROW_DRIVER_REGISTRY
        drivers[_DRIVER] = [_METHODS] if _polars_version() >= (1, 35) else _METHODS
        is_understood = False
        try:
            whole = polars.read_database("", _TrialCursor())
            (batch,) = polars.read_database("", _TrialCursor(), iter_batches=True, batch_size=2)
            is_understood = whole.rows() == batch.rows() == [(1, 3), (2, 4)]
        finally:
            if not is_understood:
                del drivers[_DRIVER]


class _TrialCursor:
    """A cursor of two rows, which polars takes for this driver's because of its module."""

    def execute(self, query: str) -> _TrialCursor:
        return self

    def _read_database(self, batch_size: int | None = None) -> Any:
        frame = require("polars").DataFrame({"a": [1, 2], "b": [3, 4]})
        frames = iter([frame, frame.clear()])
        return read(lambda *_: next(frames), batch_size)


def _polars_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", require("polars").__version__)))


def _to_frame(table: pa.Table) -> Any:
    columns = (_to_series(table.select([index])) for index in range(table.num_columns))
    names = distinct_names(table.column_names)
    return require("polars").DataFrame(dict(zip(names, columns, strict=True)))


def _to_series(table: pa.Table) -> Any:
    """Return a table's one column as polars makes it of tuples, or else as `fetch_polars` does."""
    polars, field = require("polars"), table.schema.field(0)
    if not _is_misread(field):
        failures = polars.exceptions.PolarsError, polars.exceptions.PanicException
        with suppress(*failures, TypeError, ValueError, OverflowError):
            if not _is_plain(field):
                return _from_tuples(table)
            series = to_polars(table).to_series()
            # polars finds some dtypes, such as a timestamp's zone, only in a value.
            dtype = _from_tuples(table.slice(series.is_null().arg_min() or 0, 1)).dtype
            return series if dtype == polars.Null else series.cast(dtype)
    return to_polars(table).to_series()


def _from_tuples(table: pa.Table) -> Any:
    """Have polars read a table's one column from a driver that it does not know."""
    rows = [(value,) for value in row_values(table)]
    description = [describe(table.schema.field(0).with_name("value"))]
    result = SimpleNamespace(description=description, fetchall=lambda: rows)
    cursor = SimpleNamespace(execute=lambda query: result)
    return require("polars").read_database("", cursor, infer_schema_length=None).to_series()


def _is_misread(field: pa.Field) -> bool:
    """Tell whether polars takes a type's name for another type, or would drop a time's offset."""
    name = sql_type(field) or ""
    if name == "NUMERIC[]":  # PostgreSQL's, whose precision only the items' type gives
        return is_list(field.type) and pa.types.is_decimal(field.type.value_type)
    return name == "TIME WITH TIME ZONE" or bool(_MISREAD_LIST.fullmatch(name))


def _is_plain(field: pa.Field) -> bool:
    """Tell whether a cast of a column's Arrow values gives what its tuples would."""
    kind, types = field.type, pa.types
    if row_form(field) or text_parser(field) or getattr(kind, "unit", None) == "ns":
        return False
    if types.is_list(kind) or types.is_large_list(kind):
        # For other lists polars needs every value, as the first may be empty.
        return sql_type(field) in _PLAIN_LISTS
    if types.is_dictionary(kind):
        return kind.value_type in TEXT
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal128(kind)
    is_moment = types.is_date(kind) or types.is_timestamp(kind)
    return is_number or is_moment or kind in (*TEXT, pa.bool_(), pa.binary(), pa.large_binary())
