"""The folder that an extract writes to: its interface, and the implementation on a disk."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from ..._util.cancel import CancelToken
from ...errors import OperationalError
from ..atomic_file import DRAFTS, atomic_file
from ..formats import Sink

STATE_FOLDER = ".cloudfetch"


class Folder(Protocol):
    """A place for an extract's files. A file's name is its path in the folder, with slashes."""

    def locked(self, cancel: CancelToken) -> AbstractContextManager[None]:
        """Keep other extracts out, and remove the drafts that a killed one left.

        `cancel` is set if the lock is lost. The methods below need the lock.
        """

    def location(self, name: str) -> str:
        """Return a file's path or URL, for messages."""

    def exists(self, name: str) -> bool:
        """Tell whether the name is taken."""

    def open(self, name: str, size: int) -> BinaryIO | None:
        """Open a file to read it, or return None unless it is a plain file of this size."""

    def create(self, name: str, on_ready: Callable[[], None]) -> AbstractContextManager[Sink]:
        """Write a file atomically. `on_ready` is called just before the file appears."""

    def remove(self, name: str) -> None:
        """Remove a file."""

    def read_state(self, name: str) -> bytes | None:
        """Return the contents of a state file, or None if there is none."""

    def write_state(self, name: str, data: bytes) -> None:
        """Replace a state file atomically. It must have been read first."""


def busy_error(location: object) -> OperationalError:
    """Make the error of an extract that finds its folder locked."""
    return OperationalError(f"another extract is writing to {location}")


class LocalFolder:
    """A `Folder` on a disk. A file is written as a draft, and then renamed."""

    def __init__(self, path: Path) -> None:
        self._path, self._drafts = path, path / STATE_FOLDER

    @contextmanager
    def locked(self, cancel: CancelToken) -> Iterator[None]:
        self._drafts.mkdir(parents=True, exist_ok=True)
        with open(self._drafts / "lock", "ab") as lock:
            try:
                _lock(lock)
            except (BlockingIOError, PermissionError):
                raise busy_error(self._path) from None
            for draft in self._drafts.glob(DRAFTS):
                draft.unlink()
            yield

    def location(self, name: str) -> str:
        return str(self._path / name)

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._path / name)

    def open(self, name: str, size: int) -> BinaryIO | None:
        path = self._path / name
        if path.is_symlink() or not path.is_file() or path.stat().st_size != size:
            return None
        return path.open("rb")

    @contextmanager
    def create(self, name: str, on_ready: Callable[[], None]) -> Iterator[Sink]:
        path = self._path / name
        with atomic_file(path, self._drafts) as file:
            yield file
            path.parent.mkdir(parents=True, exist_ok=True)
            on_ready()

    def remove(self, name: str) -> None:
        path = self._path / name
        path.unlink()
        if name.count("/") > 1:  # a partition's own folder goes too, if it is now empty
            with suppress(OSError):
                path.parent.rmdir()

    def read_state(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._path / name).read_bytes()
        return None

    def write_state(self, name: str, data: bytes) -> None:
        with atomic_file(self._path / name, self._drafts) as file:
            file.write(data)


def _lock(file: BinaryIO) -> None:
    """Take an exclusive lock, which the system releases however the process ends."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
