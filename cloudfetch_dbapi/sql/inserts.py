"""Recognises an INSERT of one row, which `executemany` can run for many rows at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

from .lexer import Token, TokenKind, replace_tokens


@dataclass(frozen=True)
class Insert:
    """A statement of the form `INSERT INTO target VALUES (row)`, with nothing after the row."""

    sql: str
    target: list[Token]  # all that stands between INTO and VALUES
    values: Token  # the keyword
    row: list[Token]  # with its parentheses
    table: list[str]  # the parts of its name; empty if the target is more than a name and columns
    columns: list[str]  # empty if the statement names none

    @property
    def head(self) -> str:
        """The text before VALUES."""
        return self.sql[: self.values.start]

    @property
    def row_text(self) -> str:
        return self.sql[self.row[0].start : self.row[-1].end]

    @property
    def positional_row(self) -> str:
        """The row's text with a `?` for each marker, whatever its style."""
        markers = self.markers
        through_row = replace_tokens(self.sql[: self.row[-1].end], markers, [" ? "] * len(markers))
        return through_row[self.row[0].start :]

    @property
    def markers(self) -> list[Token]:
        return [token for token in self.row if token.kind is TokenKind.MARKER]

    @property
    def has_only_markers(self) -> bool:
        """Whether each of the row's values is a marker and nothing more."""
        items = _separated(self.row[1:-1], ",")
        return bool(items) and all(token.kind is TokenKind.MARKER for token in items)


def parse_insert(sql: str, tokens: Iterator[Token], name_quote: str) -> Insert | None:
    """Return the parts of the statement, or None if it has another form."""
    tokens = dropwhile(lambda token: token.text == ";", tokens)
    if [token.upper for token in islice(tokens, 2)] != ["INSERT", "INTO"]:
        return None
    target: list[Token] = []
    for token in tokens:
        if token.upper == "VALUES" and target and target[-1].text != ".":
            break
        if token.text == ";":
            return None
        target += _group(token, tokens) or [token]
    else:
        return None
    row = _group(next(tokens, token), tokens)
    if not row or any(rest.text != ";" for rest in tokens):
        return None
    if any(part.kind is TokenKind.MARKER for part in target):
        return None
    return Insert(sql, target, token, row, *_table_and_columns(target, name_quote))


def list_items(tokens: Iterable[Token]) -> list[list[Token]]:
    """Split a list of expressions at the commas that no brackets enclose."""
    items: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if token.text == "," and not depth:
            items.append([])
        else:
            items[-1].append(token)
    return items


def _group(first: Token, rest: Iterator[Token]) -> list[Token]:
    """Take the tokens from a `(` to its `)`. The list is empty if there is no such pair."""
    if first.text != "(":
        return []
    group, depth = [first], 1
    for token in rest:
        group.append(token)
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0:
            return group
    return []


def _table_and_columns(target: list[Token], quote: str) -> tuple[list[str], list[str]]:
    texts = [token.text for token in target]
    if "(" not in texts:
        return names_in(target, ".", quote), []
    at = texts.index("(")
    table, columns = names_in(target[:at], ".", quote), names_in(target[at + 1 : -1], ",", quote)
    return (table, columns) if table and columns else ([], [])


def names_in(tokens: Sequence[Token], separator: str, quote: str) -> list[str]:
    """Return the names in a list, without their quotes, or none if it holds anything else."""
    names = []
    for kind, text, _ in _separated(tokens, separator):
        if kind is TokenKind.WORD and not text[0].isdigit():
            names.append(text)
        elif kind is TokenKind.QUOTED_NAME and text[0] == quote and len(text) > 2:
            names.append(text[1:-1].replace(quote * 2, quote))
        else:
            return []
    return names


def _separated(tokens: Sequence[Token], separator: str) -> Sequence[Token]:
    """Return the items of a list, or none unless each is a single token."""
    is_list = len(tokens) % 2 == 1 and all(token.text == separator for token in tokens[1::2])
    return tokens[::2] if is_list else []
