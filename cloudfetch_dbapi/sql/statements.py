"""What kind of statement some SQL is, and what it may change, judged by its keywords."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .lexer import Lexer, Token, TokenKind, outside_parentheses

_SELECTS = {"SELECT", "VALUES", "FROM", "TABLE", "("}
_CHANGES = {"INSERT", "UPDATE", "DELETE", "MERGE", "UPSERT", "REPLACE"}
_DEFINITIONS = {"CREATE", "DROP", "ALTER", "TRUNCATE", "GRANT", "REVOKE", "COMMENT"}

_QUERIES = {"SELECT", "FROM", "WITH", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "EXPLAIN"}
_BEGINS = {"BEGIN", "START"}
_COMMITS = {"COMMIT", "END"}
_ROLLBACKS = {"ROLLBACK", "ABORT"}
_HARMLESS = {
    *("SHOW", "DESCRIBE", "DESC", "SUMMARIZE", "USE", "SET", "RESET"),
    *_QUERIES,
    *_BEGINS,
    *_ROLLBACKS,
}
_UNDOABLE = {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE", "ALTER", "DROP", "LOAD"}

_WORD = re.compile(r"\w+")
_FIRST_WORD = re.compile(r"\s*([A-Za-z]+)(?:\s|$)")
_INNER_WRITE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE)\b", re.IGNORECASE)
_EXPLAINED_WRITE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|CREATE|COPY)\b", re.IGNORECASE)


class StatementKind(enum.Enum):
    """Whether a statement gives rows or a count, for protocols that have a call for each."""

    SELECT = enum.auto()
    UPDATE = enum.auto()  # changes data or definitions
    RETURNING = enum.auto()  # an update that returns rows
    OTHER = enum.auto()


@dataclass(frozen=True)
class Effects:
    """What a script may do. It decides what an error may claim after a lost reply.

    So a statement that is not known counts as a write that cannot be undone.
    """

    writes: bool
    is_undoable: bool  # by rolling its transaction back
    begins: bool
    commits: bool
    ends_transaction: bool


def kind_of(sql: str, tokens: Iterable[Token]) -> StatementKind:
    """Return the kind of the statement that has this text and these tokens."""
    words = (
        token.upper
        for token in outside_parentheses(tokens)
        if token.kind is TokenKind.WORD or token.text in ("(", ",")
    )
    verb = next(words, "")
    if verb == "WITH":
        verb = _verb_after_with(words)
    # The search of the text spares most long INSERTs from being read token by token.
    if verb in _CHANGES and "RETURNING" in sql.upper() and "RETURNING" in words:
        return StatementKind.RETURNING
    if verb in _CHANGES or verb in _DEFINITIONS:
        return StatementKind.UPDATE
    return StatementKind.SELECT if verb in _SELECTS else StatementKind.OTHER


def _verb_after_with(words: Iterator[str]) -> str:
    after_body = False  # so that a table expression may be named `update`
    for word in words:
        if after_body and word in (_CHANGES | _SELECTS):
            return word
        after_body = word == "("
    return ""


def effects_of(sql: str, lexer: Lexer) -> Effects:
    """Return the effects of all the statements in a script."""
    verbs = _verbs(sql, lexer)
    return Effects(
        writes=not verbs <= _HARMLESS,
        is_undoable=verbs <= _HARMLESS | _UNDOABLE,
        begins=bool(verbs & _BEGINS),
        commits=bool(verbs & _COMMITS),
        ends_transaction=bool(verbs & (_COMMITS | _ROLLBACKS)),
    )


def _verbs(sql: str, lexer: Lexer) -> set[str]:
    # Every statement comes this way, and most need no lexing: they are alone, and hide no write.
    first = _FIRST_WORD.match(sql)
    if first and ";" not in sql.rstrip("; \r\n") and (verb := _verb(sql)) == first[1].upper():
        return {verb}
    return {_verb(statement) for statement in lexer.without_quoted(sql).split(";")} - {""}


def _verb(statement: str) -> str:
    first = _WORD.search(statement)
    verb = first[0].upper() if first else ""
    writes = _EXPLAINED_WRITE if verb == "EXPLAIN" else _INNER_WRITE
    if verb in _QUERIES and (inner := writes.search(statement)):
        return inner[0].upper()  # as in WITH ... INSERT, or EXPLAIN ANALYZE DELETE
    return verb
