"""The table of open connections, which decides which of them to close when there are too many."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Protocol

from ...errors import OUT_OF_RESOURCES
from ..request_errors import Busy
from . import limits

logger = logging.getLogger("cloudfetch.endpoint")

_WARNING_INTERVAL = 60.0


class Member(Protocol):
    """A connection, as the table sees it."""

    opened_at: float
    owner: str | None  # the tenant that it last authenticated as
    idle_since: float  # infinite during a request

    def abort(self) -> None:
        """Close at once, and leave the table."""

    def check_deadline(self, now: float) -> None:
        """Close if the client has taken too long."""


class ConnectionTable:
    """The open connections of a server. Only the event loop's thread may use it.

    A connection is anonymous until it shows a token, a grant or a signed link. An eighth of the
    places is kept for anonymous ones, so a new client can always get far enough to show its token.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.dropped: Counter[str] = Counter()  # by a limit, for each reason
        self._authenticated_limit = max(limit - math.ceil(limit / 8), 1)
        # Dicts serve as ordered sets, with the oldest first.
        self._anonymous: dict[Member, None] = {}
        self._by_owner: defaultdict[str, dict[Member, None]] = defaultdict(dict)
        self._authenticated: set[Member] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._warned_at = -math.inf

    @property
    def open(self) -> int:
        return len(self._anonymous) + len(self._authenticated)

    def __iter__(self) -> Iterator[Member]:
        return iter([*self._anonymous, *self._authenticated])

    async def make_room(self) -> None:
        """Wait until one more connection fits, closing the oldest anonymous one if need be."""
        while self.open >= self.limit or len(self._anonymous) >= limits.MAX_ANONYMOUS:
            if not self.close_anonymous():
                await asyncio.sleep(0.01)

    def close_anonymous(self) -> bool:
        """Close the oldest anonymous connection, if it has had time to authenticate."""
        oldest = next(iter(self._anonymous), None)
        if oldest is None or time.monotonic() - oldest.opened_at < limits.GRACE_TIME:
            return False
        count = len(self._anonymous)
        self.warn(f"too many connections are open: closing the oldest of {count} with no token")
        self._evict(oldest)
        return True

    def add(self, connection: Member) -> None:
        self._anonymous[connection] = None
        if self._timer is None:
            self._check_deadlines()

    def remove(self, connection: Member) -> None:
        self._anonymous.pop(connection, None)
        self._authenticated.discard(connection)
        if connection.owner is not None:
            self._by_owner[connection.owner].pop(connection, None)

    def assign(self, connection: Member, owner: str) -> None:
        """Count a connection as a tenant's, or raise `Busy` if the tenant can have no more."""
        if connection in self._anonymous:
            if len(self._authenticated) >= self._authenticated_limit:
                self._give_way_to(owner)
        elif connection not in self._authenticated:
            return  # it has closed
        self.remove(connection)
        connection.owner = owner
        self._authenticated.add(connection)
        self._by_owner[owner][connection] = None

    def warn(self, text: str) -> None:
        """Log a shortage, at most once a minute."""
        if time.monotonic() - self._warned_at >= _WARNING_INTERVAL:
            self._warned_at = time.monotonic()
            logger.warning("%s (--max-connections is %d)", text, self.limit)

    def _give_way_to(self, owner: str) -> None:
        """Close the connection that is idle the longest, or else one of the tenant with most."""
        self.warn("too many connections are open, so some clients must connect again or wait")
        idlest = min(self._authenticated, key=lambda connection: connection.idle_since)
        most = max(self._by_owner.values(), key=len)
        if idlest.idle_since < math.inf:
            self._evict(idlest)
        elif len(most) > len(self._by_owner[owner]) + 1:
            self._evict(next(reversed(most)))
        else:
            raise Busy(
                f"the endpoint is at its limit of {self.limit:,} connections (--max-connections)",
                sqlstate=OUT_OF_RESOURCES,
            )

    def _evict(self, connection: Member) -> None:
        self.dropped["full"] += 1
        connection.abort()

    def _check_deadlines(self) -> None:
        # One timer for all costs a request nothing, and it stops when no connection is open.
        self._timer = None
        if self.open:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(limits.HEAD_TIME / 10, self._check_deadlines)
        now = time.monotonic()
        for connection in self:
            connection.check_deadline(now)
