"""Running a plain INSERT of many rows as a load, if the result is the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .._util.cancel import CancelToken
from ..arrow.from_python import exact_table
from ..contract.backend import LoadSession, Staging
from ..contract.query import LoadTarget, Parameters
from ..errors import ProgrammingError
from ..sql import Flavour, flavour_of
from ..sql.inserts import Insert
from . import tables
from .load import through_store
from .parameter_batches import FEWEST_LOADED
from .sources import Source

# A loaded column is converted just as a bound value is, within a family or along a widening.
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


def insert_many(
    session: LoadSession,
    sql: str,
    rows: Sequence[Parameters],
    autocommit: bool,
    cancel: CancelToken,
) -> int | None:
    """Load the rows and return their number, or return None if they must go as parameters."""
    insert = _plain_insert(sql, flavour_of(session.options))
    if insert is None or len(rows) * len(insert.markers) < FEWEST_LOADED:
        return None
    if (staging := session.backend.stage()) is None:
        return None
    values = _by_column([marker.text for marker in insert.markers], rows)
    return _load(session, staging, insert, values, autocommit, cancel) if values else None


def insert_value_list(
    session: LoadSession, sql: str, parameters: Parameters, autocommit: bool, cancel: CancelToken
) -> int | None:
    """Load the rows of an INSERT with many rows of markers, as `insert_many` does."""
    flavour = flavour_of(session.options)
    found = flavour.parse_value_list(sql, parameters) if isinstance(sql, str) else None
    if found is None or found.tail:
        return None
    insert = _plain_insert(f"{found.head} VALUES ({', '.join('?' * len(found.columns))})", flavour)
    if insert is None or (staging := session.backend.stage()) is None:
        return None
    return _load(session, staging, insert, found.columns, autocommit, cancel)


def _load(
    session: LoadSession,
    staging: Staging,
    insert: Insert,
    values: Sequence[Sequence[Any]],
    autocommit: bool,
    cancel: CancelToken,
) -> int | None:
    if (data := exact_table(values)) is None:
        return None
    if (names := _target_names(session, insert, data.schema, autocommit)) is None:
        return None
    schema = pa.schema(map(pa.Field.with_name, data.schema, names))
    source = Source(schema, pa.Table.from_arrays(data.columns, schema=schema).to_batches())
    target = LoadTarget(insert.table, "append", autocommit)
    return through_store(session, staging, target, source, cancel)


def _plain_insert(sql: object, flavour: Flavour) -> Insert | None:
    """Return the statement's parts if it only puts parameters into a table's columns."""
    if not flavour.loads_like_insert:
        return None
    if not isinstance(sql, str) or "\0" in sql or not (insert := flavour.parse_insert(sql)):
        return None
    is_plain = 1 <= len(insert.table) <= 3 and insert.has_only_markers
    has_usual_markers = all(re.fullmatch(r"\?|:(?!\d)\w+", m.text) for m in insert.markers)
    return insert if is_plain and has_usual_markers else None


def _by_column(markers: list[str], rows: Sequence[Any]) -> list[Sequence[Any]] | None:
    """Return the values for each marker, or None if a row does not match the markers."""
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
    session: LoadSession, insert: Insert, values: pa.Schema, autocommit: bool
) -> list[str] | None:
    """Return the table's column for each marker, or None if a load could give another result."""
    try:
        columns = {f.name.lower(): f for f in tables.columns_of(session, insert.table, autocommit)}
    except ProgrammingError:  # the INSERT itself says what is wrong, if anything is
        return None
    names = [name.lower() for name in insert.columns] or list(columns)
    if not len(values) == len(names) == len(columns.keys() & names):
        return None
    if not all(map(_converts_alike, values.types, (columns[name].type for name in names))):
        return None
    if query := flavour_of(session.options).row_dependency_query:
        found = tables.run_sql(session, query, insert.table[-1:], autocommit)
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
