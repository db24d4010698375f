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


@dataclass(frozen=True)
class Limits:
    """The limits on what one tenant may use."""

    max_running: int = 64
    max_sessions: int = 1000
    max_stored_bytes: int | None = None
