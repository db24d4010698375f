"""DuckDB's scalar types, and DuckDB's literals for SQLAlchemy's own types."""

from __future__ import annotations

import uuid
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sqlalchemy import types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import sqltypes

from cloudfetch_dbapi.sql import DUCKDB

from ..common import types as common
from ..common.types import TINYINT as TINYINT
from ..common.versions import SQLALCHEMY
from . import syntax


class _Literal:
    """A mixin that writes a type's values as DuckDB literals."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return syntax.literal


class _NumberLiteral:
    """A mixin that writes numbers, also those given as text, as DuckDB literals."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: syntax.literal(Decimal(value) if isinstance(value, str) else value)


class _Numeric(_NumberLiteral, common.ExactNumeric):
    """`Numeric` on DuckDB."""


class _Float(_NumberLiteral, common.ExactFloat):
    """`Float` on DuckDB."""


class _Binary(_Literal, common.Binary):
    """The binary types on DuckDB."""


class _Date(types.Date):
    """`Date` on DuckDB."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda day: syntax.literal(day.date() if isinstance(day, datetime) else day)


class _Time(_Literal, types.Time):
    """`Time` on DuckDB."""


class _DateTime(_Literal, types.DateTime):
    """`DateTime` on DuckDB."""


class _JSON(types.JSON):
    """`JSON` on DuckDB."""

    def literal_processor(self, dialect: Dialect) -> Any:
        serialize: Any = self.bind_processor(dialect)  # type: ignore[no-untyped-call]
        return lambda value: f"CAST({syntax.literal(serialize(value))} AS JSON)"


class _JSONPath(types.JSON.JSONPathType):
    """A path into a JSON value, which is sent as a JSONPath."""

    def bind_processor(self, dialect: Dialect) -> Any:
        return _json_path

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: DUCKDB.string_literal(_json_path(value))


class _JSONIndex(types.JSON.JSONIndexType):
    """One key or position in a JSON value, which is sent as a JSONPath."""

    def bind_processor(self, dialect: Dialect) -> Any:
        return lambda key: _json_path([key])

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda key: DUCKDB.string_literal(_json_path([key]))


def _json_path(keys: Any) -> str:
    def step(key: int | str) -> str:
        if isinstance(key, int):
            return f"[{key:d}]"
        return '."' + key.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "$" + "".join(map(step, keys))


class INTERVAL(_Literal, common.Interval):
    """An interval, whose values are `timedelta`s."""

    __visit_name__ = "named"


if TYPE_CHECKING or SQLALCHEMY >= (2, 0):
    UUID = types.UUID
else:

    class UUID(_Literal, common.TypeEngine):
        """A UUID, for SQLAlchemy 1.4, which has no such type."""

        __visit_name__ = "named"
        python_type = uuid.UUID


class _Integer(types.Integer):
    """The base class of the integer types whose SQL is the name of their class."""

    __visit_name__ = "named"


class UTINYINT(_Integer):
    """An unsigned 8-bit integer."""


class USMALLINT(_Integer):
    """An unsigned 16-bit integer."""


class UINTEGER(_Integer):
    """An unsigned 32-bit integer."""


class UBIGINT(_Integer):
    """An unsigned 64-bit integer."""


class HUGEINT(_Integer):
    """A signed 128-bit integer."""


class UHUGEINT(_Integer):
    """An unsigned 128-bit integer."""


class BIGNUM(_Integer):
    """An integer of any size."""


class DOUBLE(_Float):
    """A 64-bit floating-point number."""

    __visit_name__ = "named"


class TIMESTAMP_S(_DateTime):
    """A timestamp in whole seconds."""

    __visit_name__ = "named"


class TIMESTAMP_MS(_DateTime):
    """A timestamp in milliseconds."""

    __visit_name__ = "named"


class TIMESTAMP_NS(_DateTime):
    """A timestamp in nanoseconds."""

    __visit_name__ = "named"


class TIMESTAMPTZ_NS(_DateTime):
    """A timestamp with a time zone, in nanoseconds."""

    __visit_name__ = "named"

    def __init__(self, timezone: bool = True) -> None:
        super().__init__(timezone)


class TIME_NS(_Time):
    """A time of day in nanoseconds."""

    __visit_name__ = "named"


class NativeType(_Literal, common.NativeType):
    """Any other type, by its SQL, such as `BIT`. Its values are the driver's."""

    cache_ok = True


# The dialect's own implementation of each generic type.
COLSPECS: dict[Any, Any] = {
    types.Numeric: _Numeric,
    types.Float: _Float,
    sqltypes._Binary: _Binary,
    types.Date: _Date,
    types.Time: _Time,
    types.DateTime: _DateTime,
    types.Interval: INTERVAL,
    types.JSON: _JSON,
    types.JSON.JSONIndexType: _JSONIndex,
    types.JSON.JSONPathType: _JSONPath,
}
