"""DuckDB's flavour of SQL. This module does not import DuckDB."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

from .flavour import Flavour
from .inserts import Insert
from .lexer import (
    BACKTICK_NAME,
    DOLLAR_STRING,
    ESCAPE_STRING,
    SPACES,
    STANDARD_NAME,
    STANDARD_STRING,
    Lexer,
    Quote,
    Token,
    TokenKind,
    replace_tokens,
)
from .value_lists import ValueList, parse_value_list

# Any character beyond ASCII is a letter, unless it is a space.
_NAME = rf"[^\x00-@\[-^`{{-\x7f{SPACES}][^\x00-#%-/:-@\[-^`{{-\x7f{SPACES}]*"
_NUMBER = r"[0-9][0-9_]*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9]+)?"

# Keywords that a value follows. Any other may be a name, as in `SELECT year:y` or `l[year:n]`.
_BEFORE_VALUE = frozenset(
    """ALL AND ANY ARRAY ASYMMETRIC BETWEEN BOTH BY CASE DEFAULT DISTINCT ELSE FOR FROM GLOB HAVING
    ILIKE IN INTERVAL LEADING LIKE LIMIT NOT OFFSET ON OR PLACING QUALIFY RETURNING SELECT SOME
    SYMMETRIC THEN TO TRAILING USING WHEN WHERE""".split()  # noqa: SIM905
)
# These may be either: `ROWS :n PRECEDING`, but `rows[:n]` and `{rows:n}`.
_BEFORE_SPACED_VALUE = {"ESCAPE", "FIRST", "GROUPS", "NEXT", "RANGE", "ROWS", "SAMPLE", "ZONE"}

_STARTS_QUERY = {"SELECT", "FROM", "TABLE", "PIVOT", "UNPIVOT", "DESCRIBE", "SUMMARIZE"}
# Any other call in an inserted row may be a macro that reads the table.
_PLAIN_CALLS = frozenset(
    """CAST TRY_CAST COALESCE NULLIF LOWER UPPER TRIM NOW NEXTVAL UUID UUIDV4 UUIDV7
    GEN_RANDOM_UUID DECIMAL NUMERIC VARCHAR ENUM GREATEST LEAST IF IFNULL CONCAT LENGTH ABS ROUND
    TODAY GET_CURRENT_TIMESTAMP""".split()  # noqa: SIM905
)


class DuckDBFlavour(Flavour):
    """DuckDB's SQL. Its markers are `?`, `?1`, `$1` and `$name`, and the driver adds `:name`."""

    name = "duckdb"
    scheme = "cloudfetch"
    lexer = Lexer(
        quotes=[
            STANDARD_STRING,
            ESCAPE_STRING,
            Quote(TokenKind.STRING, "[bBnNxX]'", "'", escape="''"),
            DOLLAR_STRING,
            STANDARD_NAME,
            BACKTICK_NAME,
        ],
        word=f"{_NAME}|{_NUMBER}",
        positional_marker=r"\?[0-9]*",
        marker_prefix="[:$]",
    )
    column_digest = "sum(hash({0}))"
    can_embed = True
    reads_type_names = True
    # A trigger, or a foreign key to the table itself, tells one statement from many.
    row_dependency_query: str = """
        SELECT 1 FROM duckdb_triggers() WHERE lower(table_name) = lower($1) UNION ALL
        SELECT 1 FROM duckdb_constraints()
        WHERE lower(table_name) = lower($1) AND lower(referenced_table) = lower($1)"""

    def tokens(self, sql: str) -> Iterator[Token]:
        """Yield the tokens. `:name` is a marker only where a value can start.

        Elsewhere the colon belongs to a slice, a struct, an alias or a lambda.
        """
        recent: deque[Token] = deque(maxlen=4)
        for token in self.lexer.tokens(sql):
            recent.append(token)
            is_candidate = token.kind is TokenKind.MARKER and token.text[0] == ":"
            if is_candidate and not _can_start_value(list(recent)):
                yield Token(TokenKind.SYMBOL, ":", token.start)
                yield Token(TokenKind.WORD, token.text[1:], token.start + 1)
            else:
                yield token

    def with_dollar_markers(self, sql: str, names: Container[str]) -> str:
        """Turn `:name` into DuckDB's `$name`, for the names given."""
        markers = self.named_markers(sql, names)
        # Without the space, `LIMIT:n` would become one word.
        texts = (" " * sql[m.start - 1].isalpha() + "$" + m.text[1:] for m in markers)
        return replace_tokens(sql, markers, texts)

    def parse_value_list(self, sql: str, parameters: object) -> ValueList | None:
        return parse_value_list(sql, parameters, self.lexer)

    def _can_repeat(self, insert: Insert) -> bool:
        return bool(insert.table) and has_plain_values(insert.row)


def has_plain_values(tokens: Sequence[Token]) -> bool:
    """Tell whether some expressions read no table, and have only markers that the lexer knows."""
    for before, token in pairwise(tokens):
        is_call = token.text == "(" and before.kind is not TokenKind.SYMBOL
        if is_call and before.upper not in _PLAIN_CALLS and before.upper not in _BEFORE_VALUE:
            return False
        if token.upper in _STARTS_QUERY and (before.upper, token.upper) != ("DISTINCT", "FROM"):
            return False
        # The lexer does not join the rare markers `$"name"`, `$ 1` and `? 1` into one token.
        if token.text == "$" or (before.text == "?" and token.text.isdigit()):
            return False
    return True


def _can_start_value(tokens: list[Token]) -> bool:
    """Tell whether a value can start at the last of these tokens."""
    before = len(tokens) - 2
    if before < 0:
        return False
    if tokens[before].text == "[":  # a list `[:a, :b]`, unless it is a slice `l[:n]`
        return before == 0 or not _ends_value(tokens, before - 1)
    return not _ends_value(tokens, before)


def _ends_value(tokens: list[Token], index: int) -> bool:
    token, after = tokens[index], tokens[index + 1]
    if token.kind is TokenKind.SYMBOL:
        return token.text in (")", "]", "}")
    if index and tokens[index - 1].text == "." and tokens[index - 1].end == token.start:
        return True  # even a keyword is a name here, as in `t.limit`
    if token.upper in _BEFORE_SPACED_VALUE:
        return after.text == "[" or after.start == token.end
    return token.upper not in _BEFORE_VALUE
