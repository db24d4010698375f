"""Conversion of a column to pandas, for the dtypes "exact" and "arrow".

Values are exact, and each dtype depends only on the schema, never on the values.
"""

from __future__ import annotations

from typing import Any

import pandas
import pyarrow as pa

from ...arrow.sql_types import row_form
from ..rows.scalars import TEXT, is_huge_integer, text_parser, time_zone
from .columns import row_values

NOT_A_TIME = -(2**63)


def arrow_column(table: pa.Table) -> Any:
    """Return a table's one column with an `ArrowDtype`."""
    return pandas.arrays.ArrowExtensionArray(table.column(0))


def exact_column(table: pa.Table) -> Any:
    """Return a table's one column with a dtype that holds every value, and NULL apart from NaN."""
    field, column = table.schema.field(0), table.column(0)
    kind, types = field.type, pa.types
    if types.is_integer(kind) or types.is_boolean(kind):
        name = "boolean" if types.is_boolean(kind) else str(kind).title().replace("Ui", "UI")
        return pandas.api.types.pandas_dtype(name).__from_arrow__(column)
    if types.is_float32(kind) or types.is_float64(kind):
        # Built from its mask, since pandas' own conversions turn NaN into NA.
        return pandas.arrays.FloatingArray(filled(column, 0), column.is_null().to_numpy().copy())
    if types.is_timestamp(kind) or types.is_duration(kind):
        return _times(column)
    if types.is_date(kind) or (types.is_decimal128(kind) and not is_huge_integer(field)):
        return pandas.arrays.ArrowExtensionArray(column)
    if is_text(field):
        return _text(table)
    return pandas.Series(row_values(table), dtype=object)


def is_text(field: pa.Field) -> bool:
    """Tell whether a field's values are `str` in rows."""
    values = field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
    return values.type in TEXT and not (text_parser(values) or row_form(values))


def filled(column: pa.ChunkedArray, null: float) -> Any:
    """Return a column as a writable numpy array, with `null` in place of each NULL."""
    values = (column.fill_null(null) if column.null_count else column).to_numpy()
    return values if values.flags.writeable else values.copy()


def _times(column: pa.ChunkedArray) -> Any:
    kind, counts = column.type, filled(column.cast(pa.int64()), NOT_A_TIME)
    if pa.types.is_duration(kind):
        return pandas.Series(counts.view(f"timedelta64[{kind.unit}]"), copy=False)
    times = pandas.Series(counts.view(f"datetime64[{kind.unit}]"), copy=False)
    return times.dt.tz_localize("UTC").dt.tz_convert(time_zone(kind.tz)) if kind.tz else times


def _text(table: pa.Table) -> Any:
    dtype = "string[pyarrow]" if pandas.__version__.startswith("2.") else "str"
    try:
        return pandas.array(table.column(0).cast(pa.large_string()), dtype=dtype, copy=False)
    except pa.ArrowNotImplementedError:  # older pyarrow cannot cast string views
        return pandas.array(row_values(table), dtype=dtype)
