"""The types whose values the driver takes or gives in a form of its own.

The driver binds and reads all the others as psycopg 3 does, so SQLAlchemy's types for that serve.
"""

from __future__ import annotations

import re
from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.engine import Dialect

from ..common.types import Binary, ExactFloat, ExactNumeric
from ..common.versions import SQLALCHEMY

_COMMON_NAMES = {"NUMERIC": "DECIMAL", "DOUBLE PRECISION": "DOUBLE", "REAL": "FLOAT"}


class _Number:
    """A mixin that gives the exact number types the names which they know a column's type by."""

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        name = re.split(r"[(\[]", str(coltype))[0]
        return super().result_processor(dialect, _COMMON_NAMES.get(name, name))  # type: ignore[misc]


class _Numeric(_Number, ExactNumeric):
    """A `Numeric` whose results are not rounded."""


class _Float(_Number, ExactFloat):
    """A `Float` whose results are not rounded."""


class _Document:
    """A mixin for JSON, which is sent as text and which the driver has parsed when it is read."""

    render_bind_cast = True

    def bind_processor(self, dialect: Any) -> Any:
        to_text = super().bind_processor(dialect)  # type: ignore[misc]
        return (lambda value: _decoded(to_text(value))) if dialect._json_serializer else to_text

    def result_processor(self, dialect: Dialect, coltype: object) -> None:
        return None


def _decoded(text: str | bytes | None) -> str | None:
    return text.decode() if isinstance(text, bytes) else text  # as orjson gives it


class _JSON(_Document, postgresql.JSON):
    """PostgreSQL's `JSON`."""


class _JSONB(_Document, postgresql.JSONB):
    """PostgreSQL's `JSONB`."""


def _inherited() -> dict[Any, Any]:
    if SQLALCHEMY < (2, 0):
        from .legacy import LegacyUUID

        return {**PGDialect.colspecs, postgresql.UUID: LegacyUUID}
    from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

    # The driver has no adapter for HSTORE, so the plain type converts it from and to text.
    return {**PGDialect_psycopg.colspecs, postgresql.HSTORE: postgresql.HSTORE}


COLSPECS = _inherited() | {
    types.Numeric: _Numeric,
    types.Float: _Float,
    types.LargeBinary: Binary,
    types.JSON: _JSON,
    postgresql.JSON: _JSON,
    postgresql.JSONB: _JSONB,
}
