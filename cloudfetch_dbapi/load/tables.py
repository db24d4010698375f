"""The target table of a load: its columns, and running statements on it."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from ..contract.backend import LoadSession, Statement
from ..contract.query import Parameters, Query
from ..sql import flavour_of


def columns_of(session: LoadSession, table: Sequence[str], autocommit: bool) -> pa.Schema:
    """Return the schema of an existing table."""
    sql = f"SELECT * FROM {flavour_of(session.options).quote(*table)} LIMIT 0"
    return run_sql(session, sql, (), autocommit).schema


def find_column(columns: pa.Schema | None, name: str) -> pa.Field | None:
    """Return the column of this name, or else one whose name differs only in letter case."""
    found = [field for field in columns or [] if field.name.lower() == name.lower()]
    return next((field for field in found if field.name == name), found[0] if found else None)


def run_sql(session: LoadSession, sql: str, parameters: Parameters, autocommit: bool) -> Statement:
    """Run SQL with one set of parameters, and return the finished statement."""
    statement = session.backend.statement(Query(sql, [parameters], autocommit))
    session.run(statement, "load step")
    return statement
