"""Arrow arrays as exact text or JSON, for the files and tables that users read.

NULL stays NULL, and the text of a nested value is its JSON. Every result is a `large_string` array,
so no batch is too large for one. docs/cli.md lists the text of each type.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from . import layout
from .bounds import UnrepresentableValue, unrepresentable_error
from .sql_types import sql_type

Writer = Callable[[pa.Field, pa.Array], pa.Array]

_JSON_ESCAPED = '\\"' + "".join(map(chr, range(32)))  # the backslash must be first

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_BYTE_ESCAPES = {
    byte: f"\\x{byte:02X}" for byte in range(256) if not 32 <= byte < 127 or chr(byte) in "\\'\""
}
_NO_FRACTION = {"ms": ".000", "us": ".000000", "ns": ".000000000"}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

TEXT = pa.large_string()


def column_text(field: pa.Field, array: pa.Array) -> pa.Array:
    """Return each value of a column as text."""
    return _column(_text, field, array)


def column_json(field: pa.Field, array: pa.Array) -> pa.Array:
    """Return each value of a column as JSON. A NULL row stays NULL."""
    return _column(_json, field, array)


def is_number(field: pa.Field) -> bool:
    """Tell whether a column holds numbers, which are written without quotes."""
    kind, types = field.type, pa.types
    is_numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    return bool(is_numeric) or sql_type(field) == "BIGNUM"


def json_objects(names: Sequence[str], members: Sequence[pa.Array], end: str = "") -> pa.Array:
    """Return one JSON object for each row, from its members' JSON, with `end` after it."""
    pieces: list[pa.Array | str] = []
    for name, member in zip(names, members, strict=True):
        pieces += [("," if pieces else "{") + json.dumps(name, ensure_ascii=False) + ":", member]
    return concat(*pieces, "}" + end, null="null")


def _column(write: Writer, field: pa.Field, array: pa.Array) -> pa.Array:
    try:
        return write(field, array)
    except UnrepresentableValue as error:
        raise unrepresentable_error(field, str(error)) from None


def _text(field: pa.Field, array: pa.Array) -> pa.Array:
    if (unwrapped := _unwrap(_text, field, array)) is not None:
        return unwrapped
    is_nested = pa.types.is_struct(field.type) or layout.is_list(field.type)
    return _json(field, array) if is_nested else _scalar_text(array)


def _json(field: pa.Field, array: pa.Array) -> pa.Array:
    if (unwrapped := _unwrap(_json, field, array)) is not None:
        return unwrapped
    kind = field.type
    if pa.types.is_struct(kind):
        return _with_nulls_of(array, _struct(field, array))
    if pa.types.is_map(kind):
        return _sequences(array, lambda entries: _entries(kind, entries), "{}")
    if layout.is_list(kind):
        return _sequences(array, lambda items: _json(kind.field(0), items), "[]")
    texts = _scalar_text(array)
    if pa.types.is_floating(kind) and characters_in(texts, "n"):  # JSON has no nan and no inf
        return pc.if_else(pc.match_substring(texts, "n"), _quoted(texts), texts)
    return texts if is_number(field) or pa.types.is_boolean(kind) else _quoted(texts)


