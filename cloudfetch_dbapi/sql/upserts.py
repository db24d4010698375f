"""Recognises DuckDB's upserts of one row: `ON CONFLICT`, `OR REPLACE` and `OR IGNORE`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .duckdb import DuckDBFlavour, has_plain_values
from .inserts import Insert, list_items, names_in
from .lexer import Token, TokenKind, outside_parentheses, replace_tokens

_DUCKDB = DuckDBFlavour()


@dataclass(frozen=True)
class Upsert:
    """An upsert in which each row sees only its own values and the row that it conflicts with.

    The names of columns in `key` and `copies` are in lower case.
    """

    insert: Insert  # the same statement as a plain INSERT
    head: str  # the text up to the table's name and its alias
    clause: str  # ON CONFLICT and all after it, with `?` for each marker
    clause_markers: Sequence[Token]
    key: Sequence[str]  # empty if a conflict on any unique key counts
    # Each column that a conflict sets, and whether it only takes the value of `excluded`.
    copies: Mapping[str, bool]
    is_conditional: bool  # its DO UPDATE has a WHERE
    replaces: bool  # it is an INSERT OR REPLACE, which copies every column that it is given


def parse_upsert(sql: str) -> Upsert | None:
    """Return the parts of a statement that DuckDB has parsed, or None if it has another form."""
    sql = _DUCKDB.without_terminator(sql)
    tokens = list(_DUCKDB.tokens(sql))
    words = [token.upper for token in tokens]
    if "INTO" not in words[1:4] or words[0] != "INSERT" or "VALUES" not in words:
        return None
    outer = pairwise(outside_parentheses(tokens))
    found = (a.start for a, b in outer if (a.upper, b.upper) == ("ON", "CONFLICT"))
    clause_at, name_at = next(found, len(sql)), words.index("INTO") + 1
    name_end = name_at + 1
    while words[name_end] == ".":
        name_end += 2
    rest = tokens[name_end + 2 * (words[name_end] == "AS")].start
    name = sql[tokens[name_at].start : tokens[name_end - 1].end]
    insert = _DUCKDB.repeatable_insert(f"INSERT INTO {name} {sql[rest:clause_at]}")
    clause = list(_DUCKDB.tokens(text := sql[clause_at:]))
    has_short_form = words[1] == "OR"
    if insert is None or has_short_form == bool(clause):
        return None
    if (action := _action(clause[2:]) if clause else ([], {}, False)) is None:
        return None
    markers = [token for token in clause if token.kind is TokenKind.MARKER]
    text = replace_tokens(text, markers, [" ? "] * len(markers))
    return Upsert(insert, sql[:rest], text, markers, *action, words[1:3] == ["OR", "REPLACE"])


def _action(tokens: list[Token]) -> tuple[list[str], dict[str, bool], bool] | None:
    """Read what follows ON CONFLICT, as `Upsert.key`, `copies` and `is_conditional`."""
    key: list[str] = []
    if tokens[0].text == "(":
        end = [token.text for token in tokens].index(")")
        if not (key := [name.lower() for name in names_in(tokens[1:end], ",", '"')]):
            return None
        tokens = tokens[end + 1 :]
    words = [token.upper for token in tokens]
    if words == ["DO", "NOTHING"]:
        return key, {}, False
    if words[:3] != ["DO", "UPDATE", "SET"] or {"RETURNING", "NEXTVAL", "DEFAULT"} & set(words):
        return None
    if not has_plain_values(tokens[3:]):
        return None
    where = words.index("WHERE") if "WHERE" in words else len(words)
    copies = {}
    for item in list_items(tokens[3:where]):
        column = [name.lower() for name in names_in(item[:1], ".", '"')]
        if not column or item[1].text != "=":
            return None
        value = [name.lower() for name in names_in(item[2:], ".", '"')]
        copies[column[0]] = value == ["excluded", *column]
    return key, copies, where < len(words)
