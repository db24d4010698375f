"""Parsing and validation of a request to run a statement or a load."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from ...chunks.codec import CODECS, LZ4, NONE
from ...chunks.manifest import StoredChunk, schema_from_text, staged_name
from ...contract.query import LOAD_MODES, LoadTarget, Query, check_limits
from ...wire.packed import packed_size, unpack
from ...wire.parameters import decode_parameters
from ..request_errors import RequestError
from .results import ResultFormat

Json = dict[str, Any]
T = TypeVar("T")

STATEMENT_ID = re.compile(r"[0-9a-f]{32}")
LONGEST_WAIT = 50
MAX_LOAD_CHUNKS = 1_000_000

_FORMATS = {  # by disposition
    "INLINE": [ResultFormat.JSON_ARRAY],
    "EXTERNAL_LINKS": list(ResultFormat),
    "INLINE_OR_EXTERNAL_LINKS": [ResultFormat.JSON_ARRAY, ResultFormat.ARROW_STREAM],
}


@dataclass(frozen=True)
class LoadRequest:
    """A request to load uploaded chunks into a table."""

    target: LoadTarget
    schema: pa.Schema
    chunks: Sequence[StoredChunk]


@dataclass(frozen=True)
class Submission:
    """A validated request to run a statement, with how its result is to be delivered."""

    statement_id: str
    query: Query
    load: LoadRequest | None  # in place of running the query
    session_id: str | None
    catalog: str | None
    schema: str | None
    time_zone: str | None  # like the catalog and the schema, for a statement with no session
    extended: bool  # the client uses our extensions
    format: ResultFormat
    may_inline: bool
    may_link: bool
    compress: bool
    codecs: Sequence[str]  # those that its chunks may have
    link_speed: int | None  # bytes a second, as the client has measured them
    row_limit: int | None
    byte_limit: int | None
    wait: float
    cancel_after_wait: bool


def parse_submission(body: Json) -> Submission:
    """Validate the body of `POST /statements`."""
    extension = field(body, "cloudfetch", dict, {})
    disposition = _choice(body, "disposition", *_FORMATS)
    format_ = _format(body, disposition, bool(extension))
    compression = _choice(body, "result_compression", "NONE", "LZ4_FRAME")
    query, load = _query(body, extension), field(extension, "load", dict, {})
    compress = compression != "NONE" and format_ is ResultFormat.ARROW_STREAM
    return Submission(
        statement_id=_statement_id(extension),
        query=query,
        load=_load(load, query.autocommit) if load else None,
        session_id=field(body, "session_id", str, "") or None,
        catalog=field(body, "catalog", str, "") or None,
        schema=field(body, "schema", str, "") or None,
        time_zone=field(extension, "time_zone", str, "") or None,
        extended=bool(extension),
        format=format_,
        may_inline=disposition != "EXTERNAL_LINKS",
        may_link=disposition != "INLINE",
        compress=compress,
        codecs=_codecs(extension, compress, query.keep),
        link_speed=_limit(extension, "link_speed") or None,
        row_limit=_limit(body, "row_limit"),
        byte_limit=_limit(body, "byte_limit"),
        wait=parse_wait(extension["wait"]) if "wait" in extension else _wait_timeout(body),
        cancel_after_wait=_choice(body, "on_wait_timeout", "CONTINUE", "CANCEL") == "CANCEL",
    )


def field(body: Json, name: str, kind: type[T], default: T) -> T:
    """Return a member of a JSON object, or `default` if it is missing or null."""
    if (value := body.get(name)) is None:
        return default
    if not isinstance(value, kind):
        raise RequestError(f"`{name}` must be a JSON {kind.__name__}, not {type(value).__name__}")
    return value


def _statement_id(extension: Json) -> str:
    if extension.get("statement_id") is None:
        return uuid.uuid4().hex
    return checked_id(field(extension, "statement_id", str, ""))


def checked_id(statement_id: str) -> str:
    """Return a client's id for a statement, if it is safe as a folder's name in the store."""
    if not STATEMENT_ID.fullmatch(statement_id):
        raise RequestError("a statement id is 32 lower-case hexadecimal digits")
    return statement_id


def parse_wait(value: object) -> float:
    """Return the seconds of a request's time to wait, such as `10s`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)s?", str(value))
    if not match or float(match[1]) > LONGEST_WAIT:
        raise RequestError(f"the time to wait must be from 0s to {LONGEST_WAIT}s")
    return float(match[1])


