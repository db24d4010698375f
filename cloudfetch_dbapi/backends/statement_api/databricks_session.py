"""A connection's state on a server with none of our extensions, such as Databricks.

The published API has no sessions, no compression and no way to release a result. Databricks' own
clients use all three, so the driver tries them, and does without whichever the server refuses.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import product
from typing import NamedTuple
from urllib.parse import quote

from ..._util.workers import Workers
from ...contract.backend import SessionState
from ...errors import DatabaseError, NotSupportedError, OperationalError
from ...sql import SPARK
from .client import ApiClient, Json
from .keywords import has_small_result, needs_session
from .refusals import was_refused
from .replies import failure_of

_NO_CONNECTION = "08003"
_LATE_REPLY_WAIT = 7.0  # seconds; the server holds a query's first reply for up to 5

# A server may also refuse a feature by failing the statement. Only its message then says so.
_FEATURE_NAMES = {
    "lz4": r"lz4|compression",
    "session": r"(?<![.\w])(?<!\.`)session",  # not the schema `system.session`
    "links": r"external[ _]link|disposition",
}
_REFUSAL = (
    r"\bnot (a |be )?(supported|allowed|permitted|enabled|available|found|used|exist)|disabled"
    r"|unsupported|unknown|unrecognized|invalid|denied|forbidden|blocked|expired|closed"
)
_LOST_SESSION = r"invalid session|session.{0,80}(expired|not found|does not exist|closed)"

_log = logging.getLogger("cloudfetch.databricks")


class _Features(NamedTuple):
    """The features that one request asks for, each of which a server may refuse."""

    links: bool  # in the published API, but a workspace can have them disabled
    session: bool
    lz4: bool


class DatabricksSession:
    """A session on Databricks, which learns what the server takes and shapes requests to fit.

    With no `session_id`, the server has refused to open one, and each statement stands alone.
    """

    def __init__(
        self, api: ApiClient, warehouse_id: str, namespace: Json, session_id: str | None
    ) -> None:
        self._api, self._warehouse_id, self._id = api, warehouse_id, session_id
        self._namespace = namespace  # the options `catalog` and `schema`, where given
        # Whether the server takes each of `_Features`. One that has not been tried has no entry.
        self._takes: dict[str, bool] = {} if session_id else {"session": False}
        self._takes_delete: bool | None = None
        self._late_cancels = Workers("cancel", 4)

    @property
    def id(self) -> str | None:
        """The session's id, or None if the server does not let statements use one."""
        return self._id if self._takes.get("session", True) else None

    def run(
        self, request: Json, links: bool, send: Callable[[Json], Json], wait: Callable[[Json], Json]
    ) -> Json:
        """Send a statement in ever plainer forms, until the server takes one.

        `send` gives the server's first reply, and `wait` turns that into the last, which is
        returned. A feature is given up only when a request without it is taken and does not fail,
        so a statement with a fault of its own changes nothing.
        """
        sql = request["statement"]
        forms = list(self._forms(sql, links))
        wanted = forms[0]
        while True:
            form = forms.pop(0)
            try:
                first = send(request | self._fields(form))
            except DatabaseError as error:
                if not was_refused(error):
                    raise
                if forms:
                    continue
                self._check_alive(error)
                raise
            failure = None
            try:
                reply = wait(first)
                failure = failure_of(reply["status"])
            finally:
                if failure is None:  # also if the wait was cut short, as the statement may have run
                    self._remember(wanted, form)
            if failure is None:
                return reply
            feature = _refused_feature(failure, form, sql, at_once=reply is first)
            forms = [other for other in forms if feature and not getattr(other, feature)]
            if not forms:
                if _reports_lost_session(failure, sql):
                    self._check_alive(failure)
                return reply

    def submit(self, request: Json, state: SessionState, send: Callable[[Json], Json]) -> Json:
        """Send a statement that is to outlast the session, and return the server's first reply.

        Nobody would be there to send it again if it failed later for a feature. So it is compressed
        only if the server is known to take that.
        """
        if state.catalog:
            request = request | {"catalog": state.catalog, "schema": state.schema}
        has_links = self._takes.get("links", True)
        form = _Features(has_links, session=False, lz4=has_links and self._takes.get("lz4", False))
        try:
            return send(self._fields(form) | request)
        except DatabaseError as error:
            if not (was_refused(error) and len(self._choices("links")) > 1):
                raise
        plain = form._replace(links=False)
        reply = send(self._fields(plain) | request)
        self._remember(form, plain)
        return reply

    def cancel_when_named(self, reply: Future[Json]) -> None:
        """Cancel a query whose caller has left, as soon as the server's first reply names it."""

        def cancel() -> None:
            self._api.notify("POST", statement_path(reply.result()["statement_id"]) + "/cancel", {})

        self._late_cancels.submit(cancel)

    def release(self, path: str) -> None:
        """Free a statement's result. One that is not freed expires in an hour."""
        if self._takes_delete is not False:
            error = self._api.notify("DELETE", path)
            if error is None:
                self._takes_delete = True
            elif was_refused(error) and self._takes_delete is None:
                self._takes_delete = False

    def close(self, roll_back: bool) -> None:
        """Delete the session, after a ROLLBACK if `roll_back` is set."""
        self._late_cancels.close(wait=_LATE_REPLY_WAIT)
        if roll_back and self.id:  # in case the server does not let the session be deleted
            plain = self._fields(_Features(links=False, session=True, lz4=False))
            self._api.notify("POST", "/statements", plain | {"statement": "ROLLBACK"})
        if self._id:
            self._api.notify("DELETE", session_path(self._id, self._warehouse_id))

    def _forms(self, sql: str, links: bool) -> Iterator[_Features]:
        """Yield the forms that the server may take, the best first."""
        is_stateful = needs_session(sql)
        if is_stateful and self.id is None:
            raise NotSupportedError(
                "this server gives the driver no session, so it would forget this statement's "
                "effect at once; in place of USE pass the options catalog and schema, and do "
                "without SET, variables, temporary objects and transactions",
                sqlstate="0A000",
            )
        for with_links, with_session in product(
            self._choices("links") if links else [False],
            [True] if is_stateful else self._choices("session"),
        ):
            for lz4 in self._choices("lz4") if with_links else [False]:
                yield _Features(with_links, with_session, lz4)

    def _choices(self, feature: str) -> list[bool]:
        return [self._takes[feature]] if feature in self._takes else [True, False]

    def _fields(self, form: _Features) -> Json:
        fields: Json = {"warehouse_id": self._warehouse_id}
        fields |= {"session_id": self._id} if form.session else self._namespace
        if form.links:
            fields |= {"format": "ARROW_STREAM", "disposition": "EXTERNAL_LINKS"}
        else:
            fields |= {"format": "JSON_ARRAY", "disposition": "INLINE"}
        return fields | ({"result_compression": "LZ4_FRAME"} if form.lz4 else {})

    def _remember(self, wanted: _Features, taken: _Features) -> None:
        for feature, was_wanted, was_taken in zip(_Features._fields, wanted, taken, strict=True):
            if was_wanted:
                self._takes[feature] = was_taken
        if wanted.links and not taken.links:
            _log.warning(
                "the server refuses external links, so results come as JSON: they are limited to "
                "25 MiB, and timestamps may be cut to milliseconds"
            )

    def _check_alive(self, refusal: DatabaseError) -> None:
        """Tell a pool to drop the connection if its session has gone, with its settings."""
        if self._takes.get("session") and re.search("session", str(refusal), re.IGNORECASE):
            message = f"the session has ended, so open a new connection ({refusal})"
            raise OperationalError(message, sqlstate=_NO_CONNECTION) from None


