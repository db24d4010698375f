"""Recognises an INSERT whose VALUES are many rows of markers, and sorts its values by column."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from .lexer import Lexer, TokenKind

_MARKER = r"(?:\?|[:$]\w+)"
_ROW = r"\s*\(\s*{0}(?:\s*,\s*{0}){1}\s*\)"  # takes a marker and a quantifier
# The tokens before VALUES, with a space after each, and `n` for a name.
_HEAD = re.compile(r"INSERT (OR n )?INTO n (\. n )*(AS n )?(\( n (, n )*\) )?")


@dataclass(frozen=True)
class ValueList:
    """A statement of the form `INSERT INTO target VALUES (?, ?), (?, ?)`, with its parameters."""

    head: str  # the text before VALUES
    columns: list[list[object]]
    tail: str  # any ON CONFLICT or RETURNING, which has no markers


def parse_value_list(sql: str, parameters: object, lexer: Lexer) -> ValueList | None:
    """Return the parts of the statement, or None if it has another form or the wrong parameters.

    The rows are read with regular expressions, as the lexer would take longer than the INSERT.
    """
    if (keyword := _values_keyword(sql, lexer)) is None:
        return None
    start = keyword + len("VALUES")
    if not (first := re.compile(_ROW.format(_MARKER, "*"), re.ASCII).match(sql, start)):
        return None
    width = first[0].count(",") + 1
    row = _ROW.format(_MARKER, f"{{{width - 1}}}")
    rows = re.compile(rf"{row}(?:\s*,{row})+", re.ASCII).match(sql, start)
    if not rows or not _is_tail(tail := sql[rows.end() :].rstrip("; \t\r\n"), lexer):
        return None
    if (values := _values(rows[0], parameters)) is None:
        return None
    return ValueList(sql[:keyword], [list(values[at::width]) for at in range(width)], tail)


def _values_keyword(sql: str, lexer: Lexer) -> int | None:
    """Return where VALUES stands, if it follows an INSERT's table and columns."""
    head: list[str] = []
    for token in takewhile(lambda token: token.kind is not TokenKind.MARKER, lexer.tokens(sql)):
        if token.upper == "VALUES":
            return token.start if _HEAD.fullmatch("".join(head)) else None
        is_kept = token.kind is TokenKind.SYMBOL or token.upper in ("INSERT", "OR", "INTO", "AS")
        head.append(f"{token.upper} " if is_kept else "n ")
    return None


def _is_tail(text: str, lexer: Lexer) -> bool:
    tokens = lexer.tokens(text)
    if (first := next(tokens, None)) and first.upper not in ("ON", "RETURNING"):
        return False
    return not any(token.kind is TokenKind.MARKER or token.text in (";", "$") for token in tokens)


def _values(rows: str, parameters: object) -> Sequence[object] | None:
    """Return the value of each marker, or None unless the markers and the values match exactly."""
    if isinstance(parameters, Mapping):
        names = re.findall(r"[:$](\w+)", rows)
        is_match = set(names) == parameters.keys() and not re.search(r"\?|[:$]\d", rows)
        return [parameters[name] for name in names] if is_match else None
    if not isinstance(parameters, (list, tuple)) or ":" in rows:
        return None
    if "$" not in rows:
        return parameters if rows.count("?") == len(parameters) else None
    numbered = [f"${number + 1}" for number in range(len(parameters))]
    return parameters if re.findall(_MARKER, rows) == numbered else None
