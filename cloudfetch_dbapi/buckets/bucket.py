"""One bucket: listing, reading and writing its objects."""

from __future__ import annotations

import io
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from fnmatch import fnmatchcase
from functools import cached_property
from glob import has_magic
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, BinaryIO, TypeVar

from .._util.cancel import SIGNAL_TICK
from .._util.workers import Workers
from ..errors import IO_FAILED, Error, InterfaceError, OperationalError
from .failures import cause_of
from .options import cloud_of, obstore_arguments, summary
from .streams import ObjectReader, ObjectWriter

_T = TypeVar("_T")
# Long enough to try again after a request has stalled for obstore's timeout of 30 seconds.
_RETRIES: Any = {"max_retries": 8, "retry_timeout": timedelta(seconds=45)}
_READ_BYTES = 4 * 2**20
_PART_BYTES = 10 * 2**20  # S3 takes 10,000 parts, so an object can have about 100 GB
_PARTS_AT_ONCE = 3
_ABORT_TIMEOUT = 5.0
_LARGEST_S3_COPY = 5 * 2**30
_COPY_TIMEOUT = 900  # S3 answers only when the copy is done, which can take minutes
_NOT_PERMITTED = ("AccessDenied", "AuthorizationPermissionMismatch")  # the stores' error codes


class Conflict(OperationalError):
    """A conditional write failed, because someone else has written or deleted the object."""


@dataclass(frozen=True)
class ObjectVersion:
    """An object as it was at one moment."""

    url: str
    size: int
    e_tag: str | None
    modified: datetime = field(compare=False)  # a listing gives more digits than a HEAD
    generation: str | None = field(default=None, compare=False)  # GCS's conditions need it

    @classmethod
    def of(cls, bucket_url: str, found: Mapping[str, Any]) -> ObjectVersion:
        """Make a version from obstore's description of an object."""
        e_tag = found["e_tag"]
        if e_tag and not e_tag.endswith('"'):  # as in Azure's listings
            e_tag = f'"{e_tag}"'
        url = bucket_url + found["path"]
        return cls(url, found["size"], e_tag, found["last_modified"], found["version"])

    @property
    def key(self) -> str:
        """The object's path within its bucket."""
        return self.url.split("/", 3)[3]

    def range_options(self, start: int, end: int) -> Any:
        """Return obstore's options to get a range of this version, and of no later one."""
        return {"range": (start, end)} | ({"if_match": self.e_tag} if self.e_tag else {})

    def check_range(self, data: Any, start: int, end: int) -> None:
        """Refuse a short range, which a reader would take for the end of the file."""
        if len(data) != end - start:
            raise OperationalError(
                f"cannot read {self.url}: the store sent {len(data)} of {end - start} bytes",
                sqlstate=IO_FAILED,
            )


