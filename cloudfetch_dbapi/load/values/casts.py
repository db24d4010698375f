"""Lossless casts between Arrow types. They keep every value or raise `LossyConversion`.

Arrow's own safe cast is not enough: it narrows a float, drops a time of day and leaves out a
struct's fields.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow import layout
from ...chunks.untrusted import MAX_NESTING
from ...errors import DataError


class LossyConversion(ValueError):
    """A conversion would change or lose a value. `converting` makes it a `DataError`."""


@contextmanager
def converting(column: str) -> Iterator[None]:
    """Report a failed conversion as a `DataError` that names the column."""
    try:
        yield
    except RecursionError:
        raise too_deep(column) from None
    except (pa.ArrowException, ValueError, TypeError, ArithmeticError) as error:
        raise DataError(f"column {column!r} cannot be loaded: {error}", sqlstate="22000") from None


def too_deep(column: str) -> DataError:
    """Make the error for a column that no chunk can hold."""
    reason = f"it is nested more deeply than the limit of {MAX_NESTING} levels"
    return DataError(f"column {column!r} cannot be loaded: {reason}", sqlstate="22000")


def is_text(kind: pa.DataType) -> bool:
    """Tell whether a type is `string` or `large_string`."""
    return kind in (pa.string(), pa.large_string())


def is_bytes(kind: pa.DataType) -> bool:
    """Tell whether a type is binary, of a fixed or a variable size."""
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def is_number(kind: pa.DataType) -> bool:
    """Tell whether a type is an integer, a float or a decimal."""
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_list(kind: pa.DataType) -> bool:
    """Tell whether a type is any kind of list. A map does not count."""
    return layout.is_list(kind) and not pa.types.is_map(kind)


def refuse(array: pa.Array, is_changed: pa.Array, holds: object) -> None:
    """Raise for the first value that `is_changed` marks. `holds` says what the column holds."""
    if is_changed.true_count:
        value = str(array.filter(is_changed)[0])[:80]
        raise LossyConversion(
            f"it holds {holds}, but the data has {value}; round or convert the data first"
        )


def exact(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast an array without changing any value. Fields that a struct lacks become NULL."""
    given = array.type
    if given == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_dictionary(given):  # the values first: a view cannot be decoded
        return exact(array.dictionary, kind).take(array.indices)
    if pa.types.is_run_end_encoded(given):
        return exact(pc.run_end_decode(array), kind)
    if pa.types.is_struct(kind):
        return _exact_struct(array, kind)
    if pa.types.is_map(kind):
        if pa.types.is_struct(given):
            if given.num_fields:
                raise LossyConversion(f"it mixes {kind} and {given}")
            return pa.array([{} if valid else None for valid in layout.validity(array)], kind)
        offsets, keys, items = map_parts(array)
        keys, items = exact(keys, kind.key_type), exact(items, kind.item_type)
        return map_array(offsets, keys, items).cast(kind)
    if is_list(kind):
        return with_items(array, lambda items: exact(items, kind.value_type)).cast(kind)
    if is_number(given) and is_number(kind) and given != pa.float16():
        return _exact_number(array, kind)
    return array.cast(kind)


def _exact_struct(array: pa.Array, kind: pa.StructType) -> pa.Array:
    members = {}
    if pa.types.is_struct(array.type):
        members = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    elif len(map_parts(array)[1]):  # only an empty map can become a struct
        raise LossyConversion(f"it mixes {kind} and {array.type}")
    children = [exact(members.pop(field.name, pa.nulls(len(array))), field.type) for field in kind]
    if members:
        raise LossyConversion(f"{kind} has no field {next(iter(members))!r}")
    return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())


