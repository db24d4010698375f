"""PostgreSQL's flavour of SQL. This module does not import psycopg."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import ClassVar

from .flavour import Flavour
from .lexer import (
    DOLLAR_STRING,
    ESCAPE_STRING,
    STANDARD_NAME,
    STANDARD_STRING,
    Lexer,
    Token,
    TokenKind,
)

# Keywords that a value follows, and that nobody uses as the name of a column.
_BEFORE_VALUE = frozenset(
    """ALL AND ASYMMETRIC BETWEEN BOTH BY CASE DEFAULT DISTINCT ELSE ESCAPE FOR FROM HAVING ILIKE IN
    LEADING LIKE LIMIT NOT OFFSET ON OR PLACING RETURNING SELECT SIMILAR SYMMETRIC THEN TO TRAILING
    VARIADIC WHEN WHERE""".split()  # noqa: SIM905
)
# These may be columns, as in `groups ? 'admin'`. A value follows them only after these words.
_BEFORE_VALUE_AFTER = {"ZONE": "TIME", "FIRST": "FETCH", "NEXT": "FETCH"}
_FRAME_UNITS = ("ROWS", "RANGE", "GROUPS")
_END = Token(TokenKind.SYMBOL, "", 0)


class PostgreSQLFlavour(Flavour):
    """PostgreSQL's SQL. Its markers are `$1`, and the driver adds `?` and `:name`."""

    name = "postgresql"
    scheme = "cloudfetch_postgresql"
    lexer = Lexer(
        quotes=[STANDARD_STRING, ESCAPE_STRING, DOLLAR_STRING, STANDARD_NAME],
        word=r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*|[0-9][0-9_]*",
        positional_marker=r"\?|\$[0-9]+",
        marker_prefix=":(?![0-9])",
    )
    type_names: ClassVar[Mapping[str, str]] = {"VARCHAR": "TEXT", "BLOB": "BYTEA"}
    column_digest = "sum(hash_array_extended(ARRAY[{0}], 0))"  # an array's hash takes any type
    can_embed = True
    reads_type_names = True
    json_type = "JSONB"
    loads_like_insert = False  # COPY differs on rules, row security, identity columns and casts

    def tokens(self, sql: str) -> Iterator[Token]:
        """Yield the tokens. `?` and `:name` are markers only where a value can start.

        After a value, `?` starts one of jsonb's operators, and a colon divides a slice.
        """
        before: deque[Token] = deque([_END, _END], maxlen=2)
        for token, after in pairwise(chain(self.lexer.tokens(sql), [_END])):
            is_candidate = token.kind is TokenKind.MARKER and token.text[0] != "$"
            if is_candidate and not _can_start_value(before, token, after):
                before.append(Token(TokenKind.SYMBOL, token.text[0], token.start))
                yield before[-1]
                if token.text == "?":
                    continue
                token = Token(TokenKind.WORD, token.text[1:], token.start + 1)
            before.append(token)
            yield token


def _can_start_value(before: Sequence[Token], token: Token, after: Token) -> bool:
    earlier, last = before
    if last.kind is TokenKind.SYMBOL:
        if token.text == "?" and last.end == token.start and last.text in ("@", "."):
            return last.text == "@" and earlier.text == "<"  # `@?` is an operator, and `<@` too
        return last.text not in (")", "]")
    if last.kind is not TokenKind.WORD or earlier.text == ".":
        return False
    if last.upper in _FRAME_UNITS:
        return after.upper in ("PRECEDING", "::")
    return last.upper in _BEFORE_VALUE or _BEFORE_VALUE_AFTER.get(last.upper) == earlier.upper
