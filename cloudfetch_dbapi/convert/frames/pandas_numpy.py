"""Conversion of a column to pandas for the dtypes "numpy", which are those of DuckDB's `.df()`.

They favour arithmetic over exactness: decimals and 128-bit integers are rounded to floats, and a
month counts as 30 days. A value that is out of a dtype's range still raises `DataError`.
"""

from __future__ import annotations

import json
from typing import Any
from zoneinfo import ZoneInfo

import numpy
import pandas
import pyarrow as pa

from ...arrow import layout
from ...arrow.bounds import UnrepresentableValue, unrepresentable_error
from ...arrow.sql_types import row_form, sql_type
from ..rows.scalars import TEXT, time_zone
from .columns import row_values
from .pandas_columns import NOT_A_TIME, exact_column, filled, is_text

_DAY = 86_400 * 10**6  # microseconds
_MOST_DAYS = 2**63 // _DAY - 1
_INTERVAL = numpy.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_HAS_STR_DTYPE = not pandas.__version__.startswith("2.")


def numpy_column(table: pa.Table) -> Any:
    """Return a table's one column as DuckDB would give it to pandas."""
    field, column = table.schema.field(0), table.column(0)
    kind, types = field.type, pa.types
    needs_mask = column.null_count and (types.is_integer(kind) or types.is_boolean(kind))
    zone = getattr(kind, "tz", None)
    if zone and (zone == "Etc/UTC" or isinstance(time_zone(zone), ZoneInfo)):
        # By its name, as DuckDB does: dtypes differ if their zones are of different libraries.
        return exact_column(table).dt.tz_convert(zone)
    if needs_mask or types.is_timestamp(kind) or (_HAS_STR_DTYPE and _is_string(field)):
        return exact_column(table)
    if types.is_dictionary(kind) and is_text(field):
        return _categorical(field, column)
    try:
        values = _values(field, column)
    except UnrepresentableValue as error:
        raise unrepresentable_error(field, f"{error}, which numpy cannot hold") from None
    if values.dtype == object and not (_is_string(field) or types.is_null(kind)):
        values[pandas.isna(values)] = pandas.NA
    return pandas.Series(values, dtype=values.dtype, copy=False)


def _is_string(field: pa.Field) -> bool:
    return field.type in TEXT and is_text(field) and sql_type(field) != "VARIANT"


def _categorical(field: pa.Field, column: pa.ChunkedArray) -> Any:
    array = column.combine_chunks()
    codes = filled(pa.chunked_array([array.indices.cast(pa.int32())]), -1)
    is_ordered = field.type.ordered or (sql_type(field) or "").startswith("ENUM")
    return pandas.Categorical.from_codes(codes, array.dictionary.to_pylist(), is_ordered)


def _values(field: pa.Field, column: pa.ChunkedArray) -> Any:
    """Return a new numpy array. A NULL is NaN, NaT or None, and zero where there is none such."""
    kind, types = field.type, pa.types
    if types.is_integer(kind) or types.is_boolean(kind):
        return filled(column, False if types.is_boolean(kind) else 0)
    if types.is_float32(kind) or types.is_float64(kind):
        return filled(column, numpy.nan)
    if types.is_decimal128(kind):
        return _joined([_decimals(field, chunk) for chunk in column.chunks], "float64")
    if types.is_decimal(kind) or row_form(field) == "decimal" or sql_type(field) == "BIGNUM":
        return _parsed_numbers(column.cast(pa.large_string()))
    if types.is_timestamp(kind) or types.is_duration(kind):
        name = "datetime64" if types.is_timestamp(kind) else "timedelta64"
        return filled(column.cast(pa.int64()), NOT_A_TIME).view(f"{name}[{kind.unit}]")
    if types.is_date(kind):
        return _joined([_dates(chunk) for chunk in column.chunks], "datetime64[us]")
    if kind == pa.month_day_nano_interval():
        return _joined([_intervals(field, chunk) for chunk in column.chunks], "timedelta64[us]")
    if layout.is_list(kind) and not (types.is_map(kind) or row_form(field)):
        return _objects([row for chunk in column.chunks for row in _lists(kind.field(0), chunk)])
    values = row_values(pa.Table.from_arrays([column], schema=pa.schema([field])))
    if sql_type(field) == "VARIANT" and kind in TEXT:
        values = [value and json.loads(value) for value in values]
    return _objects(values)


def _joined(pieces: list[Any], dtype: str) -> Any:
    return numpy.concatenate([numpy.empty(0, dtype), *pieces])


def _objects(values: list[Any]) -> Any:
    return numpy.fromiter(values, object, len(values))  # `array` would look into lists


def _nulls(array: pa.Array) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False)


def _decimals(field: pa.Field, array: pa.Array) -> Any:
    """Divide the digits by a power of ten, as DuckDB does. Arrow's cast differs in the last bit."""
    words = numpy.frombuffer(layout.raw(array, 16), "int64")
    low, high = words[::2], words[1::2]
    values = low.astype("float64")
    if (is_wide := high != low >> 63).any():
        # In three parts, since the low word alone would be rounded before the sum is.
        middle, last = numpy.divmod(low[is_wide].view("uint64"), 2**32)
        values[is_wide] = high[is_wide] * 2.0**64 + middle * 2.0**32 + last
    values /= float(10**field.type.scale)
    if array.null_count:
        values[_nulls(array)] = numpy.nan
    return values


def _parsed_numbers(digits: pa.ChunkedArray) -> Any:
    values = filled(digits.cast(pa.float64()), numpy.nan)
    infinite = digits.filter(pa.array(numpy.isinf(values))).to_pylist()
    if not all(text.endswith("Infinity") for text in infinite):
        raise UnrepresentableValue("a number of more than 308 digits")
    return values


def _dates(array: pa.Array) -> Any:
    days = array.cast(pa.date32()).view(pa.int32()).fill_null(0).to_numpy()
    return _microseconds(array, days.astype("int64"), 0, "a date").view("datetime64[us]")


def _intervals(field: pa.Field, array: pa.Array) -> Any:
    parts = numpy.frombuffer(layout.raw(array, 16), _INTERVAL).copy()
    parts[_nulls(array)] = 0
    months = parts["months"].astype("int64")
    days = 30 * months + parts["days"]
    if row_form(field) == "timedelta":  # on PostgreSQL a year is 365 days, as it is in rows
        days += 5 * numpy.sign(months) * (abs(months) // 12)
    if (parts["nanoseconds"] % 1000).any():
        raise UnrepresentableValue("an interval with nanoseconds")
    more_days, rest = numpy.divmod(parts["nanoseconds"] // 1000, _DAY)
    return _microseconds(array, days + more_days, rest, "an interval").view("timedelta64[us]")


def _microseconds(array: pa.Array, days: Any, rest: Any, what: str) -> Any:
    if (abs(days) > _MOST_DAYS).any():
        raise UnrepresentableValue(f"{what} beyond 292,000 years")
    counts = days * _DAY + rest
    if array.null_count:
        counts[_nulls(array)] = NOT_A_TIME
    return counts


def _lists(item: pa.Field, array: pa.Array) -> list[Any]:
    """Return each list as a numpy array, which is a masked one if it holds a NULL."""
    items, spans = layout.spans(array)
    values = _values(item, pa.chunked_array([items]))
    nulls = _nulls(items) if items.null_count and not _is_string(item) else None

    def one_list(start: int, stop: int) -> Any:
        if nulls is None or not nulls[start:stop].any():
            return values[start:stop]
        return numpy.ma.masked_array(values[start:stop], nulls[start:stop])

    return [span and one_list(*span) for span in spans]
