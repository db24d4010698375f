"""A tenant's account: what it logs and counts as sessions and statements come and go."""

from __future__ import annotations

import logging
import threading
from bisect import bisect_left
from collections import Counter
from typing import Any

from ..logs import Event
from ..settings import Settings
from .results import StatementResult

logger = logging.getLogger("cloudfetch.endpoint")

# The upper bounds, in seconds, of the buckets that count statements by their duration.
DURATION_BOUNDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 1800.0)
OUTCOMES = ("succeeded", "canceled", "failed", "over_limit", "fault")

# By the class of the SQLSTATE. Any other failure is the statement's own, such as wrong SQL.
_FAILURES = {"53": "over_limit", "57": "over_limit", "58": "fault", "XX": "fault"}


class Account:
    """The log lines and running totals of one tenant. Any thread may call it, and none waits."""

    def __init__(self, tenant: str, settings: Settings) -> None:
        self._tenant, self._logs_sql = tenant, settings.log_sql
        self._lock = threading.Lock()
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._durations = [0] * (len(DURATION_BOUNDS) + 1)
        self._seconds = 0.0
        self._rows = self._bytes = 0

    def session_opened(
        self, session_id: str, client: str | None = None, address: str | None = None
    ) -> None:
        self._log("session_opened", session_id, client=client or None, address=address or None)

    def session_ended(self, session_id: str, reason: str) -> None:
        """Log a session's end. `reason` is one of the words that docs/monitoring.md lists."""
        self._log("session_ended", session_id, reason=reason)

    def statement_ended(
        self, result: StatementResult, session_id: str | None, sql: str, seconds: float
    ) -> None:
        """Count and log a statement that has reached a final state."""
        sqlstate = result.error.sqlstate if result.error else None
        outcome = result.state.value.lower()
        if outcome == "failed":
            outcome = _FAILURES.get((sqlstate or "")[:2], outcome)
        with self._lock:
            self._outcomes[outcome] += 1
            self._durations[bisect_left(DURATION_BOUNDS, seconds)] += 1
            self._seconds += seconds
            self._rows += result.row_count or 0
            self._bytes += result.stored_bytes
        if not logger.isEnabledFor(logging.INFO):
            return
        private = {"sql": sql} if self._logs_sql else {}
        # Other errors are the statement's own, and often quote a parameter or a row.
        if self._logs_sql and outcome in ("fault", "over_limit"):
            private["error"] = str(result.error)
        event = Event(
            "statement",
            statement=result.folder,
            state=result.state.value,
            sqlstate=sqlstate,
            rows=result.row_count,
            chunks=len(result.chunks),
            bytes=result.stored_bytes,
            seconds=seconds,
            codecs=Counter(chunk.codec for chunk in result.chunks) if result.chunks else {},
            tenant=self._tenant,
            session=session_id,
            **private,
        )
        logger.info(event)

    def totals(self) -> dict[str, Any]:
        """Return what has been counted since this process began to serve the tenant."""
        with self._lock:
            return {
                "outcomes": dict(self._outcomes),
                "durations": list(self._durations),
                "seconds": self._seconds,
                "rows": self._rows,
                "bytes": self._bytes,
            }

    def _log(self, name: str, session_id: str, **fields: object) -> None:
        logger.info(Event(name, tenant=self._tenant, session=session_id, **fields))
