"""Reading the Statement API's replies: states, links and inline results.

The embedded endpoint's replies hold Arrow objects and paths where a server's hold text. JSON
cannot express those, so no server can make the driver open a local file.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from ..._util.cancel import cancelled_error
from ...chunks import codec
from ...chunks.manifest import schema_from_text
from ...contract.parts import FileLink, InlinePart, Link
from ...contract.status import State, StatementStatus
from ...errors import IO_FAILED, DatabaseError, OperationalError, from_sqlstate
from ...wire.parameters import read_timestamp
from .client import Json
from .refusals import sqlstate_in

# For a failure that has no SQLSTATE, by its `error_code`.
_PASSING = {
    "ABORTED",
    "DEADLINE_EXCEEDED",
    "IO_ERROR",
    "RESOURCE_EXHAUSTED",
    "SERVICE_UNDER_MAINTENANCE",
    "TEMPORARILY_UNAVAILABLE",
    "WORKSPACE_TEMPORARILY_UNAVAILABLE",
}
# A statement is CLOSED once it has succeeded and its result has gone.
_STATES: dict[str, State] = {
    "PENDING": "RUNNING",
    "RUNNING": "RUNNING",
    "SUCCEEDED": "SUCCEEDED",
    "CLOSED": "SUCCEEDED",
    "FAILED": "FAILED",
    "CANCELED": "CANCELED",
}


@contextmanager
def understood() -> Iterator[None]:
    """Make a reply of the wrong shape an error that quotes none of it, as it may hold a link."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "it has the wrong shape"
        message = f"the server's reply does not follow the Statement API: {cause}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None


def check_statement_id(statement_id: object) -> None:
    """Raise unless the value has the form of a statement id, and so is safe in a path."""
    if not (isinstance(statement_id, str) and re.fullmatch(r"[\w-]+", statement_id, re.ASCII)):
        raise OperationalError(f"there is no such result: {statement_id!r} is no statement id")


def has_ended(status: Json) -> bool:
    """Return whether a statement has ended, in whichever way."""
    return status["state"] in ("SUCCEEDED", "FAILED", "CANCELED", "CLOSED")


def failure_of(status: Json) -> DatabaseError | None:
    """Return the error of a statement that has failed, or None in any other state."""
    if status["state"] != "FAILED":
        return None
    error = status.get("error") or {}
    message = error.get("message", "the statement failed").strip()
    sqlstate = status.get("sql_state") or sqlstate_in(message)
    if sqlstate is None and error.get("error_code") in _PASSING:
        return OperationalError(message)
    return from_sqlstate(message, sqlstate)


def check_status(status: Json) -> bool:
    """Return whether the statement has succeeded, or raise if it ended in any other way."""
    state = status["state"]
    if failure := failure_of(status):
        raise failure
    if state == "CANCELED":
        raise cancelled_error()
    if state == "CLOSED":
        raise OperationalError("the result was released, or has expired")
    return bool(state == "SUCCEEDED")


def read_status(
    status: Json, row_count: int | None, percent_done: float | None = None
) -> StatementStatus:
    """Return a reply's `status` as the user gets it."""
    return StatementStatus(_STATES[status["state"]], failure_of(status), row_count, percent_done)


def check_whole(manifest: Json) -> None:
    """Raise if the manifest says that the result was truncated."""
    if manifest.get("truncated"):
        raise OperationalError(
            "the server truncated the result, as it is over the server's size limit; "
            "select fewer rows or columns, or read it in parts"
        )


def read_link(item: Json) -> Link:
    """Return the link that an item of `external_links` describes."""
    expires_at = None
    if expiration := item.get("expiration"):
        expires_at = read_timestamp(expiration).timestamp()
    if isinstance(url := item["external_link"], Path):
        return FileLink(str(url), {}, expires_at)
    return Link(url, item.get("http_headers") or {}, expires_at)


_parse_schema = lru_cache(maxsize=64)(schema_from_text)  # a dashboard repeats its queries


def read_schema(extension: Json) -> pa.Schema:
    """Return the schema in the extension of a statement's reply."""
    schema = extension["arrow_schema"]
    return schema if isinstance(schema, pa.Schema) else _parse_schema(schema)


def read_attachment(result: Json) -> InlinePart:
    """Decode and check a result that came inline, as Arrow in base 64."""
    try:
        if not isinstance(data := result["attachment"], pa.Buffer):
            data = pa.py_buffer(base64.b64decode(data))
        batches = codec.decode(data, expected_checksum=result.get("checksum"))
    except (codec.DamagedChunk, ValueError) as error:
        message = f"the inline result is damaged: {error}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
    return InlinePart(
        batches=batches, row_offset=result.get("row_offset", 0), row_count=result["row_count"]
    )
