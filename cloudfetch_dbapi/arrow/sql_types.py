"""The engine's type name travels in Arrow field metadata.

Chunks hold standard Arrow types, which pandas and polars read. Where several SQL types share one
Arrow type (UUID and VARCHAR, HUGEINT and DECIMAL), the name tells which Python type a row gets.
"""

from __future__ import annotations

import pyarrow as pa

TYPE_KEY = b"cloudfetch:type"


def typed_field(name: str, arrow_type: pa.DataType, sql_type: str) -> pa.Field:
    """Make a field, top-level or nested, that carries its SQL type as the engine spells it."""
    return pa.field(name, arrow_type, metadata={TYPE_KEY: sql_type})


def sql_type(field: pa.Field) -> str | None:
    """Return the SQL type that the field carries, such as `DECIMAL(18,2)`."""
    text: bytes | None = (field.metadata or {}).get(TYPE_KEY)
    return None if text is None else text.decode()