def _wait_timeout(body: Json) -> float:
    match = re.fullmatch(r"(\d\d?)s", field(body, "wait_timeout", str, "10s"))
    if not match or int(match[1]) not in (0, *range(5, LONGEST_WAIT + 1)):
        raise RequestError(f"`wait_timeout` must be 0s, or from 5s to {LONGEST_WAIT}s")
    return float(match[1])


def _format(body: Json, disposition: str, extended: bool) -> ResultFormat:
    format_ = ResultFormat(_choice(body, "format", *ResultFormat.__members__))
    if format_ not in _FORMATS[disposition]:
        raise RequestError(f"the format {format_.value} needs the disposition EXTERNAL_LINKS")
    if extended and format_ is not ResultFormat.ARROW_STREAM:
        raise RequestError("the `cloudfetch` extension needs the format ARROW_STREAM")
    return format_


def _codecs(extension: Json, compress: bool, keep: bool) -> Sequence[str]:
    """Return the client's codecs that this release has. Any client may read a kept result."""
    accepted = field(extension, "codecs", list, [])
    if not compress:  # an embedded connection accepts LZ4 for when the disk is short of room
        return [NONE, LZ4] if accepted == [NONE, LZ4] else [NONE]
    return [name for name in CODECS if name in accepted and not keep] or [LZ4]


def _limit(body: Json, name: str) -> int | None:
    if (value := body.get(name)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", str(value)):  # some clients send 64 bits as a string
        raise RequestError(f"`{name}` must be a whole number")
    return int(value)


def _query(body: Json, extension: Json) -> Query:
    sets = field(extension, "parameter_sets", list, [field(body, "parameters", list, [])])
    if not sets or not all(isinstance(items, list) for items in sets):
        raise RequestError("`parameter_sets` must hold one list of parameters or more")
    packed = field(extension, "packed_parameters", dict, {})
    check_limits(body.get("statement"), packed_size(packed) if packed else sum(map(len, sets)))
    return Query(
        body["statement"],
        unpack(packed) if packed else [decode_parameters(items) for items in sets],
        autocommit=field(extension, "autocommit", bool, True),
        keep=field(extension, "keep", bool, False),
    )


def _load(item: Json, autocommit: bool) -> LoadRequest:
    try:
        # The names are ours to give: a client's could point at another tenant's files.
        chunks = [
            StoredChunk(
                staged_name(index),
                int(chunk["row_count"]),
                int(chunk["stored_size"]),
                int(chunk["decoded_size"]),
                str(chunk["checksum"]),
            )
            for index, chunk in enumerate(item["chunks"])
        ]
        target = LoadTarget(
            [str(part) for part in item["table"]],
            item["mode"],
            autocommit,
            key=[str(name) for name in field(item, "key", list, [])],
            add_columns=field(item, "add_columns", bool, False),
        )
        schema = schema_from_text(item["arrow_schema"])
    except (KeyError, TypeError, ValueError, OverflowError, OSError) as error:
        raise RequestError(f"`load` is malformed: {error!r}") from None
    if target.mode not in LOAD_MODES or not 1 <= len(target.table) <= 3:
        raise RequestError(
            f"`load` needs a table of 1 to 3 names and a mode of {', '.join(LOAD_MODES)}"
        )
    if bool(target.key) != (target.mode == "merge") or not set(target.key) <= set(schema.names):
        raise RequestError("a merge, and no other `load`, needs a `key` of the data's columns")
    return LoadRequest(target, schema, chunks)


def _choice(body: Json, name: str, *allowed: str) -> str:
    """Return a member that must have one of the allowed values. The first is the default."""
    if (value := field(body, name, str, allowed[0])) not in allowed:
        raise RequestError(f"`{name}` must be one of {', '.join(allowed)}")
    return value
