"""Splitting of `executemany`'s parameter sets into batches that each fit in one request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal

from ..contract.query import MAX_PARAMETERS, MAX_REQUEST_BYTES, Parameters

FEWEST_LOADED = 10_000  # values of an INSERT; fewer are quicker as parameters than as a load

# JSON escapes can make a character twelve bytes long.
_MOST_CHARACTERS = MAX_REQUEST_BYTES // 16
_SMALL = {type(None), bool, int, float, Decimal, date, datetime}


def in_batches(parameter_sets: Iterable[Parameters]) -> Iterator[list[Parameters]]:
    """Yield lists of parameter sets that stay within a request's limits on values and bytes."""
    batch: list[Parameters] = []
    values = characters = 0
    for parameters in parameter_sets:
        # A generator may yield the same list or dict each time, with new values in it.
        items = parameters.copy() if isinstance(parameters, (list, dict)) else parameters
        count = (len(items) or 1) if hasattr(items, "__len__") else 1
        size = _size(items)
        if batch and (values + count > MAX_PARAMETERS or characters + size > _MOST_CHARACTERS):
            yield batch
            batch, values, characters = [], 0, 0
        batch.append(items)
        values += count
        characters += size
    if batch:
        yield batch


def _size(value: object) -> int:
    if isinstance(value, (list, tuple)):
        size = 0
        for item in value:  # the usual values need no call, which would take most of the time
            kind = type(item)
            size += len(item) if kind is str else 4 if kind in _SMALL else _size(item)
        return size
    if isinstance(value, (str, bytes, bytearray, memoryview)):
        return len(value)
    return _size(list(value.values())) if isinstance(value, Mapping) else 4
