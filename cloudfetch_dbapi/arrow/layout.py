"""Direct access to the buffers and nested types of Arrow arrays, sliced ones included.

Nothing here uses `pyarrow.compute`, which is slow to import.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import pyarrow as pa

Span = tuple[int, int]  # start and stop in a child array

# The type ids of Arrow's year-month and day-time intervals, for which pyarrow has no names.
SHORT_INTERVALS = (21, 22)

_BITS = [tuple(bool(byte >> bit & 1) for bit in range(8)) for byte in range(256)]


def is_list(kind: pa.DataType) -> bool:
    """Tell whether a type is a map or any kind of list, which are the types that `spans` reads."""
    return isinstance(
        kind,
        pa.ListType
        | pa.MapType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    )


def walk(kind: pa.DataType) -> Iterator[pa.DataType]:
    """Yield a type and every type within it."""
    yield kind
    if isinstance(kind, pa.BaseExtensionType):
        yield from walk(kind.storage_type)
    elif isinstance(kind, pa.DictionaryType):
        yield from walk(kind.value_type)
    for index in range(kind.num_fields):
        yield from walk(kind.field(index).type)


def nesting(kind: pa.DataType) -> int:
    """Return the levels of lists, structs and the like in a type. A map has two."""
    depth, level = -1, [kind]
    while level:
        level = [_stored(kind) for kind in level]
        level = [kind.field(index).type for kind in level for index in range(kind.num_fields)]
        depth += 1
    return depth


def _stored(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored(kind.storage_type)
    return _stored(kind.value_type) if isinstance(kind, pa.DictionaryType) else kind


def raw(array: pa.Array, width: int, *, buffer: int = 1, extra: int = 0) -> bytes:
    """Return the bytes of a fixed-width buffer that belong to the array's rows.

    `extra` asks for that many more values, such as the last offset of a list.
    """
    if not len(array):
        return b""
    data: bytes = (
        array.buffers()[buffer]
        .slice(array.offset * width, (len(array) + extra) * width)
        .to_pybytes()
    )
    return data


def _integers(array: pa.Array, code: str, *, buffer: int = 1, extra: int = 0) -> Sequence[int]:
    data = raw(array, struct.calcsize(code), buffer=buffer, extra=extra)
    return struct.unpack(f"{len(data) // struct.calcsize(code)}{code}", data)


def validity(array: pa.Array) -> Sequence[bool]:
    """Return whether each row is not null."""
    if not array.null_count:
        return [True] * len(array)
    first, skip = divmod(array.offset, 8)
    bitmap = array.buffers()[0].slice(first, (skip + len(array) + 7) // 8).to_pybytes()
    return [bit for byte in bitmap for bit in _BITS[byte]][skip : skip + len(array)]


def spans(array: pa.Array) -> tuple[pa.Array, list[Span | None]]:
    """Return the items of a list array, and each row's start and stop in them (None for NULL)."""
    bounds = [
        span if valid else None for span, valid in zip(_bounds(array), validity(array), strict=True)
    ]
    low = min((span[0] for span in bounds if span), default=0)
    high = max((span[1] for span in bounds if span), default=0)
    if low:
        bounds = [span and (span[0] - low, span[1] - low) for span in bounds]
    return array.values.slice(low, high - low), bounds


def _bounds(array: pa.Array) -> list[Span]:
    kind = array.type
    if isinstance(kind, pa.FixedSizeListType):
        size, rows = kind.list_size, range(array.offset, array.offset + len(array))
        return [(row * size, (row + 1) * size) for row in rows]
    code = "q" if isinstance(kind, pa.LargeListType | pa.LargeListViewType) else "i"
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.MapType):
        return list(pairwise(_integers(array, code, extra=1)))
    starts, sizes = _integers(array, code), _integers(array, code, buffer=2)
    return [(start, start + size) for start, size in zip(starts, sizes, strict=True)]


def choices(array: pa.UnionArray) -> list[tuple[int, int]]:
    """Return, for each row of a union, its member and its position in `array.field(member)`."""
    members = {code: member for member, code in enumerate(array.type.type_codes)}
    dense = array.type.mode == "dense"
    positions = _integers(array, "i", buffer=2) if dense else range(len(array))
    return [(members[code], at) for code, at in zip(raw(array, 1), positions, strict=True)]


def lookups(array: pa.Array) -> tuple[pa.Array, Sequence[int | None]]:
    """Return the values of a dictionary or run-end array, and each row's position in them."""
    if isinstance(array.type, pa.DictionaryType):
        return array.dictionary, array.indices.to_pylist()
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = array.run_ends.slice(first, count).to_pylist()
    rows = range(array.offset, array.offset + len(array))
    return array.values.slice(first, count), [bisect_right(ends, row) for row in rows]


def reinterpret(batch: pa.RecordBatch, change: Callable[[pa.Field], pa.Field]) -> pa.RecordBatch:
    """Return the batch with `change` applied to its flat types, without copying any buffer.

    Each new type must have the same memory layout as the old one.
    """
    schema = pa.schema([map_leaves(field, change) for field in batch.schema])
    return pa.record_batch(_Exported(schema.__arrow_c_schema__(), batch.__arrow_c_array__()[1]))


class _Exported:
    """A pair of C data interface capsules, in the form that `pyarrow.record_batch` imports."""

    def __init__(self, schema: object, array: object) -> None:
        self._capsules = schema, array

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._capsules


def map_leaves(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """Apply `change` to every flat type within a field. Extension types become their storage."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        return map_leaves(field.with_type(kind.storage_type), change)
    if isinstance(kind, pa.DictionaryType):
        values = map_leaves(field.with_type(kind.value_type), change)
        return values.with_type(pa.dictionary(kind.index_type, values.type, kind.ordered))
    if not kind.num_fields:
        return change(field)
    members = [map_leaves(kind.field(index), change) for index in range(kind.num_fields)]
    return field.with_type(_with_members(kind, members))


def _with_members(kind: pa.DataType, members: list[pa.Field]) -> pa.DataType:
    if isinstance(kind, pa.StructType):
        return pa.struct(members)
    if isinstance(kind, pa.UnionType):
        return pa.union(members, kind.mode, kind.type_codes)
    if isinstance(kind, pa.RunEndEncodedType):
        return pa.run_end_encoded(kind.run_end_type, members[1].type)
    if isinstance(kind, pa.MapType):
        return pa.map_(*members[0].type, kind.keys_sorted)
    if isinstance(kind, pa.FixedSizeListType):
        return pa.list_(members[0], kind.list_size)
    makers = {
        pa.ListType: pa.list_,
        pa.LargeListType: pa.large_list,
        pa.ListViewType: pa.list_view,
        pa.LargeListViewType: pa.large_list_view,
    }
    return makers[type(kind)](members[0])


def validate_fully(batch: pa.RecordBatch) -> None:
    """Run pyarrow's full validation, except its range checks on decimals, dates and times."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        batch.validate()  # exporting an array that lacks a buffer would crash
        # pyarrow also refuses values such as the time 24:00, which are no sign of damage.
        reinterpret(batch, _without_range).validate(full=True)


def _without_range(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_decimal(kind) or pa.types.is_time(kind) or pa.types.is_date(kind):
        return field.with_type(pa.binary(kind.bit_width // 8))
    return field
