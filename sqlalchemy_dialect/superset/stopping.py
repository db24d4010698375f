"""SQL Lab's Stop button.

Stop cancels the query's session from another connection. The worker also watches the query's
status, for a Stop that overtakes its statement, and for servers that cannot cancel by session.
A query that is still in Celery's queue is only marked, and its worker then skips it.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import select
from superset import db
from superset.common.db_query_status import QueryStatus
from superset.constants import QUERY_CANCEL_KEY, QUERY_EARLY_CANCEL_KEY

from cloudfetch_dbapi import Cursor, Error

if TYPE_CHECKING:
    from superset.models.sql_lab import Query

_INTERVAL = 1.0


def mark_stopped(query: Query) -> None:
    """Record that a query is stopped, so that its worker can tell Stop from a failure.

    This comes before the cancel, as connecting may wait for the very cores that the query holds.
    """
    if QUERY_CANCEL_KEY not in query.extra:  # no worker has connected yet
        query.set_extra_json_key(QUERY_EARLY_CANCEL_KEY, True)
    query.status = QueryStatus.STOPPED
    db.session.commit()


def restore_early_stop(query: Query) -> None:
    """Mark a query as stopped again, if it was stopped before its worker took it.

    A worker sets the status to RUNNING whatever it was, but reads it again before each statement.
    """
    db.session.refresh(query, ["extra_json"])
    if query.extra.get(QUERY_EARLY_CANCEL_KEY):
        query.status = QueryStatus.STOPPED
        db.session.commit()


def cancel_session(cursor: Cursor, session_id: str) -> None:
    """Cancel the statement that runs in another session, if the server can do that."""
    if session_id:
        with suppress(Error):  # left to `watch`
            cursor.connection.cancel(session_id)


def watch(cursor: Cursor, query: Query) -> None:
    """Cancel the cursor's statement if the query is stopped before its connection closes."""
    queries, metadata = query.__table__, db.engine
    read_status = select(queries.c.status).where(queries.c.id == query.id)

    def run() -> None:
        time.sleep(_INTERVAL)
        while not cursor.closed:
            with metadata.connect() as connection:
                status = connection.scalar(read_status)
            if status == QueryStatus.STOPPED:
                with suppress(Error):  # it has just ended
                    cursor.cancel()
            if status not in (QueryStatus.PENDING, QueryStatus.RUNNING):
                return
            time.sleep(_INTERVAL)

    threading.Thread(target=run, name="cloudfetch-stop", daemon=True).start()
