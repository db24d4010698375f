"""Arrow arrays that pyarrow has no short way to make."""

import ctypes

import pyarrow as pa

from cloudfetch_dbapi.arrow.sql_types import typed_field

INFINITY = 2**63 - 1


def batch_of(array, sql_type=None):
    field = typed_field("col", array.type, sql_type) if sql_type else pa.field("col", array.type)
    return pa.RecordBatch.from_arrays([array], schema=pa.schema([field]))


def huge(*numbers):
    data = [None if n is None else (n % 2**128).to_bytes(16, "little") for n in numbers]
    return pa.array(data, pa.binary(16)).view(pa.decimal128(38, 0))


def intervals(*values):
    return pa.array(values, pa.month_day_nano_interval())


def short_intervals(code, storage):
    """Make a batch of year-month or day-time intervals, by rewriting an exported type's code."""
    schema, array = batch_of(storage).__arrow_c_array__()
    words = ctypes.POINTER(ctypes.c_void_p)
    unwrap = ctypes.PYFUNCTYPE(words, ctypes.py_object, ctypes.c_char_p)
    children = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(schema, b"arrow_schema")[5]
    text = ctypes.create_string_buffer(code)
    ctypes.cast(ctypes.cast(children, words)[0], words)[0] = ctypes.addressof(text)
    return pa.RecordBatch._import_from_c_capsule(schema, array)


def _nested(kind, buffers, child):
    return pa.Array.from_buffers(kind, 3, [pa.py_buffer(b"\x05"), *buffers], children=[child])


def _int32s(*numbers):
    return pa.array(numbers, pa.int32()).buffers()[1]


def _map(values):
    kind = pa.map_(pa.int64(), values.type)
    entries = pa.StructArray.from_arrays(
        [pa.array([0, 1, 2]), values], fields=[kind.key_field, kind.item_field]
    )
    return _nested(kind, [_int32s(0, 1, 2, 3)], entries)


_MEMBERS = pa.array([0, 1, 0], pa.int8())

# Each wraps three values in three rows. The second row is null, and hides its value.
NESTINGS = {
    "list": lambda values: _nested(pa.list_(values.type), [_int32s(0, 1, 2, 3)], values),
    "fixed list": lambda values: _nested(pa.list_(values.type, 1), [], values),
    "list view": lambda values: _nested(
        pa.list_view(values.type), [_int32s(0, 1, 2), _int32s(1, 1, 1)], values
    ),
    "struct": lambda values: _nested(pa.struct({"a": values.type}), [], values),
    "map": _map,
    "dictionary": lambda values: pa.DictionaryArray.from_arrays(pa.array([0, None, 2]), values),
    "sparse union": lambda values: pa.UnionArray.from_sparse(_MEMBERS, [values, pa.nulls(3)]),
    "dense union": lambda values: pa.UnionArray.from_dense(
        _MEMBERS, pa.array([0, 0, 2], pa.int32()), [values, pa.nulls(1)]
    ),
}
