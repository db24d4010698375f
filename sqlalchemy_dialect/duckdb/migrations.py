"""Alembic's support for DuckDB. Importing this module registers it."""

from __future__ import annotations

import re
from itertools import product
from typing import Any, Literal

from alembic.autogenerate import render
from alembic.ddl import base, impl
from sqlalchemy import Column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.types import UserDefinedType, to_instance

from cloudfetch_dbapi.sql import DUCKDB

from . import syntax
from .alterations import Alterations, is_same_type
from .ddl import is_autoincrement_sequence
from .nested import ARRAY, MAP, STRUCT
from .system_views import SystemViews
from .type_names import parse_type
from .types import TINYINT

_BATCH_PREFIX = "_alembic_tmp_"
_DIRECTION = re.compile(r"( ASC| DESC)?( NULLS (FIRST|LAST))?$", re.IGNORECASE)  # not kept
_REFUSALS = {"RESTRICT", "NO ACTION"}


class DuckDBImpl(impl.DefaultImpl):
    """Alembic's implementation for DuckDB: it runs, compares and writes migrations."""

    __dialect__ = "cloudfetch"
    transactional_ddl = True

    # Running

    def __init__(self, *args: Any, **kw: Any) -> None:
        super().__init__(*args, **kw)
        self._alterations = (
            None if self.as_sql or not self.connection else Alterations(self.connection)
        )

    def _exec(self, construct: Any, *args: Any, **kw: Any) -> Any:
        if self._alterations is None:  # a script, which knows only the type that it is told
            old = isinstance(construct, base.ColumnType) and construct.existing_type
            if old and is_same_type(to_instance(old), construct.type_, self.dialect):
                return None
            return super()._exec(construct, *args, **kw)
        if self._alterations.is_needless(construct):
            return None
        with self._alterations.allowing(construct):
            return super()._exec(construct, *args, **kw)

    def rename_table(self, old_table_name: str, new_table_name: Any, schema: Any = None) -> None:
        super().rename_table(old_table_name, new_table_name, schema)
        if old_table_name.startswith(_BATCH_PREFIX) and not self.as_sql:
            self._advance_sequences(new_table_name, schema)

    def _advance_sequences(self, table: str, schema: str | None) -> None:
        """Move the new sequences of a table that a batch migration copied past its highest keys."""
        connection: Any = self.connection
        source = syntax.qualified_name(schema, table)
        for column, sequence in SystemViews(connection).column_sequences(schema, table).items():
            if is_autoincrement_sequence(sequence):
                last = f"max({DUCKDB.quote(column)})"
                sql = f"SELECT setval(?, {last}) FROM {source} HAVING {last} > 0"
                connection.exec_driver_sql(sql, (sequence,)).all()

    # Comparing

    def compare_type(self, inspector_column: Column[Any], metadata_column: Column[Any]) -> bool:
        stored, declared = (
            c.type.compile(self.dialect) for c in (inspector_column, metadata_column)
        )
        if isinstance(metadata_column.type, UserDefinedType):  # which may be spelled in any way
            named = self._scalar(f"SELECT typeof(CAST(NULL AS {declared}))")
            declared = parse_type(named).compile(self.dialect)
        return bool(stored != declared)

    def _compare_identity_default(self, metadata_identity: Any, inspector_identity: Any) -> Any:
        return set(), set(), False  # DuckDB has only the sequence, which cannot be altered

    def compare_server_default(
        self,
        inspector_column: Any,
        metadata_column: Any,
        rendered_metadata_default: str | None,
        rendered_inspector_default: str | None,
    ) -> bool:
        declared = self.dialect.ddl_compiler(self.dialect, None).get_column_default_string(  # type: ignore[arg-type]
            metadata_column
        )
        if declared is None or inspector_column.server_default is None:
            return (declared is None) != (inspector_column.server_default is None)
        return self._printed(declared) != self._printed(inspector_column.server_default.arg.text)

    def _printed(self, expression: str) -> str:
        """Have DuckDB parse an expression and print it, as it does with one that it stores."""
        sql = "SELECT json_deserialize_sql(json_serialize_sql(CAST(? AS VARCHAR)))"
        return self._scalar(sql, f"SELECT {expression}")

    def _scalar(self, sql: str, *values: str) -> str:
        connection: Any = self.connection
        return str(connection.exec_driver_sql(sql, values).scalar())

    def correct_for_autogen_constraints(
        self,
        conn_uniques: set[Any],
        conn_indexes: set[Any],
        metadata_unique_constraints: set[Any],
        metadata_indexes: set[Any],
    ) -> None:
        """Match unique constraints by their columns, since DuckDB does not keep their names."""
        stored = {tuple(unique.columns.keys()): unique for unique in conn_uniques}
        for unique in list(metadata_unique_constraints):
            if (same := stored.get(tuple(column.name for column in unique.columns))) is not None:
                metadata_unique_constraints.discard(unique)
                conn_uniques.discard(same)

    def compare_indexes(self, metadata_index: Any, reflected_index: Any) -> Any:
        declared, stored = map(self._index_signature, (metadata_index, reflected_index))
        if declared == stored:
            return impl.ComparisonResult.Equal()
        return impl.ComparisonResult.Different(f"{stored} to {declared}")

    def _index_signature(self, index: Any) -> tuple[bool, list[str]]:
        compiler = self.dialect.statement_compiler(self.dialect, None)
        parts = [
            compiler.process(part, include_table=False, literal_binds=True)
            for part in index.expressions
        ]
        return bool(index.unique), [self._printed(_DIRECTION.sub("", part)) for part in parts]

    def correct_for_autogen_foreignkeys(self, conn_fks: Any, metadata_fks: Any) -> None:
        """Give reflected foreign keys their declared actions, so that they compare equal."""
        # DuckDB takes only the actions that mean "refuse", and does not keep them.
        for declared, stored in product(metadata_fks, conn_fks):
            actions = {
                (action or "RESTRICT").upper() for action in (declared.ondelete, declared.onupdate)
            }
            if declared.columns.keys() == stored.columns.keys() and actions <= _REFUSALS:
                stored.ondelete, stored.onupdate = declared.ondelete, declared.onupdate

    # Writing scripts

    def render_type(self, type_obj: Any, autogen_context: Any) -> str | Literal[False]:
        def member(kind: Any) -> str:
            return render._repr_type(kind, autogen_context)

        kind = type(type_obj)
        if kind is not TINYINT and kind.__module__.rpartition(".")[0] != __package__:
            return False
        autogen_context.imports.add("from sqlalchemy_dialect import duckdb")
        match type_obj:
            case STRUCT():
                fields = (f"{name!r}: {member(kind)}" for name, kind in type_obj.fields.items())
                return f"duckdb.STRUCT({{{', '.join(fields)}}})"
            case MAP():
                return f"duckdb.MAP({member(type_obj.key_type)}, {member(type_obj.value_type)})"
            case ARRAY():
                item = type_obj.item_type
                return "duckdb." + repr(type_obj).replace(repr(item), member(item), 1)
        return f"duckdb.{type_obj!r}"


@compiles(base.RenameTable, "cloudfetch")
def _rename_table(element: Any, compiler: Any, **kw: Any) -> str:
    table = base.alter_table(compiler, element.table_name, element.schema)
    return f"{table} RENAME TO {compiler.preparer.quote(element.new_table_name)}"


@compiles(base.ColumnType, "cloudfetch")
def _change_type(element: Any, compiler: Any, **kw: Any) -> str:
    sql: str = base.visit_column_type(element, compiler, **kw)
    collation = getattr(element.type_, "collation", None)
    return f"{sql} COLLATE {compiler.preparer.quote(collation)}" if collation else sql


@compiles(base.ColumnComment, "cloudfetch")
def _comment_on_column(element: Any, compiler: Any, **kw: Any) -> str:
    table = base.format_table_name(compiler, element.table_name, element.schema)
    column = compiler.preparer.quote(element.column_name)
    return f"COMMENT ON COLUMN {table}.{column} IS {syntax.literal(element.comment)}"
