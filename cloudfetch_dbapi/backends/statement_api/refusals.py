"""What a refusal of a control call means: a fault that may pass, or a PEP 249 error."""

from __future__ import annotations

import re
from collections.abc import Mapping
from http.client import HTTPResponse
from typing import Any, NoReturn

from ...errors import (
    IO_FAILED,
    NOT_AUTHORIZED,
    OUT_OF_RESOURCES,
    Error,
    OperationalError,
    from_sqlstate,
)
from ...net.retry import Transient, is_transient, parse_retry_after


class Declined(Transient):
    """A reply whose HTTP status stands for a fault that may pass."""

    sqlstate: str | None = None  # the server's own, if it gave one


class Postponed(Declined):
    """A reply which says that the server did not take the request, and wants it again later."""


class Unavailable(Declined):
    """A bare 503. A gateway also sends one when it has lost the reply of the server behind it."""


class RefusedRequest(Exception):
    """The `__cause__` of an error for a request that a server other than ours refused to run."""


def was_refused(error: Error) -> bool:
    """Tell whether the request may be sent again in a plainer form."""
    return isinstance(error.__cause__, RefusedRequest)


def raise_refusal(
    peer: str, response: HTTPResponse, body: Mapping[str, Any], headers: Mapping[str, str]
) -> NoReturn:
    """Raise the refusal of an HTTP request that was sent with these `headers`."""
    status, reply = response.status, _without_token(body, headers)
    error = read_refusal(peer, status, reply, response.getheader("Retry-After"))
    # Only our endpoint adds `sql_state`, and it takes every form of request that we send.
    if status >= 400 and status != 401 and not is_transient(status) and "sql_state" not in reply:
        raise error from RefusedRequest(f"HTTP {status}")
    raise error


def read_refusal(
    peer: str, status: int, reply: Mapping[str, Any], retry_after: str | None
) -> Exception:
    """Return the error, or the passing fault, that a status and its JSON body stand for."""
    message = f"{peer} answered HTTP {status}"
    said = reply.get("message") or reply.get("error_description") or reply.get("error")
    sqlstate = reply.get("sql_state") or sqlstate_in(str(said))
    if is_transient(status):
        kind = Unavailable if status == 503 else Declined
        if status == 429 or (status == 503 and (retry_after or "error_code" in reply)):
            kind = Postponed
        message += f": {said}" if said else ""
        fault = kind(message, retry_after=parse_retry_after(retry_after))
        fault.sqlstate = sqlstate or (OUT_OF_RESOURCES if status == 429 else None)
        fault.is_announced = kind is Postponed and bool(retry_after) and "sql_state" not in reply
        return fault
    if status in (401, 403):
        return OperationalError(f"{message}: {said or 'check the token'}", sqlstate=NOT_AUTHORIZED)
    if sqlstate:
        return from_sqlstate(said or message, sqlstate)
    message += f": {said or 'it does not speak the Statement API'}"
    return OperationalError(message, sqlstate=IO_FAILED if status < 300 else None)


def sqlstate_in(message: str) -> str | None:
    """Return the SQLSTATE in a message, which is often the only place where Databricks gives it."""
    match = re.search(r"\bSQLSTATE: ([0-9A-Z]{5})\b", message)
    return match[1] if match else None


def _without_token(refusal: Mapping[str, Any], headers: Mapping[str, str]) -> Mapping[str, Any]:
    """Mask the request's token, as a server or a gateway may quote what it refuses."""
    token = headers.get("Authorization", "").removeprefix("Bearer ")
    if len(token) < 8:  # it would be found in ordinary words
        return refusal
    return {k: v.replace(token, "***") if isinstance(v, str) else v for k, v in refusal.items()}
