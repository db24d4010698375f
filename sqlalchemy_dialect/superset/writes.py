"""Telling Superset which statements write.

Superset commits a script only if it finds a write in it, and the same test enforces "Allow DDL and
DML". It looks for a few kinds of sqlglot node, and so misses `CREATE TYPE`, `COMMENT ON`, `COPY`
and whatever else sqlglot parses as another kind. The parser here adds such a node to each of them.
"""

from __future__ import annotations

import re
from typing import Any

from sqlglot import exp, parser
from sqlglot.tokens import Token, TokenType

from .as_written import remember

# Each pattern is matched at the start of a statement's words: see `WriteMarkingParser._words`.
_WRITE = (
    r"(ALTER|ANALY[SZ]E|ATTACH|COMMENT|CONVERT|COPY|CREATE|DELETE|DENY|DETACH|DROP|EXPORT|FSCK"
    r"|GENERATE|GRANT|IMPORT|INSERT|LOAD DATA|MERGE|MSCK|OPTIMIZE|REORG|REPAIR|REPLACE|RESTORE"
    r"|REVOKE|SYNC|TRUNCATE|UNDROP|(UN)?SET TAG|UPDATE|VACUUM|REFRESH (MATERIALIZED|STREAMING)"
    r"|CALL(?! (PRAGMA|DUCKDB)_)|PRAGMA (COPY|CREATE|DROP|IMPORT)_\w+)\b"
)
# What may stand before a statement, and run it.
_RUNNER = r"(EXPLAIN (ANALY[SZ]E( VERBOSE)?|\( [^)]*ANALY[SZ]E[^)]*\)) |PREPARE \S+ AS )"
_WRITES = re.compile(rf"{_RUNNER}*{_WRITE}|{_RUNNER}+WITH .*\) (DELETE|INSERT|MERGE|UPDATE) ")

# Statements that sqlglot misreads or cannot parse, which go to the server as they are. Superset
# checks permissions on the parsed tree, and parses a chart's filters as statements too. So these
# hold no query, and none of them can be taken for an expression.
_UNPARSED = re.compile(
    r"(?!.*(\bSELECT|\( (FROM|TABLE))\b)"
    r"(COMMENT ON|COPY (FROM DATABASE|INTO)|(EXPORT|IMPORT) DATABASE|DROP MACRO|CONVERT TO DELTA"
    r"|(REORG|REPAIR|RESTORE|UNDROP) TABLE|RESTORE [^(),]+ AS OF|FSCK REPAIR|LIST \?$"
    r"|DECLARE (OR REPLACE|VARIABLE)|(UN)?SET TAG ON)( |$)"
)

# The same two patterns for PostgreSQL, which has no other commands that write.
_POSTGRESQL_RUNNER = (
    r"(EXPLAIN (ANALY[SZ]E|\( [^)]*ANALY[SZ]E[^)]*\))( VERBOSE)? |PREPARE ((?! AS ).)* AS )"
)
POSTGRESQL_WRITES = re.compile(
    rf"{_POSTGRESQL_RUNNER}?"
    r"((ALTER|ANALY[SZ]E|CALL|CLUSTER|COMMENT|COPY|CREATE|DELETE|DO|DROP|GRANT|IMPORT|INSERT|LOAD"
    r"|LOCK|MERGE|NOTIFY|REASSIGN|REFRESH|REINDEX|REVOKE|SECURITY|TRUNCATE|UPDATE|VACUUM"
    r"|PREPARE TRANSACTION|(COMMIT|ROLLBACK) PREPARED)\b"
    r"|(SELECT|WITH|\() (.* )?((?<!\. )(?<!\bAS )INTO|DELETE FROM|UPDATE .* SET) )"
)
POSTGRESQL_UNPARSED = re.compile(
    r"(?!.*\b(SELECT|VALUES)\b|.*\( (TABLE|WITH)\b)"
    r"(COMMENT ON|IMPORT FOREIGN|REASSIGN OWNED|SECURITY LABEL|(COMMIT|ROLLBACK) PREPARED"
    r"|ALTER|ANALY[SZ]E|DROP|GRANT|REVOKE|LOAD \?$|NOTIFY \S+( , \?)?$|LOCK TABLE|LOCK .* MODE"
    r"|(RELEASE )?SAVEPOINT \S+$|(BEGIN|START TRANSACTION) .*READ (ONLY|WRITE)"
    r"|(CLUSTER( VERBOSE| \( [^)]* \))?|LOCK)( \S+ \.)? \S+( USING \S+)?$)( |$)"
)


class WriteMarkingParser(parser.Parser):
    """A parser that marks every statement that writes, so that Superset sees it as a mutation."""

    WRITES = _WRITES
    UNPARSED = _UNPARSED

    def _parse_statement(self) -> Any:
        if self._index > 0 or not self._curr:  # a part of another statement, or an empty one
            return super()._parse_statement()
        first, text = self._curr, self._statement_text()
        words = self._words(text)
        statement: exp.Expression | None
        if self.UNPARSED.match(words):
            statement = exp.Command(this=first.text.upper(), expression=text[len(first.text) :])
            self._retreat(len(self._tokens))
        else:
            statement = super()._parse_statement()
        # A condition, such as `export > 0`, only starts like a write.
        if statement and not isinstance(statement, exp.Condition) and self._writes(text, words):
            statement.set("writes", exp.Alter())  # Superset finds it, and no generator prints it
            # Superset may add row-level security to these, so they are printed from the tree.
            if not statement.find(exp.Query, exp.Update, exp.Delete, exp.Merge):
                remember(statement, text)
        return statement

    def _statement_text(self) -> str:
        first, last = self._tokens[0], self._tokens[-1]
        if first.token_type in self.dialect.tokenizer_class.COMMANDS and last is not first:
            return f"{first.text} {last.text}"  # sqlglot has made one token of all the rest
        return str(self.sql[first.start : last.end + 1])

    def _tokenize(self, text: str) -> list[Token]:
        # After a bracket, sqlglot does not take EXPLAIN or CALL to start a one-token command.
        return list(self.dialect.tokenize(f"({text}")[1:])

    def _words(self, text: str) -> str:
        """Return the tokens in capitals, without comments, and with `?` for all that is quoted."""
        quoted = {*self.STRING_PARSERS, TokenType.BYTE_STRING, TokenType.IDENTIFIER}
        tokens = self._tokenize(text)
        return " ".join("?" if t.token_type in quoted else t.text.upper() for t in tokens)

    def _writes(self, text: str, words: str) -> bool:
        if not words.startswith("EXECUTE IMMEDIATE"):
            return bool(self.WRITES.match(words))
        if not re.match(r"EXECUTE IMMEDIATE \?($| INTO| USING)", words):
            return True  # the SQL that it runs can be judged only if it is one literal
        inner = self._tokenize(text)[2].text
        return self._writes(inner, self._words(inner))