def _refused_feature(
    failure: DatabaseError, form: _Features, sql: str, *, at_once: bool
) -> str | None:
    """Return the feature that a failed statement's message refuses, if it may be sent again.

    A script may have done part of its work, and links may be refused after a write is stored.
    Neither has happened if the statement failed `at_once`.
    """
    message = str(failure).lower()
    if not re.search(_REFUSAL, message):
        return None
    if SPARK.is_read(sql) or (at_once and failure.sqlstate in (None, "0A000")):
        suspects = list(_FEATURE_NAMES)
    else:
        suspects = ["session"] if has_small_result(sql) else []
    used = (feature for feature in suspects if getattr(form, feature))
    return next((feature for feature in used if re.search(_FEATURE_NAMES[feature], message)), None)


def _reports_lost_session(failure: DatabaseError, sql: str) -> bool:
    """Tell whether a statement failed for its session, and not for a name such as `sessions`."""
    blames_sql = (failure.sqlstate or "").startswith("42") or "session" in sql.lower()
    return not blames_sql and bool(re.search(_LOST_SESSION, str(failure).lower()))


def statement_path(statement_id: str) -> str:
    """Return the API's path for a statement."""
    return f"/statements/{quote(statement_id, safe='')}"


def session_path(session_id: str, warehouse_id: str) -> str:
    """Return the API's path for a session."""
    return f"/sessions/{quote(session_id, safe='')}?warehouse_id={warehouse_id}"
