"""Starting points for a backend: what a subclass leaves out is what its server cannot do."""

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
    """`protocol.Statement` describes each member."""

    id: str | None = None
    schema: pa.Schema = pa.schema([])
    row_count: int | None = None

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def parts(self, row: int) -> Iterator[Part]: ...

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return require_schema(batch, self.schema)

    def shares(self) -> Sequence[Share]:
        raise NotSupportedError("this backend cannot share a result as partitions")

    def cancel(self) -> None:
        raise NotSupportedError("this backend cannot cancel a statement on the server")

    def close(self) -> None:  # noqa: B027
        """There is nothing to release."""


class BaseBackend(ABC):
    """`protocol.Backend` describes each member."""

    session_id: str | None = None

    def __init__(self, options: Options, http: HttpClient) -> None:
        self.options = options

    @abstractmethod
    def statement(self, query: Query) -> Statement: ...

    def attach(self, statement_id: str) -> Statement:
        raise NotSupportedError("this backend cannot attach to a result")

    def stage(self) -> Staging | None:
        return None

    def cancel_session(self, session_id: str) -> None:
        raise NotSupportedError("this backend cannot cancel another connection's statement")

    def commit(self) -> None:  # noqa: B027
        """Do nothing, as PEP 249 asks of a server without transactions."""

    def rollback(self) -> None:
        raise NotSupportedError("this backend has no transactions to roll back")

    def close(self) -> None:  # noqa: B027
        """There is nothing to release."""
