"""The compilers for Flight SQL servers, which write standard SQL."""

from __future__ import annotations

import datetime
import math
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

from cloudfetch_dbapi.sql import GENERIC


class FlightCompiler(compiler.SQLCompiler):
    """The compiler of queries. It writes values as literals if the server cannot bind them."""

    dialect: Any

    def visit_bindparam(self, bindparam: Any, **options: Any) -> Any:  # type: ignore[override]
        if not self.dialect.binds_parameters:
            options["literal_execute"] = True
        return super().visit_bindparam(bindparam, **options)  # type: ignore[no-untyped-call]

    def limit_clause(self, select: Any, **options: Any) -> str:
        # As literals: many servers that bind values elsewhere cannot do so here.
        options["literal_execute"] = True
        clauses = {"LIMIT": select._limit_clause, "OFFSET": select._offset_clause}
        return "".join(
            f"\n {word} {self.process(clause, **options)}"
            for word, clause in clauses.items()
            if clause is not None
        )

    def visit_truediv_binary(self, binary: Any, operator: Any, **options: Any) -> str:
        # SQLAlchemy would cast every divisor to a NUMERIC, which may round it.
        left, right = self.process(binary.left, **options), self.process(binary.right, **options)
        if _has_fraction(binary.left) or _has_fraction(binary.right):
            return f"{left} / {right}"
        return f"{left} / CAST({right} AS DOUBLE)"  # some servers divide integers as integers

    def visit_floordiv_binary(self, binary: Any, operator: Any, **options: Any) -> str:
        def sql(side: Any) -> str:  # called for each use, as each one binds its own parameters
            return self.process(side, **options)

        left, right = binary.left, binary.right
        if left.type._type_affinity is right.type._type_affinity is types.Integer:
            # With the remainder taken off, it does not matter how the server divides integers.
            return f"CAST(({sql(left)} - {sql(left)} % {sql(right)}) / {sql(right)} AS BIGINT)"
        return f"FLOOR({sql(left)} / {sql(right)})"

    def render_literal_value(self, value: Any, type_: Any) -> str:
        convert = type_.dialect_impl(self.dialect).bind_processor(self.dialect)
        return self._literal(convert(value) if convert else value)

    def _literal(self, value: object) -> str:
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else str(value).upper()
        if isinstance(value, float) or (isinstance(value, Decimal) and not value.is_finite()):
            text = "NaN" if math.isnan(value) else repr(float(value)).replace("inf", "Infinity")
            return f"CAST('{text}' AS DOUBLE)"
        if isinstance(value, int | Decimal):
            # In brackets, or a minus before a negative number would begin a comment.
            return f"({text})" if (text := f"{Decimal(value):f}").startswith("-") else text
        if isinstance(value, str | UUID):
            return self._string(value if isinstance(value, str) else str(value))
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        for kind, word in _TEMPORAL.items():
            if isinstance(value, kind):
                return f"{word} '{value}'"
        raise exc.CompileError(f"a value of the type {type(value).__name__} has no SQL literal")

    def _string(self, text: str) -> str:
        if self.dialect.backslash_escapes is None and ("'" in text or "\\" in text):
            raise exc.CompileError("cannot tell how this server escapes a quote or a backslash")
        if self.dialect.backslash_escapes:
            return "'" + text.replace("\\", "\\\\").replace("'", self.dialect.apostrophe) + "'"
        return GENERIC.string_literal(text)


def _has_fraction(operand: Any) -> bool:
    return issubclass(operand.type._type_affinity or object, types.Numeric | types.Float)


class FlightTypeCompiler(compiler.GenericTypeCompiler):
    """The compiler of standard SQL's type names."""

    def visit_float(self, type_: Any, **options: Any) -> str:
        # A Python float has 64 bits, and FLOAT has 32 on most servers.
        return self.visit_FLOAT(type_, **options) if type_.precision else "DOUBLE"


class FlightPreparer(compiler.IdentifierPreparer):
    """The quoting of names for a Flight SQL server, where every name is quoted."""

    def _requires_quotes(self, value: str) -> bool:
        return True  # which words are reserved, and how names fold, depends on the server


_TEMPORAL = {datetime.datetime: "TIMESTAMP", datetime.date: "DATE", datetime.time: "TIME"}
