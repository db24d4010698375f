"""PEP 249's type objects and constructors, and the columns of `cursor.description`."""

from __future__ import annotations

import datetime
import re
from typing import NamedTuple

import pyarrow as pa

from .arrow.sql_types import sql_type

Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
Binary = bytes


def DateFromTicks(ticks: float) -> datetime.date:
    """Return the local date at a time given in seconds since the epoch."""
    return datetime.date.fromtimestamp(ticks)


def TimeFromTicks(ticks: float) -> datetime.time:
    """Return the local time of day at a time given in seconds since the epoch."""
    return datetime.datetime.fromtimestamp(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime.datetime:
    """Return the local date and time at a time given in seconds since the epoch."""
    return datetime.datetime.fromtimestamp(ticks)


class TypeObject:
    """A PEP 249 type object. It equals each type code of its family, such as `DECIMAL(18,2)`."""

    def __init__(self, name: str, pattern: str) -> None:
        self._name = name
        self._pattern = re.compile(rf"({pattern})(\(.*\))?", re.DOTALL)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self._pattern.fullmatch(other) is not None
        return self is other

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"cloudfetch_dbapi.{self._name}"


STRING = TypeObject("STRING", "VARCHAR|STRING|(BP)?CHAR|TEXT|NAME|ENUM|JSONB?|UUID|(VAR)?BIT")
BINARY = TypeObject("BINARY", "BLOB|BINARY|BYTEA")
NUMBER = TypeObject(
    "NUMBER",
    "U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|INT|BIGNUM|FLOAT|REAL|DOUBLE( PRECISION)?|DECIMAL|NUMERIC"
    "|BOOLEAN|OID",
)
DATETIME = TypeObject("DATETIME", r"(DATE|TIME|INTERVAL)[\w ]*")
ROWID = TypeObject("ROWID", "ROWID")


class Column(NamedTuple):
    """The description of one column of a result. `type_code` is the name of its SQL type."""

    name: str
    type_code: str
    display_size: int | None
    internal_size: int | None
    precision: int | None
    scale: int | None
    null_ok: bool | None


def describe(field: pa.Field) -> Column:
    """Return the entry of `cursor.description` for an Arrow field."""
    code = sql_type(field) or str(field.type).upper()
    # HUGEINT is a decimal in Arrow alone.
    is_decimal = pa.types.is_decimal(field.type) and not code.endswith("HUGEINT")
    precision, scale = (field.type.precision, field.type.scale) if is_decimal else (None, None)
    return Column(field.name, code, None, None, precision, scale, None)
