"""Binding Python values as Spark's parameters, and batching the INSERTs of `executemany`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyspark.sql import Column

from ....arrow.sql_types import MAX_DECIMAL_DIGITS, decimal_shape
from ....contract.query import Parameters
from ....errors import DataError, ProgrammingError
from ....sql import SPARK
from ....sql.lexer import Token, replace_tokens


def bind(functions: Any, sql: str, parameters: Parameters) -> tuple[str, list[Column]]:
    """Return the statement with `?` markers alone, and a flat value for each."""
    if not parameters:
        return sql, []
    markers = _markers(sql, parameters)
    columns: list[Column] = []

    def marker_for(value: object) -> str:
        literal = _literal(value)
        plain = str(value) if isinstance(value, UUID) else value
        columns.append(functions.expr(literal) if literal else functions.lit(plain))
        return " ? "  # where Spark pastes values in, `5-?` with -1 would start a comment

    texts = []
    values = _values(markers, parameters)
    for ordinal, (marker, value) in enumerate(zip(markers, values, strict=True), 1):
        try:
            texts.append(_spread(value, marker_for))
        except ValueError as error:
            message = f"parameter {marker.text[1:] or ordinal!r} is {error}"
            raise DataError(message, sqlstate="22023") from None
    return replace_tokens(sql, markers, texts), columns


def steps(sql: str, parameter_sets: Sequence[Parameters]) -> Iterator[tuple[str, Parameters]]:
    """Yield the statements of an `executemany`. Each is a job, so a plain INSERT makes few."""
    if not parameter_sets or not (insert := SPARK.repeatable_insert(sql)):
        yield from ((sql, parameters) for parameters in parameter_sets)
        return
    head, row = f"{insert.head}VALUES ", insert.row_text
    markers = _markers(row, parameter_sets[0])
    row = replace_tokens(row, markers, "?" * len(markers))
    for rows in _alike([_values(markers, parameters) for parameters in parameter_sets]):
        yield head + ", ".join([row] * len(rows)), [value for each in rows for value in each]


def _markers(sql: str, parameters: Parameters) -> list[Token]:
    # A colon may also start a type or a path, so only a name that is given is a marker.
    known = {f":{name}" for name in parameters} if isinstance(parameters, Mapping) else set()
    return [token for token in SPARK.markers(sql) if token.text == "?" or token.text in known]


def _values(markers: Sequence[Token], parameters: Parameters) -> Sequence[object]:
    if isinstance(parameters, Mapping):
        if missing := [marker.text for marker in markers if marker.text[1:] not in parameters]:
            raise ProgrammingError(f"the mapping has no value for {missing[0]}", sqlstate="07001")
        return [parameters[marker.text[1:]] for marker in markers]
    if len(parameters) != len(markers):
        message = f"the statement has {len(markers)} ? markers, and {len(parameters)} parameters"
        raise ProgrammingError(message, sqlstate="07001")
    return parameters


def _spread(value: object, marker_for: Callable[[object], str]) -> str:
    """Write a container as a call with a marker for each item: Spark binds few of them whole."""
    match value:
        case list() if _is_uniform(value):
            function, items = "array", value
        case list():
            raise ValueError("a list of mixed types")
        case tuple() if not isinstance(value, pa.MonthDayNano):
            function, items = "struct", list(value)
        case dict():
            is_map = _is_uniform(list(value)) and _is_uniform(list(value.values()))
            function = "map" if is_map else "named_struct"
            items = [item for pair in value.items() for item in pair]
        case _:
            return marker_for(value)
    return f"{function}({', '.join(_spread(item, marker_for) for item in items)})"


def _literal(value: object) -> str | None:
    """Write a value that `lit` would get wrong, such as a time, which it reads as local."""
    match value:
        case int() if not -(2**63) <= value < 2**63:
            return _literal(Decimal(value))
        case Decimal():
            if not value.is_finite() or decimal_shape(value)[0] > MAX_DECIMAL_DIGITS:
                raise ValueError(f"not a number of up to {MAX_DECIMAL_DIGITS} digits")
            return f"{value:f}BD"
        case datetime(tzinfo=None):
            return f"TIMESTAMP_NTZ '{value}'"
        case datetime():
            return f"TIMESTAMP_LTZ '{value}'"
        case date():
            return f"DATE '{value}'"
        case time(tzinfo=None):
            return f"TIME '{value}'"
        case timedelta():
            sign, size = "-" * (value.days < 0), abs(value)
            clock = (datetime.min + (size - timedelta(size.days))).time()
            return f"INTERVAL '{sign}{size.days} {clock}' DAY TO SECOND"
        case pa.MonthDayNano(days=0, nanoseconds=0):
            return f"INTERVAL '{value.months}' MONTH"
        case time() | pa.MonthDayNano() | pa.TimestampScalar():
            raise ValueError("a time or an interval that no type of Spark's holds exactly")
    return None


def _alike(rows: Sequence[Sequence[object]]) -> list[list[Sequence[object]]]:
    """Group rows so that each column has one kind of value. NULL goes with the first kind."""
    columns = zip(*rows, strict=True)
    usual = [next((_kind(v) for v in column if v is not None), None) for column in columns]
    groups: dict[object, list[Sequence[object]]] = {}
    for row in rows:
        kinds = (kind if v is None else _kind(v) for v, kind in zip(row, usual, strict=True))
        groups.setdefault(tuple(kinds), []).append(row)
    return list(groups.values())


def _is_uniform(values: Sequence[object]) -> bool:
    return len({_kind(value) for value in values if value is not None}) <= 1


def _kind(value: object) -> object:
    """Return a key that is equal for values which may share a column of VALUES."""
    # Spark gives values one type, and only those of one kind are sure to come through whole.
    return "aware" if isinstance(value, datetime) and value.tzinfo else type(value)
