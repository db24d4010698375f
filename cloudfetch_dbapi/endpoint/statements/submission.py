"""The body of a request to run a statement, checked."""

from __future__ import annotations

import re
import uuid
from dataclasses import dataclass
from typing import Any, TypeVar

from ...contract.query import Query, check_limits
from ...wire.parameters import decode_parameters
from ..refusals import Refusal
from .results import Format
from .staging import Load, parse_load

Json = dict[str, Any]
T = TypeVar("T")

STATEMENT_ID = re.compile(r"[0-9a-f]{32}")
LONGEST_WAIT = 50

_FORMATS = {  # by disposition
    "INLINE": [Format.JSON_ARRAY],
    "EXTERNAL_LINKS": list(Format),
    "INLINE_OR_EXTERNAL_LINKS": [Format.JSON_ARRAY, Format.ARROW_STREAM],
}


@dataclass(frozen=True)
class Submission:
    statement_id: str
    query: Query
    load: Load | None  # in place of running the query
    session_id: str | None
    catalog: str | None
    schema: str | None
    extended: bool  # the client uses our extensions
    format: Format
    may_inline: bool
    may_link: bool
    compress: bool
    row_limit: int | None
    byte_limit: int | None
    wait: float
    cancel_after_wait: bool


def parse_submission(body: Json) -> Submission:
    extension = field(body, "cloudfetch", dict, {})
    disposition = _choice(body, "disposition", *_FORMATS)
    format_ = _format(body, disposition, bool(extension))
    compression = _choice(body, "result_compression", "NONE", "LZ4_FRAME")
    query, load = _query(body, extension), field(extension, "load", dict, {})
    return Submission(
        statement_id=checked_id(field(extension, "statement_id", str, uuid.uuid4().hex)),
        query=query,
        load=parse_load(load, query.autocommit) if load else None,
        session_id=field(body, "session_id", str, "") or None,
        catalog=field(body, "catalog", str, "") or None,
        schema=field(body, "schema", str, "") or None,
        extended=bool(extension),
        format=format_,
        may_inline=disposition != "EXTERNAL_LINKS",
        may_link=disposition != "INLINE",
        compress=compression != "NONE" and format_ is Format.ARROW_STREAM,
        row_limit=_limit(body, "row_limit"),
        byte_limit=_limit(body, "byte_limit"),
        wait=parse_wait(extension["wait"]) if "wait" in extension else _wait_timeout(body),
        cancel_after_wait=_choice(body, "on_wait_timeout", "CONTINUE", "CANCEL") == "CANCEL",
    )


def field(body: Json, name: str, kind: type[T], default: T) -> T:
    if (value := body.get(name)) is None:
        return default
    if not isinstance(value, kind):
        raise Refusal(f"`{name}` must be a JSON {kind.__name__}, not {type(value).__name__}")
    return value


def checked_id(statement_id: str) -> str:
    # It becomes a folder's name in the store.
    if not STATEMENT_ID.fullmatch(statement_id):
        raise Refusal("a statement id is 32 lower-case hexadecimal digits")
    return statement_id


def parse_wait(value: object) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)s?", str(value))
    if not match or float(match[1]) > LONGEST_WAIT:
        raise Refusal(f"the time to wait must be from 0s to {LONGEST_WAIT}s")
    return float(match[1])


def _wait_timeout(body: Json) -> float:
    match = re.fullmatch(r"(\d\d?)s", field(body, "wait_timeout", str, "10s"))
    if not match or int(match[1]) not in (0, *range(5, LONGEST_WAIT + 1)):
        raise Refusal(f"`wait_timeout` must be 0s, or from 5s to {LONGEST_WAIT}s")
    return float(match[1])


def _format(body: Json, disposition: str, extended: bool) -> Format:
    format_ = Format(_choice(body, "format", *Format.__members__))
    if format_ not in _FORMATS[disposition]:
        raise Refusal(f"the format {format_.value} needs the disposition EXTERNAL_LINKS")
    if extended and format_ is not Format.ARROW_STREAM:
        raise Refusal("the `cloudfetch` extension needs the format ARROW_STREAM")
    return format_


def _limit(body: Json, name: str) -> int | None:
    if (value := body.get(name)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", str(value)):  # some clients send 64 bits as a string
        raise Refusal(f"`{name}` must be a whole number")
    return int(value)


def _query(body: Json, extension: Json) -> Query:
    sets = field(extension, "parameter_sets", list, [field(body, "parameters", list, [])])
    if not sets or not all(isinstance(items, list) for items in sets):
        raise Refusal("`parameter_sets` must hold one list of parameters or more")
    check_limits(body.get("statement"), sum(map(len, sets)))
    return Query(
        body["statement"],
        [decode_parameters(items) for items in sets],
        autocommit=field(extension, "autocommit", bool, True),
        keep=field(extension, "keep", bool, False),
    )


def _choice(body: Json, name: str, *allowed: str) -> str:
    """The first allowed value is the default."""
    if (value := field(body, name, str, allowed[0])) not in allowed:
        raise Refusal(f"`{name}` must be one of {', '.join(allowed)}")
    return value
