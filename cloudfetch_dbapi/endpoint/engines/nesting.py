"""The limit on how deeply a result's lists, structs and maps may be nested."""

from __future__ import annotations

from ...errors import LIMIT_EXCEEDED, OperationalError

MAX_NESTING = 62  # Arrow reads 64 levels, which include the row and the innermost value


def require_depth(column: str, depth: int) -> None:
    """Refuse a column that has a value inside this many others. A map counts as two."""
    if depth > MAX_NESTING:
        raise OperationalError(
            f"column {column!r} is nested more deeply than the limit of {MAX_NESTING} levels, "
            "where a MAP counts as two; convert it to JSON or to text",
            sqlstate=LIMIT_EXCEEDED,
        )
