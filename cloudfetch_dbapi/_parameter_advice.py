"""Advice for two habits from other drivers, which each server reports in its own obscure way.

The SQL is examined only after it has failed, so nothing that a server takes is ever refused here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .contract.query import Parameters
from .errors import DatabaseError, OperationalError, ProgrammingError
from .sql import Flavour

_MISMATCH = "07001"
_PERCENT_MARKER = re.compile(r"%(?:\((\w+)\))?[sdfbt]\b")
_ONE_AT_A_TIME = "with parameters, run each statement in an execute of its own"


@contextmanager
def advising(flavour: Flavour, sql: str, parameters: Parameters) -> Iterator[None]:
    """Wrap a statement, and say what to do if it fails for the way that it takes parameters."""
    try:
        yield
    except DatabaseError as error:
        if _may_blame_markers(error) and isinstance(sql, str) and _has_values(parameters):
            advice = _percent_advice(flavour, sql, parameters, error)
            if advice := advice or _script_advice(flavour, sql, error):
                # The state stays the server's, as programs may test for it.
                kind = ProgrammingError if type(error) is DatabaseError else type(error)
                raise kind(advice, sqlstate=error.sqlstate) from error
        raise


def _may_blame_markers(error: DatabaseError) -> bool:
    if isinstance(error, OperationalError):
        return False
    # In `SELECT 1 WHERE 2 = 3 %s`, a server finds an unknown column and no syntax error.
    return error.sqlstate is None or error.sqlstate[:2] in ("07", "42", "0A", "HY", "XX")


def _may_be_syntax(error: DatabaseError) -> bool:
    """Tell whether a SQLSTATE is that of a syntax error, or too general to rule one out."""
    return not error.sqlstate or error.sqlstate.startswith(("42601", "42000", "0A", "HY", "XX"))


def _has_values(parameters: object) -> bool:
    return hasattr(parameters, "__len__") and len(parameters) > 0


def _percent_advice(
    flavour: Flavour, sql: str, parameters: Parameters, error: DatabaseError
) -> str | None:
    match = _PERCENT_MARKER.search(sql)
    # Values with no marker to go to are surely a mistake, except for a mapping's spare ones.
    is_sure = (
        match and not flavour.markers(sql) and (match[1] or not isinstance(parameters, Mapping))
    )
    if not is_sure:  # `%s` may then be part of a pattern, or a remainder
        match = _PERCENT_MARKER.search(flavour.lexer.without_quoted(sql))
    if not (match and (is_sure or error.sqlstate == _MISMATCH or _may_be_syntax(error))):
        return None
    wanted = f":{match[1]}" if match[1] else "?"
    return (
        f"write {wanted} in place of {match[0]}, with no quotes around it: this driver's markers "
        f"are ? for a sequence of parameters and :name for a mapping ({_first_line(error)})"
    )


def _script_advice(flavour: Flavour, sql: str, error: DatabaseError) -> str | None:
    code = flavour.lexer.without_quoted(sql).strip("; \t\r\n")
    if not (before_last := code.rpartition(";")[0]):
        return None
    # DuckDB gives positional values to the last statement, so it counts none for the others.
    if error.sqlstate == _MISMATCH and re.search(r"\?|\$\d", before_last):
        return f"the SQL holds several statements: {_ONE_AT_A_TIME}"
    if _may_be_syntax(error):
        return f"{str(error).rstrip()} (the SQL holds several statements: {_ONE_AT_A_TIME})"
    return None


def _first_line(error: DatabaseError) -> str:
    return str(error).strip().partition("\n")[0]
