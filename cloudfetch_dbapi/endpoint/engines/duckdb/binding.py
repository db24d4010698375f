"""Binding Python values as DuckDB parameters, with no change to any value.

Left alone, DuckDB turns a long decimal into a float, `[1, "a"]` into two strings, and the keys of
`{1: 2}` into field names. So all but the plainest values are bound with a type worked out here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any, cast
from uuid import UUID

import duckdb
import pyarrow as pa

from ....arrow.sql_types import MAX_DECIMAL_DIGITS, decimal_shape
from ....contract.query import Parameters
from ....errors import DataError, ProgrammingError
from ....sql import DUCKDB
from ....wire.parameters import MAX_INTEGER_DIGITS

Bound = list[object] | dict[str, object]

_Typed = tuple[str, list[Any]]  # one SQL type, and values in a form that DuckDB casts to it

_PLAIN = {
    type(None): '"NULL"',
    bool: "BOOLEAN",
    float: "DOUBLE",
    str: "VARCHAR",
    bytes: "BLOB",
    date: "DATE",
    timedelta: "INTERVAL",
    UUID: "UUID",
}
_INTEGERS = [
    ("INTEGER", -(2**31), 2**31),
    ("BIGINT", -(2**63), 2**63),
    ("HUGEINT", -(2**127), 2**127),
    ("UHUGEINT", 0, 2**128),
]


class _MixedTypes(ValueError):
    """The error for a list whose values have no common SQL type."""


def select(markers: set[str], parameters: Parameters) -> Bound:
    """Return the values for a statement's markers. DuckDB's own check aborts the transaction."""
    # `executemany` asks for every row, so the usual cases come first.
    is_list = type(parameters) is list
    if is_list and len(markers) == len(parameters) and all(map(str.isdigit, markers)):
        return cast(Bound, parameters)
    if type(parameters) is dict and parameters.keys() == markers:
        return parameters
    if not isinstance(parameters, Mapping):
        if names := [marker for marker in markers if not marker.isdigit()]:
            raise missing(min(names), parameters)
        if len(markers) != len(parameters):
            wanted = f"{len(markers)} parameter{'s' * (len(markers) != 1)}"
            raise _mismatch(f"the statement takes {wanted}, but was given {len(parameters)}")
        return list(parameters)
    if len({name.lower() for name in parameters}) < len(parameters):
        folded = [name for name in parameters if name.lower() in map(str.lower, markers)]
        if len(folded) > len(markers):
            raise _mismatch("DuckDB cannot tell apart parameter names that differ only in case")
    if absent := markers - parameters.keys():
        raise missing(min(absent), parameters)
    return {name: parameters[name] for name in markers}


def missing(name: str, parameters: Parameters) -> ProgrammingError:
    """Make the error for a marker that `parameters` has no value for."""
    if name.isdigit() and isinstance(parameters, Mapping):
        return _mismatch("the statement has positional parameters, so give a sequence")
    if parameters and not isinstance(parameters, Mapping):
        return _mismatch(f"the statement has the named parameter {name!r}, so give a mapping")
    return _mismatch(f"no value was given for the parameter {name!r}")


def bind(connection: duckdb.DuckDBPyConnection, values: Bound) -> Bound:
    """Return one set of parameters in a form that DuckDB binds without changing any."""
    if isinstance(values, dict):
        return {name: exact(connection, name, value) for name, value in values.items()}
    return [exact(connection, ordinal, value) for ordinal, value in enumerate(values, 1)]


def exact(connection: duckdb.DuckDBPyConnection, label: str | int, value: Any) -> object:
    """Return a value as it is if that is safe, and otherwise with an explicit SQL type."""
    kind = type(value)
    if kind in _PLAIN or kind is datetime or (kind is int and -(2**127) <= value < 2**128):
        return value
    if kind is Decimal and value.is_finite() and decimal_shape(value)[0] < MAX_DECIMAL_DIGITS:
        return value
    try:
        sql_type, (converted,) = _typed([value])
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise DataError(f"parameter {label!r} cannot be bound: {error}", sqlstate="22023") from None
    except TypeError as error:
        raise _mismatch(f"parameter {label!r} has the unsupported type {error}") from None
    return duckdb.Value(converted, connection.sqltype(sql_type))


def _mismatch(message: str) -> ProgrammingError:
    return ProgrammingError(message, sqlstate="07001")


def _typed(values: Sequence[Any]) -> _Typed:
    """Find the common type of a list's items, or of one field of those items."""
    present = [value for value in values if value is not None]
    if not present:
        return _PLAIN[type(None)], list(values)
    sql_type, converted = _typed_present(present)
    rest = iter(converted)
    return sql_type, [None if value is None else next(rest) for value in values]


def _typed_present(values: list[Any]) -> _Typed:
    kinds = set(map(type, values))
    if len(kinds) == 1 and (plain := _PLAIN.get(type(values[0]))):
        return plain, values
    for family, convert in _FAMILIES:
        if kinds <= family:
            return convert(values)
    if unknown := kinds.difference(_PLAIN, *(family for family, _ in _FAMILIES)):
        raise TypeError(unknown.pop().__name__)
    names = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise _MixedTypes(f"the items of a list or a map must have one type, not {names}")


