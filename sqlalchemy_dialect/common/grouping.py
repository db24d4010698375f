"""One parameter for each value of an expression that a statement both selects and groups by.

`func.date_trunc("month", day)`, written twice, compiles to `date_trunc($1, day)` and
`date_trunc($2, day)`. A server that binds parameters cannot tell that the two are the same, and
refuses the GROUP BY, or the ORDER BY of a SELECT DISTINCT. The compiler cannot join them either,
because SQLAlchemy reuses its SQL for other values. So they are joined as the statement runs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from cloudfetch_dbapi.sql import Flavour
from cloudfetch_dbapi.sql.lexer import Token, TokenKind, replace_tokens

_CLAUSE = re.compile(r"(GROUP|ORDER)\s+BY", re.IGNORECASE)
_MARKER = re.compile(r"\?|\$[0-9]+")
_VALUE = ""  # stands for any marker among the words; `?` is also an operator of PostgreSQL
_ORDERING = {"ASC", "DESC", "NULLS"}
_NEXT_CLAUSE = {
    *("HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET", "FETCH", "FOR"),
    *("UNION", "INTERSECT", "EXCEPT", "RETURNING", "ON", "ROWS", "RANGE", "GROUPS", ";"),
}
_SCALARS = (str, bytes, int, float, Decimal, date, time, timedelta, UUID)


class _Repeats(NamedTuple):
    """The expressions that a statement has more than once."""

    markers: list[Token]
    positions: list[int]  # for each marker, the position of its value among the parameters
    expressions: list[list[list[int]]]  # for each expression, the positions in each of its uses


def share_parameters(context: Any, flavour: Flavour) -> None:
    """Rewrite an execution's statement, so that equal expressions have the same parameters."""
    values = context.parameters[0] if len(context.parameters) == 1 else ()
    if isinstance(values, dict) or len(values) < 2 or not _CLAUSE.search(context.statement):
        return
    repeats = _find_repeats(context.statement, flavour)
    if not repeats.expressions or set(repeats.positions) != set(range(len(values))):
        return
    shared = _shared_positions(repeats, values)
    if len(kept := sorted(set(shared))) < len(values):
        numbers = {position: f"${number}" for number, position in enumerate(kept, 1)}
        texts = (numbers[shared[position]] for position in repeats.positions)
        context.statement = replace_tokens(context.statement, repeats.markers, texts)
        context.parameters = [tuple(values[position] for position in kept)]


def _shared_positions(repeats: _Repeats, values: Sequence[Any]) -> list[int]:
    """Return, for each parameter, the position of the one that stands for it."""
    parents = list(range(len(values)))

    def root(position: int) -> int:
        while parents[position] != position:
            position = parents[position]
        return position

    for uses in repeats.expressions:
        first_uses: dict[object, list[int]] = {}
        for use in uses:
            first = first_uses.setdefault(_identity([values[position] for position in use]), use)
            for position, same in zip(use, first, strict=True):
                parents[root(position)] = root(same)
    return list(map(root, parents))


def _identity(value: object) -> object:
    """Return a key that is equal only for values that bind alike, which 1 and 1.0 do not."""
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_identity, value))
    return (type(value), repr(value)) if isinstance(value, _SCALARS) else id(value)


@lru_cache(maxsize=64)
def _find_repeats(sql: str, flavour: Flavour) -> _Repeats:
    tokens = list(flavour.tokens(sql))
    places = [at for at, token in enumerate(tokens) if token.kind is TokenKind.MARKER]
    markers = [tokens[at] for at in places]
    if not all(_MARKER.fullmatch(marker.text) for marker in markers):
        return _Repeats([], [], [])
    positions = [n if m.text == "?" else int(m.text[1:]) - 1 for n, m in enumerate(markers)]
    words = tuple(_VALUE if token.kind is TokenKind.MARKER else token.upper for token in tokens)
    expressions = []
    # A marker alone is a constant, which needs no grouping.
    for item in {item for item in _items(words) if _VALUE in item and len(item) > 1}:
        starts = (at - item.index(_VALUE) for at in places)
        count = item.count(_VALUE)
        uses = [
            positions[n : n + count]
            for n, start in enumerate(starts)
            if words[start : start + len(item)] == item
        ]
        if len(uses) > 1:
            expressions.append(uses)
    return _Repeats(markers, positions, expressions)


def _items(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the items of each GROUP BY and ORDER BY, and those of the lists within them.

    The inner ones cover ROLLUP, CUBE and GROUPING SETS.
    """
    for at in range(2, len(words)):
        if words[at - 1] != "BY" or words[at - 2] not in ("GROUP", "ORDER"):
            continue
        starts = [at]  # of the item that is open at each depth
        for end in range(at, len(words) + 1):
            word = words[end] if end < len(words) else ";"
            ends_clause = len(starts) == 1 and word in _NEXT_CLAUSE and words[end - 1] != "."
            if ends_clause or word in (",", ")", "]") or word in _ORDERING:
                yield words[starts.pop() : end]
                if word == "," or word in _ORDERING:
                    starts.append(end + 1)
            elif word in ("(", "["):
                starts.append(end + 1)
            if not starts:
                break
