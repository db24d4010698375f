"""A call of the API as its handler sees it, whether it came over HTTP or from this process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ...errors import LIMIT_EXCEEDED, Error, sqlstate_of
from ..request_errors import Busy, RequestError, TooLarge, Unavailable
from ..statements.results import StatementResult
from ..statements.submission import Json, parse_body
from ..tenancy.tenant import Tenant
from .replies import ReplyBuilder

T = TypeVar("T")

SMALL_BODY = 65_536  # bytes; only a statement may be larger
_INDEX_DIGITS = 18


@dataclass
class ApiCall(ABC):
    """One call, with its tenant and its arguments.

    A handler waits only through `run_blocking` and `wait_until`. So the same handler runs on the
    HTTP server's event loop, and on a plain thread for an embedded connection.
    """

    tenant: Tenant
    path_params: Mapping[str, Any]
    query_params: Mapping[str, str]
    data: bytes | bytearray  # the body, as JSON
    replies: ReplyBuilder
    authorization: bytes = b""
    address: str = ""  # the client's

    def body(self) -> Json:
        """Parse a body that must be small, so that this is quick."""
        if len(self.data) > SMALL_BODY:
            message = f"this request is over its limit of {SMALL_BODY:,} bytes"
            raise TooLarge(message, sqlstate=LIMIT_EXCEEDED)
        return parse_body(self.data)

    @property
    def id(self) -> str:
        return str(self.path_params["id"])

    @property
    def index(self) -> int:
        """The index of the chunk that the path names."""
        text = str(self.path_params["index"])
        if not (text.isascii() and text.isdecimal() and len(text) <= _INDEX_DIGITS):
            raise RequestError(
                f"a chunk's index must be a whole number of at most {_INDEX_DIGITS} digits"
            )
        return int(text)

    @property
    def extended(self) -> bool:
        """Whether the client has announced our extensions to the Statement API."""
        return self.replies.extended

    async def result(self) -> StatementResult:
        """Find the result that the path names, in memory or else in the store."""
        return self.tenant.find(self.id) or await self.run_blocking(self.tenant.restore, self.id)

    @abstractmethod
    async def run_blocking(self, function: Callable[..., T], *args: object) -> T:
        """Call a function that may block, without holding up other calls."""

    @abstractmethod
    async def wait_until(
        self, ready: Callable[[], bool], result: StatementResult, seconds: float
    ) -> None:
        """Wait until `ready()`, the result's release or a timeout."""


@dataclass(frozen=True)
class Reply:
    """The answer to a call."""

    body: Json
    status: int = 200
    retry_after: str | None = None

    @classmethod
    def refusing(cls, error: Error) -> Reply:
        """Make the reply that reports an error."""
        kind = type(error) if isinstance(error, RequestError) else RequestError
        body = {"error_code": kind.code, "message": str(error), "sql_state": sqlstate_of(error)}
        return cls(body, kind.status, "1" if issubclass(kind, (Busy, Unavailable)) else None)
