"""Turning decoded columns into record batches, which gives arrays their Arrow type.

A column of PostgreSQL's can hold arrays of any number of dimensions, while an Arrow list has a
fixed depth. So the first rows decide. If their arrays agree, the column is a list of that depth,
and a later array that differs is an error. If not, it stays a struct of dimensions and items.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import TypeAlias

import pyarrow as pa

from ....errors import DataError
from .columns import Column, labelled

Decoded: TypeAlias = tuple[int, list[pa.Array]]  # a number of rows, and an array for each column


class Unreadable(DataError):
    """The error for a value that Arrow cannot hold, in a query that has not itself failed."""

    @classmethod
    def in_column(cls, name: str, what: str) -> Unreadable:
        advice = "select it as text, with CAST(... AS TEXT)"
        return cls(f"column {name!r} holds {what}: {advice}", sqlstate="22000")


class BatchMaker:
    """A maker of one result's batches, whose `schema` follows from its columns and first rows."""

    def __init__(self, columns: Sequence[Column], first: Decoded) -> None:
        self._depths: dict[int, int] = {}  # of the columns that are lists
        fields = []
        for index, (column, array) in enumerate(zip(columns, first[1], strict=True)):
            field = column.item
            if column.type.item and len(depths := _depths(array) or {1}) == 1:
                self._depths[index] = depth = depths.pop()
                field = _list_field(column, depth)
            elif column.type.item:
                members = [array.type.field(0), _list_field(column, 1).with_name("items")]
                field = labelled(field.with_type(pa.struct(members)), column.type.sql_name, "array")
            fields.append(field.with_name(column.name))
        self.schema = pa.schema(fields)

    def batch(self, decoded: Decoded) -> pa.RecordBatch:
        """Return some decoded rows as a batch."""
        arrays = list(decoded[1])
        for index, depth in self._depths.items():
            if other := _depths(arrays[index]) - {depth}:
                what = f"arrays of {depth} and of {other.pop()} dimensions, which Arrow cannot mix"
                raise Unreadable.in_column(self.schema.names[index], what)
            arrays[index] = _lists(arrays[index], depth)
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def _list_field(column: Column, depth: int) -> pa.Field:
    field = column.item
    for _ in range(depth):
        field = labelled(field.with_type(pa.list_(field)), column.type.sql_name)
    return field


def _depths(arrays: pa.StructArray) -> set[int]:
    """Return the numbers of dimensions that occur. An empty array fits any."""
    return set(arrays.field(0).value_lengths().unique().to_pylist()) - {0, None}


def _lists(arrays: pa.StructArray, depth: int) -> pa.Array:
    if depth == 1:
        return arrays.flatten()[1]
    shapes = [shape or [0] * depth for shape in arrays.field(0).to_pylist()]
    items = arrays.field(1).flatten()
    for level in reversed(range(depth)):
        lengths = [shape[level] for shape in shapes for _ in range(prod(shape[:level]))]
        offsets = pa.array(accumulate(lengths, initial=0), pa.int32())
        items = pa.ListArray.from_arrays(offsets, items, mask=None if level else arrays.is_null())
    return items
