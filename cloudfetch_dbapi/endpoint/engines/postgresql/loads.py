"""Bulk loads into PostgreSQL, each with one COPY of the uploaded chunks."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa

from ...._util.cancel import CancelToken
from ....arrow import layout
from ....arrow.cutting import cut
from ....arrow.sql_types import sql_type
from ....contract.query import LoadTarget
from ....errors import DataError, NotSupportedError, ProgrammingError
from ....sql import POSTGRESQL
from ....sql.merges import bad_key_error, bad_key_query, merge_statement
from ..protocol import Done, StagedChunks
from . import copy_text, libpq
from .catalog import BUILT_IN, Catalog
from .columns import Column, columns_of, numeric_digits, time_zone
from .source import Connection, first_row

_LONGEST_NAME = 63  # bytes; PostgreSQL cuts a longer one short
_PIECE_BYTES = 2**20
_BUILT_IN_NAMES = {"CHAR", *(kind.sql_name for kind in BUILT_IN.values() if kind.name)} - {"RECORD"}
_RENAMED = {"BIGNUM": "NUMERIC", "BIT": "VARBIT", "VARIANT": "JSONB"}  # from DuckDB's
_EXTENSIONS = {"arrow.uuid": "UUID", "arrow.json": "JSONB", "arrow.bool8": "BOOLEAN"}
_SCHEMA = """SELECT coalesce(
    (SELECT nspname FROM pg_catalog.pg_class c
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = pg_catalog.to_regclass($1)),
    pg_catalog.current_schema())"""
_COLUMN_NAMES = """SELECT attname::text FROM pg_catalog.pg_attribute
    WHERE attrelid = $1::regclass AND attnum > 0"""
# Two loads at once could both find a key or a column missing. This lock holds up no other writer.
_TAKE_TURNS = "SELECT pg_catalog.pg_advisory_xact_lock($1::int4, $2::regclass::oid::int4)"
_LOCK_CLASS = 0x43464C44  # "CFLD"
_FIRST_WITH_MERGE = 150_000
_TIMES = ("time", "timetz", "timestamp", "timestamptz", "interval")


def run(
    connection: Connection,
    catalog: Catalog,
    target: LoadTarget,
    staged: StagedChunks,
    cancel: CancelToken,
) -> Done:
    """Write a load's staged chunks to its table, in the open transaction."""
    for name in [*target.table, *staged.schema.names]:
        if len(name.encode()) > _LONGEST_NAME or "\0" in name:
            message = f"PostgreSQL's names have at most {_LONGEST_NAME} bytes, unlike {name!r}"
            raise ProgrammingError(message, sqlstate="42622")
    table = _full_name(connection, target)
    if target.mode == "replace":
        connection.execute(f"DROP TABLE IF EXISTS {table}")
    if target.is_new_table:
        connection.execute(f"CREATE TABLE {table} ({', '.join(map(_definition, staged.schema))})")
    if target.features:
        connection.execute(_TAKE_TURNS, [_LOCK_CLASS, table])
    if target.add_columns:
        _add_columns(connection, table, staged.schema)
    if target.mode != "merge":
        return Done(_copy(connection, catalog, table, staged, cancel))
    return Done(_merge(connection, catalog, table, target.key, staged, cancel))


def _add_columns(connection: Connection, table: str, schema: pa.Schema) -> None:
    known = {name for (name,) in connection.execute(_COLUMN_NAMES, [table])}
    if added := [f"ADD COLUMN {_definition(f)}" for f in schema if f.name not in known]:
        connection.execute(f"ALTER TABLE {table} {', '.join(added)}")


def _merge(
    connection: Connection,
    catalog: Catalog,
    table: str,
    key: Sequence[str],
    staged: StagedChunks,
    cancel: CancelToken,
) -> int:
    """Merge by way of a temporary table, where the keys have the target's types and collations."""
    if connection.info.server_version < _FIRST_WITH_MERGE:
        raise NotSupportedError("a merge needs PostgreSQL 15 or later", sqlstate="0A000")
    scratch, names = f"pg_temp.cloudfetch_merged_{uuid.uuid4().hex}", staged.schema.names
    selected = ", ".join(map(POSTGRESQL.quote, names))
    connection.execute(f"CREATE TABLE {scratch} AS SELECT {selected} FROM {table} WITH NO DATA")
    count = _copy(connection, catalog, scratch, staged, cancel)
    # Nothing else gathers statistics on a temporary table, and the join's plan needs them.
    connection.execute(f"ANALYZE {scratch} ({', '.join(map(POSTGRESQL.quote, key))})")
    if found := connection.execute(bad_key_query(POSTGRESQL, scratch, key)).fetchone():
        raise bad_key_error(key, found)
    as_copy_does = "OVERRIDING SYSTEM VALUE"  # an identity column takes the data's values
    connection.execute(merge_statement(POSTGRESQL, table, scratch, names, key, as_copy_does))
    connection.execute(f"DROP TABLE {scratch}")
    return count


