"""Spark's types, and Spark's literals for SQLAlchemy's own types."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import sqltypes

from cloudfetch_dbapi.sql import SPARK

from ..common import nested
from ..common import types as common
from ..common.nested import LiteralFinder
from ..common.types import TINYINT, Processor, unless_null
from . import syntax

__all__ = ["ARRAY", "COLSPECS", "DOUBLE", "INTERVAL", "MAP", "STRUCT", "TINYINT", "NativeType"]


class _Literal:
    """A mixin that writes a type's values as Spark literals."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return syntax.literal


class _NumberLiteral:
    """A mixin that writes numbers, also those given as text, as Spark literals."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: syntax.literal(Decimal(value) if isinstance(value, str) else value)


class _Numeric(_NumberLiteral, common.ExactNumeric):
    """`Numeric` on Spark."""


class _Float(_NumberLiteral, common.ExactFloat):
    """`Float` on Spark."""


class DOUBLE(_Float):
    """A 64-bit floating-point number."""

    __visit_name__ = "DOUBLE"


class _String(_Literal, types.String):
    """`String` on Spark."""


class _Enum(types.Enum):
    """`Enum` on Spark. As a `_String` it would not convert its members to text."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: SPARK.string_literal(self._db_value_for_elem(value))  # type: ignore[no-untyped-call]


class _Binary(_Literal, common.Binary):
    """The binary types on Spark."""


class _Date(types.Date):
    """`Date` on Spark."""

    def literal_processor(self, dialect: Dialect) -> Any:
        return lambda value: syntax.literal(value.date() if isinstance(value, datetime) else value)


class _Time(_Literal, types.Time):
    """`Time` on Spark."""


class _DateTime(_Literal, types.DateTime):
    """`DateTime` on Spark."""


class INTERVAL(_Literal, common.Interval):
    """An `INTERVAL DAY TO SECOND`, whose values are `timedelta`s."""

    __visit_name__ = "INTERVAL"


class NativeType(_Literal, common.NativeType):
    """Any other type, by its SQL, such as `VARIANT`. Its values are the driver's."""

    cache_ok = True


class ARRAY(nested.ARRAY):
    """An array. `column[1]` is its first item, as everywhere in SQLAlchemy."""

    _scalar_literal = staticmethod(syntax.literal)

    def _literal(self, find: LiteralFinder) -> Processor:
        return self._each(find(self.item_type), lambda items: _call("array", items))


class MAP(nested.MAP):
    """A map, as in `MAP(String, Integer)`. Read an entry with `column[key]`."""

    _scalar_literal = staticmethod(syntax.literal)

    def _literal(self, find: LiteralFinder) -> Processor:
        key, value = find(self.key_type), find(self.value_type)
        return lambda entries: _call("map", (f"{key(k)}, {value(v)}" for k, v in entries.items()))


class STRUCT(nested.STRUCT):
    """A struct, as in `STRUCT({"name": String})`. Read a field with `column["name"]`."""

    _scalar_literal = staticmethod(syntax.literal)

    def bind_processor(self, dialect: Dialect) -> Any:
        convert = super().bind_processor(dialect)
        return unless_null(lambda value: tuple(convert(value).values()))  # a dict may be a map

    def _literal(self, find: LiteralFinder) -> Processor:
        def render(value: Mapping[str, Any]) -> str:
            pairs = self._complete(value).items()
            members = (f"{SPARK.string_literal(k)}, {find(self.fields[k])(v)}" for k, v in pairs)
            return _call("named_struct", members)

        return render


def _call(function: str, arguments: Any) -> str:
    return f"{function}({', '.join(argument or 'NULL' for argument in arguments)})"


# The dialect's own implementation of each generic type.
COLSPECS: dict[Any, Any] = {
    types.Numeric: _Numeric,
    types.Float: _Float,
    types.String: _String,
    types.Enum: _Enum,
    sqltypes._Binary: _Binary,
    types.Date: _Date,
    types.Time: _Time,
    types.DateTime: _DateTime,
    types.Interval: INTERVAL,
    types.ARRAY: ARRAY,
}
