"""Reading one ticket with DoGet, through what faults the ticket allows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice
from typing import Any

import pyarrow as pa
from pyarrow import flight

from ..._util.cancel import CancelToken
from ..._util.log import error_summary, fetch_logger
from ...errors import CANCELLED, CONNECTION_LOST, IO_FAILED, Error, OperationalError
from ...net.retry import Retries, Transient
from ...net.routes import Origin
from .blocking import call_cancellably
from .endpoint import ResultEndpoint

_RENEWAL_MARGIN = 2.0  # seconds; a ticket need only last until its stream has begun


class TicketStream:
    """The stream of batches for one ticket, which resumes after a fault where it can.

    It sends nothing until it is read, so that `close` can always wake its reader.
    """

    def __init__(self, endpoint: ResultEndpoint) -> None:
        endpoint.claim()
        self.schema: pa.Schema | None = None  # known once `start` has returned
        self.finished = False
        self._endpoint, self._channels = endpoint, endpoint.channels
        self._cancel = CancelToken()
        self._reader: flight.FlightStreamReader | None = None
        self._given = 0
        self._batches = self._read()

    def start(self) -> None:
        """Wait for the first batch, or for the end."""
        self._batches = chain(iter(list(islice(self._batches, 1))), self._batches)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # Handed over: the generator refers to this object, and a cycle would pin its last batch.
        batches, self._batches = self._batches, iter(())
        return batches

    def close(self) -> None:
        """Hang up, from any thread. A reader wakes with an error."""
        self._cancel.set()
        self._hang_up()

    def _read(self) -> Iterator[pa.RecordBatch]:
        endpoint = self._endpoint
        retries = Retries(self._channels.policy, self._cancel, IO_FAILED)
        may_renew = endpoint.is_repeatable
        for attempt in count(1):
            if endpoint.expires_within(_RENEWAL_MARGIN):
                endpoint.renew(self._cancel)
            addresses, given = endpoint.addresses, self._given
            try:
                yield from self._read_at(addresses[(attempt - 1) % len(addresses)])
                self._cancel.check()  # an end that came of hanging up is not the result's
                self.finished, self._reader = True, None
                return
            except Error as error:
                self._hang_up()
                self._cancel.check()
                if error.sqlstate == CANCELLED:
                    raise
                cause = error_summary(error)
                fetch_logger.info("a stream failed after %d rows: %s", self._given, cause)
                if self._given and not endpoint.is_repeatable:
                    message = f"{error}; the server lets this result be read only once"
                    raise OperationalError(message, sqlstate=IO_FAILED) from None
                if self._given > given:
                    retries.reset()
                if attempt < len(addresses):
                    continue
                if error.sqlstate == CONNECTION_LOST and endpoint.is_repeatable:
                    retries.pause(Transient(str(error)))
                elif may_renew and self._reader is None and not endpoint.renew(self._cancel):
                    may_renew = False  # it may have expired by the server's clock, if not by ours
                else:
                    raise

    def _read_at(self, address: Origin) -> Iterator[pa.RecordBatch]:
        self._reader, offset = None, 0
        timeout = self._channels.options.timeout
        reader = call_cancellably(partial(self._open, address), self._cancel, timeout)
        read = partial(self._next, reader, address)
        # A thread for each batch is worth its cost only if there is a timeout, or `execute` waits.
        watched = partial(call_cancellably, read, self._cancel, timeout)
        while (batch := read() if offset and not timeout else watched()) is not None:
            if self._endpoint.is_repeatable:
                self._endpoint.samples.check(offset, batch)
            known, offset = self._given - offset, offset + len(batch)
            if offset > self._given:
                self._given = offset
                yield batch.slice(known) if known else batch
        if self._endpoint.is_repeatable:
            self._endpoint.samples.check_end(offset)

    def _open(self, address: Origin) -> flight.FlightStreamReader:
        def get(client: flight.FlightClient, call: flight.FlightCallOptions) -> Any:
            reader = client.do_get(flight.Ticket(self._endpoint.message.ticket.ticket), call)
            self._reader, self.schema = reader, reader.schema
            return reader

        reader = self._channels.call(address, get)
        try:
            self._cancel.check()
        except Error:
            reader.cancel()  # nobody waits for it any more
            raise
        return reader

    def _next(self, reader: flight.FlightStreamReader, address: Origin) -> pa.RecordBatch | None:
        with self._channels.translating(address):
            return next(filter(None, (chunk.data for chunk in reader)), None)

    def _hang_up(self) -> None:
        if (reader := self._reader) is not None:
            reader.cancel()
