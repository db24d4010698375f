"""The compiler of queries for DuckDB, and its quoting of names."""

from __future__ import annotations

from typing import Any

from sqlalchemy import types
from sqlalchemy.sql import base, compiler, elements

from cloudfetch_dbapi.sql import DUCKDB

from ..common.versions import SQLALCHEMY
from . import syntax
from .upserts import UpsertCompiler


class DuckDBIdentifierPreparer(compiler.IdentifierPreparer):
    """DuckDB's quoting of names. A schema may be written as `catalog.schema`."""

    reserved_words = syntax.RESERVED_WORDS

    def quote_schema(self, schema: str, force: Any = None) -> str:
        if getattr(schema, "quote", None) is not None:
            return self.quote(schema)
        return ".".join(map(self.quote, syntax.schema_parts(schema)))


class DuckDBCompiler(UpsertCompiler):
    """The compiler of queries and DML for DuckDB."""

    # Clauses

    def get_select_precolumns(self, select: Any, **kw: Any) -> str:
        if select._distinct_on:
            return f"DISTINCT ON ({self._list(select._distinct_on, **kw)}) "
        return "DISTINCT " if select._distinct else ""

    def visit_postgresql_distinct_on(self, element: Any, **kw: Any) -> str:
        return f"ON ({self._list(element._distinct_on, **kw)})"  # how SQLAlchemy 2.1 spells it

    def limit_clause(self, select: Any, **kw: Any) -> str:
        clauses = {"LIMIT": select._limit_clause, "OFFSET": select._offset_clause}
        return "".join(
            f"\n {word} {self.process(clause, **kw)}"
            for word, clause in clauses.items()
            if clause is not None
        )

    def for_update_clause(self, select: Any, **kw: Any) -> str:
        return ""  # DuckDB has no locks: the second of two writers to a row fails

    def update_from_clause(
        self, update_stmt: Any, from_table: Any, extra_froms: Any, from_hints: Any, **kw: Any
    ) -> str:
        return "FROM " + self._list(extra_froms, **kw | {"asfrom": True, "fromhints": from_hints})

    def delete_extra_from_clause(
        self, delete_stmt: Any, from_table: Any, extra_froms: Any, from_hints: Any, **kw: Any
    ) -> str:
        return "USING " + self._list(extra_froms, **kw | {"asfrom": True, "fromhints": from_hints})

    if SQLALCHEMY < (2, 0):

        def returning_clause(self, stmt: Any, returning_cols: Any) -> str:  # type: ignore[override]
            columns: Any = base._select_iterables(returning_cols)
            labelled = (self._label_returning_column(stmt, column) for column in columns)  # type: ignore[call-arg, no-untyped-call]
            return "RETURNING " + ", ".join(labelled)

    def visit_tablesample(self, tablesample: Any, asfrom: bool = False, **kw: Any) -> str:
        kw["literal_execute"] = True  # DuckDB takes no parameters here
        method = tablesample._get_method()
        sql: str = self.visit_alias(tablesample, asfrom=True, **kw)  # type: ignore[no-untyped-call]
        sql += f" TABLESAMPLE {method.name}({self._list(method.clauses, **kw)} PERCENT)"
        if tablesample.seed is not None:
            sql += f" REPEATABLE ({self.process(tablesample.seed, **kw)})"
        return sql

    def visit_empty_set_expr(self, element_types: Any, **kw: Any) -> str:
        return f"SELECT {', '.join('NULL' for _ in element_types or [None])} WHERE false"

    def visit_sequence(self, sequence: Any, **kw: Any) -> str:
        name = self.preparer.format_sequence(sequence)
        if "__[SCHEMA_" in name:
            # `schema_translate_map` fills its placeholder in later, and escapes no apostrophe.
            return f"nextval($name${name}$name$)"
        return f"nextval({DUCKDB.string_literal(name)})"

    def visit_aggregate_strings_func(self, fn: Any, **kw: Any) -> str:
        if SQLALCHEMY >= (2, 1):
            visit: Any = super().visit_aggregate_strings_func
            return str(visit(fn, use_function_name="string_agg", **kw))
        return f"string_agg{self.function_argspec(fn, **kw)}"

    def visit_try_cast(self, cast: Any, **kw: Any) -> str:
        return f"TRY_{self.visit_cast(cast, **kw)}"  # type: ignore[no-untyped-call]

    # Operators

    def visit_neg_unary_operator(self, unary: Any, operator: Any, **kw: Any) -> str:
        return f"- {self.process(unary.element, **kw)}"  # `--1` would start a comment

    def visit_floordiv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        if binary.left.type._type_affinity is binary.right.type._type_affinity is types.Integer:
            return self._binary("{} // {}", binary, **kw)
        return self._binary("floor({} / {})", binary, **kw)

    def visit_bitwise_xor_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._binary("xor({}, {})", binary, **kw)  # `^` is a power

    def visit_ilike_case_insensitive_operand(self, element: Any, **kw: Any) -> str:
        return self.process(element.element, **kw)

    def visit_ilike_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._binary("{} ILIKE {}", binary, **kw) + self._escape(binary)

    def visit_not_ilike_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._binary("{} NOT ILIKE {}", binary, **kw) + self._escape(binary)

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"regexp_matches({self._regexp_arguments(binary, **kw)})"

    def visit_not_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"NOT regexp_matches({self._regexp_arguments(binary, **kw)})"

    def visit_regexp_replace_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"regexp_replace({self._regexp_arguments(binary, **kw)})"

    def visit_getitem_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._binary("({})[{}]", binary, **kw)

    def visit_slice(self, element: Any, **kw: Any) -> str:
        bounds = [element.start, element.stop, element.step]
        start, stop, step = (
            "" if isinstance(bound, elements.Null) else self.process(bound, **kw)
            for bound in bounds
        )
        return f"{start}:{stop or '-'}:{step}" if step else f"{start}:{stop}"

    def visit_json_getitem_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        if binary.type._type_affinity is types.JSON:
            return self._binary("json_extract({}, {})", binary, **kw)
        text = self._binary("json_extract_string({}, {})", binary, **kw)
        return f"CAST({text} AS {binary.type.compile(self.dialect)})"

    visit_json_path_getitem_op_binary = visit_json_getitem_op_binary

    def _binary(self, template: str, binary: Any, **kw: Any) -> str:
        return template.format(self.process(binary.left, **kw), self.process(binary.right, **kw))

    def _list(self, clauses: Any, **kw: Any) -> str:
        return ", ".join(self.process(clause, **kw) for clause in clauses)

    def _escape(self, binary: Any) -> str:
        escape = binary.modifiers.get("escape")
        return "" if escape is None else f" ESCAPE {DUCKDB.string_literal(escape)}"

    def _regexp_arguments(self, binary: Any, **kw: Any) -> str:
        flags = binary.modifiers["flags"]
        return self._binary("{}, {}", binary, **kw) + (
            f", {DUCKDB.string_literal(flags)}" if flags else ""
        )
