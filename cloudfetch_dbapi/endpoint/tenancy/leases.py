"""Leases, by which a client shows that it is still alive."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..statements.sessions import ServerSession
from .clock import Clock

# The part of `Settings.lease` that may pass with no renewal. The rest is for the HTTP server to
# notice that a client has gone, and for its query to stop.
_TERM = 2 / 3


@dataclass
class _Lease:
    """The lease of one client process, which all its sessions share."""

    renewed_at: float = 0
    has_lapsed: bool = False
    sessions: set[ServerSession] = field(default_factory=set)


class Leases:
    """The leases of a tenant's sessions. The tenant calls these methods with its lock held."""

    def __init__(self, length: float) -> None:
        self.term = length * _TERM
        self.lapse_count = 0
        self.clock = Clock(longest_step=min(2, length / 4))
        self.follows_server = False  # if so, the HTTP server's process is what ticks the clock
        self._leases: dict[str | None, _Lease] = {}

    def add(self, session: ServerSession) -> None:
        if lease_id := session.client.lease_id:
            self._leases.setdefault(lease_id, _Lease()).sessions.add(session)
            self.renew(lease_id)

    def remove(self, session: ServerSession) -> None:
        if lease := self._leases.get(session.client.lease_id):
            lease.sessions.discard(session)
            if not lease.sessions:
                del self._leases[session.client.lease_id]

    def renew(self, lease_id: str | None) -> int:
        """Start a lease's term again, even if it has lapsed. Return the number of its sessions."""
        if (lease := self._leases.get(lease_id)) is None:
            return 0
        lease.renewed_at, lease.has_lapsed = self.clock.now, False
        return len(lease.sessions)

    def protects(self, session: ServerSession) -> bool:
        """Tell whether a session has a lease that is in force."""
        lease = self._leases.get(session.client.lease_id)
        return lease is not None and not lease.has_lapsed

    def expire(self) -> list[ServerSession]:
        """Mark the leases whose term has just run out, and return their sessions."""
        sessions: list[ServerSession] = []
        for lease in self._leases.values():
            if not lease.has_lapsed and self.clock.now - lease.renewed_at > self.term:
                lease.has_lapsed = True
                self.lapse_count += 1
                sessions += lease.sessions
        return sessions

    def lapsed_sessions(self) -> list[ServerSession]:
        lapsed = [lease for lease in self._leases.values() if lease.has_lapsed]
        return [session for lease in lapsed for session in lease.sessions]
