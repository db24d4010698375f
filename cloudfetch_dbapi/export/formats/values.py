"""A column of any type as text or as JSON. The text of a nested value is its JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow import layout
from ...arrow.bounds import unfit_error
from ...arrow.sql_types import sql_type
from ...convert.rows.scalars import Unfit
from .scalars import scalar_text
from .strings import TEXT, concat, found, literal, with_nulls_of

Writer = Callable[[pa.Field, pa.Array], pa.Array]

_JSON_ESCAPED = '\\"' + "".join(map(chr, range(32)))  # the backslash must be first


def column_text(field: pa.Field, array: pa.Array) -> pa.Array:
    return _column(_text, field, array)


def column_json(field: pa.Field, array: pa.Array) -> pa.Array:
    return _column(_json, field, array)


def is_number(field: pa.Field) -> bool:
    kind, types = field.type, pa.types
    is_numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    return bool(is_numeric) or sql_type(field) == "BIGNUM"


def json_objects(names: Sequence[str], members: Sequence[pa.Array], end: str = "") -> pa.Array:
    pieces: list[pa.Array | str] = []
    for name, member in zip(names, members, strict=True):
        pieces += [("," if pieces else "{") + json.dumps(name, ensure_ascii=False) + ":", member]
    return concat(*pieces, "}" + end, null="null")


def _column(write: Writer, field: pa.Field, array: pa.Array) -> pa.Array:
    try:
        return write(field, array)
    except Unfit as unfit:
        raise unfit_error(field, str(unfit)) from None


def _text(field: pa.Field, array: pa.Array) -> pa.Array:
    if (unwrapped := _unwrap(_text, field, array)) is not None:
        return unwrapped
    is_nested = pa.types.is_struct(field.type) or layout.is_list(field.type)
    return _json(field, array) if is_nested else scalar_text(array)


def _json(field: pa.Field, array: pa.Array) -> pa.Array:
    if (unwrapped := _unwrap(_json, field, array)) is not None:
        return unwrapped
    kind = field.type
    if pa.types.is_struct(kind):
        return with_nulls_of(array, _struct(field, array))
    if pa.types.is_map(kind):
        return _sequences(array, lambda entries: _entries(kind, entries), "{}")
    if layout.is_list(kind):
        return _sequences(array, lambda items: _json(kind.field(0), items), "[]")
    texts = scalar_text(array)
    if pa.types.is_floating(kind) and found(texts, "n"):  # JSON has no nan and no inf
        return pc.if_else(pc.match_substring(texts, "n"), _quoted(texts), texts)
    return texts if is_number(field) or pa.types.is_boolean(kind) else _quoted(texts)


def _unwrap(write: Writer, field: pa.Field, array: pa.Array) -> pa.Array | None:
    """Write a type that only stands for values of other types. For any other, return None."""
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
    for character in found(texts, _JSON_ESCAPED):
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
