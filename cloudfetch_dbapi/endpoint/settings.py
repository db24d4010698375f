"""The endpoint's settings, and the limits of each tenant."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The settings that all tenants of an endpoint share.

    Sizes are bytes of Arrow data before compression, and times are seconds.
    """

    inline_threshold: int = 1_000_000
    chunk_size: int = 20_000_000
    link_life: float = 900
    result_life: float = 3600
    session_idle: float = 3600
    read_ahead: int = 500_000_000  # how far a query may run ahead of the links asked for
    writers: int = min((os.cpu_count() or 1) + 1, 16)  # threads that write chunks, per statement
    lease: float = 60  # from a client's death until all that it held is freed
    drain_time: float = 0  # the longest that a stop waits for reads and transactions
    max_connections: int | None = None  # by default, what the limit on descriptors allows
    public_url: str | None = None  # with no slash at its end
    node: int | None = None  # this endpoint's number among those behind a balancer
    log_format: str = "text"  # or "json"
    log_sql: bool = False


@dataclass(frozen=True)
class Limits:
    """The limits on what one tenant may use."""

    max_running: int = 64
    max_sessions: int = 1000
    max_stored_bytes: int | None = None
    has_own_quota: bool = True  # if not, `max_stored_bytes` is only its share of the disk
    max_statement_time: float | None = None
