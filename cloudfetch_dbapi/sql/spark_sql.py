"""The little that we read in Spark SQL: its keywords and its parameter markers."""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\r\n]* | /\* )
    | (?P<marker> \? | (?<![\w:)\]`'"]):\w+ )  # a colon after a value is a cast or a JSON path
    | [rR]'[^']*' | [rR]"[^"]*" | '[^'\\]*(?:\\.[^'\\]*)*' | "[^"\\]*(?:\\.[^"\\]*)*" | `[^`]*`
    | \w+ | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_READS = {"SELECT", "VALUES", "TABLE", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "LIST"}
_SETTINGS = {"USE", "SET", "RESET", "DECLARE"}


def tokens(sql: str) -> Iterator[re.Match[str]]:
    position = 0
    while token := _TOKEN.search(sql, position):
        position = _comment_end(sql, token.start()) if token[0] == "/*" else token.end()
        if not token["comment"]:
            yield token


def is_read(sql: str) -> bool:
    """Tell whether a statement leaves all data as it was. In doubt, it does not."""
    words = (token[0].upper() for token in tokens(sql) if token[0] != "(")
    first = next(words, "")
    if first in ("WITH", "FROM"):
        return {"INSERT", "UPDATE", "DELETE", "MERGE"}.isdisjoint(words)
    return first in _READS or (first in _SETTINGS and next(words, "") != "TAG")


def split_insert(sql: str) -> tuple[str, str] | None:
    """Return an `INSERT INTO ... VALUES` and its row, if more rows would mean the same."""
    found = [token for token in tokens(sql) if token[0] != ";"]
    words = [token[0].upper() for token in found]
    if words[:2] != ["INSERT", "INTO"] or "VALUES" not in words or {"SELECT", "REPLACE"} & {*words}:
        return None
    start = words.index("VALUES") + 1
    if any(token["marker"] for token in found[:start]) or not _is_one_group(words[start:]):
        return None
    return sql[: found[start].start()], sql[found[start].start() : found[-1].end()]


def _comment_end(sql: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        if not (depth := depth + (1 if edge[0] == "/*" else -1)):
            return edge.end()
    return len(sql)


def _is_one_group(words: list[str]) -> bool:
    depth = 0
    for count, word in enumerate(words, 1):
        depth += (word == "(") - (word == ")")
        if depth <= 0:
            return count == len(words) > 1
    return False