class Bucket:
    """A bucket, which threads may share. Its errors are PEP 249's, and hold no secret.

    `url` names the bucket alone, and ends in a slash. `largest_copy` is the most bytes that `copy`
    takes.
    """

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        try:
            import obstore
        except ImportError as error:
            raise InterfaceError(f"a bucket needs the `cloud` extra (obstore): {error}") from None
        self.url, self._options, self._obstore = url, options, obstore
        self._store = self._open_store(options)
        self.largest_copy = _LARGEST_S3_COPY if cloud_of(url) == "s3" else math.inf

    def url_of(self, key: str) -> str:
        """Return a key's URL, which has no options and so is safe to show."""
        return self.url + key

    def find(self, key: str) -> ObjectVersion | None:
        """Return an object's current version, or None if there is no such object."""
        with self._translated("read", key), suppress(FileNotFoundError):
            return ObjectVersion.of(self.url, _call(self._store.head, key))
        return None

    def list(self, folder: str, recursive: bool = True) -> Sequence[ObjectVersion]:
        """Return the objects in a folder, in the order of their keys."""
        with self._translated("list", folder):
            if recursive:
                found = _call(lambda: self._store.list(folder or None, chunk_size=1000).collect())
            else:
                found = _call(self._store.list_with_delimiter, folder or None)["objects"]
        # Consoles and Hadoop mark a folder with an empty object, whose last slash obstore drops.
        folders = {folder, *(str(p) for x in found for p in PurePosixPath(x["path"]).parents)}
        files = [item for item in found if item["size"] or item["path"] not in folders]
        return sorted((ObjectVersion.of(self.url, item) for item in files), key=lambda x: x.url)

    def check(self, key: str) -> None:
        """Raise now if the server, the bucket or the login is wrong, and not at a later write."""
        try:
            self.list(key, recursive=False)
        except OperationalError as error:
            if not str(error).endswith(_NOT_PERMITTED):  # a login may write and yet not list
                raise

    def glob(self, pattern: str) -> Sequence[ObjectVersion]:
        """Return the objects that match a pattern, by the rules of `glob.glob` with `**`."""
        if not has_magic(pattern):
            return [found] if pattern and (found := self.find(pattern)) else []
        parts = pattern.split("/")
        folder = [*takewhile(lambda part: not has_magic(part), parts)]
        is_deep = len(parts) > len(folder) + 1 or parts[-1] == "**"
        listed = self.list("/".join(folder), recursive=is_deep)
        named = [item for item in listed if item.key == pattern]  # as report[1].csv may be
        return named or [item for item in listed if _matches(item.key.split("/"), parts)]

    def open(self, version: ObjectVersion) -> BinaryIO:
        """Open an object as a seekable file. Reading fails if the object is replaced."""
        raw = ObjectReader(version.url, version.size, lambda *span: self._read(version, *span))
        return io.BufferedReader(raw, _READ_BYTES)

    def get(self, key: str) -> tuple[bytes, ObjectVersion] | None:
        """Return the whole of a small object, and its version, or None if there is none."""
        with self._translated("read", key), suppress(FileNotFoundError):
            reply = _call(self._store.get, key)
            version = ObjectVersion.of(self.url, reply.meta)
            return bytes(_call(reply.bytes)), version
        return None

    def put(self, key: str, data: bytes) -> ObjectVersion:
        """Write a small object. The returned version's time is by this machine's clock."""
        with self._translated("write", key):
            return self._put(key, data, "overwrite")

    def put_if(self, key: str, data: bytes, expected: ObjectVersion | None) -> ObjectVersion:
        """Like `put`, but raise `Conflict` unless the object is at `expected`, or absent for None.

        `data` must differ from what any other writer would write.
        """
        known = {"e_tag": expected.e_tag, "version": expected.generation} if expected else {}
        mode = {name: value for name, value in known.items() if value} if known else "create"
        errors = self._obstore.exceptions
        refusals = (errors.AlreadyExistsError, errors.PreconditionError, FileNotFoundError)
        with self._translated("write", key):
            try:
                return self._put(key, data, mode)
            except refusals as error:
                if isinstance(error, FileNotFoundError) and not expected:  # no such bucket
                    raise
        # If the store's reply was lost, obstore's retry has been refused for our own write.
        if (stored := self.get(key)) and stored[0] == data:
            return stored[1]
        raise Conflict(f"another writer has changed {self.url_of(key)}", sqlstate=IO_FAILED)

    @contextmanager
    def create(self, key: str) -> Iterator[ObjectWriter]:
        """Stream an object to the bucket. It appears as the block ends, unless the block raises."""
        with self._translated("write", key):
            upload = self._obstore.open_writer(
                self._store, key, buffer_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE
            )

        def send(data: bytes) -> None:
            with self._translated("write", key):
                _call(upload.write, data)

        try:
            yield (writer := ObjectWriter(send, _PART_BYTES))
            writer.send_held()
        except BaseException:
            # Given an exception, obstore aborts the upload, which deletes the parts sent so far.
            with suppress(Exception):
                _in_thread(upload.__exit__, Error, Error(), None, timeout=_ABORT_TIMEOUT)
            raise
        with self._translated("write", key):
            _call(upload.close)

    def copy(self, source: ObjectVersion, key: str) -> None:
        """Copy an object on the server, over any that has this key."""
        with self._translated("write", key):
            _call(self._store_for_copies.copy, source.key, key)
        deadline = time.monotonic() + _COPY_TIMEOUT
        # Azure may answer while it is still copying, and the new object is empty until it is done.
        while not (found := self.find(key)) or found.size != source.size:
            if not found or found.size or time.monotonic() > deadline:
                message = f"the copy of {source.url} to {self.url_of(key)} did not complete"
                raise OperationalError(message, sqlstate=IO_FAILED)
            time.sleep(0.5)

    def delete(self, key: str) -> None:
        """Delete an object, if it exists."""
        with self._translated("delete", key), suppress(FileNotFoundError):
            _call(self._store.delete, key)

    @cached_property
    def _store_for_copies(self) -> Any:
        return self._open_store({"timeout": str(_COPY_TIMEOUT), **self._options})

    def _open_store(self, options: Mapping[str, str]) -> Any:
        try:
            arguments = obstore_arguments(cloud_of(self.url), options) | {"retry_config": _RETRIES}
            return self._obstore.store.from_url(self.url, **arguments)
        except (self._obstore.exceptions.BaseError, ValueError) as error:
            message = f"cannot open the bucket {self.url}: {summary(error, options)}"
            raise InterfaceError(message) from None

    def _put(self, key: str, data: bytes, mode: object) -> ObjectVersion:
        reply = _call(lambda: self._store.put(key, data, mode=mode, use_multipart=False))
        known = {"path": key, "size": len(data), "last_modified": datetime.now(timezone.utc)}
        return ObjectVersion.of(self.url, reply | known)

    def _read(self, version: ObjectVersion, start: int, end: int) -> memoryview:
        options = version.range_options(start, end)
        with self._translated("read", version.key):
            try:
                data = _call(lambda: self._store.get(version.key, options=options).bytes())
            except (self._obstore.exceptions.PreconditionError, FileNotFoundError):
                message = f"{version.url} was replaced or deleted while it was being read"
                raise OperationalError(message, sqlstate=IO_FAILED) from None
        version.check_range(data, start, end)
        return memoryview(data)

    @contextmanager
    def _translated(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except (self._obstore.exceptions.BaseError, OSError, ValueError) as error:
            message = f"cannot {action} {self.url_of(key)}: {cause_of(error, self._options)}"
            raise OperationalError(message, sqlstate=IO_FAILED) from None


def _call(request: Callable[..., _T], *args: object) -> _T:
    """Make a blocking call of obstore, in such a way that Ctrl-C need not wait for its end."""
    is_main = threading.current_thread() is threading.main_thread()
    return _in_thread(request, *args) if is_main else request(*args)


def _in_thread(request: Callable[..., _T], *args: object, timeout: float = math.inf) -> _T:
    worker, deadline = Workers("bucket", 1), time.monotonic() + timeout
    try:
        future = worker.submit(request, *args)
        # Once polars has been imported, a signal no longer ends a wait that has no timeout.
        while not future.done() and time.monotonic() < deadline:
            wait([future], SIGNAL_TICK)
        return future.result(0)
    finally:
        worker.close()


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Return whether the parts of a key match those of a pattern. Wildcards skip hidden names."""
    if not names or not patterns:
        return not names and not patterns
    is_visible = not names[0].startswith(".") or patterns[0].startswith(".")
    if patterns[0] == "**":
        rest = patterns[1:] or ["*"]
        return _matches(names, rest) or (is_visible and _matches(names[1:], patterns))
    return is_visible and fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
