"""Translation between Arrow types and the column types of the Statement API."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ..arrow import layout
from ..arrow.sql_types import sql_type, typed_field
from ..chunks.manifest import schema_from_text
from ..sql import SPARK

# Older pyarrow can read the type of year-month intervals from a schema, but cannot make it.
MONTHS = schema_from_text(
    "/////3AAAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAEAAAAUAAAAEAAUAAgABgAH"
    "AAwAAAAQABAAAAAAAAELEAAAABgAAAAEAAAAAAAAAAAAAAAAAAAABAAEAAQAAAAAAAAA"
).types[0]

_YEAR_MONTH, _DAY_TIME = "INTERVAL YEAR TO MONTH", "INTERVAL DAY TO SECOND"

# Each API type is read as its first Arrow type. All of its Arrow types are described by its name.
_FLAT: dict[str, list[pa.DataType]] = {
    "VOID": [pa.null()],
    "BOOLEAN": [pa.bool_()],
    "TINYINT": [pa.int8()],
    "SMALLINT": [pa.int16(), pa.uint8()],
    "INT": [pa.int32(), pa.uint16()],
    "BIGINT": [pa.int64(), pa.uint32()],
    "DECIMAL(20,0)": [pa.decimal128(20, 0), pa.uint64()],
    "FLOAT": [pa.float32()],
    "DOUBLE": [pa.float64()],
    "STRING": [pa.string(), pa.large_string(), pa.string_view()],
    "BINARY": [pa.binary(), pa.large_binary(), pa.binary_view()],
    "DATE": [pa.date32()],
    "TIMESTAMP": [pa.timestamp("us", "UTC")],
    "TIMESTAMP_NTZ": [pa.timestamp("us")],
    "TIME": [pa.time64("us"), pa.time64("ns")],
    "INTERVAL": [pa.month_day_nano_interval()],
    _YEAR_MONTH: [MONTHS],
    _DAY_TIME: [pa.duration("us")],
}
_TEXTS = {kind: text for text, kinds in _FLAT.items() for kind in kinds}
_NAMES = {
    "VOID": "NULL",
    "TINYINT": "BYTE",
    "SMALLINT": "SHORT",
    "BIGINT": "LONG",
    "TIMESTAMP_NTZ": "TIMESTAMP",
    "TIME": "STRING",
}
_SPELLINGS = {"NULL": "VOID", "BYTE": "TINYINT", "SHORT": "SMALLINT", "LONG": "BIGINT"}
_TOKEN = re.compile(r"`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|\([^)]*\)|\w+|\S", re.DOTALL)


def type_text(kind: pa.DataType) -> str:
    """Return the name of the API's SQL type that is nearest to an Arrow type."""
    if isinstance(kind, pa.DictionaryType):
        return type_text(kind.value_type)
    if isinstance(kind, pa.MapType):
        return f"MAP<{type_text(kind.key_type)}, {type_text(kind.item_type)}>"
    if layout.is_list(kind):
        return f"ARRAY<{type_text(kind.value_type)}>"
    if isinstance(kind, pa.StructType):
        members = (f"{_quoted(member.name)}: {type_text(member.type)}" for member in kind)
        return f"STRUCT<{', '.join(members)}>"
    if isinstance(kind, pa.TimestampType):
        return "TIMESTAMP" if kind.tz else "TIMESTAMP_NTZ"
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    return _TEXTS.get(kind, "STRING")


def write_column(position: int, field: pa.Field) -> dict[str, Any]:
    """Return the API's description of a column, as it stands in a result's manifest."""
    text = type_text(field.type)
    name, *rest = re.split(r"[ (<]", text, maxsplit=1)
    column = {"name": field.name, "position": position, "type_text": text}
    column["type_name"] = _NAMES.get(name, name)
    if name == "DECIMAL":
        column["type_precision"], column["type_scale"] = _digits(text)
    if name == "INTERVAL" and rest:
        column["type_interval_type"] = rest[0]
    return column


def read_column(column: Mapping[str, Any]) -> pa.Field:
    """Return the Arrow field for a manifest's column. An unknown type is read as text."""
    text = column.get("type_text") or column["type_name"]
    if text.upper() == "DECIMAL" and "type_precision" in column:
        text = f"DECIMAL({column['type_precision']},{column.get('type_scale', 0)})"
    try:
        field = _parse(column["name"], deque(_TOKEN.findall(text)))
    except (ValueError, IndexError, RecursionError):
        return typed_field(column["name"], pa.string(), text)
    return typed_field(field.name, field.type, text) if field.type.num_fields else field


def months_as_integers(field: pa.Field) -> pa.Field:
    """Retype a year-month interval as its count of months, for `layout.reinterpret`.

    Older versions of pyarrow have no array class for these intervals.
    """
    if field.type != MONTHS:
        return field
    return typed_field(field.name, pa.int32(), _YEAR_MONTH).with_nullable(field.nullable)


def holds_months(field: pa.Field) -> bool:
    """Tell whether the field is one that `months_as_integers` made."""
    return field.type == pa.int32() and sql_type(field) == _YEAR_MONTH


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else SPARK.quote(name)


def _digits(text: str) -> tuple[int, int]:
    numbers = [int(number) for number in re.findall(r"\d+", text)] or [10]
    return numbers[0], (numbers[1:] or [0])[0]


def _parse(name: str, tokens: deque[str]) -> pa.Field:
    """Consume the tokens of one type, up to the next comma or closing bracket."""
    words = _take_words(tokens)
    if not (tokens and tokens[0] == "<"):
        text = _flat_text(words)
        return typed_field(name, _flat_type(text), text)
    kind = _nested_type(words[0], tokens)
    _take_words(tokens)
    return typed_field(name, kind, type_text(kind))


def _take_words(tokens: deque[str]) -> list[str]:
    words = []
    while tokens and tokens[0] not in ("<", ",", ">"):
        words.append(tokens.popleft().upper())
    return words


def _flat_text(words: list[str]) -> str:
    text = _SPELLINGS.get(words[0], words[0])
    for word in words[1:]:
        if word in ("NOT", "COMMENT", "COLLATE", "DEFAULT"):
            break
        text += word.replace(" ", "") if word.startswith("(") else f" {word}"
    return text


def _flat_type(text: str) -> pa.DataType:
    if text.startswith("DECIMAL"):
        return pa.decimal128(*_digits(text))
    if text.startswith("INTERVAL "):
        text = _YEAR_MONTH if text.endswith(("YEAR", "MONTH")) else _DAY_TIME
    return _FLAT.get(text.partition("(")[0], _FLAT["STRING"])[0]


def _nested_type(word: str, tokens: deque[str]) -> pa.DataType:
    members = []
    while tokens.popleft() != ">":
        if tokens[0] != ">":
            members.append(_parse(_take_name(tokens) if word == "STRUCT" else "item", tokens))
    if word == "MAP":
        key, value = members
        return pa.map_(key.with_name("key").with_nullable(False), value.with_name("value"))
    return pa.struct(members) if word == "STRUCT" else pa.list_(members[0])


def _take_name(tokens: deque[str]) -> str:
    name = tokens.popleft()
    if tokens[0] == ":":
        tokens.popleft()
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
