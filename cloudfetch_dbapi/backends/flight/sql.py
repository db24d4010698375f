"""The little that must be known of a statement's text, in whichever SQL the server speaks."""

from __future__ import annotations

import enum
import re
from collections.abc import Container, Iterator

_TOKEN = re.compile(
    r"""
    --[^\n]* | /\*.*?(?:\*/|\Z)
    | [eE]'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | `[^`]*`
    | \$(?P<tag>[A-Za-z_]*)\$.*?\$(?P=tag)\$
    | :: | (?<![\w'"`\])]):(?P<name>\w+)
    | (?P<word>\w+ | [(),])
    """,
    re.DOTALL | re.VERBOSE,
)
_SELECTS = {"SELECT", "VALUES", "FROM", "TABLE", "("}
_CHANGES = {"INSERT", "UPDATE", "DELETE", "MERGE", "UPSERT", "REPLACE"}
_DEFINITIONS = {"CREATE", "DROP", "ALTER", "TRUNCATE", "GRANT", "REVOKE", "COMMENT"}


class Kind(enum.Enum):
    """Flight SQL has one call for queries and one for updates, and the client must choose."""

    SELECT = enum.auto()
    UPDATE = enum.auto()
    RETURNING = enum.auto()  # an update that returns rows
    OTHER = enum.auto()  # sent as a query


def classify(sql: str) -> Kind:
    """Return the kind of a statement, which decides the call that runs it."""
    words = _outer_words(sql)
    verb = next(words, "")
    if verb == "WITH":
        verb = _verb_after_with(words)
    if verb in _CHANGES:
        return (
            Kind.RETURNING if "RETURNING" in sql.upper() and "RETURNING" in words else Kind.UPDATE
        )
    if verb in _DEFINITIONS:
        return Kind.UPDATE
    return Kind.SELECT if verb in _SELECTS else Kind.OTHER


def to_positional(sql: str, supplied: Container[str]) -> tuple[str, list[str]]:
    """Turn each `:name` that is supplied into `?`, and return the names in order."""
    names = []

    def replace(token: re.Match[str]) -> str:
        if token["name"] not in supplied:
            return token[0]
        names.append(token["name"])
        return "?"

    return _TOKEN.sub(replace, sql), names


def _outer_words(sql: str) -> Iterator[str]:
    """Yield the words outside parentheses, and "(" for each outermost pair."""
    depth = 0
    for token in _TOKEN.finditer(sql):
        if word := token["word"]:
            if not depth:
                yield word.upper()
            depth += (word == "(") - (word == ")")


def _verb_after_with(words: Iterator[str]) -> str:
    after_body = False  # so that a table expression may be named `update`
    for word in words:
        if after_body and word in (_CHANGES | _SELECTS):
            return word
        after_body = word == "("
    return ""
