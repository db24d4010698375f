"""A tenant's part of the store: its chunks, manifests and quota, and their clean-up."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ...chunks import codec
from ...chunks.manifest import STAGED_PREFIX, Manifest, StoredChunk, staged_name
from ...errors import OUT_OF_RESOURCES, Error, OperationalError
from ..engines.protocol import ChunkTarget
from ..settings import Settings
from ..stores.folder import FolderStore
from ..stores.protocol import Store, StoredObject
from .results import StatementResult

logger = logging.getLogger("cloudfetch.endpoint")

_MANIFEST = "manifest.json"
_ROOM_FACTOR = 4  # chunks may stay uncompressed while this many times their size is free
# Only files that an endpoint writes are ever deleted, whatever else the operator keeps beside them.
_OUR_KEY = re.compile(r"[^/]+/([0-9a-f]{32})/([^/]+\.chunk|manifest\.json)(\.\w+\.partial)?")


@dataclass
class _Upload:
    """The chunks of one load that a client has been given upload links for."""

    sizes: dict[int, int] = field(default_factory=dict)  # as the client announced them
    used_at: float = 0
    session_id: str | None = None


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
        self._other_bytes = 0  # left by an earlier endpoint, or written by a second one
        self._uploads: dict[str, _Upload] = {}
        self._keeping = threading.Lock()

    @property
    def codecs(self) -> Sequence[str]:
        """The codecs that a client should choose from, unless its user has named one.

        Uncompressed chunks would use up a quota, and to a bucket they would cross a second link,
        which the client cannot measure.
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

    def check_room(self, size: int) -> None:
        """Raise if `size` more bytes would exceed the tenant's quota."""
        if self._quota is None:
            return
        if self._other_bytes + self._live_bytes() + self._staged_bytes() + size > self._quota:
            raise OperationalError(
                f"this would take the tenant over its limit of {self._quota:,} stored bytes",
                sqlstate=OUT_OF_RESOURCES,
            )

    def is_crowded(self) -> bool:
        """Return whether the tenant's results and uploads take a large part of the disk's room."""
        if not isinstance(self.store, FolderStore):
            return False
        under_way = self._settings.writers * self._settings.chunk_size
        used = self._live_bytes() + self._staged_bytes() + under_way
        return _ROOM_FACTOR * used > self.store.free_bytes()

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
            self.store.put(f"{result.folder}/{_MANIFEST}", manifest.to_json())
            with result.lock:
                result.manifest, result.kept = manifest, True
            return manifest

    def set_quota(self, quota: int | None, is_own: bool = True) -> None:
        """Change the limit on stored bytes. It is not the tenant's own if it is a default share."""
        self._quota, self._has_own_quota = quota, is_own and quota is not None

    def uploads_of(self, session_id: str) -> list[str]:
        """Return the ids of the loads that a session is uploading. This never blocks."""
        return [id_ for id_, item in list(self._uploads.items()) if item.session_id == session_id]

    def stage(self, load_id: str, index: int, size: int, session_id: str | None = None) -> str:
        """Reserve room for one chunk of a load, and return its key in the store."""
        upload = self._uploads.setdefault(load_id, _Upload())
        upload.used_at, upload.session_id = time.time(), session_id
        self.check_room(size - upload.sizes.get(index, 0))
        upload.sizes[index] = size
        return f"{self.folder(load_id)}/{staged_name(index)}"

    def unstage(self, load_id: str) -> None:
        """Delete a load's uploaded chunks."""
        self._uploads.pop(load_id, None)
        self.delete(self.folder(load_id), STAGED_PREFIX)

    def restore(self, statement_id: str) -> StatementResult | None:
        """Read a kept result from its manifest, or return None if there is none."""
        folder = self.folder(statement_id)
        if (data := self.store.get(f"{folder}/{_MANIFEST}")) is None:
            return None
        return StatementResult.restored(statement_id, folder, Manifest.from_json(data))

    def delete(self, folder: str, prefix: str = "") -> None:
        """Delete a result's files. If the store fails, a later sweep deletes them."""
        try:
            items = self.store.list(folder)
            self._delete([item for item in items if item.key.startswith(f"{folder}/{prefix}")])
        except Error as error:
            logger.warning("%s", error)

    def delete_replaced(self, result: StatementResult) -> None:
        """Delete the originals of a kept result's recoded chunks, once their reader is done."""
        try:
            self.store.delete([f"{result.folder}/{old.name}" for old in result.replaced.values()])
        except Error as error:  # they go when the result expires
            logger.warning("%s", error)

    def sweep(self, live: Container[str]) -> None:
        """Delete expired and orphaned results, apart from those whose ids are in `live`."""
        for load_id, upload in list(self._uploads.items()):
            if time.time() > upload.used_at + self._settings.result_life:
                self.unstage(load_id)
        results = defaultdict(list)
        for item in self.store.list(self._tenant):
            match = _OUR_KEY.fullmatch(item.key)
            if match and match[1] not in live and match[1] not in self._uploads:
                results[match[1]].append(item)
        remaining = 0
        for statement_id, items in results.items():
            if self._is_over(statement_id, items):
                self._delete(items)
            else:
                remaining += sum(item.size for item in items)
        self._other_bytes = remaining

    def _staged_bytes(self) -> int:
        return sum(sum(list(item.sizes.values())) for item in list(self._uploads.values()))

    def _is_over(self, statement_id: str, items: Sequence[StoredObject]) -> bool:
        if any(item.key.endswith(_MANIFEST) for item in items):
            try:
                result = self.restore(statement_id)
            except Error:
                return False  # a later release may be able to read it
            return result is None or result.has_expired
        return time.time() > max(item.modified_at for item in items) + self._settings.result_life

    def _delete(self, items: Sequence[StoredObject]) -> None:
        if keys := [item.key for item in items if _OUR_KEY.fullmatch(item.key)]:
            self.store.delete(keys)
