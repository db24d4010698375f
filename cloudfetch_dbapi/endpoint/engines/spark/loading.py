"""Writing staged chunks to a table. Spark commits the files of one job all together, or none."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyspark.errors import PySparkTypeError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from ....arrow import layout
from ....arrow.sql_types import sql_type
from ....contract.query import LoadTarget
from ....errors import Error, NotSupportedError, ProgrammingError
from ....sql import SPARK
from ....sql.merges import bad_key_error, bad_key_query, merge_statement
from ..protocol import StagedChunks
from . import tasks
from .columns import field as arrow_field
from .failures import translated

_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    **dict.fromkeys([pa.large_string(), pa.string_view()], pa.string()),
    **dict.fromkeys([pa.large_binary(), pa.binary_view()], pa.binary()),
}


def run(
    spark: SparkSession,
    target: LoadTarget,
    view: str,
    schema: pa.Schema,
    stop_interrupts: Callable[[], None],
) -> None:
    """Write a view's rows to a load's table."""
    if target.mode == "create":
        _create(spark, target.table, view)
    elif target.mode == "replace":
        _replace(spark, target.table, view, stop_interrupts)
    else:
        _add_rows(spark, target, view, schema, stop_interrupts)


@contextmanager
def staged_view(spark: SparkSession, staged: StagedChunks, *, new_table: bool) -> Iterator[str]:
    """Yield the name of a view on the chunks, which has a task for each."""
    fields = [pa.field(each.name, _nearest(each.type, new_table)) for each in staged.schema]
    read = tasks.reader(pa.schema(fields), staged.chunks, staged.place)
    indexes: DataFrame = spark.range(len(staged.chunks), numPartitions=len(staged.chunks) or 1)
    name = f"cloudfetch_staged_{uuid.uuid4().hex}"
    indexes.mapInArrow(read, StructType(list(map(_spark_field, fields)))).createTempView(name)
    try:
        yield name
    finally:
        spark.catalog.dropTempView(name)


def _add_rows(
    spark: SparkSession,
    target: LoadTarget,
    view: str,
    schema: pa.Schema,
    stop_interrupts: Callable[[], None],
) -> None:
    """Append or merge a view's rows, matching the columns by name."""
    table, key = SPARK.quote(*target.table), target.key
    kinds = {name.lower(): kind for name, kind in spark.table(table).dtypes}
    rows = f"SELECT {_values(spark, schema, kinds, key)} FROM {view}"
    if key and (found := spark.sql(bad_key_query(SPARK, f"({rows})", key)).collect()):
        raise bad_key_error(key, found[0])
    fields = spark.table(view).schema if target.add_columns else []
    added = [field for field in fields if field.name.lower() not in kinds]
    if added:
        # Spark has no transactions, so what can be seen to fail must do so before the ALTER.
        spark.sql(rows).write.format("noop").mode("append").save()
        if old_key := [name for name in key if name.lower() in kinds]:
            _merge(spark, table, f"({rows} WHERE false)", old_key, old_key)
    with _new_columns(spark, table, added, stop_interrupts):
        if key:
            _merge(spark, table, f"({rows})", schema.names, key)
        else:
            spark.sql(f"INSERT INTO {table} ({', '.join(map(SPARK.quote, schema.names))}) {rows}")


def _values(
    spark: SparkSession, schema: pa.Schema, kinds: Mapping[str, str], key: Sequence[str]
) -> str:
    """Return a select list for the data, in which a key has the table's types."""
    # An INSERT does not read text as a number or a date. A cast does, and fails only in ANSI mode.
    strict = spark.conf.get("spark.sql.ansi.enabled").lower() == "true"

    def value(field: pa.Field) -> str:
        name, kind = SPARK.quote(field.name), kinds.get(field.name.lower())
        is_cast = field.name in key or (strict and _nearest(field.type, False) == pa.string())
        return f"CAST({name} AS {kind}) AS {name}" if is_cast and kind and "<" not in kind else name

    return ", ".join(map(value, schema))


