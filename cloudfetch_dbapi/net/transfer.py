"""Retries for a request to a presigned link. Downloads and uploads share them."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from http.client import HTTPResponse

from .._util.cancel import CancelToken
from ..contract.parts import Link
from ..errors import IO_FAILED, OperationalError
from .links import LinkKeeper
from .retry import Retries, RetryPolicy, Transient, is_transient, parse_retry_after
from .routes import origin_of


class LinkRefused(Transient):
    """A store's refusal of a link. Stores do not reliably say why, so the link is renewed."""


def check_status(response: HTTPResponse, link: Link) -> None:
    """Raise `Transient` or `LinkRefused` unless the store's response is a success."""
    if 200 <= response.status < 300:
        return
    # Only the code is quoted: a store's message can repeat the signature.
    code = re.search(rb"<Code>(\w{1,64})</Code>", response.read(4096))
    message = f"the store at {origin_of(link.url)} answered HTTP {response.status}"
    message += f" ({code[1].decode()})" if code else ""
    if is_transient(response.status):
        raise Transient(message, retry_after=parse_retry_after(response.getheader("Retry-After")))
    raise LinkRefused(message)


def with_retries(
    attempt: Callable[[Link], None],
    links: LinkKeeper,
    policy: RetryPolicy,
    cancel: CancelToken,
    on_fault: Callable[[], bool],
) -> None:
    """Call `attempt` until it works. `on_fault` says whether the failed try made progress."""
    retries = Retries(policy, cancel, IO_FAILED)
    refusals = 0
    while True:
        link, began = links.current(), time.monotonic()
        try:
            return attempt(link)
        except Transient as fault:
            seconds = time.monotonic() - began
            links.logger.info("%s: a request failed after %.3f s: %s", links.name, seconds, fault)
            if on_fault():
                retries.reset()
                refusals = 0
            if isinstance(fault, LinkRefused):
                links.discard(link)
                refusals += 1
            if refusals == policy.attempts:
                raise OperationalError(f"{fault}, to fresh links too", sqlstate=IO_FAILED) from None
            retries.pause(fault)
