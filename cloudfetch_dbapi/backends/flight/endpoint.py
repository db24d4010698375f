"""Flight's endpoints: the pieces of a result, each with a ticket and locations."""

from __future__ import annotations

import threading
import time
from bisect import bisect_left

import pyarrow as pa

from ..._util.cancel import CancelToken
from ..._util.log import control_logger, error_summary
from ...arrow.layout import validate_fully
from ...contract.parts import Link
from ...errors import CONNECTION_LOST, IO_FAILED, Error, NotSupportedError, OperationalError
from ...net.retry import Retries, Transient
from ...net.routes import Origin
from . import messages
from .channels import Channels
from .messages import Message

_ACCEPT = {"Accept": "application/vnd.apache.arrow.stream"}


class ResultEndpoint:
    """One piece of a Flight result: its ticket or link, its locations and its expiry."""

    def __init__(self, message: Message, channels: Channels) -> None:
        self.message, self.channels = message, channels
        uris = [location.uri for location in message.location] or [""]
        usable = [uri for uri in uris if _is_url(uri) or channels.address(uri)]
        if not usable:
            schemes = ", ".join(sorted({repr(uri.partition(":")[0]) for uri in uris}))
            raise NotSupportedError(f"the result is at a location that cannot be read: {schemes}")
        self.is_link = _is_url(usable[0])
        # By the specification, only a ticket with an expiration time may be used again.
        self.is_repeatable = self.is_link or self.expires_at is not None
        self.samples = RowSamples()
        self._claim = threading.Lock()
        self._renewals = 0

    @property
    def expires_at(self) -> float | None:
        """The time when the ticket expires, in seconds since the epoch, if the server says."""
        if not self.message.HasField("expiration_time"):
            return None
        return float(
            self.message.expiration_time.seconds + self.message.expiration_time.nanos / 1e9
        )

    @property
    def addresses(self) -> list[Origin]:
        """The gRPC locations to try, in order, with any that would give up TLS last."""
        found = [self.channels.address(location.uri) for location in self.message.location]
        addresses = list(filter(None, found)) or [self.channels.home]
        return sorted(addresses, key=self.channels.is_downgrade)

    def expires_within(self, seconds: float) -> bool:
        """Return whether the ticket is known to expire within this many seconds."""
        return self.expires_at is not None and self.expires_at <= time.time() + seconds

    def claim(self) -> None:
        """Take the ticket for one reading."""
        if not (self.is_repeatable or self._claim.acquire(blocking=False)):
            raise NotSupportedError("the server lets this result be read only once")

    def link(self) -> Link:
        """Return the link to download from, for an endpoint whose location is a URL."""
        urls = [location.uri for location in self.message.location if _is_url(location.uri)]
        if not urls:
            raise OperationalError("the server renewed a link without a URL", sqlstate=IO_FAILED)
        return Link(urls[self._renewals % len(urls)], _ACCEPT, self.expires_at)

    def fresh_link(self, cancel: CancelToken) -> Link:
        """Renew the link, or failing that move on to its next URL."""
        self._renewals += 1
        if (refusal := self.renew(cancel)) and self.expires_within(0):
            message = f"a link of the result has expired, and was not renewed: {refusal}"
            raise OperationalError(message, sqlstate=IO_FAILED)
        return self.link()

    def renew(self, cancel: CancelToken) -> Error | None:
        """Ask the server to extend the endpoint's life, and return its refusal, if any.

        The endpoint may still be readable after a refusal.
        """
        retries = Retries(self.channels.policy, cancel, CONNECTION_LOST)
        request = messages.request("RenewFlightEndpoint", endpoint=self.message)
        while True:
            began = time.monotonic()
            try:
                with self.channels.translating(self.channels.home):
                    renewed = messages.FlightEndpoint.FromString(self.channels.act(request))
            except Error as error:
                seconds, cause = time.monotonic() - began, error_summary(error)
                control_logger.info("RenewFlightEndpoint failed after %.3f s: %s", seconds, cause)
                if error.sqlstate != CONNECTION_LOST or not self.expires_within(0):
                    return error
                retries.pause(Transient(str(error)))
            else:
                if not renewed.ListFields():
                    return OperationalError("the server's reply was empty")
                self.message = renewed
                return None


class RowSamples:
    """Samples of an endpoint's rows, one a batch, that each later reading must match.

    A server may answer a ticket by running its query again. If the order then differs, resuming at
    a row number would drop some rows and double others.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offsets: list[int] = []
        self._digests: list[int] = []
        self._seen = 0
        self._total: int | None = None

    def check(self, offset: int, batch: pa.RecordBatch) -> None:
        """Compare a batch with the samples of earlier readings, and sample it if it is new."""
        end = offset + len(batch)
        with self._lock:
            for index in range(bisect_left(self._offsets, offset), bisect_left(self._offsets, end)):
                _require(self._digests[index] == _digest(batch, self._offsets[index] - offset))
            if end > self._seen:
                _require(self._total is None)
                self._offsets.append(end - 1)
                self._digests.append(_digest(batch, len(batch) - 1))
                self._seen = end

    def check_end(self, total: int) -> None:
        """Raise unless a reading ended after the last row that any reading has seen."""
        with self._lock:
            _require(total == self._seen)
            self._total = total


def _digest(batch: pa.RecordBatch, row: int) -> int:
    sample = batch.slice(row, 1)
    try:
        validate_fully(sample)
    except pa.ArrowException:
        return 0  # the queue reports it
    columns = [
        c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in sample.columns
    ]
    # As text, because NaN equals nothing, and not every value has a Python form.
    return hash(tuple(column.to_string() for column in columns))


def _require(same: bool) -> None:
    if not same:
        message = "the server gave other rows when part of the result was read again"
        raise OperationalError(message, sqlstate=IO_FAILED)


def _is_url(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))
