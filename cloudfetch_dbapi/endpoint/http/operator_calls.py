"""The calls that the operator's token may make, each of which asks every tenant."""

from __future__ import annotations

import asyncio
import json

from ...errors import OUT_OF_RESOURCES
from ..api.calls import Reply
from ..api.hosts import ApiRequest, Directory, EncodedReply, TenantHost
from ..request_errors import NotFound, RequestError, Unavailable
from ..statements.submission import Json

# The handlers that act on an id, and what they say when no tenant has it.
_BY_ID = {"end_session": "there is no such session", "cancel": "there is no such statement"}
OPERATOR_HANDLERS = ("list_sessions", *_BY_ID)

_ANSWER_TIME = 5.0  # so that one stuck tenant cannot hide the others


class _Forbidden(RequestError):
    status = 403
    code = "PERMISSION_DENIED"


def not_allowed() -> RequestError:
    """Make the error for any other use of the operator's token."""
    return _Forbidden(
        "the operator's token can only list and end sessions, cancel statements and read "
        "/metrics; use a tenant's token to run SQL",
        sqlstate="42501",
    )


async def call_all(directory: Directory, request: ApiRequest, node: int | None) -> EncodedReply:
    """Make a call on every tenant, and join the answers."""
    hosts = directory.hosts
    replies = await asyncio.gather(*(_ask(host, request) for host in hosts))
    silent = [host.name for host, reply in zip(hosts, replies, strict=True) if reply is None]
    answers = [reply for reply in replies if reply is not None]
    successes = [reply for reply in answers if reply.status == 200]
    if refusals := [reply for reply in answers if reply.status not in (200, 404)]:
        return refusals[0]
    if request.handler not in _BY_ID:
        return _joined(successes, silent, node)
    if successes:
        return successes[0]
    if silent:
        text = f"no tenant that answered has that id, and these did not answer: {', '.join(silent)}"
        raise Unavailable(text, sqlstate=OUT_OF_RESOURCES)
    raise NotFound(_BY_ID[request.handler])


def _joined(listings: list[EncodedReply], silent: list[str], node: int | None) -> EncodedReply:
    body: Json = {"sessions": [it for one in listings for it in json.loads(one.body)["sessions"]]}
    if silent:
        body["unavailable"] = silent
    if node:
        body["node"] = node
    return EncodedReply.of(Reply(body))


async def _ask(host: TenantHost, request: ApiRequest) -> EncodedReply | None:
    try:
        reply = await asyncio.wait_for(host.call(request), _ANSWER_TIME)
    except asyncio.TimeoutError:
        return None
    return None if reply.status >= 500 else reply
