from __future__ import annotations

from functools import partial

from ...chunks.query import Query
from ...errors import NotSupportedError
from ...net.http import HttpClient
from ...options import Options
from ..base import BaseBackend
from ..protocol import Metadata, Statement
from .channels import Channels
from .control import Control
from .metadata import FlightMetadata
from .statement import AttachedStatement, FlightStatement

# These answer an update with a count of 1 and do not run it. They do run it as a query.
_IGNORE_UPDATES = {"RoAPI Flight SQL Server"}


class FlightBackend(BaseBackend):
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

    def statement(self, query: Query) -> Statement:
        sends_updates = self._metadata.server_name not in _IGNORE_UPDATES
        return FlightStatement(
            self._control, query, sends_updates, partial(self._note_write, query)
        )

    def attach(self, statement_id: str) -> Statement:
        return AttachedStatement(self._control, statement_id)

    def metadata(self) -> Metadata:
        return self._metadata

    def commit(self) -> None:
        self._cannot_undo = False
        if self._control.in_transaction:
            self._control.end(commit=True)

    def rollback(self) -> None:
        cannot_undo, self._cannot_undo = self._cannot_undo, False
        if self._control.in_transaction:
            self._control.end(commit=False)
        elif cannot_undo:
            raise NotSupportedError(
                "the server has no transactions: what was written since the last commit stays"
            )

    def close(self) -> None:
        self._control.close()
        self._channels.close()

    def _note_write(self, query: Query) -> None:
        self._cannot_undo |= not (query.autocommit or self._control.in_transaction)
