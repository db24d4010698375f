"""Scalar types that bind and read values alike on every engine. Each dialect adds its literals.

The driver returns the right Python type, so a column usually has no result processor: one would
cost a Python call for every value.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sqlalchemy import types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import sqltypes, type_api

# A function that converts a value on its way to or from the driver, or into a literal.
Processor = Callable[[Any], Any]

if TYPE_CHECKING:
    TypeEngine = types.TypeEngine[Any]
    UserDefinedType = types.UserDefinedType[Any]
    Numeric = types.Numeric[Any]
    Float = types.Float[Any]
else:  # not generic in SQLAlchemy 1.4
    TypeEngine, UserDefinedType = types.TypeEngine, types.UserDefinedType
    Numeric, Float = types.Numeric, types.Float


def unless_null(convert: Processor) -> Processor:
    """Return a processor that converts every value except NULL."""
    return lambda value: None if value is None else convert(value)


class _ExactNumber:
    """A mixin that reads numbers as `Decimal` or `float` without rounding them.

    A result has the Python type that SQLAlchemy promises, even where the engine's type differs, as
    that of `avg` may.
    """

    asdecimal: bool
    scale: int | None
    decimal_return_scale: int | None

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        if not self.asdecimal:
            return None if coltype in ("DOUBLE", "FLOAT") else unless_null(float)
        if str(coltype).startswith("DECIMAL"):
            return None
        digits = float32_digits if coltype == "FLOAT" else str
        if (places := self.decimal_return_scale) is not None:
            return unless_null(lambda value: Decimal(f"{Decimal(digits(value)):.{places}f}"))
        # `scale` must not round: SQLAlchemy gives `a / b` the type of `a`, whatever the result.
        if (scale := self.scale) is None:
            return unless_null(lambda value: Decimal(digits(value)))
        return unless_null(lambda value: _at_scale(Decimal(digits(value)), scale))


def float32_digits(value: float) -> str:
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


class ExactNumeric(_ExactNumber, Numeric):
    """A `Numeric` whose results are not rounded."""


class ExactFloat(_ExactNumber, Float):
    """A `Float` whose results are not rounded."""


class TINYINT(types.Integer):
    """A signed 8-bit integer."""

    __visit_name__ = "TINYINT"


class Binary(types.LargeBinary):
    """A binary string, whose parameters reach the driver unchanged."""

    def bind_processor(self, dialect: Dialect) -> None:
        return None  # the default, `bytes(value)`, would turn the number 3 into three NULs


class Interval(type_api.NativeForEmulated, sqltypes._AbstractInterval):
    """An interval that the engine has natively, whose values are `timedelta`s."""

    native = True

    @classmethod
    def adapt_emulated_to_native(cls, impl: Any, **kw: Any) -> Interval:
        return cls()

    @property
    def _type_affinity(self) -> Any:
        return types.Interval

    @property
    def python_type(self) -> Any:
        return timedelta

    def as_generic(self, allow_nulltype: bool = False) -> types.Interval:
        return types.Interval()


class NativeType(UserDefinedType):
    """A type given by its SQL, whose values are the driver's."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **kw: Any) -> str:
        return self.sql
