"""The statements that the DuckDB engine refuses to run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import duckdb

from ....errors import NotSupportedError, ProgrammingError
from ....sql import DUCKDB

# Results are exact, and Python variables out of reach, only with these values.
PINNED_SETTINGS = {
    "arrow_large_buffer_size": "false",
    "arrow_lossless_conversion": "false",
    "arrow_output_list_view": "false",
    "arrow_output_version": "1.0",
    "python_enable_replacements": "false",
}
_PROGRESS_BAR = re.compile(r"(enable|disable)_(print_)?progress_bar")
# IMPORT DATABASE runs a script that is not checked here.
_CHANGES_SECRETS = re.compile(
    r"\bcreate (or replace )?((local |global )?temp(orary)? |persistent )?secret\b"
    r"|\bdrop (temp(orary)? |persistent )?secret\b"
    r'|\bimport database\b|\bpragma "?import_database\b'
)
_BEFORE_WRAPPED = ("explain", "analyze", "analyse", ")", "as")
_ATTACH = ("or", "replace", "if", "not", "exists", "database")  # what may come before its path


class Token(NamedTuple):
    """A token's offset in the UTF-8 of its statement, and its text in lower case."""

    start: int
    word: str


def refuse_unknown_kinds(statement: duckdb.Statement) -> None:
    """Refuse a statement such as CONNECT, whose kind DuckDB's Python client cannot name."""
    try:
        _ = statement.type
    except ValueError:
        raise NotSupportedError(
            "the endpoint does not support this kind of statement", sqlstate="0A000"
        ) from None


def refuse_pinned_settings(statement: duckdb.Statement) -> None:
    """Refuse a statement that may change a setting on which the endpoint depends."""
    for name in _possible_settings(statement):
        if name in PINNED_SETTINGS:
            raise NotSupportedError(
                f"the setting {name} cannot be changed: the endpoint depends on it",
                sqlstate="0A000",
            )


def refuse_progress_bar(statement: duckdb.Statement) -> None:
    """Refuse to change DuckDB's progress bar, which would be printed in the endpoint's output."""
    if any(map(_PROGRESS_BAR.search, _possible_settings(statement))):
        raise ProgrammingError(
            "a served endpoint cannot show DuckDB's progress bar; connect with progress=true",
            sqlstate="42501",
        )


def refuse_secrets(statement: duckdb.Statement) -> None:
    """Refuse to drop the operator's secrets, or to create one, which can expose the environment."""
    if statement.type.name not in ("CREATE", "DROP", "PRAGMA", "EXPLAIN", "PREPARE"):
        return
    text = " ".join(word for word in words(statement.query) if not word.endswith("'"))
    if _CHANGES_SECRETS.search(text):
        raise ProgrammingError(
            "a served endpoint allows no CREATE SECRET, DROP SECRET or IMPORT DATABASE",
            sqlstate="42501",
        )


def refuse_detaching(statement: duckdb.Statement) -> None:
    """Refuse to detach databases: a client could attach a read-only one again, and write to it."""
    if statement.type.name not in ("ATTACH", "DETACH", "EXPLAIN"):
        return
    if statement.type.name == "DETACH" or "attach or replace" in " ".join(words(statement.query)):
        raise ProgrammingError(
            "this endpoint's databases were attached by its operator, so it allows neither "
            "DETACH nor ATTACH OR REPLACE",
            sqlstate="42501",
        )


def may_write_files(statement: duckdb.Statement) -> bool:
    """Return whether a statement is worth searching for `destinations`. This is quick."""
    if statement.type.name in ("COPY", "EXPORT", "ATTACH", "EXPLAIN", "PREPARE", "MULTI"):
        return True
    sql = statement.query.lower()
    return "copy" in sql and "with" in sql  # a WITH clause can hold a COPY


def destinations(words: list[str], *, with_attach: bool = True) -> Iterator[int]:
    """Yield the place of each path that a COPY, an EXPORT or an ATTACH may write to."""
    is_wrapped = words[0] in ("explain", "prepare")
    for place, word in enumerate(words[:-1]):
        if word not in ("copy", "export", "attach"):
            continue
        before, after = words[max(0, place - 2) : place], words[place + 1 : place + 3]
        is_in_with = before in (["as", "("], ["materialized", "("])
        if place and not (is_in_with or (is_wrapped and before[-1] in _BEFORE_WRAPPED)):
            continue
        if word == "copy" and after != ["from", "database"]:
            yield from (at + 1 for at in _same_level(words, place) if words[at] == "to")
        elif word == "export" and after[0] == "database":
            yield place + 1
        elif word == "attach" and with_attach:
            yield next((at for at in _same_level(words, place + 1) if words[at] not in _ATTACH), 0)


def closing_parenthesis(words: list[str], place: int) -> int:
    """Return the place of the parenthesis that closes this one. Any other word closes itself."""
    depth = 0
    for at in range(place, len(words)):
        depth += (words[at] == "(") - (words[at] == ")")
        if not depth:
            return at
    return place


def _same_level(words: list[str], place: int) -> Iterator[int]:
    """Yield the places from this one on, and skip what is inside parentheses."""
    while place < len(words) - 1 and words[place] != ")":
        yield place
        place = closing_parenthesis(words, place) + 1


def _possible_settings(statement: duckdb.Statement) -> list[str]:
    """Return each word of a statement that may name a setting which it changes."""
    if statement.type.name not in ("SET", "PRAGMA", "EXPLAIN", "PREPARE"):
        return []
    return list(map(DUCKDB.unquote, words(statement.query)))


def words(sql: str) -> list[str]:
    """Return the tokens in lower case, without comments."""
    return [token.word for token in tokens(sql)]


def tokens(sql: str) -> list[Token]:
    """Return the tokens, without comments.

    This asks DuckDB, and not our lexer: any text that the two read differently, in some later
    version of DuckDB, would be a way around these checks.
    """
    data = sql.encode()
    return [
        Token(start, data[start:end].decode().rstrip().lower())
        for (start, kind), (end, _) in pairwise([*duckdb.tokenize(sql), (len(data), None)])
        if kind != duckdb.token_type.comment
    ]
