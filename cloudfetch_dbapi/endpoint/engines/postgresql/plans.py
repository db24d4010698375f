"""Asking the server for a query's plan, and for the functions that a query or a plan calls."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from ....sql import POSTGRESQL
from ....sql.lexer import Token, TokenKind
from .source import Connection, first_row

PlanNode: TypeAlias = dict[str, Any]

# SQL names no function for an operator or a cast, so this includes the users' own of those.
# The OIDs below 16384 are PostgreSQL's, and the languages 12 and 13 are compiled code.
_FUNCTIONS = """
    SELECT proname::text, provolatile::text, oid < 16384, prolang IN (12, 13)
    FROM pg_catalog.pg_proc WHERE oid = ANY(ARRAY(
        SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY($1::pg_catalog.name[])
        UNION ALL SELECT castfunc FROM pg_catalog.pg_cast WHERE oid >= 16384
        UNION ALL SELECT oprcode::oid FROM pg_catalog.pg_operator
            WHERE oid >= 16384 AND pg_catalog.strpos($2, oprname::text) > 0))"""
_OPERATOR_STARTS = "+-*/<>=~!@#%^&|`?"
# Volatile built-in functions that change nothing. The last two are methods of TABLESAMPLE.
_HARMLESS = re.compile(
    r"random(_normal)?|gen_random_uuid|uuidv\d|clock_timestamp|timeofday|pg_sleep\w*"
    r"|bernoulli|system"
)


class Function(NamedTuple):
    """A function in the catalog."""

    name: str
    volatility: str  # i for immutable, s for stable or v for volatile
    is_built_in: bool
    is_compiled: bool

    @property
    def may_have_effects(self) -> bool:
        return self.volatility == "v" and not (self.is_built_in and _HARMLESS.fullmatch(self.name))


def explain(connection: Connection, sql: str, values: Sequence[object]) -> PlanNode:
    """Return the top of a query's plan, in which views are expanded and constants are filled in."""
    (plans,) = first_row(connection, f"EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) {sql}", values)
    plan: PlanNode = plans[0]["Plan"]
    return plan


def tokens_of(plan: PlanNode) -> list[Token]:
    """Return the tokens of all the text in a plan, apart from its string constants."""
    tokens = (token for text in _texts(plan) for token in POSTGRESQL.tokens(text))
    return [token for token in tokens if token.kind is not TokenKind.STRING]


def functions_in(connection: Connection, tokens: Sequence[Token]) -> list[Function]:
    """Return the functions that some SQL may call: all the overloads of each name in it."""
    names = {name_of(token) for token, after in pairwise(tokens) if after.text == "("}
    symbols = "".join(token.text for token in tokens if token.text[0] in _OPERATOR_STARTS)
    return [Function(*row) for row in connection.execute(_FUNCTIONS, [list(names), symbols])]


def name_of(token: Token) -> str:
    """Return a name as the catalog has it."""
    is_quoted = token.kind is TokenKind.QUOTED_NAME
    return POSTGRESQL.unquote(token.text) if is_quoted else token.text.lower()


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
