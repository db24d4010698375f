"""The compilers of queries and DDL for Spark SQL, and its quoting of names."""

from __future__ import annotations

import re
from typing import Any

from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

from cloudfetch_dbapi.sql import SPARK

from . import syntax


class SparkIdentifierPreparer(compiler.IdentifierPreparer):
    """Spark's quoting of names, in backticks. A schema may be written as `catalog.schema`."""

    reserved_words = syntax.RESERVED_WORDS
    legal_characters = re.compile(r"[A-Za-z0-9_]+\Z")

    def __init__(self, dialect: Any) -> None:
        super().__init__(dialect, initial_quote="`", escape_quote="`")

    def quote_schema(self, schema: str, force: Any = None) -> str:
        whole = getattr(schema, "quote", None) is not None
        return ".".join(map(self.quote, [schema] if whole else syntax.schema_parts(schema)))


def _operator(template: str) -> Any:
    def visit(self: SparkCompiler, binary: Any, operator: Any, **kw: Any) -> str:
        return template.format(self.process(binary.left, **kw), self.process(binary.right, **kw))

    return visit


def _like(word: str) -> Any:
    def visit(self: SparkCompiler, binary: Any, operator: Any, **kw: Any) -> str:
        sql: str = _operator(f"{{}} {word} {{}}")(self, binary, operator, **kw)
        escape = binary.modifiers.get("escape")
        return sql if escape is None else f"{sql} ESCAPE {SPARK.string_literal(escape)}"

    return visit


class SparkCompiler(compiler.SQLCompiler):
    """The compiler of queries and DML for Spark SQL."""

    # Clauses

    def limit_clause(self, select: Any, **kw: Any) -> str:
        return self._limit(select._limit_clause, select._offset_clause, **kw)

    def fetch_clause(self, select: Any, *args: Any, **kw: Any) -> str:
        if any(select._fetch_clause_options.values()):
            raise exc.CompileError("Spark has no FETCH with PERCENT or WITH TIES: use limit()")
        return self._limit(select._fetch_clause, select._offset_clause, **kw)

    def _limit(self, limit: Any, offset: Any, **kw: Any) -> str:
        sql = "" if limit is None else f"\n LIMIT {self.process(limit, **kw)}"
        return sql if offset is None else f"{sql}\n OFFSET {self.process(offset, **kw)}"

    def for_update_clause(self, select: Any, **kw: Any) -> str:
        return ""  # Spark has no locks

    def visit_empty_set_op_expr(self, type_: Any, expand_op: Any, **kw: Any) -> str:
        return self.visit_empty_set_expr(type_)  # a tuple cannot be compared with `(NULL, NULL)`

    def visit_empty_set_expr(self, element_types: Any, **kw: Any) -> str:
        return "SELECT " + ", ".join(["NULL"] * max(1, len(element_types))) + " WHERE false"

    # Functions and operators

    def visit_now_func(self, fn: Any, **kw: Any) -> str:
        return "current_timestamp()"

    def visit_aggregate_strings_func(self, fn: Any, **kw: Any) -> str:
        return f"string_agg{self.function_argspec(fn, **kw)}"

    def visit_try_cast(self, cast: Any, **kw: Any) -> str:
        return f"TRY_{self.visit_cast(cast, **kw)}"  # type: ignore[no-untyped-call]

    def visit_neg_unary_operator(self, unary: Any, operator: Any, **kw: Any) -> str:
        return "- " + self.process(unary.element, **kw)  # two minus signs would start a comment

    def visit_floordiv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        whole = all(
            side.type._type_affinity is types.Integer for side in (binary.left, binary.right)
        )
        sql: str = _operator("{} div {}" if whole else "floor({} / {})")(
            self, binary, operator, **kw
        )
        return sql

    def visit_getitem_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        left, right = self.process(binary.left, **kw), self.process(binary.right, **kw)
        if isinstance(binary.left.type, types.ARRAY):  # Spark's brackets count from 0
            return f"try_element_at({left}, {right})"
        return f"({left})[{right}]"

    visit_like_op_binary = _like("LIKE")
    visit_not_like_op_binary = _like("NOT LIKE")
    visit_ilike_op_binary = _like("ILIKE")
    visit_not_ilike_op_binary = _like("NOT ILIKE")
    visit_bitwise_lshift_op_binary = _operator("shiftleft({}, {})")
    visit_bitwise_rshift_op_binary = _operator("shiftright({}, {})")

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"regexp_like({self._regexp_arguments(binary, **kw)})"

    def visit_not_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return "NOT " + self.visit_regexp_match_op_binary(binary, operator, **kw)

    def visit_regexp_replace_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"regexp_replace({self._regexp_arguments(binary, **kw)})"

    def _regexp_arguments(self, binary: Any, **kw: Any) -> str:
        flags = binary.modifiers["flags"]  # Java takes them inside the pattern
        prefix = f"{SPARK.string_literal(f'(?{flags})')} || " if flags else ""
        return f"{self.process(binary.left, **kw)}, {prefix}{self.process(binary.right, **kw)}"


class SparkDDLCompiler(compiler.DDLCompiler):
    """The compiler of DDL for Spark SQL.

    It leaves out keys and indexes, which the ORM and pandas declare whatever the database.
    """

    def get_column_specification(self, column: Any, **kw: Any) -> str:
        sql: str = super().get_column_specification(column, **kw)
        return (
            sql
            if column.comment is None
            else f"{sql} COMMENT {SPARK.string_literal(column.comment)}"
        )

    def post_create_table(self, table: Any) -> str:
        options = table.dialect_options[self.dialect.name]
        clauses = [f"USING {options['using']}"] if options["using"] else []
        if columns := options["partitioned_by"]:
            clauses.append(f"PARTITIONED BY ({', '.join(map(self.preparer.quote, columns))})")
        if table.comment is not None:
            clauses.append(f"COMMENT {SPARK.string_literal(table.comment)}")
        return "".join(f"\n{clause}" for clause in clauses)

    def visit_primary_key_constraint(self, constraint: Any, **kw: Any) -> Any:
        return None

    visit_foreign_key_constraint = visit_primary_key_constraint

    def visit_create_index(self, create: Any, *args: Any, **kw: Any) -> str:
        if create.element.unique:
            raise exc.CompileError("Spark has no indexes, so it cannot keep values unique")
        return ""

    def visit_drop_index(self, drop: Any, **kw: Any) -> str:
        return ""

    def visit_set_table_comment(self, create: Any, **kw: Any) -> str:
        table = self.preparer.format_table(create.element)
        return f"COMMENT ON TABLE {table} IS {SPARK.string_literal(create.element.comment)}"

    def visit_set_column_comment(self, create: Any, **kw: Any) -> str:
        return self._column_comment(create.element, create.element.comment)

    def visit_drop_column_comment(self, drop: Any, **kw: Any) -> str:
        return self._column_comment(drop.element, "")

    def _column_comment(self, column: Any, comment: str) -> str:
        table, name = self.preparer.format_table(column.table), self.preparer.format_column(column)
        return f"ALTER TABLE {table} ALTER COLUMN {name} COMMENT {SPARK.string_literal(comment)}"
