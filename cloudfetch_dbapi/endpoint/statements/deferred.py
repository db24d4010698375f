"""An engine connection that is opened only when a statement needs it."""

from __future__ import annotations

from collections.abc import Callable

from ..._util.cancel import CancelToken
from ...contract.query import LoadTarget, Query
from ..engines.protocol import ChunkTarget, Done, EngineSession, Rows, SetAsideResult, StagedChunks


class DeferredSession:
    """An `EngineSession` that connects at its first statement, which fails if it cannot.

    So a statement that waits in the queue holds none of the database's connections.
    """

    def __init__(self, connect: Callable[[], EngineSession]) -> None:
        self._connect = connect
        self._session: EngineSession | None = None

    @property
    def in_transaction(self) -> bool:
        return self._session is not None and self._session.in_transaction

    @property
    def has_state(self) -> bool:
        return self._session is not None and self._session.has_state

    @property
    def percent_done(self) -> float | None:
        return self._session.percent_done if self._session else None

    def holds_locks(self) -> bool:
        return self._session is not None and self._session.holds_locks()

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        return self._connected().execute(query, target, cancel)

    def load(self, target: LoadTarget, staged: StagedChunks, cancel: CancelToken) -> Done:
        return self._connected().load(target, staged, cancel)

    def successor(self, sql: str, result: SetAsideResult) -> EngineSession:
        return self._connected().successor(sql, result)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _connected(self) -> EngineSession:
        self._session = self._session or self._connect()
        return self._session