def _unwrap(write: Writer, field: pa.Field, array: pa.Array) -> pa.Array | None:
    """Write an extension, dictionary, run-end or union array. For any other, return None."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        plain = _plain(kind.extension_name, array.storage)
        return write(field.with_type(plain.type), plain)
    if isinstance(kind, pa.DictionaryType):
        return write(field.with_type(kind.value_type), array.dictionary).take(array.indices)
    if isinstance(kind, pa.RunEndEncodedType):
        return write(field.with_type(kind.value_type), pc.run_end_decode(array))
    if isinstance(kind, pa.UnionType):
        members = [write(member, array.field(i)).to_pylist() for i, member in enumerate(kind)]
        return pa.array([members[member][at] for member, at in layout.choices(array)], TEXT)
    return None


def _plain(extension: str, storage: pa.Array) -> pa.Array:
    if extension == "arrow.uuid":
        return pa.array([data and str(UUID(bytes=data)) for data in storage.to_pylist()], TEXT)
    return storage.cast(pa.bool_()) if extension == "arrow.bool8" else storage


def _quoted(texts: pa.Array) -> pa.Array:
    for character in characters_in(texts, _JSON_ESCAPED):
        texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return concat('"', texts, '"')


def _struct(field: pa.Field, array: pa.Array) -> pa.Array:
    members = list(map(_json, field.type, array.flatten()))
    if not members:
        return pa.repeat(literal("{}"), len(array))
    if (sql_type(field) or "").startswith("TUPLE"):
        return concat("[", concat(*members, separator=",", null="null"), "]")
    return json_objects([member.name for member in field.type], members)


def _entries(kind: pa.MapType, entries: pa.Array) -> pa.Array:
    keys = _quoted(_text(kind.key_field, entries.field(0)))
    return concat(keys, ":", _json(kind.item_field, entries.field(1)), null="null")


def _sequences(array: pa.Array, write: Callable[[pa.Array], pa.Array], brackets: str) -> pa.Array:
    items, spans = layout.spans(array)
    texts = write(items).fill_null(literal("null")).to_pylist()
    joined = [span and ",".join(texts[span[0] : span[1]]) for span in spans]
    return concat(brackets[0], pa.array(joined, TEXT), brackets[1])


# Flat types


def _scalar_text(array: pa.Array) -> pa.Array:
    kind, types = array.type, pa.types
    if kind.id in layout.SHORT_INTERVALS:
        return _each(_short_interval, array.view(pa.binary(kind.bit_width // 8)).to_pylist())
    if types.is_interval(kind):
        return _each(lambda value: _interval(*value), array.to_pylist())
    if types.is_duration(kind):
        counts = array.cast(pa.int64()).to_pylist()
        return _each(lambda count: _clock(count * _NANOSECONDS[kind.unit]), counts)
    if types.is_temporal(kind):
        return _temporal(array)
    if types.is_decimal(kind):
        return _decimal(array)
    if kind in _BINARY or types.is_fixed_size_binary(kind):
        return _each(
            lambda data: data.decode("latin-1").translate(_BYTE_ESCAPES), array.to_pylist()
        )
    return _float(array) if types.is_floating(kind) else array.cast(TEXT)


def _each(write: Callable[[Any], str], values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else write(value) for value in values], TEXT)


def _float(array: pa.Array) -> pa.Array:
    """Write whole floats with `.0`: Arrow writes 1 and -0, which would be read as integers."""
    texts = (array.cast(pa.float32()) if array.type == pa.float16() else array).cast(TEXT)
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return pc.if_else(is_whole, concat(texts, ".0"), texts) if is_whole.true_count else texts


def _decimal(array: pa.Array) -> pa.Array:
    texts = array.cast(TEXT)
    if characters_in(texts, "E"):  # Arrow writes small values, and zero, as 1E-8
        return _each(lambda text: f"{Decimal(text):f}", texts.to_pylist())
    return texts


def _temporal(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        return concat(_temporal(array.view(pa.timestamp(kind.unit))), "+00:00")
    texts = array.cast(TEXT)
    if characters_in(texts, "<"):  # Arrow writes "<value out of range>"
        raise UnrepresentableValue("a year beyond 32,767, which cannot be written")
    if zeros := _NO_FRACTION.get(getattr(kind, "unit", "")):
        return pc.replace_substring(texts, zeros, "")
    return texts


def _short_interval(data: bytes) -> str:
    if len(data) == 4:
        return _interval(struct.unpack("i", data)[0], 0, 0)
    days, milliseconds = struct.unpack("ii", data)
    return _interval(0, 0, (days * 86_400_000 + milliseconds) * 10**6)


def _interval(months: int, days: int, nanoseconds: int) -> str:
    counts = [f"{count} {unit}" for count, unit in [(months, "months"), (days, "days")] if count]
    return " ".join([*counts, _clock(nanoseconds)] if nanoseconds or not counts else counts)


def _clock(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (nanoseconds < 0) + text + f".{fraction:09}".rstrip(".0")


# Operations on whole arrays of text


def literal(text: str) -> pa.Scalar:
    """Return a text scalar. `pyarrow.scalar` would do the same, but it imports pandas."""
    data = text.encode()
    buffers = [None, pa.py_buffer(struct.pack("2q", 0, len(data))), pa.py_buffer(data)]
    return pa.Array.from_buffers(TEXT, 1, buffers)[0]


def contents(texts: pa.Array) -> pa.Buffer:
    """Return the bytes of all the values, end to end, without copying them."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    start, stop = (
        struct.unpack_from("q", offsets, 8 * (texts.offset + row))[0] for row in (0, len(texts))
    )
    return data.slice(start, stop - start)


def characters_in(texts: pa.Array, characters: str) -> list[str]:
    """Return those of the ASCII `characters` that occur in any value.

    This is far quicker than a search by row, so callers use it to skip work that no row needs.
    """
    data = contents(texts).to_pybytes()
    return [character for character in characters if ord(character) in data]


def concat(*pieces: pa.Array | str, separator: str = "", null: str | None = None) -> pa.Array:
    """Join the pieces row by row. A NULL piece becomes `null` if given, or makes the row NULL."""
    values = [literal(piece) if isinstance(piece, str) else piece for piece in pieces]
    options = {} if null is None else {"null_handling": "replace", "null_replacement": null}
    return pc.binary_join_element_wise(*values, literal(separator), **options)


def _with_nulls_of(array: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.if_else(array.is_valid(), texts, pa.nulls(1, TEXT)[0]) if array.null_count else texts
