"""A tenant's results: finding them by id, and deleting those that nobody needs."""

from __future__ import annotations

import copy
import time

from ..._util.workers import Workers
from ..request_errors import NotFound
from ..settings import Settings
from ..statements.results import StatementResult
from ..statements.sessions import ServerSession
from ..statements.storage import TenantStorage
from ..statements.submission import STATEMENT_ID, Submission
from ..stores.protocol import Store
from .recent import Recent

_REMEMBERED_LOSSES = 4096


class ResultTable:
    """The results and uploads of one tenant, with the storage that holds their files.

    The tenant holds its lock for every call that changes the table. Files are deleted on a thread
    of the table's, so those calls never wait for the store.
    """

    def __init__(self, tenant: str, store: Store, settings: Settings) -> None:
        self.by_id: dict[str, StatementResult] = {}
        self.owners: dict[str, ServerSession] = {}  # by statement id
        self.storage = TenantStorage(store, tenant, settings, None, self._stored_bytes)
        self._life = settings.result_life
        self._losses: Recent[NotFound] = Recent(_REMEMBERED_LOSSES)  # by statement or load id
        self._deleter = Workers("delete", 1)

    def create(self, submission: Submission, session: ServerSession) -> StatementResult:
        id_, keep = submission.statement_id, submission.query.keep
        result = StatementResult(id_, self.storage.folder(id_), self._life, kept=keep)
        result.compressed = submission.compress
        if keep or not submission.extended:
            result.drain()
        self.by_id[id_], self.owners[id_] = result, session
        return result

    def find(self, statement_id: str) -> StatementResult | None:
        """Return a result that is in memory, or None. This needs no lock."""
        result = self.by_id.get(statement_id)
        return None if result is None or result.has_expired or result.released else result

    def restore(self, statement_id: str) -> StatementResult:
        """Read a kept result from the store. This blocks, and needs no lock."""
        self.raise_if_lost(statement_id)
        is_valid = STATEMENT_ID.fullmatch(statement_id)
        result = self.storage.restore(statement_id) if is_valid else None
        if result is None or result.has_expired:
            raise NotFound(
                "there is no such result: it has expired, was released or not kept, or was lost "
                "when the endpoint restarted"
            )
        return result

    def raise_if_lost(self, statement_id: str) -> None:
        """Say why a result or an upload was taken from its client, if it was."""
        if loss := self._losses.get(statement_id):
            raise copy.copy(loss)

    def release(self, result: StatementResult) -> None:
        """Drop a result that its client no longer needs. A kept one stays until it expires."""
        if not result.is_persisted:
            self._discard(result)
        elif session := self.owners.pop(result.id, None):
            session.forget(result)
            if result.replaced:
                self._deleter.submit(self.storage.delete_replaced, result)

    def release_answered(self, session: ServerSession) -> None:
        """Release finished results that have no chunks: a new statement shows that they arrived."""
        for result in list(session.results.values()):
            if result.has_ended and (result.released or not result.chunks):
                self.release(result)

    def release_all(self, session: ServerSession, loss: NotFound | None) -> None:
        """Stop and drop all that a session has. Whoever asks for any of it later gets `loss`."""
        for result in list(session.results.values()):
            if loss and not (result.is_persisted or result.released):
                self.note_loss(result.id, loss)
            result.cancel(loss)
            self.release(result)
        for load_id in self.storage.uploads_of(session.id):
            if loss:
                self.note_loss(load_id, loss)
            self._deleter.submit(self.storage.unstage, load_id)

    def note_loss(self, statement_id: str, loss: NotFound) -> None:
        if statement_id not in self._losses:  # the first cause is the most exact
            self._losses.add(statement_id, loss)

    def drop_expired(self) -> None:
        for result in list(self.by_id.values()):
            if result.has_expired or result.released:
                self._discard(result)

    def close(self, deadline: float) -> None:
        self._deleter.close(max(0, deadline - time.monotonic()))

    def _discard(self, result: StatementResult) -> None:
        released_before = result.released
        if not result.release():
            return  # it stays listed until it has stopped; its runner deletes its files
        self.by_id.pop(result.id, None)
        if session := self.owners.pop(result.id, None):
            session.forget(result)
        if (result.chunks or result.kept) and not released_before:
            self._deleter.submit(self.storage.delete, result.folder)

    def _stored_bytes(self) -> int:
        return sum(result.stored_bytes for result in list(self.by_id.values()))
