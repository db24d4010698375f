"""JSON text for a nested column, rewritten as the literal that the engine reads.

Our CSV files hold nested values as JSON. PostgreSQL refuses that for an array or a range. DuckDB
refuses it for a map or a tuple, and reads the escape of a line feed as the letter n.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..arrow import layout
from ..arrow.sql_types import sql_type
from ..sql import DUCKDB, POSTGRESQL, Flavour
from ..wire.psycopg_values import quoted, range_text
from . import tables
from .sources import Source
from .values.casts import is_bytes, is_list, is_text

# Given decoded JSON and its column, this raises one of `_MISFITS` if the shapes differ.
Writer = Callable[[Any, pa.Field], str]

_MISFITS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def with_literals(source: Source, columns: pa.Schema | None, flavour: Flavour) -> Source:
    """Return the source with its JSON rewritten. Any other text is left for the engine to read."""
    if flavour not in (DUCKDB, POSTGRESQL):
        return source
    targets = {name: tables.find_column(columns, name) for name in source.schema.names}
    nested = {name: field for name, field in targets.items() if field and field.type.num_fields}

    def rewritten(batch: pa.RecordBatch) -> pa.RecordBatch:
        for index, field in enumerate(batch.schema):
            if field.name in nested and is_text(field.type):
                texts = _literals(batch.column(index), nested[field.name], flavour)
                batch = batch.set_column(index, field, texts)
        return batch

    return replace(source, batches=map(rewritten, source.batches)) if nested else source


def _literals(texts: pa.Array, target: pa.Field, flavour: Flavour) -> pa.Array:
    if flavour is POSTGRESQL:
        write, sign = _for_postgresql, r'^\s*(\[|\{"lower":)'
    else:
        has_map = any(map(pa.types.is_map, layout.walk(target.type)))
        write, sign = _for_duckdb, r"^" if has_map or "TUPLE(" in _name(target) else r"\\"
    if not pc.match_substring_regex(texts, sign).true_count:  # which spares decoding each row
        return texts
    return pa.array(map(partial(_literal, write, target), texts.to_pylist()), texts.type)


def _literal(write: Writer, target: pa.Field, text: str | None) -> str | None:
    try:
        value = text and _decode(text)
        return write(value, target) if isinstance(value, list | dict) else text
    except _MISFITS:
        return text


def _for_duckdb(value: Any, field: pa.Field) -> str:
    kind = field.type
    if value is None:
        return "NULL"
    if pa.types.is_map(kind):
        entries = (f"{quoted(k)}={_for_duckdb(v, kind.item_field)}" for k, v in value.items())
        return "{" + ", ".join(entries) + "}"
    if pa.types.is_struct(kind) and isinstance(value, list):
        members = (_for_duckdb(v, member) for v, member in zip(value, kind, strict=True))
        return f"({', '.join(members)})"
    if pa.types.is_struct(kind):
        members = (f"{quoted(k)}: {_for_duckdb(v, kind.field(k))}" for k, v in value.items())
        return "{" + ", ".join(members) + "}"
    if is_list(kind) and isinstance(value, list):
        return f"[{', '.join(_for_duckdb(item, kind.value_field) for item in value)}]"
    return quoted(_scalar(value))


def _for_postgresql(value: Any, field: pa.Field) -> str:
    if isinstance(value, dict):
        if not pa.types.is_struct(field.type):
            raise TypeError("not a range")
        return range_text(**value)
    item = field.type.value_field
    if _name(field).endswith("MULTIRANGE") and pa.types.is_struct(item.type):
        return "{" + ",".join(range_text(**each) for each in value) + "}"
    return "{" + ",".join(_array_member(each, field) for each in value) + "}"


def _array_member(value: Any, array: pa.Field) -> str:
    item = array.type.value_field
    if value is None:
        return "NULL"
    if isinstance(value, list) and not is_list(item.type):  # a further dimension
        return _for_postgresql(value, array)
    if isinstance(value, list | dict):
        return quoted(_for_postgresql(value, item))
    if is_bytes(item.type):
        data = codecs.decode(value.encode("ascii"), "unicode_escape").encode("latin-1")
        return quoted(f"\\x{data.hex()}")
    return quoted(_scalar(value))


def _scalar(value: object) -> str:
    if not isinstance(value, str | bool):
        raise TypeError("not a flat value")
    return value if isinstance(value, str) else json.dumps(value)


def _name(field: pa.Field) -> str:
    return sql_type(field) or ""
