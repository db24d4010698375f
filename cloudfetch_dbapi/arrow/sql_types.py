"""SQL type names, which travel in the metadata of Arrow fields.

Chunks hold standard Arrow types, which pandas and polars read. Where several SQL types share one
Arrow type (UUID and VARCHAR, HUGEINT and DECIMAL), the name tells which Python type a row gets.
If a server sends no names, `with_sql_types` derives them from the Arrow types.
"""

from __future__ import annotations

from decimal import Decimal

import pyarrow as pa

TYPE_KEY = b"cloudfetch:type"
# Where the Arrow type and the SQL name do not decide it, this names the form of a value in a row.
ROW_FORM_KEY = b"cloudfetch:row"
MAX_DECIMAL_DIGITS = 38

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


def typed_field(name: str, arrow_type: pa.DataType, sql_type: str) -> pa.Field:
    """Make a field, top-level or nested, that carries its SQL type as the engine spells it."""
    return pa.field(name, arrow_type, metadata={TYPE_KEY: sql_type})


def sql_type(field: pa.Field) -> str | None:
    """Return the SQL type that the field carries, such as `DECIMAL(18,2)`."""
    text: bytes | None = (field.metadata or {}).get(TYPE_KEY)
    return None if text is None else text.decode()


def row_form(field: pa.Field) -> str | None:
    """Return the name of the form that the field's values have in rows, such as `json`."""
    text: bytes | None = (field.metadata or {}).get(ROW_FORM_KEY)
    return None if text is None else text.decode()


def holds_json(field: pa.Field) -> bool:
    """Tell whether a field's values are JSON text."""
    return sql_type(field) in ("JSON", "JSONB")


def decimal_shape(value: Decimal) -> tuple[int, int]:
    """Return the least precision and the scale that hold a finite decimal as it is written."""
    scale = max(-int(value.as_tuple().exponent), 0)
    whole = max(value.adjusted() + 1, 0) if value else 0
    return max(whole + scale, 1), scale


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
