"""A connection's state on a server with none of our extensions, such as Databricks.

The published API has no sessions, no compression and no way to release a result. Databricks' own
clients use all three, so the driver tries them, and does without whichever the server refuses.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple
from urllib.parse import quote

from ...errors import DatabaseError, NotSupportedError, OperationalError
from .client import ApiClient, Json, was_refused
from .keywords import needs_session

_NO_CONNECTION = "08003"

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

    @property
    def id(self) -> str | None:
        """The session's id, or None if the server does not let statements use one."""
        return self._id if self._takes.get("session", True) else None

    def submit(self, request: Json, links: bool, send: Callable[[Json], Json]) -> Json:
        """Send a statement in ever plainer forms, until the server takes one.

        A refused request has not run. A feature is given up only when a request without it is
        taken, so a statement that is refused for a fault of its own changes nothing.
        """
        forms = list(self._forms(request["statement"], links))
        for form in forms:
            try:
                reply = send(request | self._fields(form))
            except DatabaseError as error:
                if not was_refused(error):
                    raise
                if form == forms[-1]:
                    self._check_alive(error)
                    raise
            else:
                self._remember(forms[0], form)
                break
        return reply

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


def session_path(session_id: str, warehouse_id: str) -> str:
    """Return the API's path for a session."""
    return f"/sessions/{quote(session_id, safe='')}?warehouse_id={warehouse_id}"
