"""SQL type names for the columns of a server that gives only Arrow types."""

from __future__ import annotations

import pyarrow as pa

from .sql_types import TYPE_KEY, sql_type

_NAMES = {
    pa.null(): "NULL",
    pa.bool_(): "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.float16(): "FLOAT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], "VARCHAR"),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], "BLOB"),
}
_FAMILIES = {
    pa.types.is_fixed_size_binary: "BLOB",
    pa.types.is_date: "DATE",
    pa.types.is_time: "TIME",
    pa.types.is_duration: "INTERVAL",
    pa.types.is_interval: "INTERVAL",
}


def with_sql_types(schema: pa.Schema) -> pa.Schema:
    """Name each column's type for `cursor.description`, unless it has a name already."""
    return pa.schema([_named(field) for field in schema], schema.metadata)


def _named(field: pa.Field) -> pa.Field:
    name = sql_type(field) or _type_name(field.type)
    return field.with_metadata({**(field.metadata or {}), TYPE_KEY: name})


def _type_name(kind: pa.DataType) -> str:
    if isinstance(kind, pa.BaseExtensionType):
        return _type_name(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return _type_name(kind.value_type)
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "TIMESTAMP WITH TIME ZONE" if kind.tz else "TIMESTAMP"
    if pa.types.is_map(kind):
        return f"MAP({_type_name(kind.key_type)}, {_type_name(kind.item_type)})"
    if pa.types.is_struct(kind) or pa.types.is_union(kind):
        members = ", ".join(f"{member.name} {_type_name(member.type)}" for member in kind)
        return f"{'STRUCT' if pa.types.is_struct(kind) else 'UNION'}({members})"
    if hasattr(kind, "value_type"):
        return f"{_type_name(kind.value_type)}[]"
    families = (name for matches, name in _FAMILIES.items() if matches(kind))
    return _NAMES.get(kind) or next(families, str(kind).upper())
