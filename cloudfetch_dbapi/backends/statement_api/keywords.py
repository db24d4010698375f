"""What a statement's first keywords say about how Databricks has to run it."""

from __future__ import annotations

import re
from itertools import islice

from ...sql import SPARK

_SESSION_STATE = re.compile(
    r"(USE|RESET|DECLARE|CACHE (LAZY )?TABLE|ADD (JAR|FILE|ARCHIVE)S?) "
    r"|SET (?!TAG ON |- V $|$)"
    r"|CREATE (OR (REPLACE|REFRESH) )?(GLOBAL )?TEMP(ORARY)? "
)
_SMALL_RESULT = re.compile(
    r"(INSERT|UPDATE|DELETE|MERGE|COPY|TRUNCATE|CREATE|REPLACE|ALTER|DROP|COMMENT|GRANT|REVOKE"
    r"|USE|SET|RESET|DECLARE|COMMIT|ROLLBACK|EXPLAIN) "
    r"|SHOW (?!PARTITIONS )"
    r"|DESC(RIBE)? (?!HISTORY |DETAIL )"
)
# A BEGIN that other words follow starts a script, which is one statement.
_BEGIN = re.compile(r"(BEGIN|START) (TRANSACTION|WORK) |BEGIN $")
_END = re.compile(r"(COMMIT|ROLLBACK) (TRANSACTION |WORK )?$")
_AUTOCOMMIT = re.compile(r"SET AUTOCOMMIT (?:= |TO )?['\"]?(TRUE|ON|1|FALSE|OFF|0)['\"]? $")


def needs_session(sql: str) -> bool:
    """Tell whether a statement's effect lasts only as long as its session."""
    return bool(_SESSION_STATE.match(_opening(sql))) or begins_transaction(sql)


def is_query(sql: str) -> bool:
    """Tell whether a statement is run for its rows alone."""
    return SPARK.is_read(sql) and not needs_session(sql)


def has_small_result(sql: str) -> bool:
    """Tell whether a statement gives at most a short report, of text and counts."""
    return bool(_SMALL_RESULT.match(_opening(sql))) or begins_transaction(sql)


def begins_transaction(sql: str) -> bool:
    """Return whether a statement opens a transaction."""
    return bool(_BEGIN.match(_opening(sql)))


def ends_transaction(sql: str) -> bool:
    """Return whether a statement commits or rolls back a transaction."""
    return bool(_END.match(_opening(sql)))


def autocommit_set_by(sql: str) -> bool | None:
    """Return the value that a `SET AUTOCOMMIT` gives, or None for any other statement."""
    match = _AUTOCOMMIT.match(_opening(sql))
    return match[1] in ("TRUE", "ON", "1") if match else None


def _opening(sql: str) -> str:
    """Return the first few tokens in upper case, each with a space after it."""
    words = list(islice((token.text for token in SPARK.tokens(sql) if token.text != ";"), 6))
    opening = "".join(f"{word.upper()} " for word in words)
    if re.match(r"EXECUTE IMMEDIATE R?['\"]", opening):
        return _opening(words[2].lstrip("rR")[1:-1])
    return opening
