"""A store in a folder. The endpoint serves it, to holders of a link that it signed.

Spark's tasks carry this code to executors, so it can use no global that cannot be pickled.
"""

from __future__ import annotations

import hmac
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...chunks.codec import Segment, joined
from ...contract.parts import Link
from ...errors import IO_FAILED, OperationalError
from .protocol import StoredObject, check_size

_SEGMENTS_A_CALL = 1024  # the most that `writev` takes


class FolderStore:
    """A store in a local folder, whose links the endpoint signs and serves itself."""

    longest_link_life = float("inf")

    def __init__(self, root: Path, *, is_private: bool = False) -> None:
        self.is_private, self.opener = is_private, secrets.token_hex(8)
        self._root = root.resolve()
        self._secret = secrets.token_bytes(32)
        self.url = self._root.as_uri()
        self.options: Mapping[str, str] = {}
        with translated("create"):
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def path(self, key: str) -> Path:
        return self._root / key

    def free_bytes(self) -> int:
        """Return the room that is left on the folder's disk."""
        with translated("measure"):
            return shutil.disk_usage(self._root).free

    def put(self, key: str, *segments: Segment) -> None:
        path = self.path(key)
        partial = partial_path(path)
        with translated("write to"):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                _write(partial, segments)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def get(self, key: str, most: int | None = None) -> bytes | None:
        path = self.path(key)
        with translated("read from"), suppress(FileNotFoundError), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_size(key, size, most)
            return file.read(size)
        return None

    def list(self, folder: str) -> Sequence[StoredObject]:
        found = []
        for parent, _, names in os.walk(self.path(folder), onerror=_raise_unless_missing):
            for path in (Path(parent, name) for name in names):
                with translated("list"), suppress(FileNotFoundError):
                    stat, key = path.stat(), path.relative_to(self._root).as_posix()
                    found.append(StoredObject(key, stat.st_size, stat.st_mtime))
        return found

    def delete(self, keys: Sequence[str]) -> None:
        paths = [self.path(key) for key in keys]
        with translated("delete from"):
            for path in paths:
                path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths} - {self._root}:
            with suppress(OSError):  # it holds more
                folder.rmdir()

    def check(self) -> None:
        with translated("write to"), tempfile.TemporaryFile(dir=self._root, buffering=0) as file:
            file.write(b"ready")

    def sign(self, keys: Sequence[str], life: float) -> Sequence[str]:
        return [self._link("GET", key, life) for key in keys]

    def sign_upload(self, keys: Sequence[str], life: float, size: int = 0) -> Sequence[Link]:
        with translated("write to"):
            for key in keys:
                self.path(key).parent.mkdir(parents=True, exist_ok=True)
        return [Link(self._link("PUT", key, life, str(size or ""))) for key in keys]

    def admits(self, method: str, key: str, expires: str, signature: str, size: str = "") -> bool:
        """Return whether a link was signed by this store, and has not changed or expired.

        The last three are the link's query parameters. Only an upload link has a `size`.
        """
        expected = self._signature(method, key, expires, size)
        genuine = hmac.compare_digest(signature.encode(errors="replace"), expected.encode())
        return genuine and time.time() < float(expires)

    def _link(self, method: str, key: str, life: float, size: str = "") -> str:
        expires = f"{time.time() + life:.3f}"
        query = f"expires={expires}&signature={self._signature(method, key, expires, size)}"
        return f"/store/{key}?{query}" + (size and f"&size={size}")

    def _signature(self, method: str, key: str, expires: str, size: str) -> str:
        text = json.dumps([method, key, expires, size])
        return hmac.digest(self._secret, text.encode(), "sha256").hex()


def _raise_unless_missing(error: OSError) -> None:
    with translated("list"), suppress(FileNotFoundError, NotADirectoryError):
        raise error


def partial_path(path: Path) -> Path:
    """Return a name to write a file under. It is unique, as a retry may overlap the first try."""
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")


def _write(path: Path, segments: Sequence[Segment]) -> None:
    """Write many segments a call, which takes the kernel much less time than a call for each."""
    with path.open("wb") as file:
        for start in range(0, len(segments), _SEGMENTS_A_CALL):
            group = segments[start : start + _SEGMENTS_A_CALL]
            written = 0 if sys.platform == "win32" else os.writev(file.fileno(), group)
            if written < sum(map(len, group)):  # if the disk is full, this raises
                file.write(memoryview(joined(group))[written:])
                file.flush()


@contextmanager
def translated(action: str) -> Iterator[None]:
    """Turn a file's error into ours, which names no path."""
    try:
        yield
    except OSError as error:
        message = f"cannot {action} the store's folder: {error.strerror}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
