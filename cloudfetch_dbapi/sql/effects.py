"""What a piece of SQL may change, judged by the first word of each of its statements.

The answers decide what an error may claim after a lost reply, so each errs towards doubt.
"""

from __future__ import annotations

import re

_QUOTED = re.compile(
    r"""
    --[^\n]* | /\*.*?\*/ | \b[eE]'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | `[^`]*`
    | \$(?P<tag>[A-Za-z_]*)\$.*?\$(?P=tag)\$
    """,
    re.DOTALL | re.VERBOSE,
)
_WORD = re.compile(r"\w+")
_INNER_WRITE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE)\b", re.IGNORECASE)
_EXPLAINED_WRITE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|CREATE|COPY)\b", re.IGNORECASE)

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


class Effects:
    """The kinds of statement in a script, in any of the SQL dialects that the driver meets."""

    def __init__(self, sql: str) -> None:
        verbs = {_verb(statement) for statement in _QUOTED.sub(" ", sql).split(";")} - {""}
        self.writes = not verbs <= _HARMLESS
        self.is_undoable = verbs <= _HARMLESS | _UNDOABLE  # by rolling its transaction back
        self.begins = bool(verbs & _BEGINS)
        self.commits = bool(verbs & _COMMITS)
        self.ends_transaction = bool(verbs & (_COMMITS | _ROLLBACKS))


def _verb(statement: str) -> str:
    first = _WORD.search(statement)
    verb = first[0].upper() if first else ""
    writes = _EXPLAINED_WRITE if verb == "EXPLAIN" else _INNER_WRITE
    if verb in _QUERIES and (inner := writes.search(statement)):
        return inner[0].upper()  # as in WITH ... INSERT, or EXPLAIN ANALYZE DELETE
    return verb
