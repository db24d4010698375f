"""The table that a load writes to: its name, its columns, and statements about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from ..contract.backend import Statement, StatementRunner
from ..contract.query import Parameters, Query
from ..errors import ProgrammingError
from ..sql import flavour_of

_PART = r"""\s*(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`\s](?:[^."`]*[^."`\s])?))\s*"""


def parse_name(table: str | Sequence[str]) -> list[str]:
    """Return the parts of a name. In a string, dots divide them, except within quotes."""
    parts = _split(table) if isinstance(table, str) else table
    is_sequence = isinstance(parts, Sequence) and 1 <= len(parts) <= 3
    if not is_sequence or not all(isinstance(p, str) and p and "\0" not in p for p in parts):
        raise ProgrammingError(
            f"{table!r} is not a table's name: write name, schema.name or catalog.schema.name, "
            "with double quotes around a part that holds a dot, or pass a list of the parts",
            sqlstate="42602",
        )
    return list(parts)


def _split(text: str) -> list[str]:
    if not re.fullmatch(rf"{_PART}(?:\.{_PART})*", text):
        return []
    found = re.findall(_PART, text)
    return [bare or a.replace('""', '"') or b.replace("``", "`") for a, b, bare in found]


def columns_of(session: StatementRunner, table: Sequence[str], autocommit: bool) -> pa.Schema:
    sql = f"SELECT * FROM {flavour_of(session.options).quote(*table)} LIMIT 0"
    return run_sql(session, sql, (), autocommit).schema


def find_column(columns: pa.Schema | None, name: str) -> pa.Field | None:
    """Return the column of this name, or else one whose name differs only in letter case."""
    found = [field for field in columns or [] if field.name.lower() == name.lower()]
    return next((field for field in found if field.name == name), found[0] if found else None)


def run_sql(
    session: StatementRunner, sql: str, parameters: Parameters, autocommit: bool
) -> Statement:
    statement = session.backend.statement(Query(sql, [parameters], autocommit))
    session.run(statement, "load step")
    return statement
