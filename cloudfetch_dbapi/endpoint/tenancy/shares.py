"""Finding a kept result for a request that has only a grant, at little cost if that is wrong."""

from __future__ import annotations

import hmac
import re

from ..request_errors import Unauthenticated
from ..statements.results import StatementResult
from .recent import Recent
from .result_table import ResultTable

_REMEMBERED_RESULTS = 32
_GRANT = re.compile(rb"Bearer [\w-]{1,200}")


class Shares:
    """The kept results of a tenant, as those who have no token may ask for them.

    A manifest is read from the store once, and not for each request. The HTTP server limits how
    many such requests run at a time.
    """

    def __init__(self, results: ResultTable) -> None:
        self._results = results
        self._restored: Recent[StatementResult] = Recent(_REMEMBERED_RESULTS)

    def find(self, statement_id: str, authorization: bytes) -> StatementResult | None:
        """Return a result that is in memory, or None. This never blocks."""
        if not _GRANT.fullmatch(authorization):
            raise _wrong_grant()
        result = self._results.find(statement_id) or self._restored.get(statement_id)
        return None if result is None or result.has_expired else _granted(result, authorization)

    def restore(self, statement_id: str, authorization: bytes) -> StatementResult:
        """Read a result from the store. This blocks."""
        result = self._results.restore(statement_id)
        self._restored.add(statement_id, result)
        return _granted(result, authorization)


def _granted(result: StatementResult, authorization: bytes) -> StatementResult:
    manifest = result.manifest
    if not (manifest and hmac.compare_digest(authorization, f"Bearer {manifest.grant}".encode())):
        raise _wrong_grant()
    return result


def _wrong_grant() -> Unauthenticated:
    return Unauthenticated("the grant is missing, or is not for this result")