def _copy(
    connection: Connection, catalog: Catalog, table: str, staged: StagedChunks, cancel: CancelToken
) -> int:
    names = ", ".join(map(POSTGRESQL.quote, staged.schema.names))
    zone, no_values = time_zone(connection), libpq.bind(connection, [])
    described = libpq.describe(connection, [], f"SELECT {names} FROM {table}", no_values)
    columns = columns_of(described, catalog, zone)
    _refuse_rounding(connection, columns, staged, zone)
    with connection.cursor() as cursor, closing(staged.read()) as batches:
        with cursor.copy(f"COPY {table} ({names}) FROM STDIN (FORMAT csv)") as copy:
            for piece in (piece for batch in batches for piece, _ in cut(batch, _PIECE_BYTES)):
                cancel.check()
                copy.write(memoryview(copy_text.to_csv(piece, columns, zone)))
                libpq.flush(connection.pgconn)  # or libpq would queue all the data in memory
        return cursor.rowcount


def _full_name(connection: Connection, target: LoadTarget) -> str:
    """Return the table's name with its schema, so that DROP, CREATE and COPY agree on it."""
    name = POSTGRESQL.quote(*target.table)
    if len(target.table) > 1 or not target.is_new_table:
        return name
    existing = name if target.mode == "replace" else None
    (schema,) = first_row(connection, _SCHEMA, [existing])
    return POSTGRESQL.quote(schema, *target.table) if schema else name


def _definition(field: pa.Field) -> str:
    return f"{POSTGRESQL.quote(field.name)} {_declared(field)}"


def _declared(field: pa.Field) -> str:
    """Return the type of a new column. That of one of our results is kept, if it is built in."""
    kind, types = field.type, pa.types
    name = _RENAMED.get(sql_type(field) or "", sql_type(field) or "")
    base = re.sub(r"\(\d+(,-?\d+)?\)$", "", name)
    is_disguised = kind == pa.string() if not name.endswith("RANGE") else kind.num_fields
    if base in _BUILT_IN_NAMES and is_disguised:
        return name
    if isinstance(kind, pa.BaseExtensionType):
        return _EXTENSIONS.get(kind.extension_name) or _declared(field.with_type(kind.storage_type))
    if layout.is_list(kind) and not types.is_map(kind):
        item = _declared(kind.field(0))
        # An array's rows must be of one length, which only a fixed size or PostgreSQL promises.
        is_ragged = item.endswith("[]") and not types.is_fixed_size_list(kind.value_type)
        is_ragged = is_ragged and sql_type(kind.field(0)) != name
        holds_objects = item == "JSONB" and kind.value_type.num_fields
        return "JSONB" if is_ragged or holds_objects else f"{item}[]"
    if kind.num_fields:
        return "JSONB"
    if types.is_duration(kind) or types.is_interval(kind):
        return "INTERVAL"
    if types.is_fixed_size_binary(kind):
        return "BYTEA"
    return "TIME" if types.is_time(kind) else POSTGRESQL.column_type(kind) or "TEXT"


def _refuse_rounding(
    connection: Connection, columns: Sequence[Column], staged: StagedChunks, zone: str
) -> None:
    """Refuse values that a column such as TIMESTAMP(0) would round. The driver checks the rest."""
    tests = {
        index: _rounding_test(connection, column)
        for index, column in enumerate(columns)
        if _may_round(column)
    }
    if not tests:
        return
    with closing(staged.read()) as batches:
        for batch in batches:
            for index, (sql, declared) in tests.items():
                texts = copy_text.text_for(columns[index], batch.field(index), batch[index], zone)
                if found := connection.execute(sql, [texts.unique().to_pylist()]).fetchone():
                    raise DataError(
                        f"column {columns[index].name!r} cannot be loaded: it holds {declared}, "
                        f"but the data has {found[0][:80]}; round or convert the data first",
                        sqlstate="22000",
                    )


def _rounding_test(connection: Connection, column: Column) -> tuple[str, str]:
    """Return a query for the first of some texts that a column would round, and its type's name."""
    names = "SELECT pg_catalog.format_type($1, NULL), pg_catalog.format_type($1, $2)"
    found = first_row(connection, names, [(column.type.item or column.type).oid, column.modifier])
    exact, declared = (name + "[]" * bool(column.type.item) for name in found)
    test = f"v::{exact} <> v::{exact}::{declared}"
    return f"SELECT v FROM pg_catalog.unnest($1::text[]) v WHERE {test} LIMIT 1", declared


def _may_round(column: Column) -> bool:
    name = (column.type.item or column.type).name
    if column.modifier < 0:
        return False
    if name == "numeric":  # which the driver takes for text, or for whole numbers
        return column.item.type == pa.string() or numeric_digits(column.modifier)[1] < 0
    return name in _TIMES and column.modifier != 6
