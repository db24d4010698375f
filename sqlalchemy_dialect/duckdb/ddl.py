"""DDL for DuckDB, and the sequences behind autoincrement columns.

DuckDB has no SERIAL, so each such column gets a sequence. The DDL compiler creates it with the
table. The execution context drops it, because its name has to be looked up first.
"""

from __future__ import annotations

import re
import secrets
from typing import Any

from sqlalchemy import Sequence
from sqlalchemy.sql import compiler

from cloudfetch_dbapi.sql import DUCKDB

_OWN_SUFFIX = re.compile(r"_seq_[0-9a-f]{8}\W*$")


def is_autoincrement_sequence(sql: str) -> bool:
    """Return whether a name, or a call of `nextval`, is of a sequence that this dialect made."""
    return _OWN_SUFFIX.search(sql) is not None


def is_autoincrement(column: Any) -> bool:
    """Return whether SQLAlchemy expects the database to generate this column's values."""
    has_default = column.default is not None and not getattr(column.default, "optional", False)
    return column is column.table._autoincrement_column and not has_default


class DuckDBDDLCompiler(compiler.DDLCompiler):
    """The compiler of DDL for DuckDB."""

    _column_sequences: dict[Any, Sequence] | None = None  # by column, within a CREATE TABLE

    def visit_create_table(self, create: Any, **kw: Any) -> str:
        table = create.element
        self._column_sequences = {
            column: _sequence(column, create.if_not_exists)
            for column in table.columns
            if column.identity is not None
            or (is_autoincrement(column) and column.server_default is None)
        }
        is_temporary = any("TEMP" in word.upper() for word in table._prefixes)
        kind = "TEMPORARY SEQUENCE" if is_temporary else "SEQUENCE"
        script = [super().visit_create_table(create, **kw).strip()]  # type: ignore[no-untyped-call]
        for column, sequence in self._column_sequences.items():
            name = self.preparer.format_sequence(sequence)
            options = self.get_identity_options(column.identity) if column.identity else ""
            script.insert(0, f"CREATE {kind} IF NOT EXISTS {name} {options}".strip())
        return "\n" + ";\n".join(script) + "\n\n"

    def get_column_specification(self, column: Any, **kw: Any) -> str:
        words = [self.preparer.format_column(column), self._column_type(column)]
        if sequence := (self._column_sequences or {}).get(column):
            # Unqualified, it is found beside the table, whatever name the catalog is given later.
            name = self.preparer.format_sequence(sequence, use_schema=False)
            words.append(f"DEFAULT nextval({DUCKDB.string_literal(name)})")
        elif (default := self.get_column_default_string(column)) is not None:
            words.append(f"DEFAULT {default}")
        if column.computed is not None:
            words.append(self.process(column.computed))
        if not column.nullable:
            words.append("NOT NULL")
        return " ".join(words)

    def _column_type(self, column: Any) -> str:
        sql: str = self.type_compiler.process(column.type, type_expression=column)
        collation = getattr(column.type.dialect_impl(self.dialect), "collation", None)
        return f"{sql} COLLATE {self.preparer.quote(collation)}" if collation else sql


def _sequence(column: Any, repeatable: bool) -> Sequence:
    # A sequence cannot be renamed, so a plain name would clash once its table had been.
    suffix = "00000000" if repeatable else secrets.token_hex(4)
    table = column.table
    return Sequence(f"{table.name}_{column.name}_seq_{suffix}", schema=table.schema)
