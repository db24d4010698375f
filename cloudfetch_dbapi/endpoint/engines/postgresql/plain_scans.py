"""Recognising a query that gives the same rows when other connections read it in page ranges.

Its text must be a plain scan of one large table. Its session must have nothing that another could
not see, and its plan must call nothing that could answer differently there. In any doubt, the query
runs on the session's own connection. docs/postgresql.md lists the conditions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ....sql import POSTGRESQL
from ....sql.lexer import Token, TokenKind, outside_parentheses
from . import plans
from .source import Connection

RANGE_PAGES = 1024  # 8 MB

_FIRST_VERSION = 140_000  # an older server would read the whole table for each range
_OTHER_CLAUSES = frozenset(
    "EXCEPT FETCH FOR GROUP HAVING INTERSECT LIMIT OFFSET ORDER UNION WINDOW".split()  # noqa: SIM905
)
# These depend on the time or the session, and a plan does not show them as calls.
_SESSION_WORDS = frozenset(
    """CURRENT_CATALOG CURRENT_DATE CURRENT_ROLE CURRENT_SCHEMA CURRENT_TIME CURRENT_TIMESTAMP
    CURRENT_USER LOCALTIME LOCALTIMESTAMP REGCLASS REGTYPE SESSION_USER SYSTEM_USER
    USER""".split()  # noqa: SIM905
)
# Built-in functions that are not immutable only because they heed settings, which are copied.
_HEEDING_SETTINGS = frozenset(
    """array_to_string concat concat_ws convert_from convert_to date date_part date_trunc extract
    format json_build_array json_build_object jsonb_build_array jsonb_build_object length numeric
    row_to_json time timestamp timestamptz timezone to_char to_date to_json to_jsonb to_number
    to_timestamp""".split()  # noqa: SIM905
)
# A domain's check may call anything, and text such as 'now' is read by each connection's clock.
_DOUBTFUL_CASTS = """SELECT 1 FROM pg_catalog.pg_type WHERE typname = ANY($1::pg_catalog.name[])
    AND (typtype <> 'b' OR typcategory = 'D')"""
_TABLE = """
    SELECT pg_catalog.pg_relation_size(c.oid) / pg_catalog.current_setting('block_size')::int,
        pg_catalog.current_setting('transaction_isolation')
    FROM pg_catalog.pg_class c
    WHERE c.oid = pg_catalog.to_regclass($1) AND c.relkind IN ('r', 'm') AND c.relam = 2 -- heap
        AND c.relpersistence <> 't' AND NOT c.relrowsecurity AND NOT c.relhassubclass
        AND pg_catalog.pg_current_xact_id_if_assigned() IS NULL"""


@dataclass(frozen=True)
class PlainScan:
    """A query that can be read in page ranges, with what is known of its table and its plan."""

    sql: str
    values: Sequence[object]
    head: str  # the query, up to where one more condition can follow
    pages: int
    plan: plans.PlanNode
    keeps_snapshot: bool  # its transaction has one snapshot for all its statements

    def ranges(self) -> list[str]:
        """Return a query for each range. The last has no end, as the table may have grown."""
        starts = range(0, self.pages, RANGE_PAGES)
        ends = [*(f" AND ctid < '({start},0)'" for start in starts[1:]), ""]
        return [
            f"{self.head} ctid >= '({at},0)'{end}" for at, end in zip(starts, ends, strict=True)
        ]


def plain_scan(connection: Connection, sql: str, values: Sequence[object]) -> PlainScan | None:
    """Return a query as a plain scan, or None. The connection must be in a transaction."""
    if connection.info.server_version < _FIRST_VERSION or not (parts := split(sql)):
        return None
    table, head = parts
    pages, isolation = connection.execute(_TABLE, [table]).fetchone() or (0, "")
    # A serializable transaction must itself take the predicate locks on what it reads.
    if pages < 2 * RANGE_PAGES or isolation == "serializable":
        return None
    plan = plans.explain(connection, sql, values)
    if not (_is_one_scan(plan) and _is_repeatable(connection, plan)):
        return None
    return PlainScan(sql, values, head, pages, plan, isolation == "repeatable read")


def split(sql: str) -> tuple[str, str] | None:
    """Return the table and the `head` of `SELECT ... FROM table [WHERE ...]`, or else None."""
    tokens = list(outside_parentheses(POSTGRESQL.tokens(sql)))
    words = [token.upper for token in tokens]
    if words[0] == "TABLE":
        return split("SELECT * FROM " + sql[tokens[0].end :])
    if words[0] != "SELECT" or words[1:2] == ["DISTINCT"] or not _OTHER_CLAUSES.isdisjoint(words):
        return None
    froms = [at for at, word in enumerate(words) if word == "FROM" and words[at - 1] != "DISTINCT"]
    where = words.index("WHERE") if "WHERE" in words else len(words)
    if len(froms) != 1 or not (table := _table_name(tokens[froms[0] + 1 : where])):
        return None
    if where == len(words):
        return table, f"{sql} WHERE"
    return table, f"{sql[: tokens[where].end]} ({sql[tokens[where].end :]}) AND"


def _table_name(tokens: list[Token]) -> str | None:
    """Return the name in `[ONLY] name [[AS] alias]`, as it is written."""
    tokens = [token for token in tokens if token.upper not in ("ONLY", "AS")]
    is_name = [token.kind in (TokenKind.WORD, TokenKind.QUOTED_NAME) for token in tokens]
    if is_name[-2:] == [True, True]:
        del tokens[-1], is_name[-1]
    is_dotted = all(is_name[::2]) and all(token.text == "." for token in tokens[1::2])
    return "".join(token.text for token in tokens) if len(tokens) % 2 and is_dotted else None


def _is_one_scan(plan: plans.PlanNode) -> bool:
    below = plan.get("Plans", [])  # which has subqueries too
    if plan["Node Type"] == "Gather":
        return len(below) == 1 and _is_one_scan(below[0])
    return plan["Node Type"] == "Seq Scan" and not below


def _is_repeatable(connection: Connection, plan: plans.PlanNode) -> bool:
    tokens = [*plans.tokens_of(plan), Token(TokenKind.SYMBOL, ";", 0)]
    if any(token.upper in _SESSION_WORDS for token in tokens):
        return False
    # A plan puts parentheses around all that it casts, apart from constants.
    casts = [
        plans.name_of(tokens[at + 2 + 2 * (tokens[at + 3].text == ".")])
        for at, (end, cast) in enumerate(pairwise(tokens))
        if (end.text, cast.text) == (")", "::")
    ]
    if casts and connection.execute(_DOUBTFUL_CASTS, [casts]).fetchone():
        return False
    return all(map(_is_same_everywhere, plans.functions_in(connection, tokens)))


def _is_same_everywhere(function: plans.Function) -> bool:
    if function.is_built_in:
        return function.volatility == "i" or function.name in _HEEDING_SETTINGS
    # People label their own functions IMMUTABLE for speed, even those that read a setting.
    return function.volatility == "i" and function.is_compiled
