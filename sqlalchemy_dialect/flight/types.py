"""The SQLAlchemy types of the Arrow columns that a Flight SQL server describes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from sqlalchemy import types

from ..common.types import ExactFloat, ExactNumeric

# The dialect's own numeric types, because SQLAlchemy's would round some numbers to ten places.
COLSPECS: dict[Any, Any] = {types.Numeric: ExactNumeric, types.Float: ExactFloat}


class UBIGINT(types.BIGINT):
    """An unsigned 64-bit integer. Standard SQL has no name for it, so it is written as BIGINT."""


class Other(types.UserDefinedType):  # type: ignore[type-arg]
    """A type with no standard SQL counterpart. Its values pass through as the driver gives them."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **options: Any) -> str:
        return self.name


_EXACT: dict[pa.DataType, Callable[[], Any]] = {
    pa.bool_(): types.BOOLEAN,
    **dict.fromkeys([pa.int8(), pa.int16(), pa.uint8()], types.SMALLINT),
    **dict.fromkeys([pa.int32(), pa.uint16()], types.INTEGER),
    **dict.fromkeys([pa.int64(), pa.uint32()], types.BIGINT),
    pa.uint64(): UBIGINT,
    **dict.fromkeys([pa.float16(), pa.float32(), pa.float64()], types.FLOAT),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], types.VARCHAR),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], types.BLOB),
    **dict.fromkeys([pa.date32(), pa.date64()], types.DATE),
}


def column_type(field: pa.Field) -> Any:
    """Return the SQLAlchemy type of an Arrow field."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_decimal(kind):
        return types.DECIMAL(kind.precision, kind.scale)
    if pa.types.is_timestamp(kind):
        return types.TIMESTAMP(timezone=kind.tz is not None)
    if pa.types.is_time(kind):
        return types.TIME()
    for known, make in _EXACT.items():
        if kind == known:
            return make()
    return Other(str(kind).partition("<")[0].partition("[")[0].upper())
