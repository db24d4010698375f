"""The compiler of Spark's type names, and the parser of those that DESCRIBE prints."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

from cloudfetch_dbapi.sql import SPARK

from .types import ARRAY, DOUBLE, INTERVAL, MAP, STRUCT, TINYINT, NativeType

# Spark's own default, DECIMAL(10,0), would round to whole numbers.
_PRECISION, _SCALE = 38, 10


def _always(sql: str) -> Any:
    return lambda self, type_, **kw: sql


class SparkTypeCompiler(compiler.GenericTypeCompiler):
    """The compiler of type names for Spark SQL."""

    visit_TINYINT = _always("TINYINT")
    visit_INTEGER = _always("INT")
    visit_REAL = _always("FLOAT")
    visit_DOUBLE = visit_DOUBLE_PRECISION = _always("DOUBLE")
    visit_BLOB = visit_BINARY = visit_VARBINARY = _always("BINARY")
    visit_INTERVAL = _always("INTERVAL DAY TO SECOND")
    visit_JSON = visit_uuid = visit_UUID = visit_enum = _always("STRING")

    def visit_TEXT(self, type_: Any, **kw: Any) -> str:
        if not type_.collation:
            return "STRING"
        return f"STRING COLLATE {self.dialect.identifier_preparer.quote(type_.collation.lower())}"

    visit_CLOB = visit_TEXT

    def visit_VARCHAR(self, type_: Any, **kw: Any) -> str:
        has_length = type_.length and not type_.collation
        return f"VARCHAR({type_.length})" if has_length else self.visit_TEXT(type_)

    def visit_CHAR(self, type_: Any, **kw: Any) -> str:
        return f"CHAR({type_.length or 1})"

    visit_NVARCHAR, visit_NCHAR = visit_VARCHAR, visit_CHAR

    def visit_DECIMAL(self, type_: Any, **kw: Any) -> str:
        default_scale = 0 if type_.precision else _SCALE
        scale = default_scale if type_.scale is None else type_.scale
        return f"DECIMAL({type_.precision or _PRECISION},{scale})"

    visit_NUMERIC = visit_DECIMAL

    def visit_float(self, type_: Any, **kw: Any) -> str:
        return self.visit_FLOAT(type_) if type_.precision else "DOUBLE"  # as a Python float is

    def visit_FLOAT(self, type_: Any, **kw: Any) -> str:
        return "DOUBLE" if (type_.precision or 0) > 24 else "FLOAT"

    def visit_TIMESTAMP(self, type_: Any, **kw: Any) -> str:
        return "TIMESTAMP" if type_.timezone else "TIMESTAMP_NTZ"

    visit_DATETIME = visit_TIMESTAMP

    def visit_TIME(self, type_: Any, **kw: Any) -> str:
        if type_.timezone:
            raise exc.CompileError("Spark has no TIME WITH TIME ZONE")
        return "TIME"

    def visit_ARRAY(self, type_: Any, **kw: Any) -> str:
        depth = type_.dimensions or 1
        return "ARRAY<" * depth + self.process(type_.item_type) + ">" * depth

    def visit_MAP(self, type_: MAP, **kw: Any) -> str:
        return f"MAP<{self.process(type_.key_type)}, {self.process(type_.value_type)}>"

    def visit_STRUCT(self, type_: STRUCT, **kw: Any) -> str:
        quote = self.dialect.identifier_preparer.quote
        members = (f"{quote(name)}: {self.process(kind)}" for name, kind in type_.fields.items())
        return f"STRUCT<{', '.join(members)}>"


_SCALARS: dict[str, Callable[..., Any]] = {
    "boolean": types.BOOLEAN,
    "tinyint": TINYINT,
    "smallint": types.SMALLINT,
    "int": types.INTEGER,
    "bigint": types.BIGINT,
    "float": types.FLOAT,
    "double": DOUBLE,
    "decimal": types.DECIMAL,
    "string": types.String,
    "varchar": types.VARCHAR,
    "char": types.CHAR,
    "binary": types.BINARY,
    "date": types.DATE,
    "time": lambda precision=6: types.TIME(),
    "timestamp": partial(types.TIMESTAMP, timezone=True),
    "timestamp_ntz": types.TIMESTAMP,
    "interval day to second": INTERVAL,
}
_SCALAR = re.compile(r"([a-z_ ]+?)(?:\(([\w, ]+)\))?(?: collate ([\w.]+))?(?=[,>]|$)")
# DESCRIBE may leave a member's name bare, whatever is in it.
_MEMBER = re.compile(r"(`(?:[^`]|``)*`|[^:]*):")


def parse_type(sql: str) -> Any:
    """Return the type that Spark prints as `sql`. Raise `ValueError` if it cannot be read."""
    kind, rest = _parse(sql)
    if rest:
        raise ValueError(sql)
    return kind


def _parse(sql: str) -> tuple[Any, str]:
    """Return the type at the start of the text, and the text after it."""
    name, _, rest = sql.partition("<")
    if name == "array":
        item, rest = _parse(rest)
        return ARRAY(item), rest[1:]
    if name == "map":
        key, rest = _parse(rest)
        value, rest = _parse(rest[1:])
        return MAP(key, value), rest[1:]
    if name == "struct":
        members, rest = {}, "," + rest
        while rest.startswith(",") and (member := _MEMBER.match(rest, 1)):
            members[SPARK.unquote(member[1])], rest = _parse(rest[member.end() :])
        return STRUCT(members), rest[1:]
    if not (scalar := _SCALAR.match(sql)):
        raise ValueError(sql)
    return _scalar(scalar), sql[scalar.end() :]


def _scalar(match: re.Match[str]) -> Any:
    name, sizes, collation = match.groups()
    if name not in _SCALARS:
        return NativeType(match[0].upper())
    kind = _SCALARS[name](*map(int, sizes.split(",") if sizes else []))
    if collation and collation != "UTF8_BINARY":
        kind.collation = collation
    return kind
