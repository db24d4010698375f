"""The reading of schemas and chunks that a client has sent, in bounded memory.

Arrow checks that a message is well formed, but not what it expands to. A few bytes can describe a
schema with millions of fields, or buffers that decompress to gigabytes. So the messages' metadata,
which is in FlatBuffers, is read here first.
"""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterator
from functools import lru_cache

import pyarrow as pa

from . import codec

MAX_NESTING = 63  # levels of lists, structs and the like in a type, which is the most Arrow writes
MAX_SCHEMA_BYTES = 16 * 2**20

# The numbers of fields and kinds in Arrow's Message.fbs and Schema.fbs.
_MESSAGE_KIND, _MESSAGE_HEADER, _MESSAGE_METADATA = 1, 2, 4
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3
_DICTIONARY_DATA, _BATCH_COMPRESSION = 1, 3
_SCHEMA_FIELDS, _SCHEMA_METADATA = 1, 2
_FIELD_NAME, _FIELD_KIND, _FIELD_TYPE, _FIELD_CHILDREN, _FIELD_METADATA = 0, 2, 3, 5, 6
_TIMESTAMP, _TIME_ZONE, _UNION, _UNION_CODES = 10, 1, 14, 1
_LEAST_TABLE_SIZE = 8


def read_schema(text: str) -> pa.Schema:
    """Read a schema that `schema_to_text` wrote, or raise `ValueError`."""
    data = base64.b64decode(text)
    try:
        _check_schema(memoryview(data))
        return pa.ipc.read_schema(pa.py_buffer(data))
    except ValueError:
        raise
    except Exception as error:  # an extension type's own code reads its metadata
        raise ValueError(f"the schema cannot be read ({error!s:.200})") from None


def decode(data: pa.Buffer, checksum: str, decoded_size: int) -> list[pa.RecordBatch]:
    """Return the batches of a chunk of at most `decoded_size` bytes, or raise `DamagedChunk`."""
    codec.verify(data, checksum)
    try:
        stream = codec.decompress(data, decoded_size)
        _check_schema(memoryview(stream))
        for message in _later_messages(stream):
            _check_batch(message)
        return list(pa.ipc.open_stream(stream))
    except (codec.DamagedChunk, MemoryError):
        raise
    except Exception as error:  # an extension type's own code reads its metadata
        raise codec.DamagedChunk(f"it is not a readable Arrow stream ({error!s:.200})") from None


def _later_messages(stream: pa.Buffer) -> Iterator[_Table]:
    messages = pa.ipc.MessageReader.open_stream(stream)
    messages.read_next_message()
    for message in messages:
        yield _Table(memoryview(message.metadata), 0)


def _check_batch(message: _Table) -> None:
    kind, batch = message.byte(_MESSAGE_KIND), message.table(_MESSAGE_HEADER)
    if kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
        raise ValueError("a message is not a batch")
    if kind == _DICTIONARY_BATCH:
        batch = batch.table(_DICTIONARY_DATA)
    # An earlier version of the format named the compression in the message's own metadata.
    if batch.has(_BATCH_COMPRESSION) or message.length(_MESSAGE_METADATA):
        raise ValueError("compress a chunk as a whole, and give its batches no metadata")


def _check_schema(stream: memoryview) -> None:
    """Raise unless a stream starts with a schema that is no larger in memory than it is here."""
    start = 8 if bytes(stream[:4]) == b"\xff" * 4 else 4
    size = _number("<I", stream, start - 4)
    if size > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
    _check_schema_message(bytes(stream[start : start + size]))


@lru_cache(maxsize=2)  # every chunk of a load repeats its schema
def _check_schema_message(data: bytes) -> None:
    message = _Table(memoryview(data), 0)
    if message.byte(_MESSAGE_KIND) != _SCHEMA:
        raise ValueError("the first message is not a schema")
    room = 2 * len(data) + 2**20  # some writers store a repeated name once
    for part in _message_sizes(message):
        if (room := room - _LEAST_TABLE_SIZE - part) < 0:
            raise ValueError("the schema refers to its own parts over and over")


def _message_sizes(message: _Table) -> Iterator[int]:
    schema = message.table(_MESSAGE_HEADER)
    yield from _metadata_sizes(message, _MESSAGE_METADATA)
    yield from _metadata_sizes(schema, _SCHEMA_METADATA)
    for field in schema.tables(_SCHEMA_FIELDS):
        yield from _field_sizes(field, 0)


def _field_sizes(field: _Table, depth: int) -> Iterator[int]:
    if depth > MAX_NESTING:
        raise ValueError(f"a column is nested more deeply than the limit of {MAX_NESTING} levels")
    yield len(field.text(_FIELD_NAME))
    if (kind := field.byte(_FIELD_KIND)) == _TIMESTAMP:
        yield len(field.table(_FIELD_TYPE).text(_TIME_ZONE))
    elif kind == _UNION:
        yield field.table(_FIELD_TYPE).length(_UNION_CODES)
    yield from _metadata_sizes(field, _FIELD_METADATA)
    for child in field.tables(_FIELD_CHILDREN):
        yield from _field_sizes(child, depth + 1)


def _metadata_sizes(owner: _Table, field: int) -> Iterator[int]:
    return (pair.length(0) + pair.length(1) for pair in owner.tables(field))


class _Table:
    """The FlatBuffers table that the offset at `pointer` leads to. Damage raises `ValueError`."""

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._start = pointer + _number("<I", data, pointer)
        self._layout = self._start - _number("<i", data, self._start)
        self._layout_size = _number("<H", data, self._layout)

    def has(self, field: int) -> bool:
        return bool(self._position(field))

    def byte(self, field: int) -> int:
        return (at := self._position(field)) and _number("B", self._data, at)

    def table(self, field: int) -> _Table:
        if not (at := self._position(field)):
            raise ValueError("a message is incomplete")
        return _Table(self._data, at)

    def length(self, field: int) -> int:
        return self._vector(field)[1]

    def text(self, field: int) -> str:
        start, length = self._vector(field)
        return str(self._data[start : start + length], "utf-8")

    def tables(self, field: int) -> Iterator[_Table]:
        start, length = self._vector(field)
        return (_Table(self._data, start + 4 * index) for index in range(length))

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._position(field)):
            return 0, 0
        at += _number("<I", self._data, at)
        return at + 4, _number("<I", self._data, at)

    def _position(self, field: int) -> int:
        if (entry := 4 + 2 * field) >= self._layout_size:
            return 0
        offset = _number("<H", self._data, self._layout + entry)
        return offset and self._start + offset


def _number(code: str, data: memoryview, at: int) -> int:
    if not 0 <= at <= len(data) - struct.calcsize(code):
        raise ValueError("a message is cut short or damaged")
    number: int = struct.unpack_from(code, data, at)[0]
    return number
