"""What the text of a statement says about how it has to be run."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby, pairwise

from ....errors import NotSupportedError, ProgrammingError
from ....sql import POSTGRESQL
from ....sql.lexer import Token

_QUERIES = ("SELECT", "VALUES", "TABLE", "WITH", "(")
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
CONTROLS = ("BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT")


@dataclass(frozen=True)
class Script:
    """The SQL of one `execute`, which may be several statements."""

    sql: str
    verb: str  # the first word, in capitals
    # If it is one query, perhaps after some SETs: those, and the query's own text.
    settings: list[str]
    query: str | None

    @property
    def is_many(self) -> bool:
        """Whether it is several statements."""
        return ";" in POSTGRESQL.lexer.without_quoted(self.sql).strip("; \t\r\n")

    @property
    def has_returning(self) -> bool:
        """Whether it is one write that returns rows."""
        is_write = self.verb in (*_WRITES, "WITH") and "RETURNING" in self.sql.upper()
        return is_write and not self.is_many


def parse(sql: str) -> Script:
    """Classify some SQL, and refuse what the endpoint cannot run."""
    if "\0" in sql:
        raise ProgrammingError("the statement holds a NUL character", sqlstate="42601")
    verb = next((token.upper for token in POSTGRESQL.tokens(sql) if token.text != ";"), "")
    # The search of the text spares most long INSERTs from being read token by token.
    if verb not in (*_QUERIES, "SET") and "COPY" not in sql.upper():
        return Script(sql, verb, [], None)
    groups = groupby(POSTGRESQL.tokens(sql), lambda token: token.text == ";")
    statements = [list(tokens) for is_end, tokens in groups if not is_end]
    for tokens in statements:
        _refuse_client_copy(tokens)
    is_query = bool(statements) and _only_reads(statements[-1])
    if not is_query or any(tokens[0].upper != "SET" for tokens in statements[:-1]):
        return Script(sql, verb, [], None)
    *settings, query = (sql[tokens[0].start : tokens[-1].end] for tokens in statements)
    return Script(sql, verb, settings, query)


def _only_reads(tokens: list[Token]) -> bool:
    """Tell whether a statement is a query that can be a subquery, and that takes no row locks."""
    pairs = ((first.upper, second.upper) for first, second in pairwise(tokens))
    return tokens[0].upper in _QUERIES and not any(
        (word == "INTO" and before not in (".", "AS"))
        or (word in _WRITES and before in ("(", ")"))
        or (word in ("UPDATE", "SHARE") and before in ("FOR", "KEY"))
        for before, word in pairs
    )


def _refuse_client_copy(tokens: list[Token]) -> None:
    ends = {(first.upper, second.upper) for first, second in pairwise(tokens)}
    if tokens[0].upper == "COPY" and ends & {("FROM", "STDIN"), ("TO", "STDOUT")}:
        raise NotSupportedError(
            "COPY cannot use STDIN or STDOUT here: use `load` to write, and a query to read",
            sqlstate="0A000",
        )