def _exact_number(array: pa.Array, kind: pa.DataType) -> pa.Array:
    given = array.type
    if pa.types.is_decimal(kind):
        return _exact_decimal(array, kind)
    if pa.types.is_integer(kind):
        if pa.types.is_floating(given):
            refuse(array, pc.not_equal(array, pc.trunc(array)), "integers")
        elif pa.types.is_decimal(given) and given.scale:
            whole = array.cast(pa.decimal128(38, 0), safe=False)
            refuse(array, pc.not_equal(array, whole.cast(given)), "integers")
        return array.cast(kind)
    if pa.types.is_decimal(given):
        # By way of text, because Arrow's own cast does not give the nearest float.
        result = array.cast(pa.string()).cast(kind)
        if given.precision > (15 if kind == pa.float64() else 6):
            back = result.cast(pa.string()).cast(given, safe=False)
            refuse(array, pc.not_equal(array, back), kind)
        return result
    result = array.cast(kind, safe=False)
    is_changed = pc.not_equal(result.cast(given, safe=False), array)
    if pa.types.is_floating(given):
        is_changed = pc.and_(is_changed, pc.invert(pc.is_nan(array)))
    else:  # the largest integers round up, and some processors clamp them on the way back
        limit = 2.0 ** (given.bit_width - pa.types.is_signed_integer(given))
        is_changed = pc.or_(is_changed, pc.greater_equal(result, limit))
    refuse(array, is_changed, kind)
    return result


def _exact_decimal(array: pa.Array, kind: pa.Decimal128Type) -> pa.Array:
    if pa.types.is_integer(array.type):
        array = array.cast(pa.decimal128(20, 0))
    elif pa.types.is_floating(array.type):
        # A float counts as the digits that it prints as, so 0.1 fits one decimal place.
        size = pc.abs(array.cast(pa.float64()))
        is_tiny = pc.and_(pc.greater(size, 0), pc.less(size, 10.0**-kind.scale / 2))
        is_huge = pc.invert(pc.less(size, 10.0 ** (kind.precision - kind.scale)))
        refuse(array, pc.or_(is_tiny, is_huge), kind)
        array = array.cast(pa.string())
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        raise LossyConversion(
            f"it holds DECIMAL({kind.precision},{kind.scale}), but the data has more digits; "
            "round the data first"
        ) from None


def check_intervals(array: pa.Array) -> None:
    """Refuse an interval with a fraction of a microsecond, which DuckDB would cut off."""
    kind = array.type
    if not any(map(pa.types.is_interval, layout.walk(kind))):
        return
    if pa.types.is_interval(kind):
        # Each value is two words: months and days, and then nanoseconds.
        words = memoryview(layout.raw(array.drop_null(), 16)).cast("q")
        if any(nanoseconds % 1000 for nanoseconds in words[1::2]):
            raise LossyConversion("an INTERVAL cannot hold a fraction of a microsecond")
    elif pa.types.is_struct(kind) or pa.types.is_map(kind):
        for child in array.flatten() if pa.types.is_struct(kind) else map_parts(array)[1:]:
            check_intervals(child)
    elif is_list(kind):
        check_intervals(array.flatten())


# Taking nested arrays apart, and putting them together. A null offset stands for a NULL row.


def offsets_of(lengths: pa.Array) -> pa.Array:
    """Return the offsets of a list array whose rows have these lengths."""
    ends = pc.cumulative_sum(lengths.fill_null(0).cast(pa.int64())).cast(pa.int32())
    starts = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    is_valid = pa.concat_arrays([lengths.is_valid(), pa.array([True])])
    return pc.if_else(is_valid, starts, None)


def with_items(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Return a list array with `change` applied to its items."""
    items = array.flatten()
    changed = change(items)
    if changed is items and not isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        return array
    return pa.ListArray.from_arrays(offsets_of(pc.list_value_length(array)), changed)


def map_parts(array: pa.MapArray) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return the offsets, keys and items of the rows in a map array, which may be a slice."""
    kind = pa.list_(array.values.type)
    lists = pa.Array.from_buffers(
        kind, len(array), array.buffers()[:2], offset=array.offset, children=[array.values]
    )
    keys, items = lists.flatten().flatten()
    return offsets_of(pc.list_value_length(lists)), keys, items


def map_array(offsets: pa.Array, keys: pa.Array, items: pa.Array) -> pa.Array:
    """Build a map array from the parts that `map_parts` returns."""
    if keys.null_count:
        raise LossyConversion("the key of a map cannot be NULL")
    if pa.types.is_null(keys.type):  # there are none, and Arrow wants a type for them
        keys = pa.array([], pa.string())
    return pa.MapArray.from_arrays(offsets, keys, items)


def struct_array(names: Sequence[str], children: Sequence[pa.Array], is_null: pa.Array) -> pa.Array:
    """Build a struct array, whose rows are NULL where `is_null` is true."""
    return pa.StructArray.from_arrays(children, names=list(names), mask=is_null)
