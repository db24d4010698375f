"""The types of a database by their OIDs: the built-in ones, and those that its catalog lists."""

from __future__ import annotations

from dataclasses import dataclass, replace

import psycopg

from .source import Connection

# Where the usual name differs from the one in the catalog.
_SQL_NAMES = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "REAL",
    "float8": "DOUBLE PRECISION",
    "timetz": "TIME WITH TIME ZONE",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    '"char"': '"char"',
}
_LOOKUP = """
    SELECT pg_catalog.format_type(t.oid, NULL), t.typtype::text, t.typbasetype, t.typtypmod,
        t.typdelim::text, item.oid
    FROM pg_catalog.pg_type t
    LEFT JOIN pg_catalog.pg_type item ON item.oid = t.typelem AND item.typarray = t.oid
    WHERE t.oid = $1::pg_catalog.oid"""


@dataclass(frozen=True)
class DataType:
    """A type of PostgreSQL's. A domain counts as its base type."""

    oid: int
    name: str  # of a built-in type as the catalog has it, such as int4; `enum`; or else empty
    sql_name: str
    item: DataType | None = None  # of an array
    delimiter: str = ","  # between values of this type in an array
    modifier: int = -1  # such as a length or a precision, which a domain may fix


def _built_in() -> dict[int, DataType]:
    found = {}
    for info in psycopg.postgres.types:
        if info.oid < 10_000:  # a program may have registered types of its own database
            sql_name = _SQL_NAMES.get(info.name, info.name.upper())
            found[info.oid] = item = DataType(info.oid, info.name, sql_name, None, info.delimiter)
            found[info.array_oid] = DataType(info.array_oid, "", f"{sql_name}[]", item)
    return found


BUILT_IN = _built_in()


class Catalog:
    """A cache of one database's types. It asks the connection, which must be idle, for new ones."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._types = dict(BUILT_IN)

    def __getitem__(self, oid: int) -> DataType:
        if oid not in self._types:
            self._types[oid] = self._look_up(oid)
        return self._types[oid]

    def _look_up(self, oid: int) -> DataType:
        if (row := self._connection.execute(_LOOKUP, [oid]).fetchone()) is None:
            return DataType(oid, "", "UNKNOWN")  # a script has dropped it since
        sql_name, kind, base, modifier, delimiter, item = row
        if kind == "d":
            return replace(self[base], modifier=max(modifier, self[base].modifier))
        if kind == "e":
            return DataType(oid, "enum", f"ENUM({sql_name})")
        if item:
            return DataType(oid, "", f"{self[item].sql_name}[]", self[item])
        return DataType(oid, "", sql_name, None, delimiter)
