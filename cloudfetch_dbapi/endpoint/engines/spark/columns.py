"""The mapping from Spark's types to Arrow fields, with casts for types that Arrow lacks."""

from __future__ import annotations

import pyarrow as pa
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from ....arrow.sql_types import typed_field
from ....errors import NotSupportedError
from ....sql import SPARK
from ..nesting import require_depth

# By the name of the type's class, as older releases of pyspark lack some.
_ARROW = {
    "NullType": pa.null(),
    "BooleanType": pa.bool_(),
    "ByteType": pa.int8(),
    "ShortType": pa.int16(),
    "IntegerType": pa.int32(),
    "LongType": pa.int64(),
    "FloatType": pa.float32(),
    "DoubleType": pa.float64(),
    **dict.fromkeys(["StringType", "CharType", "VarcharType", "VariantType"], pa.string()),
    **dict.fromkeys(["BinaryType", "GeometryType", "GeographyType"], pa.binary()),
    "DateType": pa.date32(),
    "TimeType": pa.time64("ns"),
    "TimestampNTZType": pa.timestamp("us"),
    "DayTimeIntervalType": pa.duration("us"),
    **dict.fromkeys(
        ["YearMonthIntervalType", "CalendarIntervalType"], pa.month_day_nano_interval()
    ),
}
_EXPORTS = {
    "VariantType": "to_json({})",
    "YearMonthIntervalType": "make_interval(0, CAST(CAST({} AS INTERVAL MONTH) AS INT))",
    **dict.fromkeys(["GeometryType", "GeographyType"], "st_asbinary({})"),
}


def require_shallow(name: str, kind: DataType, depth: int = 0) -> None:
    """Refuse a column that is nested more deeply than Arrow allows."""
    require_depth(name, depth)
    if isinstance(kind, ArrayType):
        require_shallow(name, kind.elementType, depth + 1)
    elif isinstance(kind, MapType):
        require_shallow(name, kind.keyType, depth + 2)
        require_shallow(name, kind.valueType, depth + 2)
    elif isinstance(kind, StructType):
        for member in kind:
            require_shallow(name, member.dataType, depth + 1)


def field(name: str, kind: DataType, zone: str) -> pa.Field:
    """Return the Arrow field for a column of Spark's, with its SQL type in the metadata."""
    return typed_field(name, _arrow_type(name, kind, zone), _type_name(kind))


def _arrow_type(name: str, kind: DataType, zone: str) -> pa.DataType:
    if isinstance(kind, ArrayType):
        return pa.list_(field("element", kind.elementType, zone))
    if isinstance(kind, MapType):
        key = field("key", kind.keyType, zone).with_nullable(False)
        return pa.map_(key, field("value", kind.valueType, zone))
    if isinstance(kind, StructType):
        return pa.struct([field(member.name, member.dataType, zone) for member in kind])
    match type(kind).__name__:
        case "DecimalType":
            return pa.decimal128(kind.precision, kind.scale)
        case "TimestampType":
            return pa.timestamp("us", zone)
        case known if known in _ARROW:
            return _ARROW[known]
    raise NotSupportedError(
        f"{name!r} has the type {kind.simpleString()}, which Arrow lacks: cast it to STRING",
        sqlstate="0A000",
    )


def _type_name(kind: DataType) -> str:
    """Write a type's name in capitals, and the names of a struct's members unchanged."""
    if isinstance(kind, ArrayType):
        return f"ARRAY<{_type_name(kind.elementType)}>"
    if isinstance(kind, MapType):
        return f"MAP<{_type_name(kind.keyType)}, {_type_name(kind.valueType)}>"
    if isinstance(kind, StructType):
        members = (f"{_member_name(each.name)}: {_type_name(each.dataType)}" for each in kind)
        return f"STRUCT<{', '.join(members)}>"
    return str(kind.simpleString()).partition(" collate ")[0].upper()


def _member_name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else SPARK.quote(name)


def exportable(sql: str, kind: DataType) -> str:
    """Return the expression as it is, or one whose value Spark can give to pyarrow."""
    if isinstance(kind, ArrayType):
        item = exportable("v", kind.elementType)
        return sql if item == "v" else f"transform({sql}, v -> {item})"
    if isinstance(kind, MapType):
        key, value = exportable("k", kind.keyType), exportable("v", kind.valueType)
        sql = sql if key == "k" else f"transform_keys({sql}, (k, v) -> {key})"
        return sql if value == "v" else f"transform_values({sql}, (k, v) -> {value})"
    if isinstance(kind, StructType):
        plain = [f"{sql}.{SPARK.quote(member.name)}" for member in kind]
        members = [
            exportable(*pair) for pair in zip(plain, (m.dataType for m in kind), strict=True)
        ]
        named = (f"{m} AS {SPARK.quote(name)}" for m, name in zip(members, kind.names, strict=True))
        return sql if members == plain else f"if({sql} IS NULL, NULL, struct({', '.join(named)}))"
    return _EXPORTS.get(type(kind).__name__, "{}").format(sql)
