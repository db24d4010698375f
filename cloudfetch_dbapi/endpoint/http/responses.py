"""The API's replies as ASGI messages."""

from __future__ import annotations

from starlette.types import Send

from ...errors import Error
from ..api.calls import Reply
from ..api.hosts import EncodedReply


def refusal(error: Error) -> EncodedReply:
    """Make the reply that reports an error."""
    return EncodedReply.of(Reply.refusing(error))


async def send_reply(send: Send, reply: EncodedReply) -> None:
    body = reply.body
    headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
    if reply.retry_after:
        headers.append((b"retry-after", reply.retry_after.encode()))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
