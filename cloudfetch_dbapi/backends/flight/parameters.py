"""Parameters as Arrow batches, a row for each set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa

from ...contract.query import Query, check_limits
from ...errors import DataError, ProgrammingError
from ...sql import GENERIC
from ...sql.lexer import replace_tokens
from ...wire.parameters import decode_parameters, encode_parameters

Row = Sequence[Any]

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def positional(query: Query) -> tuple[str, list[Row]]:
    """Return the statement with `?` for each `:name`, and its sets as rows of plain values."""
    # The round trip takes the same values as the other backends, with the same errors.
    sets = [decode_parameters(encode_parameters(values)) for values in query.parameter_sets]
    check_limits(query.sql, sum(map(len, sets)))
    first = sets[0]
    if any(_shape(values) != _shape(first) for values in sets):
        raise ProgrammingError("every set of parameters must have the same length or names")
    if not isinstance(first, Mapping):
        return query.sql, sets  # type: ignore[return-value]
    markers = GENERIC.named_markers(query.sql, first)
    sql = replace_tokens(query.sql, markers, "?" * len(markers))
    names = [marker.text[1:] for marker in markers]
    return sql, [[values[name] for name in names] for values in sets]  # type: ignore[call-overload]


def to_batches(rows: Sequence[Row], expected: pa.Schema | None) -> list[pa.RecordBatch]:
    """Return sets of parameters as batches. `expected` is the server's schema for them."""
    if expected and len(expected) != len(rows[0]):
        raise ProgrammingError(
            f"the statement takes {len(expected)} parameters, but {len(rows[0])} were given"
        )
    # In one array, values of different types would be converted to one of them.
    kinds = [{_kind(value) for value in column if value is not None} for column in zip(*rows)]  # noqa: B905
    groups = [rows] if all(len(found) < 2 for found in kinds) else [[row] for row in rows]
    return [_batch(group, expected) for group in groups]


def _shape(values: Any) -> object:
    return values.keys() if isinstance(values, Mapping) else len(values)


def _kind(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        return id(value)
    return (datetime, value.tzinfo is None) if isinstance(value, datetime) else type(value)


def _batch(rows: Sequence[Row], expected: pa.Schema | None) -> pa.RecordBatch:
    arrays, names = [], []
    for index, column in enumerate(zip(*rows, strict=True)):
        try:
            array = _array(column)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise DataError(f"parameter {index + 1} cannot be sent: {error}") from None
        arrays.append(_as_expected(array, expected[index].type) if expected else array)
        names.append((expected and expected[index].name) or f"${index + 1}")
    return pa.RecordBatch.from_arrays(arrays, names)


def _array(values: Sequence[Any]) -> pa.Array:
    sample = next((value for value in values if value is not None), None)
    if isinstance(sample, UUID):
        return pa.array([value and str(value) for value in values])
    if isinstance(sample, datetime) and sample.tzinfo:
        return pa.array(values, pa.timestamp("us", "UTC"))
    if isinstance(sample, time) and any(value and value.tzinfo for value in values):
        raise ValueError("Arrow has no type for a time with a zone")
    if type(sample) is int and any(value and not -(2**63) <= value < 2**63 for value in values):
        return pa.array([None if value is None else Decimal(value) for value in values])
    return pa.array(values)


def _as_expected(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast an array to the type that the server announced, if that loses nothing."""
    # Some servers insist on that type.
    given = array.type
    is_exact = pa.types.is_integer(given) or pa.types.is_decimal(given)
    related = (
        pa.types.is_null(given)
        or (is_exact and (pa.types.is_integer(kind) or pa.types.is_decimal(kind)))
        or (pa.types.is_integer(given) and pa.types.is_floating(kind))
        or any(given in family and kind in family for family in (_TEXT, _BYTES))
        or (given.id == kind.id and pa.types.is_timestamp(kind) and bool(given.tz) == bool(kind.tz))
    )
    try:
        return array.cast(kind) if related else array
    except pa.ArrowException:
        return array
