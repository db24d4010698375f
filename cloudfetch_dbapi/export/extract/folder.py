"""The output folder of an extract. No other module creates or removes its data files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from ...errors import InterfaceError, OperationalError
from ..atomic_file import DRAFTS, atomic_file
from ..formats import Batches
from .settings import ExtractSettings, NamedQuery
from .state import UNDATED, WHOLE, ExtractState, UnfinishedRun, WrittenFile

_STATE_FOLDER = ".cloudfetch"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder against other extracts, and remove temporary files left by a killed one."""
    state_folder = folder / _STATE_FOLDER
    state_folder.mkdir(parents=True, exist_ok=True)
    with open(state_folder / "lock", "ab") as lock:
        try:
            _lock(lock)
        except (BlockingIOError, PermissionError):
            raise OperationalError(f"another extract is writing to {folder}") from None
        for draft in state_folder.glob(DRAFTS):
            draft.unlink()
        yield


def _lock(file: BinaryIO) -> None:
    """Take an exclusive lock, which the system releases however the process ends."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class ExtractOutput:
    """The files and the state of one table or query. A file is identified by its label.

    The state lists a file before the file appears, so that after a crash no file of ours can be
    mistaken for the user's.
    """

    def __init__(self, folder: Path, query: NamedQuery, settings: ExtractSettings) -> None:
        self._settings = settings
        name = query.file_name if settings.partitioning else f"{query.file_name}.{settings.format}"
        self.location = folder / name
        self._state_file = folder / _STATE_FOLDER / f"{name}.json"
        self.state = self._load()

    @property
    def periods(self) -> list[str]:
        """The labels of the dated partitions, oldest first."""
        return sorted(self.state.files.keys() - {UNDATED})

    def is_intact(self, label: str) -> bool:
        """Tell whether the file exists and still has the size and checksum that were written."""
        path, written = self._path(label, self.state), self.state.files.get(label)
        if not written or path.is_symlink() or not path.is_file():
            return False
        return path.stat().st_size == written.bytes and _checksum_of(path) == written.checksum

    def write(
        self, label: str, schema: pa.Schema, batches: Batches, run: UnfinishedRun | None
    ) -> None:
        """Write one file atomically, and record it and the progress of `run` in the state."""
        path = self._path(label, self.state)
        self._refuse_foreign_file(label, path)
        path.parent.mkdir(exist_ok=True)
        with atomic_file(path, self._state_file.parent) as file:
            writer = _ChecksumWriter(file)
            self._settings.write(writer, schema, map(writer.count, batches))
            self._refuse_foreign_file(label, path)
            self.state.files[label] = WrittenFile(writer.rows, file.tell(), _checksum(writer.hash))
            self.state.unfinished = run
            self.save()

    def remove(self, label: str) -> bool:
        """Remove a file from the state, and from the disk unless someone has modified it.

        Return whether it was removed from the disk.
        """
        if intact := self.is_intact(label):
            self._path(label, self.state).unlink()
        del self.state.files[label]
        return intact

    def save(self) -> None:
        """Write the state file."""
        self.state.save(self._state_file)

    def _path(self, label: str, state: ExtractState) -> Path:
        if label == WHOLE:
            return self.location
        return (
            self.location / f"{label}.{'csv' if state.layout.get('format') == 'csv' else 'parquet'}"
        )

    def _refuse_foreign_file(self, label: str, path: Path) -> None:
        if label not in self.state.files and os.path.lexists(path):
            raise InterfaceError(
                f"{path} exists, and no extract wrote it: move it, or choose another folder"
            )

    def _load(self) -> ExtractState:
        layout = {"format": self._settings.format}
        if by := self._settings.partitioning:
            layout |= {"column": by.column.lower(), "every": by.grain.value}
        if not self._state_file.exists():
            return ExtractState(layout)
        state = ExtractState.load(self._state_file)
        for label in [key for key in state.files if not self._path(key, state).exists()]:
            del state.files[label]
            if state.unfinished and label < state.unfinished.last:
                state.unfinished = None  # to go on from there would leave a hole
        if not state.files:
            return ExtractState(layout)
        if state.layout != layout:
            held = ", ".join(f"{key} {value}" for key, value in state.layout.items())
            raise InterfaceError(
                f"{self.location} was written with {held}: use the same, or choose another folder"
            )
        return state


class _ChecksumWriter:
    """A wrapper of a file that hashes the bytes written to it, and counts their rows."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.rows, self.hash = 0, xxhash.xxh3_64()

    def count(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Add a batch's rows to the count, and return the batch."""
        self.rows += len(batch)
        return batch

    def write(self, data: Any) -> None:
        """Hash the bytes and write them to the file."""
        self.hash.update(data)
        self._file.write(data)


def _checksum(digest: xxhash.xxh3_64) -> str:
    return f"xxh3_64:{digest.hexdigest()}"


def _checksum_of(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while data := file.read(2**20):
            digest.update(data)
    return _checksum(digest)
