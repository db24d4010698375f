"""The backend for Flight SQL servers, and its transactions."""

from __future__ import annotations

from concurrent.futures import Future, wait
from functools import partial

from ..._util.cancel import SIGNAL_TICK
from ..._util.workers import Workers
from ...contract.backend import Metadata, Statement
from ...contract.query import Query
from ...errors import CONNECTION_LOST, Error, NotSupportedError, OperationalError
from ...net.http import HttpClient
from ...options import Options
from ..base import BaseBackend
from .channels import Channels
from .control import Control
from .failures import awaiting_outcome
from .metadata import FlightMetadata
from .statement import AttachedStatement, FlightStatement

# These answer an update with a count of 1 and do not run it. They do run it as a query.
_IGNORE_UPDATES = {"RoAPI Flight SQL Server"}


class FlightBackend(BaseBackend):
    """The `Backend` for a Flight SQL server."""

    def __init__(self, options: Options, http: HttpClient) -> None:
        super().__init__(options, http)
        self._channels = channels = Channels(options)
        channels.log_in()
        self._metadata = FlightMetadata(channels)
        # ADBC keeps sending the login that it connects with, so give it none that will expire,
        # unless it needs one to learn that the server has transactions.
        expires = options.token_function is not None and not self._metadata.has_transactions
        self._control = Control(channels, discreet=self._metadata.names_strangers or expires)
        self._cannot_undo = False
        self._ending: Future[None] | None = None  # the last commit or rollback
        self._dropped_transaction = False  # by a commit that could not be sent

    def statement(self, query: Query) -> Statement:
        self._wait_for_ending()
        self._dropped_transaction = False
        sends_updates = self._metadata.server_name not in _IGNORE_UPDATES
        return FlightStatement(
            self._control, query, sends_updates, partial(self._note_write, query)
        )

    def attach(self, statement_id: str) -> Statement:
        return AttachedStatement(self._control, statement_id)

    def metadata(self) -> Metadata:
        return self._metadata

    def commit(self) -> None:
        self._wait_for_ending()
        self._cannot_undo = False
        if self._dropped_transaction:
            message = "the transaction was not stored: it ended when its commit could not be sent"
            raise OperationalError(message, sqlstate=CONNECTION_LOST)
        if not self._control.in_transaction:
            return
        try:
            with awaiting_outcome(writes=True):
                self._end_transaction(commit=True)
        except Error as error:
            self._dropped_transaction = error.sqlstate == CONNECTION_LOST
            raise

    def rollback(self) -> None:
        self._wait_for_ending()
        self._dropped_transaction = False
        cannot_undo, self._cannot_undo = self._cannot_undo, False
        if self._control.in_transaction:
            self._end_transaction(commit=False)
        elif cannot_undo:
            raise NotSupportedError(
                "the server has no transactions: what was written since the last commit stays"
            )

    def close(self) -> None:
        if self._ending:
            self._ending.add_done_callback(lambda _: self._disconnect())  # at once, if it is done
        else:
            self._disconnect()

    def _end_transaction(self, *, commit: bool) -> None:
        """Call ADBC on another thread, as no signal handler can run until that call returns."""
        worker = Workers("flight", 1)
        self._ending = worker.submit(partial(self._control.end, commit=commit))
        worker.close()
        self._wait_for_ending()
        self._ending.result()

    def _wait_for_ending(self) -> None:
        """Wait for a commit or rollback that goes on after its caller was interrupted."""
        while self._ending and not self._ending.done():
            wait([self._ending], SIGNAL_TICK)

    def _disconnect(self) -> None:
        self._control.close()
        self._channels.close()

    def _note_write(self, query: Query) -> None:
        self._cannot_undo |= not (query.autocommit or self._control.in_transaction)
