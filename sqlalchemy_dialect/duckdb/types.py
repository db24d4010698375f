"""DuckDB's scalar types, and how SQLAlchemy's own are bound, read and written as literals.

The driver returns the right Python type, so a column usually has no result processor: one would
cost a Python call for every value.
"""

from __future__ import annotations

import math
import uuid
from array import array
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sqlalchemy import types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import sqltypes, type_api

from ..versions import SQLALCHEMY
from . import syntax

Processor = Callable[[Any], Any]

if TYPE_CHECKING:
    TypeEngine = types.TypeEngine[Any]
    UserDefinedType = types.UserDefinedType[Any]
    Numeric = types.Numeric[Any]
    Float = types.Float[Any]
else:  # not generic in SQLAlchemy 1.4
    from sqlalchemy.types import Float, Numeric, TypeEngine, UserDefinedType


def unless_null(convert: Processor) -> Processor:
    return lambda value: None if value is None else convert(value)


class _Literal:
    def literal_processor(self, dialect: Dialect) -> Any:
        return syntax.literal


class _Number:
    """A result has the type that SQLAlchemy promises, even where DuckDB's differs, as in `avg`."""

    asdecimal: bool
    scale: int | None
    decimal_return_scale: int | None

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: syntax.literal(Decimal(value) if isinstance(value, str) else value)

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        if not self.asdecimal:
            return None if coltype in ("DOUBLE", "FLOAT") else unless_null(float)
        if str(coltype).startswith("DECIMAL"):
            return None
        digits = _float32_digits if coltype == "FLOAT" else str
        if (places := self.decimal_return_scale) is not None:
            return unless_null(lambda value: Decimal(f"{Decimal(digits(value)):.{places}f}"))
        # `scale` must not round: SQLAlchemy gives `a / b` the type of `a`, whatever the result.
        if (scale := self.scale) is None:
            return unless_null(lambda value: Decimal(digits(value)))
        return unless_null(lambda value: _at_scale(Decimal(digits(value)), scale))


def _float32_digits(value: float) -> str:
    """Return the fewest digits that identify a 32-bit float."""
    for count in range(6, 9):
        text = f"{value:.{count}g}"
        if array("f", [float(text)])[0] == value:
            return text
    return f"{value:.9g}"


def _at_scale(number: Decimal, scale: int) -> Decimal:
    """Return the number with `scale` places, if that drops no more than a double's own error."""
    scaled = Decimal(f"{number:.{scale}f}")
    return scaled if math.isclose(scaled, number, rel_tol=2**-51) else number


class _Numeric(_Number, Numeric):
    pass


class _Float(_Number, Float):
    pass


class _Binary(_Literal, types.LargeBinary):
    def bind_processor(self, dialect: Dialect) -> None:
        return None  # the default, `bytes(value)`, would turn the number 3 into three NULs


class _Date(types.Date):
    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda day: syntax.literal(day.date() if isinstance(day, datetime) else day)


class _Time(_Literal, types.Time):
    pass


class _DateTime(_Literal, types.DateTime):
    pass


class _JSON(types.JSON):
    def literal_processor(self, dialect: Dialect) -> Any:
        serialize: Any = self.bind_processor(dialect)  # type: ignore[no-untyped-call]
        return lambda value: f"CAST({syntax.literal(serialize(value))} AS JSON)"


class _JSONPath(types.JSON.JSONPathType):
    def bind_processor(self, dialect: Dialect) -> Any:
        return _json_path

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: syntax.text(_json_path(value))


class _JSONIndex(types.JSON.JSONIndexType):
    def bind_processor(self, dialect: Dialect) -> Any:
        return lambda key: _json_path([key])

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda key: syntax.text(_json_path([key]))


def _json_path(keys: Any) -> str:
    def step(key: int | str) -> str:
        if isinstance(key, int):
            return f"[{key:d}]"
        return '."' + key.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "$" + "".join(map(step, keys))


class INTERVAL(_Literal, type_api.NativeForEmulated, sqltypes._AbstractInterval):
    __visit_name__ = "named"
    native = True

    @classmethod
    def adapt_emulated_to_native(cls, impl: Any, **kw: Any) -> INTERVAL:
        return cls()

    @property
    def _type_affinity(self) -> Any:
        return types.Interval

    @property
    def python_type(self) -> Any:
        return timedelta

    def as_generic(self, allow_nulltype: bool = False) -> types.Interval:
        return types.Interval()


if TYPE_CHECKING or SQLALCHEMY >= (2, 0):
    UUID = types.UUID
else:

    class UUID(_Literal, TypeEngine):
        __visit_name__ = "named"
        python_type = uuid.UUID


class _Integer(types.Integer):
    __visit_name__ = "named"


class TINYINT(_Integer):
    pass


class UTINYINT(_Integer):
    pass


class USMALLINT(_Integer):
    pass


class UINTEGER(_Integer):
    pass


class UBIGINT(_Integer):
    pass


class HUGEINT(_Integer):
    pass


class UHUGEINT(_Integer):
    pass


class BIGNUM(_Integer):
    pass


class DOUBLE(_Float):
    __visit_name__ = "named"


class TIMESTAMP_S(_DateTime):
    __visit_name__ = "named"


class TIMESTAMP_MS(_DateTime):
    __visit_name__ = "named"


class TIMESTAMP_NS(_DateTime):
    __visit_name__ = "named"


class TIMESTAMPTZ_NS(_DateTime):
    __visit_name__ = "named"

    def __init__(self, timezone: bool = True) -> None:
        super().__init__(timezone)


class TIME_NS(_Time):
    __visit_name__ = "named"


class NativeType(_Literal, UserDefinedType):
    """Any other type, by its SQL, such as `BIT`. Its values are the driver's."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **kw: Any) -> str:
        return self.sql


ADAPTED: dict[Any, Any] = {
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
