"""An extract's folder in a bucket.

A lease keeps other runs out. But a run can stall at any moment, lose the lease, and then send a
write that it had prepared. So the store itself must refuse each late write:

- A state file or a small file is written on condition that it is still the version that this run
  saw.
- An upload in parts cannot be conditional. So a large file is uploaded as a draft, and the store
  copies that into place. A run that takes over first deletes all drafts, and the late copy fails.
"""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

from ..._util.cancel import CancelToken
from ...buckets import Bucket, Conflict, ObjectVersion
from ...errors import Error, OperationalError
from ..formats import Sink
from .folder import STATE_FOLDER
from .lease import Lease

SMALL_FILE_BYTES = 8 * 2**20
_DRAFTS = f"{STATE_FOLDER}/drafts"


class BucketFolder:
    """A `Folder` under a prefix of a bucket. Threads may share it if they use different names."""

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket, self._prefix = bucket, prefix
        self._states: dict[str, ObjectVersion | None] = {}  # as last read or written
        self._listings: dict[str, set[str]] = {}  # the keys of each table, before the run wrote any

    @contextmanager
    def locked(self, cancel: CancelToken) -> Iterator[None]:
        location = self._bucket.url_of(self._prefix)
        self._lease = Lease(self._bucket, self._key(f"{STATE_FOLDER}/lease"), location, cancel)
        with self._lease:
            for draft in self._bucket.list(self._key(_DRAFTS)):
                self._lease.check()
                self._bucket.delete(draft.key)
            yield

    def location(self, name: str) -> str:
        return self._bucket.url_of(self._key(name))

    def exists(self, name: str) -> bool:
        table, is_partition, _ = name.partition("/")
        if not is_partition:
            return self._bucket.find(self._key(name)) is not None
        # One listing serves all partitions. `create` notices a file that has appeared since.
        if table not in self._listings:
            self._listings[table] = {found.key for found in self._bucket.list(self._key(table))}
        return self._key(name) in self._listings[table]

    def open(self, name: str, size: int) -> BinaryIO | None:
        found = self._bucket.find(self._key(name))
        return self._bucket.open(found) if found and found.size == size else None

    @contextmanager
    def create(self, name: str, on_ready: Callable[[], None]) -> Iterator[Sink]:
        key = self._key(name)
        expected = self._bucket.find(key) if self.exists(name) else None
        draft = self._key(f"{_DRAFTS}/{secrets.token_hex(16)}.tmp")
        with ExitStack() as upload:
            sink = _SpillingSink(lambda: upload.enter_context(self._bucket.create(draft)))
            yield sink
            try:
                upload.close()
            except OperationalError:
                # If the reply to the last request was lost, the store refuses the retry.
                if not self._bucket.find(draft):
                    raise
        if not sink.spilled:
            on_ready()
            self._put(key, bytes(sink.held), expected)
            return
        try:
            # The lease is ours after the draft exists, so the next holder will find the draft.
            self._lease.renew()
            on_ready()
            self._copy(draft, key, expected)
        except OperationalError:
            self._lease.renew()  # its loss would be the cause
            raise
        finally:
            with suppress(Error):  # the next run deletes what is left
                self._bucket.delete(draft)

    def remove(self, name: str) -> None:
        self._lease.check()
        self._bucket.delete(self._key(name))

    def read_state(self, name: str) -> bytes | None:
        data, self._states[name] = self._bucket.get(self._key(name)) or (None, None)
        return data

    def write_state(self, name: str, data: bytes) -> None:
        self._states[name] = self._put(self._key(name), data, self._states[name])

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}" if self._prefix else name

    def _put(self, key: str, data: bytes, expected: ObjectVersion | None) -> ObjectVersion:
        self._lease.check()
        try:
            return self._bucket.put_if(key, data, expected)
        except Conflict:
            self._lease.renew()  # its loss would be the cause
            raise self._conflict(key) from None

    def _copy(self, draft: str, key: str, expected: ObjectVersion | None) -> None:
        if not (source := self._bucket.find(draft)):
            raise OperationalError(f"the draft of {self._bucket.url_of(key)} has been deleted")
        if not expected and self._bucket.find(key):
            raise self._conflict(key)
        if source.size <= self._bucket.largest_copy:
            self._bucket.copy(source, key)
        else:
            with self._bucket.open(source) as file, self._bucket.create(key) as sink:
                shutil.copyfileobj(file, sink, 2**20)
                self._lease.renew()  # the store cannot refuse this upload, so ask at the end

    def _conflict(self, key: str) -> Conflict:
        return Conflict(f"somebody else wrote {self._bucket.url_of(key)} while the extract ran")


class _SpillingSink:
    """A sink that holds a small file in memory, and passes a large one to `open_upload()`."""

    closed = False

    def __init__(self, open_upload: Callable[[], Sink]) -> None:
        self._open_upload = open_upload
        self._upload: Sink | None = None
        self.held = bytearray()

    @property
    def spilled(self) -> bool:
        """Whether the bytes went to an upload."""
        return self._upload is not None

    def write(self, data: Any) -> None:
        """Add bytes to the file."""
        if self._upload is None:
            if len(self.held) + len(data) <= SMALL_FILE_BYTES:
                self.held.extend(memoryview(data))
                return
            self._upload = self._open_upload()
            self._upload.write(self.held)
            self.held = bytearray()
        self._upload.write(data)
