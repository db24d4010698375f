"""The flavour of SQL that Spark and Databricks speak."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import ClassVar

from .flavour import Flavour
from .inserts import Insert
from .lexer import BACKTICK_NAME, Lexer, Quote, TokenKind

_READS = {"SELECT", "VALUES", "TABLE", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "LIST"}
_SETTINGS = {"USE", "SET", "RESET", "DECLARE"}


class SparkFlavour(Flavour):
    """Spark SQL. Names go in backticks, and both other quotes make strings with backslashes."""

    name = "spark"
    scheme = "cloudfetch_spark"
    lexer = Lexer(
        quotes=[
            Quote(TokenKind.STRING, "'", escape=r"\\.|''"),
            Quote(TokenKind.STRING, '"', escape=r'\\.|""'),
            Quote(TokenKind.STRING, "[rR]'", "'"),
            Quote(TokenKind.STRING, '[rR]"', '"'),
            BACKTICK_NAME,
        ],
    )
    name_quote = "`"
    utc_date = "date_from_unix_date(CAST(floor(unix_seconds({0}) / 86400) AS INT))"
    column_digest = "sum(CAST(xxhash64({0}) AS DECIMAL(20, 0)))"
    type_names: ClassVar[Mapping[str, str]] = {
        "REAL": "FLOAT",
        "DOUBLE PRECISION": "DOUBLE",
        "VARCHAR": "STRING",
        "BLOB": "BINARY",
        "TIMESTAMP": "TIMESTAMP_NTZ",
        "TIMESTAMP WITH TIME ZONE": "TIMESTAMP",
    }
    has_transactions = False
    has_databricks_logins = True
    renames_to_full_name = True
    session_state_query = "SELECT current_catalog(), current_schema(), current_timezone()"
    upload_checksum = "crc32"  # the executors check the chunks, and have only Python's own library

    def string_literal(self, text: str) -> str:
        """Return text as a string in SQL, escaped by backslashes: Spark 3 reads `''` as nothing."""
        escaped = text.replace("\\", "\\\\").replace("'", "\\'")
        return "'" + escaped.replace("${", "$\\u007B") + "'"  # `${name}` may be substituted

    def is_read(self, sql: str) -> bool:
        """Tell whether a statement leaves all data as it was. In doubt, it does not."""
        words = (token.upper for token in self.tokens(sql) if token.text != "(")
        first = next(words, "")
        if first in ("WITH", "FROM"):
            return {"INSERT", "UPDATE", "DELETE", "MERGE"}.isdisjoint(words)
        return first in _READS or (first in _SETTINGS and next(words, "") != "TAG")

    def transaction_verb(self, sql: str) -> str | None:
        """Return the first word of a plain BEGIN, START, COMMIT or ROLLBACK, or else None."""
        words = (token.upper for token in self.tokens(sql) if token.text != ";")
        if (verb := next(words, "")) not in ("BEGIN", "START", "COMMIT", "ROLLBACK"):
            return None
        return verb if list(islice(words, 2)) in ([], ["TRANSACTION"], ["WORK"]) else None

    def _can_repeat(self, insert: Insert) -> bool:
        return {"SELECT", "REPLACE"}.isdisjoint(t.upper for t in insert.target + insert.row)
