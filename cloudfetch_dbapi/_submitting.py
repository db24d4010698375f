"""Submitted statements, which run apart from the connection that sent them.

A session's statements end with it, so the server gives each submitted one a session of its own.
That session starts in the connection's current catalog, schema and time zone.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping, Sized

from .contract.backend import Backend, CanSubmit, SessionState
from .contract.query import Parameters, Query, check_limits
from .errors import NotSupportedError, ProgrammingError
from .sql import Flavour

_MAY_CHANGE_STATE = re.compile(r"\b(?:USE|SET|RESET|SET_CONFIG)\b", re.IGNORECASE)
_SETS = r"(?:RE)?SET\s+(?:(?:SESSION|LOCAL|GLOBAL)\s+)?"
_CHANGES_SCHEMA = re.compile(rf"USE\b|{_SETS}(?:CATALOG|SCHEMA|SEARCH_PATH|ALL)\b")
_CHANGES_ZONE = re.compile(rf"{_SETS}(?:SPARK\.SQL\.SESSION\.)?TIME\s*ZONE\b")
# A setting whose name is in quotes. The patterns above see no quoted text.
_QUOTED_SETTING = re.compile(
    rf"""\b(?:{_SETS}["`]|SET_CONFIG\s*\(\s*')(?:(SCHEMA|SEARCH_PATH)|[\w.]*TIMEZONE)\b""",
    re.IGNORECASE,
)
_TRANSACTION_VERB = re.compile(r"(BEGIN|START)\b|(COMMIT|ROLLBACK|ABORT|END)\b")


class Submitter:
    """A connection's means of submitting statements, and of asking about them.

    `first_row` runs a query in the connection's own session.
    """

    def __init__(
        self, backend: Backend, flavour: Flavour, first_row: Callable[[str], tuple[str, ...]]
    ) -> None:
        self._backend, self._flavour, self._first_row = backend, flavour, first_row
        self._has_changed_schema = self._has_changed_zone = False

    @property
    def backend(self) -> CanSubmit:
        """The connection's backend, if its protocol lets a statement outlive a connection."""
        if not isinstance(self._backend, CanSubmit):
            raise NotSupportedError(
                "this backend cannot run a statement apart from its connection; use execute",
                sqlstate="0A000",
            )
        return self._backend

    def note(self, sql: str) -> None:
        """Look at SQL that the connection runs, for a change that a submitted statement needs."""
        if _MAY_CHANGE_STATE.search(sql):
            statements = self._statements(sql)
            self._has_changed_schema |= any(map(_CHANGES_SCHEMA.match, statements))
            self._has_changed_zone |= any(map(_CHANGES_ZONE.match, statements))
            for names_schema in _QUOTED_SETTING.findall(sql):
                self._has_changed_schema |= bool(names_schema)
                self._has_changed_zone |= not names_schema

    def submit(self, sql: str, parameters: Parameters) -> str:
        """Send a statement, and return its id as soon as the server has taken it."""
        backend = self.backend
        check_limits(sql, 0)
        self._check_self_contained(sql)
        self._check_markers(sql, parameters)
        if backend.has_uncommitted_writes:
            warnings.warn(
                "a submitted statement runs outside the connection's transaction, so it does not "
                "see what has been written there; call commit() first",
                stacklevel=3,
            )
        return backend.submit(Query(sql, [parameters], keep=True), self._changed_state())

    def _changed_state(self) -> SessionState:
        """Ask the session for what its SQL has changed. The backend knows how it was opened."""
        if not (self._has_changed_schema or self._has_changed_zone):
            return SessionState()
        catalog, schema, zone = self._first_row(self._flavour.session_state_query)
        state = SessionState(catalog, schema) if self._has_changed_schema else SessionState()
        return state._replace(time_zone=zone) if self._has_changed_zone else state

    def _check_self_contained(self, sql: str) -> None:
        """Refuse SQL that would succeed, and whose transaction would not be stored."""
        statements = self._statements(sql)
        verbs = [verb for verb in map(_TRANSACTION_VERB.match, statements) if verb]
        if verbs and (verbs[-1][1] or len(statements) == 1):
            raise ProgrammingError(
                "a submitted statement has a session of its own, so it cannot leave a transaction "
                "open or end the connection's; submit one script from BEGIN to COMMIT",
                sqlstate="25000",
            )

    def _check_markers(self, sql: str, parameters: Parameters) -> None:
        """Refuse `%s` now, as whoever sees the failure later will not have the SQL."""
        has_values = isinstance(parameters, Sized) and len(parameters) > 0
        if has_values and "%" in sql and not self._flavour.markers(sql):
            code = self._flavour.lexer.without_quoted(sql)
            if not isinstance(parameters, Mapping) or re.search(r"%\(\w+\)s", code):
                raise ProgrammingError(
                    "the statement has no markers: write ? in place of %s, and :name in place of "
                    "%(name)s, with no quotes around them",
                    sqlstate="07001",
                )

    def _statements(self, sql: str) -> list[str]:
        """Return the statements of a script in capitals, without their quotes and comments."""
        texts = self._flavour.lexer.without_quoted(sql).upper().split(";")
        return list(filter(None, map(str.strip, texts)))
