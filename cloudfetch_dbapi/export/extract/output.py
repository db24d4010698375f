"""The files of one table or query. No other module decides their names, or whose they are."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pyarrow as pa
import xxhash

from ...buckets import Conflict
from ...errors import InterfaceError
from ..formats import Batches, Sink
from ..named_query import NamedQuery
from .folder import STATE_FOLDER, Folder
from .settings import ExtractSettings
from .state import UNDATED, WHOLE, ExtractState, Layout, UnfinishedRun, WrittenFile

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ExtractOutput:
    """The files and the state of one table or query. A file is identified by its label.

    The state lists a file before the file appears, so that after a crash no file of ours can be
    mistaken for the user's.
    """

    def __init__(self, folder: Folder, query: NamedQuery, settings: ExtractSettings) -> None:
        self._folder, self._settings = folder, settings
        self._name = query.file_name + ("" if settings.partitioning else f".{settings.format}")
        self._state_file = f"{STATE_FOLDER}/{self._name}.json"
        self.location = folder.location(self._name)
        self.state = self._load()

    @property
    def periods(self) -> list[str]:
        """The labels of the dated partitions, oldest first."""
        return sorted(self.state.files.keys() - {UNDATED})

    def choose_hive_key(self, columns: list[str]) -> None:
        """Give Hive-style folders a key that is no column's name.

        Readers would show the folder's value in place of that column's own.
        """
        layout, taken = self.state.layout, {name.lower() for name in columns}
        key = layout.hive
        if key in taken and self.state.files:
            raise InterfaceError(
                f"the folders in {self.location} are named {key}=..., and would hide the new "
                "column of that name: rename it in a --query, or choose another folder"
            )
        while key in taken:
            key = f"partition_{key}"
        self.state.layout = replace(layout, hive=key)

    def is_intact(self, label: str) -> bool:
        """Tell whether the file exists and still has the size and checksum that were written."""
        written = self.state.files.get(label)
        if not written or not (file := self._folder.open(self._file(label), written.bytes)):
            return False
        digest = xxhash.xxh3_64()
        with file:
            while data := file.read(2**20):
                digest.update(data)
        return _checksum(digest) == written.checksum

    def write(
        self, label: str, schema: pa.Schema, batches: Batches, run: UnfinishedRun | None
    ) -> WrittenFile:
        """Write one file atomically, and record it and the progress of `run` in the state."""
        is_new = label not in self.state.files

        def record() -> None:
            self._refuse_foreign_file(label)
            self.state.files[label] = WrittenFile(writer.rows, writer.size, _checksum(writer.hash))
            self.state.unfinished = run
            self.save()

        self._refuse_foreign_file(label)
        try:
            with self._folder.create(self._file(label), record) as file:
                writer = _ChecksumWriter(file)
                self._settings.write(writer, schema, map(writer.count, batches))
        except Conflict:
            if is_new and label in self.state.files:  # somebody else has taken the name
                del self.state.files[label]
                self.save()
            raise
        return self.state.files[label]

    def remove(self, label: str) -> bool:
        """Remove a file from the state, and from the folder unless someone has modified it.

        Return whether it was removed from the folder.
        """
        if intact := self.is_intact(label):
            self._folder.remove(self._file(label))
        del self.state.files[label]
        return intact

    def save(self) -> None:
        """Write the state file."""
        self._folder.write_state(self._state_file, self.state.to_json())

    def _file(self, label: str, layout: Layout | None = None) -> str:
        layout = layout or self.state.layout
        if label == WHOLE:
            return self._name
        if not layout.hive:
            return f"{self._name}/{label}.{layout.format}"
        value = _HIVE_NULL if label == UNDATED else label
        return f"{self._name}/{layout.hive}={value}/data.{layout.format}"

    def _refuse_foreign_file(self, label: str) -> None:
        if label not in self.state.files and self._folder.exists(name := self._file(label)):
            raise InterfaceError(
                f"{self._folder.location(name)} exists, and no extract wrote it: "
                "move it, or choose another folder"
            )

    def _load(self) -> ExtractState:
        layout = self._settings.layout
        if (data := self._folder.read_state(self._state_file)) is None:
            return ExtractState(layout)
        state = ExtractState.from_json(data, self._folder.location(self._state_file))
        for label in list(state.files):
            if not self._folder.exists(self._file(label, state.layout)):
                del state.files[label]
                if state.unfinished and label < state.unfinished.last:
                    state.unfinished = None  # to go on from there would leave a hole
        if not state.files:
            return ExtractState(layout)
        if not state.layout.matches(layout):
            raise InterfaceError(
                f"{self.location} was written with {state.layout}: "
                "use the same, or choose another folder"
            )
        return state


class _ChecksumWriter:
    """A wrapper of a file that hashes and counts the bytes written to it, and counts their rows."""

    closed = False

    def __init__(self, file: Sink) -> None:
        self._file = file
        self.rows, self.size, self.hash = 0, 0, xxhash.xxh3_64()

    def count(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Add a batch's rows to the count, and return the batch."""
        self.rows += len(batch)
        return batch

    def write(self, data: Any) -> None:
        """Hash the bytes and write them to the file."""
        self.size += len(data)
        self.hash.update(data)
        self._file.write(data)


def _checksum(digest: xxhash.xxh3_64) -> str:
    return f"xxh3_64:{digest.hexdigest()}"
