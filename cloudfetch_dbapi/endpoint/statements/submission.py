"""Parsing and validation of a request to run a statement or a load."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from ...arrow.layout import walk
from ...chunks.codec import CODECS, LZ4, NONE
from ...chunks.manifest import StoredChunk, staged_name
from ...chunks.untrusted import read_schema
from ...contract.query import LOAD_MODES, MAX_PARAMETERS, LoadTarget, Query, check_limits
from ...errors import LIMIT_EXCEEDED
from ...wire.packed import packed_size, unpack
from ...wire.parameters import decode_parameters
from ..request_errors import RequestError
from .results import ResultFormat

Json = dict[str, Any]
T = TypeVar("T")

STATEMENT_ID = re.compile(r"[0-9a-f]{32}")
LONGEST_WAIT = 50
MAX_LOAD_CHUNKS = 250_000
MAX_JSON_VALUES = 2_000_000  # in a request; parsed, each takes about 100 bytes

_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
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


def parse_body(data: bytes | bytearray) -> Json:
    """Parse the body of any request, which is a JSON object or empty."""
    if len(data) > MAX_JSON_VALUES and _has_too_many_values(data):
        message = f"the request is over the limit of {MAX_JSON_VALUES:,} JSON values"
        raise RequestError(message, sqlstate=LIMIT_EXCEEDED)
    try:
        body = json.loads(data.decode("utf-8-sig") or "{}")
    except ValueError as error:
        raise RequestError(f"the request is not valid JSON: {error}") from None
    except RecursionError:
        raise RequestError("the request is not valid JSON: it is nested too deeply") from None
    if not isinstance(body, dict):
        raise RequestError("the request must be a JSON object")
    return body


def _has_too_many_values(data: bytes | bytearray) -> bool:
    def count(text: bytes | bytearray) -> int:
        return text.count(b",") + text.count(b"[") + text.count(b"{")

    if count(data) <= MAX_JSON_VALUES:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    return count(re.sub(rb'"[^"]*"', b"", unescaped, count=2 * MAX_JSON_VALUES)) > MAX_JSON_VALUES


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
    if isinstance(value, str):
        checked_text(value, name)
    return value


def checked_text(text: str, name: str) -> str:
    """Return a name or a setting from a request, if engines and logs can take it as text."""
    if _NOT_TEXT.search(text):
        raise RequestError(f"`{name}` must be valid Unicode with no NUL")
    return text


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
    if len(sets) > MAX_PARAMETERS:
        message = f"the statement has over the limit of {MAX_PARAMETERS:,} parameter sets"
        raise RequestError(message, sqlstate=LIMIT_EXCEEDED)
    check_limits(body.get("statement"), packed_size(packed) if packed else sum(map(len, sets)))
    return Query(
        body["statement"],
        unpack(packed) if packed else [decode_parameters(items) for items in sets],
        autocommit=field(extension, "autocommit", bool, True),
        keep=field(extension, "keep", bool, False),
    )


def _load(item: Json, autocommit: bool) -> LoadRequest:
    if len(entries := field(item, "chunks", list, [])) > MAX_LOAD_CHUNKS:
        message = f"the load has {len(entries):,} chunks, over the limit of {MAX_LOAD_CHUNKS:,}"
        raise RequestError(message, sqlstate=LIMIT_EXCEEDED)
    try:
        chunks = [_staged(index, entry) for index, entry in enumerate(item["chunks"])]
        schema = _check_scales(read_schema(item["arrow_schema"]))
    except (KeyError, TypeError, ValueError) as error:
        raise RequestError(f"`load` is malformed: {error!r:.300}") from None
    target = LoadTarget(
        _names(item, "table"),
        field(item, "mode", str, ""),
        autocommit,
        key=_names(item, "key"),
        add_columns=field(item, "add_columns", bool, False),
    )
    if target.mode not in LOAD_MODES or not 1 <= len(target.table) <= 3:
        raise RequestError(
            f"`load` needs a table of 1 to 3 names and a mode of {', '.join(LOAD_MODES)}"
        )
    if bool(target.key) != (target.mode == "merge") or not set(target.key) <= set(schema.names):
        raise RequestError("a merge, and no other `load`, needs a `key` of the data's columns")
    return LoadRequest(target, schema, chunks)


def _check_scales(schema: pa.Schema) -> pa.Schema:
    """Return a schema if its decimals are SQL's. Arrow takes any scale, and DuckDB trusts it."""
    for kind in (inner for outer in schema.types for inner in walk(outer)):
        if pa.types.is_decimal(kind) and not 0 <= kind.scale <= kind.precision:
            raise ValueError(f"SQL has no type {kind}")
    return schema


def _staged(index: int, entry: Json) -> StoredChunk:
    # The name is ours to give: a client's could point at another tenant's files.
    counts = entry["row_count"], entry["stored_size"], entry["decoded_size"]
    return StoredChunk(staged_name(index), *counts, entry["checksum"]).checked()


def _names(body: Json, name: str) -> list[str]:
    names = field(body, name, list, [])
    if not all(isinstance(each, str) for each in names):
        raise RequestError(f"`{name}` must be a list of strings")
    return [checked_text(each, name) for each in names]


def _choice(body: Json, name: str, *allowed: str) -> str:
    """Return a member that must have one of the allowed values. The first is the default."""
    if (value := field(body, name, str, allowed[0])) not in allowed:
        raise RequestError(f"`{name}` must be one of {', '.join(allowed)}")
    return value
