"""The files that clients upload to a folder store."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from ...errors import OperationalError
from .folder import partial_path, translated

_uploads: WeakValueDictionary[Path, FileUpload] = WeakValueDictionary()
_uploads_lock = threading.Lock()


def begin_upload(path: Path, size: int) -> FileUpload:
    """Start to receive a file of exactly `size` bytes, for a link that the store has admitted.

    An unfinished upload to the same path is dropped, so one link takes its room only once.
    """
    upload = FileUpload(path, size)
    with _uploads_lock:
        earlier, _uploads[path] = _uploads.get(path), upload
    if earlier:
        earlier.close()
    return upload


class UploadRefused(OperationalError):
    """An upload has another size than its link, or its load has ended, or a retry replaced it."""


class FileUpload:
    """An object that arrives in pieces, and appears at `commit`. Always call `close`.

    Every method may block, and may be called from any thread.
    """

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._partial, self._missing = path, partial_path(path), size
        self._lock = threading.Lock()
        with translated("write to"):
            try:
                self._file = self._partial.open("xb")
            except FileNotFoundError:  # the folder goes with the load, and so do its links
                raise UploadRefused("the load has ended") from None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        with self._writing():
            self._missing -= len(data)
            if self._missing < 0:
                raise UploadRefused("the upload is longer than its link allows")
            self._file.write(data)

    def commit(self) -> None:
        with self._writing():
            if self._missing:
                raise UploadRefused("the upload does not have the size that its link names")
            self._file.close()
            self._partial.replace(self._path)

    def close(self) -> None:
        """Drop whatever was not committed."""
        with self._lock:
            with suppress(OSError):  # it flushes, and the disk may be full
                self._file.close()
            with suppress(OSError):
                self._partial.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, translated("write to"):
            if self._file.closed:
                raise UploadRefused("a later upload of the same chunk has replaced this one")
            yield
