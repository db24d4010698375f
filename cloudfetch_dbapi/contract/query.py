"""A statement and its parameters, as a backend sends it and as an engine receives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import LIMIT_EXCEEDED, OperationalError, ProgrammingError

Parameters = Sequence[object] | Mapping[str, object]

MAX_STATEMENT_BYTES = 16 * 2**20
MAX_PARAMETERS = 100_000  # values in one request, over all its parameter sets
MAX_REQUEST_BYTES = 128 * 2**20
LOAD_MODES = ("append", "create", "replace", "merge")
# What a load may ask for only where the server says that it has it. Others would ignore it.
LOAD_FEATURES = ("merge", "add_columns")


@dataclass(frozen=True)
class Query:
    """The SQL of a statement, with its parameters and how to run it."""

    sql: str
    # The statement runs once for each set. With more than one, any rows it returns are dropped.
    parameter_sets: Sequence[Parameters] = ((),)
    autocommit: bool = True  # if false, open a transaction first unless one is open
    keep: bool = False  # store the result, however small, until it expires


@dataclass(frozen=True)
class LoadTarget:
    """The table that a load writes to, and how it does so."""

    table: Sequence[str]  # catalog, schema and name, or the last of them, unquoted
    mode: str  # "append" to a table, "merge" into it, "create" it, or "replace" any that exists
    autocommit: bool = True
    key: Sequence[str] = ()  # for a merge, the data's columns by which rows are matched
    add_columns: bool = False  # first add the data's columns that the table lacks

    @property
    def is_new_table(self) -> bool:
        """Whether the load creates its table."""
        return self.mode in ("create", "replace")

    @property
    def features(self) -> list[str]:
        """Those of `LOAD_FEATURES` that the load needs."""
        return ["merge"] * (self.mode == "merge") + ["add_columns"] * self.add_columns


def check_limits(sql: object, parameter_count: int) -> None:
    """Refuse a statement that no server would take. Both the driver and the endpoint ask."""
    if not isinstance(sql, str):
        raise ProgrammingError(f"the statement must be a str, not {type(sql).__name__}")
    try:
        size = len(sql.encode())
    except UnicodeEncodeError as error:
        raise ProgrammingError(f"the statement is not valid Unicode: {error.reason}") from None
    for what, count, limit in [
        ("bytes", size, MAX_STATEMENT_BYTES),
        ("parameters", parameter_count, MAX_PARAMETERS),
    ]:
        if count > limit:
            message = f"the statement has {count:,} {what}, over the limit of {limit:,}"
            raise OperationalError(message, sqlstate=LIMIT_EXCEEDED)
