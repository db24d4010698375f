"""The mapping from DuckDB's types to standard Arrow fields that carry their SQL type.

DuckDB's Arrow export drops the offset of a TIMETZ, gives internal bytes for BIT, BIGNUM and
VARIANT, and lets a long INTERVAL overflow. SQL expressions made here put that right.
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from ....arrow.sql_types import typed_field
from ....errors import NotSupportedError
from ....sql import DUCKDB
from ..nesting import require_depth

_AS_TEXT = {
    "bignum": "VARCHAR",
    "bit": "VARCHAR",
    "time with time zone": "VARCHAR",
    "variant": "JSON",
}
_NESTED = ("list", "array", "map", "struct", "tuple", "union")
_UNBOUNDED = ("varchar", "blob", "geometry", "list", "map", *_AS_TEXT)
_MAX_MICROSECONDS = (2**63 - 1) // 1000


def _children(kind: DuckDBPyType) -> list[tuple[str, Any]]:
    if kind.id not in _NESTED:
        return []
    # An array also lists its size, and a union its tag.
    return kind.children[{"array": slice(1), "union": slice(1, None)}.get(kind.id, slice(None))]


def require_shallow(name: str, kind: DuckDBPyType, depth: int = 0) -> None:
    """Refuse a column that is nested more deeply than Arrow allows."""
    require_depth(name, depth)
    for _, child in _children(kind):
        require_shallow(name, child, depth + (2 if kind.id == "map" else 1))


def width(kind: DuckDBPyType) -> int | None:
    """Return about the most bytes that a value takes, or None if there is no limit."""
    if kind.id in _UNBOUNDED:
        return None
    sizes = [width(child) for _, child in _children(kind)]
    if None in sizes:
        return None
    repeats: Any = kind.children[1][1] if kind.id == "array" else 1
    return int(sum(filter(None, sizes)) * repeats) or 8


def exportable(kind: DuckDBPyType) -> str | None:
    """Return the type to cast to before the export, or None if no cast is needed."""
    children = _children(kind)
    casts = [exportable(child) for _, child in children]
    if not any(casts):
        return _AS_TEXT.get(kind.id)
    types = [cast or str(child) for cast, (_, child) in zip(casts, children, strict=True)]
    if kind.id == "list":
        return f"{types[0]}[]"
    if kind.id == "array":
        return f"{types[0]}[{kind.children[1][1]}]"
    if kind.id in ("struct", "union"):
        types = [f"{DUCKDB.quote(name)} {t}" for (name, _), t in zip(children, types, strict=True)]
    return f"{kind.id}({', '.join(types)})"


def overflow_test(value: str, kind: DuckDBPyType, depth: int = 0) -> str | None:
    """Return SQL that is true if the value holds an interval too long for Arrow's nanoseconds."""
    if kind.id == "interval":
        parts = f"hour({value}) * 3600000000 + minute({value}) * 60000000 + microsecond({value})"
        return f"({parts} NOT BETWEEN -{_MAX_MICROSECONDS} AND {_MAX_MICROSECONDS})"
    tests = []
    for position, (name, child) in enumerate(_children(kind), 1):
        if kind.id in ("struct", "tuple"):
            test = overflow_test(f"struct_extract_at({value}, {position})", child, depth)
        elif kind.id == "union":
            test = overflow_test(f"({value}).{DUCKDB.quote(name)}", child, depth)
        elif test := overflow_test(f"item{depth}", child, depth + 1):
            items = f"map_{name}s({value})" if kind.id == "map" else value
            test = f"list_contains(list_transform({items}, lambda item{depth}: {test}), true)"
        if test:
            tests.append(test)
    return f"({' OR '.join(tests)})" if tests else None


def field(name: str, exported: pa.DataType, kind: DuckDBPyType) -> pa.Field:
    """Return a field with the layout that DuckDB exported and the SQL type at every level."""
    is_extension = isinstance(exported, pa.BaseExtensionType)
    if is_extension and kind.id == "geometry":
        exported = exported.storage_type
    elif is_extension or (kind.id == "list" and not pa.types.is_list(exported)):
        raise NotSupportedError(
            f"column {name!r} of type {kind} came as {exported}, not as a standard Arrow type; "
            "cast it to VARCHAR",
            sqlstate="0A000",
        )
    if kind.id in _NESTED:
        exported = _nested(exported, kind)
    return typed_field(name, exported, "NULL" if kind.id == "null" else str(kind))


def _nested(exported: pa.DataType, kind: DuckDBPyType) -> pa.DataType:
    children = [child for _, child in _children(kind)]
    if kind.id in ("list", "array"):
        item = field("item", exported.value_type, children[0])
        return pa.list_(item, exported.list_size if kind.id == "array" else -1)
    if kind.id == "map":
        key = field("key", exported.key_type, children[0]).with_nullable(False)
        return pa.map_(key, field("value", exported.item_type, children[1]))
    fields = [field(f.name, f.type, child) for f, child in zip(exported, children, strict=True)]
    return pa.sparse_union(fields, exported.type_codes) if kind.id == "union" else pa.struct(fields)
