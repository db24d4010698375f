"""The description of a session and its statements, as an operator sees them."""

from __future__ import annotations

import time

from ..statements.results import Activity, StatementResult
from ..statements.sessions import ServerSession
from ..statements.submission import Json


def describe_session(session: ServerSession, *, has_lapsed: bool, is_submitted: bool) -> Json:
    """Return an item of the reply to `GET /sessions`."""
    results = [result for result in session.results.values() if result.is_open]
    activities = {result.activity for result in results}
    if is_submitted:
        state = "submitted"
    elif has_lapsed:
        state = "lapsed"
    elif activities & {Activity.RUNNING, Activity.STOPPING}:
        state = "running"
    elif waiting := activities & {Activity.QUEUED, Activity.PAUSED}:
        state = "queued" if Activity.QUEUED in waiting else "paused"
    else:
        state = "in transaction" if session.engine.in_transaction else "idle"
    return {
        "session_id": session.id,
        "client": session.client.name,
        "address": session.client.address,
        "age": _age(session.opened_at),
        "state": state,
        "statements": list(map(_describe_statement, results)),
    }


def _describe_statement(result: StatementResult) -> Json:
    return {
        "statement_id": result.id,
        "state": result.activity.value,
        "age": _age(result.created_at),
        "rows": result.offsets[-1],
    } | ({} if result.sql is None else {"sql": result.sql})


def _age(since: float) -> float:
    return round(time.monotonic() - since, 3)
