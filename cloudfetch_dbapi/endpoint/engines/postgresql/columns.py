"""The mapping from PostgreSQL's types to Arrow fields, and to the plans that decode them.

The decoders know the binary formats of the common types. The server turns any other into text, by
an expression that is put around the query, as it sends all of a result in one format.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import pyarrow as pa
from psycopg import postgres
from psycopg.pq.abc import PGresult

from ....arrow.sql_types import MAX_DECIMAL_DIGITS, ROW_FORM_KEY, TYPE_KEY
from .catalog import BUILT_IN, Catalog, DataType
from .decoding.plan import Format, Plan, array_plan, multirange_plan, range_plan
from .source import Connection

_TEXT = postgres.types["text"]

_AS_TEXT = Plan(Format.BYTES, pa.string())
_PLANS = {
    "bool": Plan(Format.BOOLEAN, pa.bool_()),
    "int2": Plan(Format.FIXED2, pa.int16()),
    "int4": Plan(Format.FIXED4, pa.int32()),
    "int8": Plan(Format.FIXED8, pa.int64()),
    "oid": Plan(Format.FIXED4, pa.uint32()),
    "float4": Plan(Format.FIXED4, pa.float32()),
    "float8": Plan(Format.FIXED8, pa.float64()),
    "date": Plan(Format.DATE, pa.date32()),
    "time": Plan(Format.FIXED8, pa.time64("us")),
    "timestamp": Plan(Format.TIMESTAMP, pa.timestamp("us")),
    "interval": Plan(Format.INTERVAL, pa.month_day_nano_interval()),
    "bytea": Plan(Format.BYTES, pa.binary()),
    "jsonb": Plan(Format.JSONB, pa.string()),
    "uuid": Plan(Format.UUID, pa.string()),
    **dict.fromkeys(["text", "varchar", "bpchar", "name", "json", "enum"], _AS_TEXT),
}
_BOUNDS = {
    "int4": "int4",
    "int8": "int8",
    "num": "numeric",
    "date": "date",
    "ts": "timestamp",
    "tstz": "timestamptz",
}
_ROW_FORMS = {
    **{name: name for name in ("cidr", "inet", "json", "record")},
    **{prefix + form: form for prefix in _BOUNDS for form in ("range", "multirange")},
    "jsonb": "json",
    "float4": "shortest",
    "interval": "timedelta",
}
_HEADER = 4  # by which a modifier exceeds the length that it stands for


@dataclass(frozen=True)
class Column:
    """A column of a result. `item` is the field of its values, or of the items of its arrays."""

    name: str
    type: DataType
    modifier: int
    item: pa.Field
    plan: Plan
    needs_cast: bool  # to text, or to an array of text
    received_as: int  # the OID of its type, after any cast

    def selected(self, reference: str) -> str:
        """Return the SQL that gives the column in a form that its plan decodes."""
        if not self.needs_cast:
            return reference
        if self.type.item:
            return f"{reference}::pg_catalog.text[]"
        # A cast to text may differ from the type's own text, and IS NULL looks inside a row.
        text = f"pg_catalog.format('%s', {reference})"
        return f"CASE pg_catalog.num_nulls({reference}) WHEN 0 THEN {text} END"


def columns_of(description: PGresult, catalog: Catalog, zone: str) -> list[Column]:
    """Return the columns of a result, or of a query that has been described."""
    columns = []
    for index in range(description.nfields):
        name, oid = (description.fname(index) or b"").decode(), description.ftype(index)
        kind = catalog[oid]
        item = kind.item or kind
        modifier = max(description.fmod(index), item.modifier)
        plan = _plan(item, modifier, zone)
        field = _field(item, modifier, plan or _AS_TEXT)
        needs_cast, plan = plan is None, plan or _AS_TEXT
        if kind.item:
            plan = array_plan(plan)
        if needs_cast:
            oid = _TEXT.array_oid if kind.item else _TEXT.oid
        columns.append(Column(name, kind, modifier, field, plan, needs_cast, oid))
    return columns


def decodable(sql: str, columns: Sequence[Column]) -> str:
    """Return a query with the same rows, whose every column can be decoded."""
    if not any(column.needs_cast for column in columns):
        return sql
    names = [f"c{index}" for index in range(len(columns))]
    values = map(Column.selected, columns, names)
    return f"SELECT {', '.join(values)} FROM ({sql}) AS result({', '.join(names)})"


def time_zone(connection: Connection) -> str:
    """Return the session's time zone, or UTC if it has no name that Arrow's readers know."""
    name = connection.info.parameter_status("TimeZone") or "UTC"
    try:
        return "UTC" if name == "localtime" else ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        return "UTC"


def labelled(field: pa.Field, sql_name: str, row_form: str | None = None) -> pa.Field:
    """Return a field that carries its SQL type, and the form of its values in rows."""
    return field.with_metadata(
        {TYPE_KEY: sql_name} | ({ROW_FORM_KEY: row_form} if row_form else {})
    )


def numeric_digits(modifier: int) -> tuple[int, int]:
    """Return the precision and the scale in a NUMERIC's modifier. The scale has 11 signed bits."""
    return (modifier - _HEADER) >> 16, (((modifier - _HEADER) & 0x7FF) ^ 0x400) - 0x400


def _plan(kind: DataType, modifier: int, zone: str) -> Plan | None:
    if kind.name == "numeric":
        precision, scale = numeric_digits(modifier)
        digits = max(precision - scale, 0) + max(scale, 0)
        if modifier < 0 or digits > MAX_DECIMAL_DIGITS:
            return Plan(Format.NUMERIC_TEXT, pa.string())
        return Plan(Format.DECIMAL, pa.decimal128(digits, max(scale, 0)))
    if kind.name == "timestamptz":
        return Plan(Format.TIMESTAMP, pa.timestamp("us", zone))
    if (bound := _bound_of(kind)) and (inner := _plan(bound, -1, zone)):
        return multirange_plan(inner) if kind.name.endswith("multirange") else range_plan(inner)
    return _PLANS.get(kind.name)


def _bound_of(kind: DataType) -> DataType | None:
    """Return the type of the bounds of a range or a multirange, and None for any other type."""
    prefix = kind.name.removesuffix("range").removesuffix("multi")
    return BUILT_IN[postgres.types[_BOUNDS[prefix]].oid] if prefix != kind.name else None


def _field(kind: DataType, modifier: int, plan: Plan) -> pa.Field:
    arrow_type = plan.type
    if plan.format is Format.MULTIRANGE:
        range_type = BUILT_IN[postgres.types[kind.name.replace("multi", "")].oid]
        arrow_type = pa.list_(_field(range_type, -1, plan.children[0]))
    elif bound_type := _bound_of(kind):
        bound = _field(bound_type, -1, plan.children[0])
        _, _, *flags = plan.type
        arrow_type = pa.struct([bound.with_name("lower"), bound.with_name("upper"), *flags])
    form = "decimal" if plan.format is Format.NUMERIC_TEXT else _ROW_FORMS.get(kind.name)
    return labelled(pa.field("item", arrow_type), _sql_name(kind, modifier), form)


def _sql_name(kind: DataType, modifier: int) -> str:
    if modifier < 0:
        return kind.sql_name
    sized = {
        "numeric": "NUMERIC({},{})".format(*numeric_digits(modifier)),
        "varchar": f"VARCHAR({modifier - _HEADER})",
        "bpchar": f"CHAR({modifier - _HEADER})",
        "bit": f"BIT({modifier})",
        "varbit": f"VARBIT({modifier})",
    }
    return sized.get(kind.name, kind.sql_name)
