"""What SQLAlchemy 1.4 needs, as it has no dialect for psycopg 3 and never casts a parameter."""

from __future__ import annotations

from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import elements, operators

from ..common.types import unless_null

# The functions whose arguments may have any type, so that PostgreSQL infers none for a string.
_TAKE_ANY_TYPE = {
    *("count", "concat", "concat_ws", "format", "to_json", "to_jsonb"),
    *(f"json{b}_{name}" for b in ("", "b") for name in ("build_array", "build_object")),
}


class LegacyCompiler(PGCompiler):
    """A compiler that casts the parameters whose type PostgreSQL cannot infer."""

    def visit_function(self, func: Any, *args: Any, **kw: Any) -> Any:
        if func.name.lower() in _TAKE_ANY_TYPE:
            kw["as_text"] = {id(c) for c in func.clauses if isinstance(c.type, types.String)}
        return super().visit_function(func, *args, **kw)

    def visit_binary(self, binary: Any, *args: Any, **kw: Any) -> Any:
        is_test = binary.operator in (operators.is_, operators.is_not)
        if is_test and isinstance(binary.right, elements.Null):
            kw["as_text"] = {id(binary.left)}
        return super().visit_binary(binary, *args, **kw)  # type: ignore[no-untyped-call]

    def visit_bindparam(self, bindparam: Any, *args: Any, **kw: Any) -> Any:
        sql = super().visit_bindparam(bindparam, *args, **kw)  # type: ignore[no-untyped-call]
        if sql != "?":
            return sql
        kind = bindparam.type._unwrapped_dialect_impl(self.dialect)
        if isinstance(kind, types.JSON | types.ARRAY):
            return f"?::{self.dialect.type_compiler.process(kind)}"
        return "?::TEXT" if id(bindparam) in kw.get("as_text", ()) else sql


class LegacyUUID(postgresql.UUID):  # type: ignore[type-arg]
    """A `UUID` that does not expect the driver to give text."""

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        return None if self.as_uuid else unless_null(str)
