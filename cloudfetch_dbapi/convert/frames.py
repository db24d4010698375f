"""Conversion of Arrow tables to pandas and polars DataFrames.

Values are exact, and each dtype depends only on the schema, never on the values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timezone
from importlib import import_module
from typing import Any

import pyarrow as pa

from ..arrow import layout
from ..arrow.bounds import unrepresentable_error
from ..arrow.sql_types import row_form
from ..errors import InterfaceError
from .rows import RowBuilder
from .rows.scalars import TEXT, is_huge_integer, text_parser, time_zone

_NOT_A_TIME = -(2**63)


def require(library: str) -> Any:
    """Import pandas or polars, or say how to install it."""
    try:
        return import_module(library)
    except ImportError as error:
        raise InterfaceError(
            f"this fetch needs {library} ({error}): pip install 'cloudfetch[{library}]'"
        ) from error


def to_pandas(table: pa.Table) -> Any:
    """Return a table as a pandas DataFrame. docs/dataframes.md lists the dtypes."""
    pandas = require("pandas")
    columns = {
        index: _pandas_column(pandas, table.select([index])) for index in range(table.num_columns)
    }
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(table.num_rows), copy=False)
    frame.columns = table.column_names
    return frame


def _pandas_column(pandas: Any, table: pa.Table) -> Any:
    field, column = table.schema.field(0), table.column(0)
    kind, types = field.type, pa.types
    if types.is_integer(kind) or types.is_boolean(kind):
        name = "boolean" if types.is_boolean(kind) else str(kind).title().replace("Ui", "UI")
        return pandas.api.types.pandas_dtype(name).__from_arrow__(column)
    if types.is_float32(kind) or types.is_float64(kind):
        # Built from its mask, since pandas' own conversions turn NaN into NA.
        return pandas.arrays.FloatingArray(_filled(column, 0), column.is_null().to_numpy().copy())
    if types.is_timestamp(kind) or types.is_duration(kind):
        return _pandas_times(pandas, column)
    if types.is_date(kind) or (types.is_decimal128(kind) and not is_huge_integer(field)):
        return pandas.arrays.ArrowExtensionArray(column)
    values = field.with_type(kind.value_type) if types.is_dictionary(kind) else field
    if values.type in TEXT and not (text_parser(values) or row_form(values)):
        return _pandas_text(pandas, table)
    return pandas.Series(_column_values(table), dtype=object)


def _filled(column: pa.ChunkedArray, null: int) -> Any:
    """Return a column as a writable numpy array, with `null` in place of each NULL."""
    values = (column.fill_null(null) if column.null_count else column).to_numpy()
    return values if values.flags.writeable else values.copy()


def _pandas_times(pandas: Any, column: pa.ChunkedArray) -> Any:
    kind, counts = column.type, _filled(column.cast(pa.int64()), _NOT_A_TIME)
    if pa.types.is_duration(kind):
        return pandas.Series(counts.view(f"timedelta64[{kind.unit}]"), copy=False)
    times = pandas.Series(counts.view(f"datetime64[{kind.unit}]"), copy=False)
    return times.dt.tz_localize("UTC").dt.tz_convert(time_zone(kind.tz)) if kind.tz else times


def _pandas_text(pandas: Any, table: pa.Table) -> Any:
    dtype = "string[pyarrow]" if pandas.__version__.startswith("2.") else "str"
    try:
        return pandas.array(table.column(0).cast(pa.large_string()), dtype=dtype, copy=False)
    except pa.ArrowNotImplementedError:  # older pyarrow cannot cast string views
        return pandas.array(_column_values(table), dtype=dtype)


def _column_values(table: pa.Table) -> list[Any]:
    """Return the values of a table's one column, as rows would have them."""
    builder = RowBuilder(table.schema)
    return [value for batch in table.to_batches() for (value,) in builder.build(batch)]


def to_polars(table: pa.Table) -> Any:
    """Return a table as a polars DataFrame, with repeated column names made distinct."""
    polars = require("polars")
    return polars.DataFrame(
        {
            name: _polars_column(polars, table.select([index]))
            for index, name in enumerate(distinct_names(table.column_names))
        }
    )


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names with repeats numbered, so that a second `a` becomes `a_1`."""
    taken, result = set(names), dict[str, None]()
    for name in names:
        fresh, number = name, 0
        while fresh in result or (number and fresh in taken):
            number += 1
            fresh = f"{name}_{number}"
        result[fresh] = None
    return list(result)


def _polars_column(polars: Any, table: pa.Table) -> Any:
    kinds = list(layout.walk(table.schema.field(0).type))
    if not all(map(_polars_has, kinds)):
        return polars.Series(_column_values(table), dtype=polars.Object)
    if any(map(_is_interval, kinds)):
        table = _with_durations(table)
    if any(map(_has_unnamed_zone, kinds)):
        table = _retyped(table, _in_named_zone)
    return polars.from_arrow(table, rechunk=False).to_series()


def _polars_has(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):
        return bool(kind.bit_width <= 128 and 0 <= kind.scale <= kind.precision)
    if isinstance(kind, pa.StructType):
        return len({member.name for member in kind}) == int(kind.num_fields)
    return not isinstance(
        kind, pa.UnionType | pa.RunEndEncodedType | pa.ListViewType | pa.LargeListViewType
    )


def _is_interval(kind: pa.DataType) -> bool:
    return bool(pa.types.is_interval(kind) or kind.id in layout.SHORT_INTERVALS)


def _with_durations(table: pa.Table) -> pa.Table:
    field = table.schema.field(0)
    wanted = layout.map_leaves(
        field, lambda leaf: leaf.with_type(pa.duration("us")) if _is_interval(leaf.type) else leaf
    )
    # Without their SQL types, the values around the intervals keep forms that pyarrow takes back.
    values = _column_values(_retyped(table, lambda leaf: leaf.remove_metadata()))
    try:
        return pa.Table.from_arrays([pa.array(values, wanted.type)], [field.name])
    except (pa.ArrowException, TypeError, OverflowError):
        what = "an interval with months, or of over 292,000 years, which polars cannot hold"
        raise unrepresentable_error(field, what) from None


def _has_unnamed_zone(kind: pa.DataType) -> bool:
    zone = kind.tz if isinstance(kind, pa.TimestampType) else None
    return zone not in (None, "UTC") and isinstance(time_zone(str(zone)), timezone)


def _in_named_zone(field: pa.Field) -> pa.Field:
    if _has_unnamed_zone(field.type):
        return field.with_type(pa.timestamp(field.type.unit, "UTC"))
    return field


def _retyped(table: pa.Table, change: Callable[[pa.Field], pa.Field]) -> pa.Table:
    schema = pa.schema([layout.map_leaves(field, change) for field in table.schema])
    return pa.Table.from_batches(
        [layout.reinterpret(batch, change) for batch in table.to_batches()], schema
    )
