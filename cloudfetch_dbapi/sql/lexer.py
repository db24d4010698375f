"""The SQL lexer. Each flavour configures it with its own quotes, comments and markers.

It takes time in proportion to the text, whatever the text is. A regular expression finds where a
string or a comment opens, and a loop finds where it closes: one expression for the whole string
would keep memory for each escape in it.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# The inside of a character class. Editors and web pages leave the invisible ones in pasted SQL.
SPACES = r"\s\u200b-\u200f\u2060\ufeff"

_COMMENT_EDGE = re.compile(r"/\*|\*/")


class TokenKind(enum.Enum):
    """What a token is."""

    WORD = enum.auto()  # a keyword, a name without quotes, or a number
    QUOTED_NAME = enum.auto()
    STRING = enum.auto()
    MARKER = enum.auto()  # the place of a parameter, such as `?` or `:name`
    SYMBOL = enum.auto()  # `::`, or any other single character


class Token(NamedTuple):
    """A piece of SQL text, and the offset of its first character."""

    kind: TokenKind
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def upper(self) -> str:
        """The text in capitals, with any quotes, to compare with a keyword."""
        return self.text.upper()


@dataclass(frozen=True)
class Quote:
    """One way to quote a string or a name."""

    kind: TokenKind
    opening: str  # a pattern
    closing: str | None = None  # None if the text that opened it also closes it
    escape: str | None = None  # a pattern for the sequences inside that do not close it

    def end(self, sql: str, opening: re.Match[str]) -> int | None:
        """Return the offset after the closing quote, or None if there is none."""
        closing = self.closing or opening[0]
        if self.escape is None:
            found = sql.find(closing, opening.end())
            return None if found < 0 else found + len(closing)
        for edge in self._edges.finditer(sql, opening.end()):
            if edge[0] == closing:
                return edge.end()
        return None

    @cached_property
    def _edges(self) -> re.Pattern[str]:
        return re.compile(f"{self.escape}|{self.closing or self.opening}", re.DOTALL)


STANDARD_STRING = Quote(TokenKind.STRING, "'", escape="''")
ESCAPE_STRING = Quote(TokenKind.STRING, "[eE]'", "'", escape=r"\\.|''")
DOLLAR_STRING = Quote(TokenKind.STRING, r"\$(?![0-9])[0-9A-Za-z_\x80-\U0010ffff]*\$")
STANDARD_NAME = Quote(TokenKind.QUOTED_NAME, '"', escape='""')
BACKTICK_NAME = Quote(TokenKind.QUOTED_NAME, "`", escape="``")


@dataclass(frozen=True)
class Lexer:
    """The lexical rules of one flavour of SQL. Those that are strings are patterns.

    A quote that is never closed counts as a symbol, and so do later quotes of its kind. The server
    then has the last word: it may know an escape that these rules do not.
    """

    quotes: Sequence[Quote]
    word: str = r"\w+"
    line_comment: str = r"--[^\r\n]*"
    nested_comments: bool = True
    positional_marker: str = r"\?"
    # What comes before the name of a marker. Straight after a value, a colon is a slice or a path.
    marker_prefix: str = r"""(?<![\w:)\]`'"]):"""

    def tokens(self, sql: str) -> Iterator[Token]:
        """Yield the tokens, without comments. It reads no further than the caller does."""
        position = 0
        unclosed: set[str] = set()
        while match := self._token.search(sql, position):
            start, group = match.start(), str(match.lastgroup)
            if kind := _PLAIN_KINDS.get(group):
                position = match.end()
            else:
                kind, position = self._enclosed(sql, match, unclosed)
            if kind:
                yield Token(kind, sql[start:position], start)

    def without_quoted(self, sql: str) -> str:
        """Return the text with a space in place of each string, quoted name and comment.

        This is much quicker on a long statement than a look at every token.
        """
        pieces, position = [], 0
        unclosed: set[str] = set()
        while match := self._stretch.match(sql, position):
            if match.lastgroup == "code":
                pieces.append(match[0])
                position = match.end()
            else:
                pieces.append(" ")
                _, position = self._enclosed(sql, match, unclosed)
        return "".join(pieces)

    def _enclosed(
        self, sql: str, opening: re.Match[str], unclosed: set[str]
    ) -> tuple[TokenKind | None, int]:
        """Return the kind and the end of what opens here. A comment has no kind."""
        group = str(opening.lastgroup)
        if group == "line_comment":
            return None, opening.end()
        if group == "block_comment":
            return None, self._comment_end(sql, opening.end())
        quote = self._quotes[group]
        if group not in unclosed and (end := quote.end(sql, opening)):
            return quote.kind, end
        unclosed.add(group)  # to search again for each would take quadratic time
        return TokenKind.SYMBOL, opening.end()

    def _comment_end(self, sql: str, position: int) -> int:
        if not self.nested_comments:
            found = sql.find("*/", position)
            return len(sql) if found < 0 else found + 2
        depth = 1
        for edge in _COMMENT_EDGE.finditer(sql, position):
            depth += 1 if edge[0] == "/*" else -1
            if depth == 0:
                return edge.end()
        return len(sql)

    # The patterns are compiled on first use, so that a flavour costs nothing to import.

    @cached_property
    def _quotes(self) -> dict[str, Quote]:
        return {f"quote{index}": quote for index, quote in enumerate(self.quotes)}

    @cached_property
    def _openings(self) -> dict[str, str]:
        quotes = {group: quote.opening for group, quote in self._quotes.items()}
        return {"line_comment": self.line_comment, "block_comment": r"/\*", **quotes}

    @cached_property
    def _token(self) -> re.Pattern[str]:
        name = f"(?!{'|'.join(self._openings.values())})(?:{self.word})"
        marker = f"{self.positional_marker}|(?:{self.marker_prefix}){name}"
        return _any_of(**self._openings, marker=marker, word=self.word, symbol=f"::|[^{SPACES}]")

    @cached_property
    def _stretch(self) -> re.Pattern[str]:
        # Whole words are skipped, so that the end of `date'...'` opens no escape string.
        # The limit bounds the memory that one match takes.
        step = f"(?!{'|'.join(self._openings.values())})(?:{self.word}|.)"
        return _any_of(**self._openings, code=f"(?:{step}){{1,1000}}")


_PLAIN_KINDS = {"word": TokenKind.WORD, "marker": TokenKind.MARKER, "symbol": TokenKind.SYMBOL}


def _any_of(**patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{name}>{p})" for name, p in patterns.items()), re.DOTALL)


def outside_parentheses(tokens: Iterable[Token]) -> Iterator[Token]:
    """Yield the tokens that no parentheses enclose, and the `(` of each outermost pair."""
    depth = 0
    for token in tokens:
        if depth == 0:
            yield token
        depth += (token.text == "(") - (token.text == ")")


def text_around(sql: str, tokens: Sequence[Token]) -> list[str]:
    """Return the text before, between and after some of a statement's tokens."""
    starts = [0, *(token.end for token in tokens)]
    ends = [*(token.start for token in tokens), len(sql)]
    return [sql[start:end] for start, end in zip(starts, ends, strict=True)]


def replace_tokens(sql: str, tokens: Sequence[Token], texts: Iterable[str]) -> str:
    """Return the statement with one of the texts in place of each of the tokens."""
    first, *rest = text_around(sql, tokens)
    return first + "".join(text + after for text, after in zip(texts, rest, strict=True))
