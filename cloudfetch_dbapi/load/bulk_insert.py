"""A large `executemany` of a plain INSERT as a load, where that gives the same table."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .._util.cancel import CancelToken
from ..arrow.from_python import exact_table
from ..contract.backend import StatementRunner
from ..contract.query import LoadTarget, Parameters
from ..errors import ProgrammingError
from . import tables
from .load import through_store
from .sources import Source

FEWEST_VALUES = 10_000  # fewer are quicker as parameters

_WORD = r"[A-Za-z_]\w*"
_NAMES = {"duckdb": rf'(?:{_WORD}|"(?:[^"]|"")+")', "spark": rf"(?:{_WORD}|`(?:[^`]|``)+`)"}
# Within a family, or from the first of a pair to the second, a column converts as a value does.
_FAMILIES: dict[str, Callable[[pa.DataType], bool]] = {
    "number": lambda kind: pa.types.is_floating(kind) or pa.types.is_decimal(kind),
    "integer": pa.types.is_integer,
    "text": lambda kind: kind in (pa.string(), pa.large_string()),
    "binary": lambda kind: kind in (pa.binary(), pa.large_binary()),
    "boolean": pa.types.is_boolean,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
}
_WIDENINGS = [("integer", "number")]
# A trigger, or a foreign key to the table itself, tells one statement from many.
_ROWS_SEE_EACH_OTHER = """
SELECT 1 FROM duckdb_triggers() WHERE lower(table_name) = lower($1) UNION ALL
SELECT 1 FROM duckdb_constraints()
WHERE lower(table_name) = lower($1) AND lower(referenced_table) = lower($1)"""


@dataclass(frozen=True)
class _Insert:
    table: list[str]
    columns: list[str]  # empty if the statement names none
    markers: list[str]


def insert_many(
    session: StatementRunner,
    sql: str,
    rows: Sequence[Parameters],
    autocommit: bool,
    cancel: CancelToken,
) -> int | None:
    """Return the number of rows written, or None if they must be sent as parameters."""
    insert = _parse(sql, session.options.flavour)
    if insert is None or len(rows) * len(insert.markers) < FEWEST_VALUES:
        return None
    if (staging := session.backend.stage()) is None:
        return None
    values = _by_column(insert.markers, rows)
    if values is None or (data := exact_table(values)) is None:
        return None
    if (names := _target_names(session, insert, data.schema, autocommit)) is None:
        return None
    schema = pa.schema(map(pa.Field.with_name, data.schema, names))
    source = Source(schema, pa.Table.from_arrays(data.columns, schema=schema).to_batches())
    target = LoadTarget(insert.table, "append", autocommit)
    return through_store(session, staging, target, source, cancel)


def _parse(sql: object, flavour: str) -> _Insert | None:
    name, marker = _NAMES[flavour], rf"(?:\?|:{_WORD})"
    pattern = (
        rf"\s*INSERT\s+INTO\s+({name}(?:\.{name}){{0,2}})\s*"
        rf"(?:\(\s*({name}(?:\s*,\s*{name})*)\s*\)\s*)?"
        rf"\bVALUES\s*\(\s*({marker}(?:\s*,\s*{marker})*)\s*\)\s*(?:;\s*)?"
    )
    if not isinstance(sql, str) or not (match := re.fullmatch(pattern, sql, re.I | re.ASCII)):
        return None
    if "\0" in sql:
        return None
    columns = [tables.parse_name(column)[0] for column in re.findall(name, match[2] or "")]
    return _Insert(tables.parse_name(match[1]), columns, re.findall(marker, match[3]))


def _by_column(markers: list[str], rows: Sequence[Any]) -> list[Sequence[Any]] | None:
    kinds = set(map(type, rows))
    if set(markers) == {"?"}:
        fits = kinds <= {tuple, list} and set(map(len, rows)) == {len(markers)}
        return list(zip(*rows, strict=True)) if fits else None
    keys = {marker[1:] for marker in markers}
    if "?" in markers or len(set(map(str.lower, keys))) < len(keys):
        return None
    if not all(isinstance(row, Mapping) and row.keys() == keys for row in rows):
        return None
    return [[row[marker[1:]] for row in rows] for marker in markers]


def _target_names(
    session: StatementRunner, insert: _Insert, values: pa.Schema, autocommit: bool
) -> list[str] | None:
    try:
        columns = {f.name.lower(): f for f in tables.columns_of(session, insert.table, autocommit)}
    except ProgrammingError:  # the INSERT itself says what is wrong, if anything is
        return None
    names = [name.lower() for name in insert.columns] or list(columns)
    if not len(values) == len(names) == len(columns.keys() & names):
        return None
    if not all(map(_converts_alike, values.types, (columns[name].type for name in names))):
        return None
    if session.options.flavour == "duckdb":
        found = tables.run_sql(session, _ROWS_SEE_EACH_OTHER, insert.table[-1:], autocommit)
        if found.row_count != 0:
            return None
    return [columns[name].name for name in names]


def _converts_alike(given: pa.DataType, wanted: pa.DataType) -> bool:
    first, second = (
        next((name for name, fits in _FAMILIES.items() if fits(kind)), None)
        for kind in (given, wanted)
    )
    is_same = first is not None and first == second
    return is_same or (first, second) in _WIDENINGS or pa.types.is_null(given)
