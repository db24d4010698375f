"""The upload of a load: batches are cut into chunks, encoded, and sent in parallel."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from .._util.cancel import CancelToken
from .._util.log import load_logger
from .._util.workers import Workers
from ..arrow.cutting import cut
from ..chunks import codec
from ..chunks.choice import NO_LINK, ChunkEncoder, compressing
from ..chunks.manifest import StoredChunk, staged_name
from ..contract.backend import Staging
from ..contract.parts import FileLink, Link
from ..errors import IO_FAILED, OperationalError
from ..net.http import HttpClient
from ..net.links import LinkKeeper
from ..net.pace import Pace
from ..net.transfer import check_status, with_retries
from ..options import Options
from ..sql import flavour_of
from .spool import Spool

_LARGEST_CHUNK = 8_000_000  # a chunk is one request, so small ones keep every stream busy
_COPIES = 3  # of a chunk while it is encoded: its batches, their stream and that compressed
_UNMEASURED = 20_000_000  # bytes in flight, before compression, until the link's speed is known
_TICK = 0.1  # seconds between looks at the cancel token and the progress


def chunk_size(options: Options) -> int:
    """Return the size in bytes, before compression, of the chunks that a load uploads."""
    return max(1, min(options.chunk_size or _LARGEST_CHUNK, options.memory_limit // 32))


class Upload:
    """One upload of batches to the store, with threads that encode and threads that send.

    Chunks in flight take up to half of `memory_limit`. The rest is for reading the source.
    """

    def __init__(
        self,
        staging: Staging,
        schema: pa.Schema,
        options: Options,
        http: HttpClient,
        cancel: CancelToken,
        spool: Spool | None = None,
    ) -> None:
        self._spool = spool  # takes a copy of every chunk
        self._staging, self._schema, self._http, self._cancel = staging, schema, http, cancel
        self._chunk_size = chunk_size(options)
        self._budget = options.memory_limit // 2
        self._algorithm = flavour_of(options).upload_checksum
        self._encoder, self._is_embedded = ChunkEncoder(), options.host is None
        self._encoders = Workers("encode", min(os.cpu_count() or 1, 8))
        # Twice the streams, so that some threads fetch their links while the others send.
        self._senders = Workers("upload", 2 * options.max_streams)
        self._changed = threading.Condition()  # guards all that follows
        self._pace = Pace(options.max_streams)
        self._held: dict[int, int] = {}  # the bytes that each chunk in flight takes
        self._unsent: dict[int, int] = {}  # and its bytes before compression
        self._stored: dict[int, StoredChunk] = {}
        self._sending = self._rows = self._bytes = 0
        self._failure: BaseException | None = None

    def run(
        self, batches: Iterable[pa.RecordBatch], report: Callable[[int, int], None]
    ) -> list[StoredChunk]:
        """Upload the batches, and return their chunks in order.

        `report` is called often with the numbers of rows and bytes sent so far.
        """
        try:
            for index, (group, size) in enumerate(_groups(batches, self._chunk_size)):
                with self._changed:
                    self._wait_for_room(_COPIES * size, report)
                    self._held[index], self._unsent[index] = _COPIES * size, size
                self._encoders.submit(self._guarded, self._encode, index, group)
            with self._changed:
                self._wait_for_room(self._budget + 1, report)
        except BaseException:
            self._cancel.set()
            raise
        finally:
            # Nothing is sent after the clean-up. A chunk that the store already has in full may
            # still land after it, and is left to the endpoint's sweep.
            self._encoders.close(wait=self._http.policy.stall)
            self._senders.close(wait=self._http.policy.stall)
        return [self._stored[index] for index in range(len(self._stored))]

    def _wait_for_room(self, size: int, report: Callable[[int, int], None]) -> None:
        while True:
            if self._failure:
                raise self._failure
            self._cancel.check()
            report(self._rows, self._bytes)
            self._update_encoder()
            is_early = self._encoder.awaits_speed and sum(self._unsent.values()) >= _UNMEASURED
            if not self._held or (sum(self._held.values()) + size <= self._budget and not is_early):
                return
            self._changed.wait(_TICK)

    def _update_encoder(self) -> None:
        """Give the encoder the latest codecs and speed. A store that fills up rules a codec out."""
        codecs = getattr(self._staging, "codecs", [codec.LZ4])
        # A spool would fill the disk with plain copies.
        self._encoder.codecs = codecs if self._spool is None else compressing(codecs)
        self._encoder.link_speed = NO_LINK if self._is_embedded else self._http.uploads.speed

    def _guarded(self, step: Callable[..., None], *args: object) -> None:
        """Run a step on a worker thread, and pass its failure on to the thread in `run`."""
        try:
            self._cancel.check()
            step(*args)
        except BaseException as error:
            with self._changed:
                self._failure = self._failure or error
                self._changed.notify_all()

    def _encode(self, index: int, batches: list[pa.RecordBatch]) -> None:
        rows, encoded = sum(map(len, batches)), self._encoder.encode(self._schema, batches)
        batches.clear()
        # A codec's buffer still occupies the uncompressed size, and a copy does not.
        data = b"".join(encoded.segments)
        if self._spool is not None:
            self._spool.put(index, data)
        name, checksum = staged_name(index), codec.checksum(data, self._algorithm)
        chunk = StoredChunk(name, rows, len(data), encoded.decoded_size, checksum, encoded.codec)
        with self._changed:
            self._held[index] = len(data)
            self._changed.notify_all()
        self._senders.submit(self._guarded, self._send, index, chunk, memoryview(data))

    def _send(self, index: int, chunk: StoredChunk, data: memoryview) -> None:
        renew = partial(self._staging.upload_link, index, len(data))
        links = LinkKeeper(renew(), renew, f"chunk {index}", load_logger)
        with self._changed:
            while self._sending >= self._pace.streams:
                self._cancel.check()
                self._changed.wait(_TICK)
            self._sending += 1
        began = time.monotonic()
        with_retries(
            partial(self._put, data), links, self._http.policy, self._cancel, lambda: False
        )
        seconds = time.monotonic() - began
        message = "%s: uploaded %d rows, %d bytes, in %.3f s, with codec %s"
        load_logger.debug(message, links.name, chunk.row_count, len(data), seconds, chunk.codec)
        with self._changed:
            self._pace.record(len(data), seconds, self._sending)
            self._sending -= 1
            self._rows += chunk.row_count
            self._bytes += chunk.stored_size
            self._stored[index] = chunk
            del self._held[index], self._unsent[index]
            self._changed.notify_all()

    def _put(self, data: memoryview, link: Link) -> None:
        if isinstance(link, FileLink):
            _write_file(Path(link.url), data)
            return
        headers = {**link.headers, "Content-Length": str(len(data))}
        stall = self._http.policy.stall
        with self._http.request(
            "PUT", link.url, headers, data, peer="store", cancel=self._cancel, timeout=stall
        ) as response:
            check_status(response, link)
            response.read(4096)


def _write_file(path: Path, data: memoryview) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        message = f"cannot write to the store's folder: {error.strerror}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None


def _groups(
    batches: Iterable[pa.RecordBatch], most: int
) -> Iterator[tuple[list[pa.RecordBatch], int]]:
    group: list[pa.RecordBatch] = []
    total = 0
    for batch in batches:
        for piece, size in cut(batch, most):
            if group and total + size > most:
                yield group, total
                group, total = [], 0
            group.append(piece)
            total += size
    if group:
        yield group, total
