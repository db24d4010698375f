"""Base classes for backends. What a subclass leaves out is reported as not supported."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pyarrow as pa

from ..chunks.codec import require_schema
from ..contract.backend import Share, Staging, Statement
from ..contract.parts import Part
from ..contract.query import Query
from ..errors import NotSupportedError
from ..net.http import HttpClient
from ..options import Options


class BaseStatement(ABC):
    """A base class for a backend's statements. A subclass implements `run` and `parts`."""

    id: str | None = None
    schema: pa.Schema = pa.schema([])
    row_count: int | None = None

    @abstractmethod
    def run(self) -> None:
        """Run the statement, and set `schema`. Return when a write ends or rows are ready."""

    @abstractmethod
    def parts(self, row: int) -> Iterator[Part]:
        """Yield the result's parts, from the one that holds `row` or any earlier one."""

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return a batch as read from a part in `schema`, or raise if its columns differ."""
        return require_schema(batch, self.schema)

    def shares(self) -> Sequence[Share]:
        """Keep the whole result, and return it in ranges that other processes can read."""
        raise NotSupportedError("this backend cannot share a result as partitions")

    def cancel(self) -> None:
        """Stop the statement. Another thread may be in `run` or `parts`, which then raise."""
        raise NotSupportedError("this backend cannot cancel a statement on the server")

    def close(self) -> None:  # noqa: B027
        """Release the result. By default there is nothing to release."""


class BaseBackend(ABC):
    """A base class for a backend, which is one session. A subclass implements `statement`."""

    session_id: str | None = None

    def __init__(self, options: Options, http: HttpClient) -> None:
        self.options = options

    @abstractmethod
    def statement(self, query: Query) -> Statement:
        """Make a statement, without sending anything."""

    def attach(self, statement_id: str) -> Statement:
        """Make a statement whose `run` finds a kept result."""
        raise NotSupportedError("this backend cannot attach to a result")

    def stage(self) -> Staging | None:
        """Begin a load through the store. With None, the default, the driver sends INSERTs."""
        return None

    def cancel_session(self, session_id: str) -> None:
        """Cancel whatever another session is running."""
        raise NotSupportedError("this backend cannot cancel another connection's statement")

    def commit(self) -> None:  # noqa: B027
        """Do nothing, as PEP 249 asks of a server without transactions."""

    def rollback(self) -> None:
        """Roll back the open transaction."""
        raise NotSupportedError("this backend has no transactions to roll back")

    def close(self) -> None:  # noqa: B027
        """End the session. By default there is nothing to release."""
