"""Binding a query's parameters in the form that a server with no extensions takes."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...contract.query import Query, check_limits
from ...errors import NotSupportedError, ProgrammingError
from ...sql import SPARK
from ...sql.inserts import Insert
from ...sql.lexer import Token, TokenKind, text_around
from ...wire.parameters import encode_parameters
from .client import Json

MOST_PARAMETERS = 256  # in one statement on Databricks

_API_TYPES = re.compile(r"VOID|BOOLEAN|INT|BIGINT|DOUBLE|DECIMAL.*|STRING|DATE|TIMESTAMP(_NTZ)?")


class Bound(NamedTuple):
    """The SQL and the parameters of one request."""

    sql: str
    parameters: list[Json]


def bind(query: Query) -> list[Bound]:
    """Bind every parameter set before any is sent. The rows of a plain INSERT go together."""
    sets = [encode_parameters(parameters) for parameters in query.parameter_sets]
    check_limits(query.sql, sum(map(len, sets)))
    if len(sets) > 1 and (insert := SPARK.repeatable_insert(query.sql)):
        return list(_inserts(insert, sets))
    return [_standard(query.sql, items) for items in sets]


def _standard(sql: str, items: list[Json]) -> Bound:
    """Rewrite a statement and its parameters in the form that the published API takes."""
    # The API takes only named markers, and no binary values: bytes go as hexadecimal text.
    if not items:
        return Bound(sql, [])
    is_positional = "ordinal" in items[0]
    texts, labels = _split(sql, is_positional)
    names = {_label(item): str(_label(item)) for item in items}
    if is_positional:
        if len(labels) != len(items):
            message = (
                f"the statement has {len(labels)} ? markers, but {len(items)} values were given"
            )
            raise ProgrammingError(message, sqlstate="07001")
        prefix = _unused_prefix(sql)
        names = {ordinal: f"{prefix}{ordinal}" for ordinal in names}
    binary = {_label(item) for item in items if item["type"] == "BASE64"}
    markers = [
        ("unhex(:{})" if label in binary else ":{}").format(names.get(label, label))
        for label in labels
    ]
    parameters = [{"name": names[_label(i)]} | _unlabelled(_standard_item(i)) for i in items]
    return Bound(_join(texts, markers), parameters)


def _unused_prefix(sql: str) -> str:
    """Return a start for new markers' names that none of the user's own has."""
    taken = re.findall(r":p(_*)\d", sql, re.IGNORECASE)
    return "p" + "_" * max((len(underscores) + 1 for underscores in taken), default=0)


def _standard_item(item: Json) -> Json:
    if item["type"] == "BASE64":
        return item | {"type": "STRING", "value": base64.b64decode(item["value"]).hex()}
    if item["type"] == "UUID":
        return item | {"type": "STRING"}
    if not _API_TYPES.fullmatch(item["type"]):
        raise NotSupportedError(
            f"parameter {_label(item)!r} is of a kind ({item['type']}) that this server does not "
            "take; pass it as a str, and convert that in the SQL with CAST or from_json",
            sqlstate="0A000",
        )
    return item


def _label(item: Json) -> str | int:
    label: str | int = item.get("name") or item["ordinal"]
    return label


def _unlabelled(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in ("name", "ordinal")}


def _split(sql: str, is_positional: bool) -> tuple[list[str], list[str | int]]:
    """Return the text around the markers of one style, and each marker's name or ordinal."""
    markers = [marker for marker in _markers(sql) if (marker.text == "?") == is_positional]
    labels: list[str | int] = [
        marker.text[1:] or ordinal for ordinal, marker in enumerate(markers, 1)
    ]
    return text_around(sql, markers), labels


def _markers(sql: str) -> Iterator[Token]:
    follows_value = False
    for token in SPARK.tokens(sql):
        is_marker = token.kind is TokenKind.MARKER
        # After a value, `?::` is Databricks' operator for `try_cast`.
        if is_marker and not (follows_value and sql.startswith("?::", token.start)):
            yield token
        is_joined_word = token.text.isidentifier() and sql.startswith("?", token.end)
        follows_value = (
            is_marker or token.text[-1] in ")]'\"`" or token.text.isdigit() or is_joined_word
        )


def _join(texts: Sequence[str], markers: Sequence[str]) -> str:
    """Put the markers between the texts, with a space wherever one would run into its neighbour.

    `LIMIT:p1` is a JSON path, and `:p1AND` another name. Newer Spark pastes values in as text,
    which would make `5-:p1` with -1 a comment.
    """
    pieces = [texts[0]]
    for marker, text in zip(markers, texts[1:], strict=True):
        if re.match(r"[-\w:)\]`'\"]", pieces[-1][-1:]):
            pieces.append(" ")
        pieces += [marker, " " + text if re.match(r"\w", text) else text]
    return "".join(pieces)


def _inserts(insert: Insert, sets: list[list[Json]]) -> Iterator[Bound]:
    head, row = f"{insert.head}VALUES ", insert.row_text
    texts, labels = _split(row, is_positional=any(token.text == "?" for token in _markers(row)))
    row = _join(texts, "?" * len(labels))
    for rows in _groups([_in_marker_order(items, labels) for items in sets]):
        items = [item for values in rows for item in values]
        numbered = [item | {"ordinal": ordinal} for ordinal, item in enumerate(items, 1)]
        yield _standard(head + ", ".join([row] * len(rows)), numbered)


def _in_marker_order(items: list[Json], labels: list[str | int]) -> list[Json]:
    given = {_label(item): item for item in items}
    if missing := [label for label in labels if label not in given]:
        raise ProgrammingError(f"a row has no value for parameter {missing[0]!r}", sqlstate="07001")
    if len(labels) + 1 in given:
        message = f"a row has {len(given)} values for {len(labels)} parameters"
        raise ProgrammingError(message, sqlstate="07001")
    return [_unlabelled(given[label]) for label in labels]


def _groups(rows: list[list[Json]]) -> Iterator[list[list[Json]]]:
    """Yield the rows in groups that one VALUES list can hold."""
    # The server gives each column of VALUES one type, so only rows of like types go together.
    most = max(1, MOST_PARAMETERS // max(1, len(rows[0])))
    group: list[list[Json]] = []
    seen: dict[int, str] = {}
    for row in rows:
        families = {at: _family(item["type"]) for at, item in enumerate(row) if "value" in item}
        if len(group) == most or any(seen.get(at, name) != name for at, name in families.items()):
            yield group
            group, seen = [], {}
        group.append(row)
        seen |= families
    yield group


def _family(kind: str) -> str:
    """Return a type's family: the types that share one which holds all their values."""
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", kind):
        precision, scale = int(digits[1]), int(digits[2])
        return "DECIMAL" if precision - scale <= 20 and scale <= 18 else kind
    return "INT" if kind == "BIGINT" else kind
