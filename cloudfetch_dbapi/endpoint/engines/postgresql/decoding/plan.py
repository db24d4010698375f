"""What the two decoders share: the plan of a column, and the reasons to refuse a value."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto

import pyarrow as pa


class Format(IntEnum):
    """A binary format of PostgreSQL's, and what it becomes. decoder.h has the same numbers."""

    BOOLEAN = 0
    FIXED2 = auto()  # any number that only needs its bytes reversed
    FIXED4 = auto()
    FIXED8 = auto()
    DATE = auto()
    TIMESTAMP = auto()
    INTERVAL = auto()
    DECIMAL = auto()  # a NUMERIC, as a decimal128
    NUMERIC_TEXT = auto()  # a NUMERIC, as its digits
    BYTES = auto()
    JSONB = auto()
    UUID = auto()
    ARRAY = auto()
    RANGE = auto()
    MULTIRANGE = auto()
    LIST = auto()  # only as a part of an array


class Problem(IntEnum):
    """Why a value cannot be decoded. decoder.h has the same numbers."""

    DAMAGED = 1
    INFINITE = auto()
    NOT_FINITE = auto()
    OUT_OF_RANGE = auto()
    TOO_LARGE = auto()


class Undecodable(Exception):
    """The error for a value that cannot be decoded. Its decoder is of no use afterwards."""

    def __init__(self, column: int, problem: Problem) -> None:
        self.column, self.problem = column, problem


@dataclass(frozen=True)
class Plan:
    """How to decode values into an array of `type`. Each child of that type has a plan too."""

    format: Format
    type: pa.DataType
    children: tuple[Plan, ...] = ()


def array_plan(item: Plan) -> Plan:
    """Plan an array, as a struct of the size of each dimension, and of all its items in a row."""
    dimensions = _list_plan(Format.LIST, Plan(Format.FIXED4, pa.int32()))
    return _struct_plan(Format.ARRAY, dimensions=dimensions, items=_list_plan(Format.LIST, item))


def range_plan(bound: Plan) -> Plan:
    """Plan a range, as a struct. A bound is NULL if the range has no end on that side."""
    flag = Plan(Format.BOOLEAN, pa.bool_())
    return _struct_plan(
        Format.RANGE, lower=bound, upper=bound, lower_inc=flag, upper_inc=flag, isempty=flag
    )


def multirange_plan(bound: Plan) -> Plan:
    """Plan a multirange, as a list of ranges."""
    return _list_plan(Format.MULTIRANGE, range_plan(bound))


def _list_plan(format_: Format, item: Plan) -> Plan:
    return Plan(format_, pa.list_(item.type), (item,))


def _struct_plan(format_: Format, **members: Plan) -> Plan:
    kind = pa.struct([(name, member.type) for name, member in members.items()])
    return Plan(format_, kind, tuple(members.values()))