def _integers(values: list[int]) -> _Typed:
    least, most = min(values), max(values)
    for sql_type, low, high in _INTEGERS:
        if low <= least and most < high:
            return sql_type, values if high <= 2**63 else [str(value) for value in values]
    return "BIGNUM", [str(value) for value in values]


def _floats(values: list[Any]) -> _Typed:
    if any(type(value) is int and float(value) != value for value in values):
        raise _MixedTypes("it mixes floats with an int that a float cannot hold")
    return "DOUBLE", [float(value) for value in values]


def _decimals(numbers: list[Any]) -> _Typed:
    values = [Decimal(number) for number in numbers]
    if not any(value.is_finite() for value in values):
        return "DOUBLE", [float(value) for value in values]
    if not all(value.is_finite() for value in values):
        raise _MixedTypes("a DECIMAL cannot hold NaN or infinity")
    shapes = [decimal_shape(value) for value in values]
    whole = max(precision - scale for precision, scale in shapes)
    scale = max(scale for _, scale in shapes)
    if whole + scale <= MAX_DECIMAL_DIGITS:
        return f"DECIMAL({whole + scale},{scale})", [format(value, "f") for value in values]
    if whole <= MAX_INTEGER_DIGITS and all(value == value.to_integral_value() for value in values):
        return _integers([int(value) for value in values])
    raise ValueError(
        f"it needs {whole + scale} digits and a DECIMAL holds {MAX_DECIMAL_DIGITS}; "
        "round it with quantize(), or pass a float"
    )


def _is_aware(values: list[Any]) -> bool:
    aware = {value.utcoffset() is not None for value in values}
    if len(aware) > 1:
        raise _MixedTypes("it mixes values with and without a time zone")
    return aware.pop()


def _times(values: list[time]) -> _Typed:
    return "TIMETZ" if _is_aware(values) else "TIME", [value.isoformat() for value in values]


def _timestamps(values: list[Any]) -> _Typed:
    if all(type(value) is datetime for value in values):
        return "TIMESTAMPTZ" if _is_aware(values) else "TIMESTAMP", values
    scalars = [pa.scalar(value) if type(value) is datetime else value for value in values]
    if len({scalar.type.tz is None for scalar in scalars}) > 1:
        raise _MixedTypes("it mixes values with and without a time zone")
    texts = [scalar.cast(pa.timestamp("ns")).cast(pa.string()).as_py() for scalar in scalars]
    if scalars[0].type.tz is None:
        return "TIMESTAMP_NS", texts
    return "TIMESTAMPTZ_NS", [f"{text}+00" for text in texts]


def _intervals(values: list[Any]) -> _Typed:
    return "INTERVAL", [value if type(value) is timedelta else _interval(value) for value in values]


def _interval(value: pa.MonthDayNano) -> str:
    if value.nanoseconds % 1000:
        raise ValueError("an INTERVAL cannot hold a fraction of a microsecond")
    return f"{value.months} months {value.days} days {value.nanoseconds // 1000} microseconds"


def _sequences(values: list[Any]) -> _Typed:
    try:
        item_type, items = _flattened(values)
    except _MixedTypes:
        if not all(type(value) is tuple and len(value) == len(values[0]) for value in values):
            raise
        types, columns = zip(*map(_typed, zip(*values, strict=True)), strict=True)
        return f"TUPLE({', '.join(types)})", list(zip(*columns, strict=True))
    return f"{item_type}[]", items


def _flattened(groups: Sequence[Any]) -> _Typed:
    sql_type, items = _typed([item for group in groups for item in group])
    rest = iter(items)
    return sql_type, [list(islice(rest, len(group))) for group in groups]


def _dicts(values: list[dict[Any, Any]]) -> _Typed:
    """Make a STRUCT, which DuckDB can cast to a MAP, if the keys can be the names of fields."""
    names = list(values[0])
    distinct = {name.lower() for name in names if type(name) is str and name and "\0" not in name}
    if names and len(distinct) == len(names) and all(v.keys() == values[0].keys() for v in values):
        types, columns = zip(*(_typed([v[name] for v in values]) for name in names), strict=True)
        fields = (f"{DUCKDB.quote(name)} {kind}" for name, kind in zip(names, types, strict=True))
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        return f"STRUCT({', '.join(fields)})", rows
    if any(None in value for value in values):
        raise ValueError("the key of a MAP cannot be NULL")
    key_type, keys = _flattened(values)
    item_type, items = _flattened([value.values() for value in values])
    maps = [{"key": k, "value": v} for k, v in zip(keys, items, strict=True)]
    return f"MAP({key_type}, {item_type})", maps


_FAMILIES: list[tuple[set[type], Callable[[list[Any]], _Typed]]] = [
    ({int}, _integers),
    ({int, float}, _floats),
    ({int, Decimal}, _decimals),
    ({time}, _times),
    ({datetime, pa.TimestampScalar}, _timestamps),
    ({timedelta, pa.MonthDayNano}, _intervals),
    ({list, tuple}, _sequences),
    ({dict}, _dicts),
]
