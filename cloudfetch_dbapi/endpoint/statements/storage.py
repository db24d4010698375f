"""A tenant's part of the store: its chunks, manifests, uploads and quota."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from ...chunks import codec
from ...chunks.manifest import STAGED_PREFIX, Manifest, StoredChunk, staged_name
from ...errors import LIMIT_EXCEEDED, OUT_OF_RESOURCES, Error, OperationalError
from ..engines.protocol import ChunkTarget
from ..request_errors import Busy, RequestError
from ..settings import Settings
from ..stores.folder import FolderStore
from ..stores.protocol import Store, StoredObject
from .results import StatementResult
from .submission import MAX_LOAD_CHUNKS
from .sweeping import MANIFEST, Sweeper

logger = logging.getLogger("cloudfetch.endpoint")

_ROOM_FACTOR = 4  # chunks may stay uncompressed while this many times their size is free
_MAX_UPLOADS = 10_000  # loads that a tenant may be uploading at once


@dataclass
class _Upload:
    """The chunks of one load that a client has been given upload links for."""

    sizes: dict[int, int] = field(default_factory=dict)  # the largest that each link was signed for
    announced: int = 0  # their sum
    found: int = 0  # the bytes last seen in the store, as a bucket takes any size
    used_at: float = 0
    session_id: str | None = None

    @property
    def size(self) -> int:
        return max(self.announced, self.found)


class TenantStorage:
    """One tenant's files in the store, with a folder for each result or load.

    `live_bytes` returns the size of the results that this endpoint has in memory or is tracking.
    """

    def __init__(
        self,
        store: Store,
        tenant: str,
        settings: Settings,
        quota: int | None,
        live_bytes: Callable[[], int],
    ) -> None:
        self.store = store
        self._tenant, self._settings = tenant, settings
        self._live_bytes = live_bytes
        self.set_quota(quota)
        self._set_others({})  # left by an earlier endpoint, or written by a second one
        self._sweeper = Sweeper(store, tenant, settings.result_life)
        self._uploads: dict[str, _Upload] = {}
        self._ended_uploads: dict[str, float] = {}  # when their last links expire
        self._keeping, self._staging = threading.Lock(), threading.Lock()

    @property
    def codecs(self) -> Sequence[str]:
        """The codecs that a client should choose from, unless its user has named one.

        Uncompressed chunks would use up a quota, and to a bucket they would cross a second link,
        which the client cannot measure. Under a default share, `is_crowded` compresses in time.
        """
        has_room = not self._has_own_quota and isinstance(self.store, FolderStore)
        return codec.CODECS if has_room else (codec.LZ4, codec.ZSTD)

    def folder(self, statement_id: str) -> str:
        return f"{self._tenant}/{statement_id}"

    def target(self, result: StatementResult, threshold: int) -> ChunkTarget:
        return ChunkTarget(
            self.store.url,
            self.store.options,
            result.folder,
            self._settings.chunk_size,
            threshold,
            result.encoder.codecs,
            result.encoder.link_speed,
        )

    def used_bytes(self) -> int:
        """Return the bytes that count against the quota. This never blocks."""
        return self._other_bytes + self._live_bytes() + self._staged_bytes()

    def check_room(self, size: int) -> None:
        """Raise if `size` more bytes would exceed the tenant's quota. A refusal may block."""
        if (quota := self.quota) is None or (excess := self.used_bytes() + size - quota) <= 0:
            return
        if excess <= self._other_bytes:
            self._recount_others()
        if self.used_bytes() + size > quota:
            raise OperationalError(
                f"this would take the tenant over its limit of {quota:,} stored bytes",
                sqlstate=OUT_OF_RESOURCES,
            )

    def is_crowded(self) -> bool:
        """Return whether the tenant's results and uploads take a large part of the room left."""
        if not isinstance(self.store, FolderStore):
            return False
        under_way = self._settings.writers * self._settings.chunk_size
        used = self._live_bytes() + self._staged_bytes() + under_way
        room, quota = self.store.free_bytes(), self.quota
        if quota is not None:
            room = min(room, quota - self.used_bytes())
        return _ROOM_FACTOR * used > room

    def claim(self, result: StatementResult) -> None:
        """Keep other endpoints from sweeping a result's chunks, for as long as it is live."""
        self._sweeper.claim(result.id)

    def write(
        self, result: StatementResult, name: str, batches: list[pa.RecordBatch]
    ) -> StoredChunk:
        """Store the batches as one chunk. The list is emptied, to free them as early as can be."""
        rows = sum(map(len, batches))
        if self.is_crowded():
            result.encoder.require_compression()
        encoded = result.encoder.encode(result.schema, batches)
        batches.clear()
        self.store.put(f"{result.folder}/{name}", *encoded.segments)
        checksum = codec.checksum(encoded)
        return StoredChunk(name, rows, encoded.size, encoded.decoded_size, checksum, encoded.codec)

    def keep(self, result: StatementResult) -> Manifest:
        """Make a whole result last until it expires, on any endpoint over this store."""
        with self._keeping:
            if result.manifest:
                return result.manifest
            if result.inline is not None:
                chunk = self.write(result, "000000.chunk", codec.decode(result.inline))
                with result.lock:
                    result.inline, result.stored_bytes = None, 0
                    result.add(chunk)
            manifest = result.new_manifest()
            self.store.put(f"{result.folder}/{MANIFEST}", manifest.to_json())
            with result.lock:
                result.manifest, result.kept = manifest, True
        self._sweeper.drop_claim(result.id)
        return manifest

    def set_quota(self, quota: int | None, is_own: bool = True) -> None:
        """Change the limit on stored bytes. It is not the tenant's own if it is a default share."""
        self.quota, self._has_own_quota = quota, is_own and quota is not None

    def uploads_of(self, session_id: str) -> list[str]:
        """Return the ids of the loads that a session is uploading. This never blocks."""
        return [id_ for id_, item in self._uploads.copy().items() if item.session_id == session_id]

    def stage(self, load_id: str, index: int, size: int, session_id: str | None = None) -> str:
        """Reserve room for one chunk of a load, and return its key in the store.

        A session's upload stays until `unstage`. Any other also ends after `result_life` unused.
        """
        _check_staged(index, size)
        with self._staging:
            upload = self._uploads.get(load_id) or _Upload()
            if not upload.sizes and len(self._uploads) >= _MAX_UPLOADS:
                message = f"the tenant is at its limit of {_MAX_UPLOADS:,} unfinished loads"
                raise Busy(message, sqlstate=OUT_OF_RESOURCES)
            if (more := size - upload.sizes.get(index, 0)) > 0:
                self.check_room(more)
                upload.sizes[index], upload.announced = size, upload.announced + more
            upload.used_at, upload.session_id = time.time(), session_id
            self._uploads[load_id] = upload
        self._sweeper.claim(load_id)
        return f"{self.folder(load_id)}/{staged_name(index)}"

    def check_upload(self, load_id: str) -> None:
        """Raise if the bytes that have really arrived for a load exceed the tenant's quota."""
        if self.quota is None:
            return
        found = _size(self._sweeper.list(load_id).get(load_id, []))
        upload = self._uploads.get(load_id)
        if (more := found - (upload.announced if upload else self._others.get(load_id, 0))) > 0:
            self.check_room(found - upload.size if upload else more)

    def unstage(self, load_id: str) -> None:
        """Delete a load's uploaded chunks."""
        if upload := self._uploads.pop(load_id, None):
            self._ended_uploads[load_id] = upload.used_at + self._settings.link_life
        self._sweeper.delete(load_id, STAGED_PREFIX)

    def restore(self, statement_id: str) -> StatementResult | None:
        """Read a kept result from its manifest, or return None if there is none."""
        folder = self.folder(statement_id)
        if (data := self.store.get(f"{folder}/{MANIFEST}")) is None:
            return None
        return StatementResult.restored(statement_id, folder, Manifest.from_json(data))

    def delete(self, folder: str) -> None:
        """Delete a result's files. If the store fails, they go soon after it works again."""
        self._sweeper.delete(folder.rpartition("/")[2])

    def delete_replaced(self, result: StatementResult) -> None:
        """Delete the originals of a kept result's recoded chunks, once their reader is done."""
        try:
            self.store.delete([f"{result.folder}/{old.name}" for old in result.replaced.values()])
        except Error as error:  # they go when the result expires
            logger.warning("%s", error)

    def sweep(self, live: Container[str]) -> None:
        """Delete expired and orphaned results, apart from those whose ids are in `live`.

        Other endpoints spare the live ones only if this is called four times a `result_life`. The
        first call also deletes what an earlier process left unkept under the same `Store.opener`.
        """
        for load_id, upload in self._uploads.copy().items():
            is_unused = time.time() > upload.used_at + self._settings.result_life
            if is_unused and not upload.session_id and load_id not in live:
                self.unstage(load_id)
        folders = self._sweeper.sweep(lambda id_: id_ in live or id_ in self._uploads)
        if folders is None:
            return
        others, ended = {}, self._ended_uploads.copy()
        for id_, items in folders.items():
            if own := self._uploads.get(id_):
                own.found = _size(items)
            elif id_ in ended and all(f"/{STAGED_PREFIX}" in item.key for item in items):
                self._sweeper.delete(id_, STAGED_PREFIX)  # a bucket takes chunks while links last
            elif id_ not in live:
                others[id_] = _size(items)
        self._set_others(others)
        for id_ in [id_ for id_, expires_at in ended.items() if expires_at < time.time()]:
            self._ended_uploads.pop(id_, None)

    def _set_others(self, others: dict[str, int]) -> None:
        self._others, self._other_bytes = others, sum(others.values())

    def _recount_others(self) -> None:
        """Stop counting what other endpoints have deleted since the last sweep."""
        with suppress(Error):
            folders = self._sweeper.list()
            self._set_others({id_: _size(folders[id_]) for id_ in self._others if id_ in folders})

    def _staged_bytes(self) -> int:
        return sum(upload.size for upload in self._uploads.copy().values())


def _size(items: Sequence[StoredObject]) -> int:
    return sum(item.size for item in items)


def _check_staged(index: int, size: int) -> None:
    if not 0 <= index < MAX_LOAD_CHUNKS:
        message = f"the chunk's index is over the limit of {MAX_LOAD_CHUNKS:,} chunks in a load"
        raise RequestError(message, sqlstate=LIMIT_EXCEEDED)
    if not 0 < size <= codec.MAX_DECODED_SIZE:
        message = f"a chunk must have from 1 byte to the limit of {codec.MAX_DECODED_SIZE:,} bytes"
        raise RequestError(message, sqlstate=LIMIT_EXCEEDED)
