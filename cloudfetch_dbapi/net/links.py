"""Renewal of presigned links, before they expire and after a store has refused them."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable

from .._util.log import fetch_logger
from ..contract.parts import Link

RENEWAL_MARGIN = 30.0  # seconds before its expiry at which a link is renewed


class LinkKeeper:
    """The current link of one chunk. The chunk's requests share it, and so renew it only once."""

    def __init__(
        self,
        link: Link | None,
        renew: Callable[[], Link],
        name: str = "a chunk",
        logger: logging.Logger = fetch_logger,
    ) -> None:
        self.name, self.logger = name, logger  # how and where the chunk's requests are logged
        self._renew = renew
        self._lock = threading.Lock()
        self._link = link
        self._was_refused = False
        self._renew_at = _renewal_time(link) if link else 0

    def current(self) -> Link:
        """Return a usable link, and ask the server for one if need be."""
        with self._lock:
            if self._link is None or time.time() >= self._renew_at:
                self._link = self._fresh_link()
                self._renew_at = _renewal_time(self._link)
                if time.time() >= self._renew_at:
                    self._renew_at = math.inf  # the clocks differ: let the store be the judge
            return self._link

    def discard(self, link: Link) -> None:
        """Give up a link that the store has refused, unless it has been renewed since."""
        with self._lock:
            if self._link is link:
                self._link, self._was_refused = None, True

    def _fresh_link(self) -> Link:
        began = time.monotonic()
        link = self._renew()
        seconds = time.monotonic() - began
        if self._link is None and not self._was_refused:
            self.logger.debug("%s: looked up its link in %.3f s", self.name, seconds)
        else:
            cause = "the store refused it" if self._link is None else "it was about to expire"
            self.logger.info(
                "%s: renewed its link in %.3f s, because %s", self.name, seconds, cause
            )
        return link


def _renewal_time(link: Link) -> float:
    if link.expires_at is None:
        return math.inf
    return link.expires_at - min(RENEWAL_MARGIN, max(0, link.expires_at - time.time()) / 4)
