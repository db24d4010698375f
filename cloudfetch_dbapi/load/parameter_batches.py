"""Splitting of `executemany`'s parameter sets into batches that each fit in one request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized

from ..contract.query import MAX_PARAMETERS, MAX_REQUEST_BYTES, Parameters

# JSON escapes can make a character twelve bytes long.
_MOST_CHARACTERS = MAX_REQUEST_BYTES // 16


def in_batches(parameter_sets: Iterable[Parameters]) -> Iterator[list[Parameters]]:
    """Yield lists of parameter sets that stay within a request's limits on values and bytes."""
    batch: list[Parameters] = []
    values = characters = 0
    for parameters in parameter_sets:
        items = _copy(parameters)
        count = max(1, len(items)) if isinstance(items, Sized) else 1
        size = _size(items)
        if batch and (values + count > MAX_PARAMETERS or characters + size > _MOST_CHARACTERS):
            yield batch
            batch, values, characters = [], 0, 0
        batch.append(items)
        values += count
        characters += size
    if batch:
        yield batch


def _copy(parameters: Parameters) -> Parameters:
    # A generator may yield the same list or dict each time, with new values in it.
    return parameters.copy() if isinstance(parameters, list | dict) else parameters


def _size(value: object) -> int:
    if isinstance(value, str | bytes | bytearray | memoryview):
        return len(value)
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return sum(map(_size, value.values())) if isinstance(value, Mapping) else 4