def _merge(
    spark: SparkSession, table: str, source: str, columns: Sequence[str], key: Sequence[str]
) -> None:
    try:
        with translated():
            spark.sql(merge_statement(SPARK, table, source, columns, key))
    except Error as error:
        if error.sqlstate != "0A000" or "MERGE INTO" not in str(error):
            raise
        raise NotSupportedError(
            f"Spark cannot merge into {table}, as its format cannot update rows; "
            "use a format that can, such as Delta or Iceberg",
            sqlstate="0A000",
        ) from None


@contextmanager
def _new_columns(
    spark: SparkSession,
    table: str,
    added: Sequence[StructField],
    stop_interrupts: Callable[[], None],
) -> Iterator[None]:
    """Add columns, and drop them again if the block raises and the table's format allows it."""
    if added:
        spark.sql(f"ALTER TABLE {table} ADD COLUMNS ({', '.join(map(_definition, added))})")
    try:
        yield
    except BaseException:
        if added:
            stop_interrupts()
            names = ", ".join(SPARK.quote(field.name) for field in added)
            with suppress(Error), translated():
                spark.sql(f"ALTER TABLE {table} DROP COLUMNS ({names})")
        raise


def _definition(field: StructField) -> str:
    return f"{SPARK.quote(field.name)} {sql_type(arrow_field(field.name, field.dataType, 'UTC'))}"


def _create(spark: SparkSession, table: Sequence[str], view: str) -> None:
    """Create a table from a view's rows."""
    spark.sql(f"CREATE TABLE {SPARK.quote(*table)} AS SELECT * FROM {view}")


def _replace(
    spark: SparkSession, table: Sequence[str], view: str, stop_interrupts: Callable[[], None]
) -> None:
    """Write a new table, then swap names: few catalogs can replace a table in one step."""
    name = SPARK.quote(*table)
    if not spark.catalog.tableExists(name):
        _create(spark, table, view)
        return
    if spark.catalog.getTable(name).tableType in ("VIEW", "TEMPORARY"):
        raise ProgrammingError(f"{name} is a view, not a table", sqlstate="42809")
    mark = uuid.uuid4().hex
    new, old = ([*table[:-1], f"cloudfetch_{age}_{mark}"] for age in ("new", "old"))
    try:
        _create(spark, new, view)
        stop_interrupts()
        _rename(spark, table, old)
        try:
            _rename(spark, new, table)
        except BaseException:
            _rename(spark, old, table)
            raise
    finally:
        spark.sql(f"DROP TABLE IF EXISTS {SPARK.quote(*new)}")
    spark.sql(f"DROP TABLE {SPARK.quote(*old)}")


def _rename(spark: SparkSession, table: Sequence[str], to: Sequence[str]) -> None:
    spark.sql(f"ALTER TABLE {SPARK.quote(*table)} RENAME TO {SPARK.quote(*to[-2:])}")


def _nearest(kind: pa.DataType, new_table: bool) -> pa.DataType:
    """Return the type that Spark reads for this one. A task's cast to it is exact, or fails."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _nearest(kind.storage_type, new_table)
    if types.is_dictionary(kind):
        return _nearest(kind.value_type, new_table)
    if types.is_map(kind):
        return pa.map_(_nearest(kind.key_type, new_table), _nearest(kind.item_type, new_table))
    if layout.is_list(kind):
        return pa.list_(_nearest(kind.value_type, new_table))
    if types.is_struct(kind):
        return pa.struct([(each.name, _nearest(each.type, new_table)) for each in kind])
    if types.is_null(kind) and new_table:  # no file format stores VOID
        return pa.string()
    return _nearest_flat(kind)


def _nearest_flat(kind: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_duration(kind):
        return pa.duration("us")
    if types.is_time(kind):
        return pa.time64("ns")
    if types.is_decimal(kind):
        return pa.decimal128(min(kind.precision, 38), kind.scale)
    return pa.binary() if types.is_fixed_size_binary(kind) else _NEAREST.get(kind, kind)


def _spark_field(field: pa.Field) -> StructField:
    try:
        return StructField(field.name, from_arrow_type(field.type, prefer_timestamp_ntz=True))
    except PySparkTypeError:
        message = f"column {field.name!r} has the type {field.type}, which Spark lacks"
        raise NotSupportedError(message, sqlstate="0A000") from None
