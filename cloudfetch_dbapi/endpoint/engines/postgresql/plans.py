"""Asking the server for a query's plan, and for the functions that the plan calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from ....sql import POSTGRESQL
from ....sql.lexer import Token, TokenKind
from .source import Connection

PlanNode: TypeAlias = dict[str, Any]

# A plan names no function for an operator or a cast, so this includes the users' own of those.
# The OIDs below 16384 are PostgreSQL's.
_NOT_IMMUTABLE = """
    SELECT proname::text, provolatile = 'v', oid < 16384 FROM pg_catalog.pg_proc
    WHERE provolatile <> 'i' AND oid IN (
        SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY($1::pg_catalog.name[])
        UNION ALL SELECT castfunc FROM pg_catalog.pg_cast WHERE oid >= 16384
        UNION ALL SELECT oprcode FROM pg_catalog.pg_operator
            WHERE oid >= 16384 AND pg_catalog.strpos($2, oprname::text) > 0)"""


class Function(NamedTuple):
    """A function whose result may depend on more than its arguments."""

    name: str
    is_volatile: bool
    is_built_in: bool


def explain(connection: Connection, sql: str, values: Sequence[object]) -> PlanNode:
    """Return the top of a query's plan, in which views are expanded and constants are filled in."""
    cursor = connection.execute(f"EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) {sql}", values)
    plan: PlanNode = next(cursor)[0][0]["Plan"]
    return plan


def tokens_of(plan: PlanNode) -> list[Token]:
    """Return the tokens of all the text in a plan, apart from its string constants."""
    tokens = (token for text in _texts(plan) for token in POSTGRESQL.tokens(text))
    return [token for token in tokens if token.kind is not TokenKind.STRING]


def mutable_functions(connection: Connection, plan: PlanNode) -> list[Function]:
    """Return the functions that a plan may call, other than immutable ones.

    They are found by name, so the list has all of a name's overloads.
    """
    tokens = tokens_of(plan)
    names = {POSTGRESQL.unquote(name.text) for name, after in pairwise(tokens) if after.text == "("}
    symbols = "".join(token.text for token in tokens if token.kind is not TokenKind.WORD)
    return [Function(*row) for row in connection.execute(_NOT_IMMUTABLE, [list(names), symbols])]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
