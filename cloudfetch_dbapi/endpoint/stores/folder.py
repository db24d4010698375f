"""A store in a folder. The endpoint serves it, to holders of a link that it signed."""

from __future__ import annotations

import hmac
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...chunks.codec import Segment, joined
from ...contract.parts import Link
from ...errors import IO_FAILED, OperationalError
from .protocol import StoredObject

_SEGMENTS_A_CALL = 1024  # the most that `writev` takes


class FolderStore:
    """A store in a local folder, whose links the endpoint signs and serves itself."""

    longest_link_life = float("inf")

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._secret = secrets.token_bytes(32)
        self.url = self._root.as_uri()
        self.options: Mapping[str, str] = {}
        with _translated("create"):
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def path(self, key: str) -> Path:
        return self._root / key

    def free_bytes(self) -> int:
        """Return the room that is left on the folder's disk."""
        with _translated("measure"):
            return shutil.disk_usage(self._root).free

    def put(self, key: str, *segments: Segment) -> None:
        path = self.path(key)
        # A name of its own, as an upload's retry may overlap the first try.
        partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
        with _translated("write to"):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                _write(partial, segments)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def get(self, key: str) -> bytes | None:
        with _translated("read from"), suppress(FileNotFoundError):
            return self.path(key).read_bytes()
        return None

    def list(self, folder: str) -> Sequence[StoredObject]:
        found = []
        for parent, _, names in os.walk(self.path(folder)):
            for path in (Path(parent, name) for name in names):
                with _translated("list"), suppress(FileNotFoundError):
                    stat, key = path.stat(), path.relative_to(self._root).as_posix()
                    found.append(StoredObject(key, stat.st_size, stat.st_mtime))
        return found

    def delete(self, keys: Sequence[str]) -> None:
        paths = [self.path(key) for key in keys]
        with _translated("delete from"):
            for path in paths:
                path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths}:
            with suppress(OSError):  # it holds more
                folder.rmdir()

    def sign(self, keys: Sequence[str], life: float) -> Sequence[str]:
        return [self._link("GET", key, life) for key in keys]

    def sign_upload(self, keys: Sequence[str], life: float) -> Sequence[Link]:
        return [Link(self._link("PUT", key, life)) for key in keys]

    def admits(self, method: str, key: str, expires: str, signature: str) -> bool:
        """Return whether a link was signed by this store, and has not changed or expired."""
        expected = self._signature(method, key, expires)
        genuine = hmac.compare_digest(signature.encode(), expected.encode())
        return genuine and time.time() < float(expires)

    def _link(self, method: str, key: str, life: float) -> str:
        expires = f"{time.time() + life:.3f}"
        return f"/store/{key}?expires={expires}&signature={self._signature(method, key, expires)}"

    def _signature(self, method: str, key: str, expires: str) -> str:
        return hmac.digest(self._secret, f"{method}\n{key}\n{expires}".encode(), "sha256").hex()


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
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot {action} the store's folder: {error.strerror}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
