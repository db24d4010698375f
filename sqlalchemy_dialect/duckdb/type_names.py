"""The compiler and the parser of DuckDB's type names.

Both use DuckDB's own spelling, so equal types have equal text.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

from cloudfetch_dbapi.sql import DUCKDB

from . import syntax
from . import types as own
from .nested import ARRAY, MAP, STRUCT

# DuckDB's own default, DECIMAL(18,3), would round to three places.
_PRECISION, _SCALE = 38, 10


class DuckDBTypeCompiler(compiler.GenericTypeCompiler):
    """The compiler of type names for DuckDB."""

    def visit_named(self, type_: Any, **kw: Any) -> str:
        """Return the SQL of one of this dialect's types, which is the name of its class."""
        return next(
            kind.__name__ for kind in type(type_).__mro__ if kind.__module__ == own.__name__
        )

    def visit_TINYINT(self, type_: Any, **kw: Any) -> str:
        return "TINYINT"

    def visit_VARCHAR(self, type_: Any, **kw: Any) -> str:
        return "VARCHAR"  # DuckDB neither keeps nor checks a length

    visit_CHAR = visit_NCHAR = visit_NVARCHAR = visit_TEXT = visit_CLOB = visit_VARCHAR

    def visit_BLOB(self, type_: Any, **kw: Any) -> str:
        return "BLOB"

    visit_BINARY = visit_VARBINARY = visit_BLOB

    def visit_DECIMAL(self, type_: Any, **kw: Any) -> str:
        if type_.precision is None:
            return f"DECIMAL({_PRECISION},{_SCALE if type_.scale is None else type_.scale})"
        return f"DECIMAL({type_.precision},{type_.scale or 0})"

    visit_NUMERIC = visit_DECIMAL

    def visit_float(self, type_: Any, **kw: Any) -> str:
        return "FLOAT" if (type_.precision or 53) <= 24 else "DOUBLE"  # a Python float is 64 bits

    def visit_FLOAT(self, type_: Any, **kw: Any) -> str:
        return "FLOAT" if (type_.precision or 24) <= 24 else "DOUBLE"

    def visit_REAL(self, type_: Any, **kw: Any) -> str:
        return "FLOAT"

    def visit_DOUBLE_PRECISION(self, type_: Any, **kw: Any) -> str:
        return "DOUBLE"

    def visit_TIMESTAMP(self, type_: Any, **kw: Any) -> str:
        return "TIMESTAMP WITH TIME ZONE" if type_.timezone else "TIMESTAMP"

    visit_DATETIME = visit_TIMESTAMP

    def visit_TIME(self, type_: Any, **kw: Any) -> str:
        return "TIME WITH TIME ZONE" if type_.timezone else "TIME"

    def visit_JSON(self, type_: Any, **kw: Any) -> str:
        return "JSON"

    def visit_uuid(self, type_: Any, **kw: Any) -> str:
        return "UUID" if type_.native_uuid else "VARCHAR"

    def visit_enum(self, type_: Any, **kw: Any) -> str:
        if not (type_.native_enum and type_.enums):
            return "VARCHAR"
        return f"ENUM({', '.join(map(DUCKDB.string_literal, type_.enums))})"

    def visit_ARRAY(self, type_: Any, **kw: Any) -> str:
        brackets = f"[{getattr(type_, 'size', None) or ''}]"
        return self.process(type_.item_type, **kw) + brackets * (type_.dimensions or 1)

    def visit_STRUCT(self, type_: STRUCT, **kw: Any) -> str:
        if not type_.fields:
            raise exc.CompileError("a STRUCT needs at least one field")
        quote = self.dialect.identifier_preparer.quote
        fields = [f"{quote(name)} {self.process(field)}" for name, field in type_.fields.items()]
        return f"STRUCT({', '.join(fields)})"

    def visit_MAP(self, type_: MAP, **kw: Any) -> str:
        return f"MAP({self.process(type_.key_type)}, {self.process(type_.value_type)})"


_OWN = """
    BIGNUM DOUBLE HUGEINT INTERVAL TIMESTAMPTZ_NS TIMESTAMP_MS TIMESTAMP_NS TIMESTAMP_S TIME_NS
    TINYINT UBIGINT UHUGEINT UINTEGER USMALLINT UTINYINT UUID
"""
_STANDARD = "BIGINT BLOB BOOLEAN DATE FLOAT INTEGER JSON SMALLINT TIME TIMESTAMP VARCHAR"
_SCALARS: dict[str, Callable[[], Any]] = {
    **{name: getattr(own, name) for name in _OWN.split()},
    **{name: getattr(types, name) for name in _STANDARD.split()},
    "TIME WITH TIME ZONE": partial(types.TIME, timezone=True),
    "TIMESTAMP WITH TIME ZONE": partial(types.TIMESTAMP, timezone=True),
}


def parse_type(sql: str) -> Any:
    """Return the type that DuckDB prints as `sql`."""
    return _parse(syntax.tokens(sql))


def _parse(tokens: list[str]) -> Any:
    if tokens[-1] == "]":
        if tokens[-2] == "[":
            return ARRAY(_parse(tokens[:-2]))
        return ARRAY(_parse(tokens[:-3]), size=int(tokens[-2]))
    match tokens[0], syntax.arguments(tokens):
        case "DECIMAL", [[precision], [scale]]:
            return types.DECIMAL(int(precision), int(scale))
        case "ENUM", [_, *_] as labels:
            return types.Enum(*(syntax.string_value(label) for (label,) in labels))
        case "MAP", [key, value]:
            return MAP(_parse(key), _parse(value))
        case "STRUCT", [_, *_] as fields:
            return STRUCT({DUCKDB.unquote(name): _parse(rest) for name, *rest in fields})
    if (name := " ".join(tokens)) in _SCALARS:
        return _SCALARS[name]()
    return own.NativeType(syntax.join(tokens))
