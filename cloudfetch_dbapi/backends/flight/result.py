"""A FlightInfo as a series of parts, and as shares for other processes."""

from __future__ import annotations

import base64
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from google.protobuf.message import DecodeError

from ..._util.cancel import CancelToken
from ...arrow.sql_types import with_sql_types
from ...chunks.codec import DamagedChunk
from ...contract.parts import LinkPart, Part, PartSource, StreamPart
from ...errors import NOT_AUTHORIZED, Error, NotSupportedError, OperationalError
from ...net.http import HttpClient
from ...options import Options
from . import messages
from .channels import Channels
from .endpoint import ResultEndpoint
from .messages import Message
from .stream import TicketStream

_ID_PREFIX = "flight1."  # with the version of the format
_LARGEST_INFO = 256 * 2**20


class FlightResult:
    """The `PartSource` for a FlightInfo, with a part for each of its endpoints.

    Until `start` has returned, a second thread may call only `stop` and `release`.
    """

    def __init__(self, info: Message, channels: Channels) -> None:
        self.schema = pa.schema([])
        # Unknown is -1, but a server that leaves the field out sends 0.
        self.row_count: int | None = info.total_records if info.total_records > 0 else None
        self.is_kept = False
        self._info, self._channels = info, channels
        self._endpoints = [ResultEndpoint(message, channels) for message in info.endpoint]
        self._cancel = CancelToken()
        self._lock = threading.Lock()
        self._streams: dict[ResultEndpoint, TicketStream] = {}  # the latest of each
        self._head: TicketStream | None = None

    def start(self) -> None:
        """Wait for the first rows. Many servers only now run the query, and find it wrong."""
        schema = None
        if self._endpoints and not self._endpoints[0].is_link:
            head = self._open(self._endpoints[0])
            head.start()
            # The stream's own is the truth: a server may plan one type and send another.
            self._head, schema = head, head.schema
        if not schema and self._info.schema:
            with self._channels.translating(self._channels.home):
                schema = read_schema(self._info.schema)
        if schema is None and self._endpoints:
            raise NotSupportedError("the server gave links to a result, but not its schema")
        self.set_schema(schema or pa.schema([]))

    def set_schema(self, schema: pa.Schema) -> None:
        """Set the result's columns, and give each its SQL type."""
        # Endpoints differ on which columns they declare NOT NULL.
        columns = [column.with_nullable(True) for column in schema]
        self.schema = with_sql_types(pa.schema(columns, schema.metadata))

    def parts(self, row: int) -> Iterator[Part]:
        for endpoint in self._endpoints:
            self._cancel.check()
            if endpoint.is_link:
                renew = partial(endpoint.fresh_link, self._cancel)
                yield LinkPart(link=endpoint.link(), renew=renew)
            else:
                opener = partial(self._open, endpoint)
                yield StreamPart(open=opener, repeatable=endpoint.is_repeatable)

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._cancel.check()
        if batch.schema.equals(self.schema):
            return batch
        if (batch.schema.names, batch.schema.types) != (self.schema.names, self.schema.types):
            raise DamagedChunk("its columns are not those of the result")
        return pa.RecordBatch.from_arrays(batch.columns, schema=self.schema)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Read a small result here and now, without the queue."""
        for endpoint in self._endpoints:
            if endpoint.is_link:
                raise NotSupportedError("the server gave a link where a short reply was due")
            with closing(self._open(endpoint)) as stream:
                yield from stream

    @property
    def has_links(self) -> bool:
        """Whether any part of the result is at an HTTP link."""
        return any(endpoint.is_link for endpoint in self._endpoints)

    def keep(self) -> str:
        """Leave the result on the server, and return the name by which `find` gets it."""
        self._require_repeatable()
        self.is_kept = True
        packed = zlib.compress(self._described(self._endpoints))
        return _ID_PREFIX + base64.urlsafe_b64encode(packed).decode()

    @classmethod
    def find(cls, statement_id: str, channels: Channels) -> FlightResult:
        """Return the kept result for an id that `keep` gave."""
        if not str(statement_id).startswith(_ID_PREFIX):
            raise NotSupportedError(
                "a Flight result is attached by the id that it gets with keep=True, "
                "on a server whose tickets can be used again"
            )
        try:
            packed = base64.urlsafe_b64decode(statement_id.removeprefix(_ID_PREFIX))
            inflater = zlib.decompressobj()
            info = messages.FlightInfo.FromString(inflater.decompress(packed, _LARGEST_INFO))
            if not inflater.eof:
                raise ValueError
        except (ValueError, zlib.error, DecodeError):
            raise OperationalError("the statement id is damaged or cut short") from None
        result = cls(info, channels)
        result.is_kept = True
        return result

    def shares(self) -> list[FlightShare]:
        """Leave the result on the server, and return a share for each endpoint."""
        self._require_repeatable()
        self._require_no_login()
        self.is_kept = True
        endpoints = self._endpoints
        count = self.row_count if len(endpoints) == 1 else None
        return [FlightShare(self._described([one]), count, one.expires_at) for one in endpoints]

    def stop(self) -> None:
        """Close the open streams, and make any further read raise."""
        with self._lock:
            self._cancel.set()
            streams, self._head = list(self._streams.values()), None
        for stream in streams:
            stream.close()

    def release(self) -> None:
        """Stop, and tell the server so if it still holds anything. Not every server listens."""
        self.stop()
        with self._lock:
            spent = [e for e, s in self._streams.items() if s.finished and not e.is_repeatable]
            is_held = len(spent) < len(self._endpoints) and not self.is_kept
            self.is_kept = True  # tell it once
        if is_held:
            with suppress(Error):
                self._channels.act(messages.request("CancelFlightInfo", info=self._info))

    def _open(self, endpoint: ResultEndpoint) -> TicketStream:
        with self._lock:
            self._cancel.check()
            if self._head and endpoint is self._endpoints[0]:
                head, self._head = self._head, None
                return head
            self._streams[endpoint] = stream = TicketStream(endpoint)
            return stream

    def _described(self, endpoints: list[ResultEndpoint]) -> bytes:
        info = messages.FlightInfo(
            schema=self.schema.serialize().to_pybytes(),
            endpoint=[endpoint.message for endpoint in endpoints],
            total_records=self.row_count if len(endpoints) == len(self._endpoints) else None,
        )
        return bytes(info.SerializeToString())

    def _require_repeatable(self) -> None:
        if not all(endpoint.is_repeatable for endpoint in self._endpoints):
            raise NotSupportedError(
                "the server lets this result be read only once, so it cannot be kept or shared"
            )

    def _require_no_login(self) -> None:
        if not self._channels.has_login:
            return
        samples = {e.addresses[0]: e for e in self._endpoints if not e.is_link}
        with closing(Channels(self._channels.options.without_login())) as stranger:
            for endpoint in samples.values():
                try:
                    with closing(
                        TicketStream(ResultEndpoint(endpoint.message, stranger))
                    ) as stream:
                        stream.start()
                except Error as error:
                    if error.sqlstate != NOT_AUTHORIZED:
                        raise
                    raise NotSupportedError(
                        "the server wants a login with each ticket, and a partition holds none; "
                        "use keep=True and attach instead"
                    ) from None


@dataclass(frozen=True)
class FlightShare:
    """A `Share` of one endpoint, held as a serialized FlightInfo."""

    info: bytes = field(repr=False)
    row_count: int | None
    expires_at: float | None

    def open(self, options: Options, http: HttpClient) -> PartSource:
        info = messages.FlightInfo.FromString(self.info)
        result = FlightResult(info, Channels(options))
        result.set_schema(read_schema(info.schema))
        return result


def read_schema(data: bytes) -> pa.Schema:
    """Decode a schema in Arrow's IPC format."""
    return pa.ipc.read_schema(pa.py_buffer(data))
