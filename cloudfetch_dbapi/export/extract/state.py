"""The state file of one table or query. It is a stored format: see docs/extract.md."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import InterfaceError
from ..atomic_file import atomic_file
from .periods import first_day

VERSION = 1
WHOLE, UNDATED = "all", "null"  # the labels of an unpartitioned file, and of rows with no date


@dataclass(frozen=True)
class WrittenFile:
    """What an extract wrote to one file, by which it can tell if the file was modified."""

    rows: int
    bytes: int
    checksum: str


@dataclass(frozen=True)
class UnfinishedRun:
    """The progress of a run that has not ended, from which a later run can resume."""

    request: str  # a hash of what was asked for
    began: str
    last: str  # the label that was written last, or was about to be


@dataclass
class ExtractState:
    """The files that an extract has written for one table or query, and their layout."""

    layout: dict[str, str]
    columns: list[list[str]] = field(default_factory=list)
    files: dict[str, WrittenFile] = field(default_factory=dict)
    unfinished: UnfinishedRun | None = None

    @classmethod
    def load(cls, path: Path) -> ExtractState:
        """Read a state file, or raise `InterfaceError` if it is damaged or too new."""
        try:
            document = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := document["version"]) != VERSION:
                raise InterfaceError(
                    f"{path} has format version {version!r}, and this release reads {VERSION}: "
                    "upgrade cloudfetch"
                )
            return cls._from_version_1(document)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InterfaceError(
                f"the state file {path} is damaged ({error}): "
                "restore it, or extract to another folder"
            ) from None

    @classmethod
    def _from_version_1(cls, document: dict[str, Any]) -> ExtractState:
        files = {
            _checked(label): WrittenFile(entry["rows"], entry["bytes"], entry["checksum"])
            for label, entry in document["files"].items()
        }
        run = document["unfinished"]
        unfinished = (
            UnfinishedRun(run["request"], run["began"], _checked(run["last"])) if run else None
        )
        return cls(dict(document["layout"]), document["columns"], files, unfinished)

    def save(self, path: Path) -> None:
        """Write the state file atomically."""
        text = json.dumps({"version": VERSION, **vars(self)}, default=vars)
        with atomic_file(path, path.parent) as file:
            file.write(text.encode() + b"\n")


def _checked(label: str) -> str:
    """Return a label if it is valid. It becomes a file's name, so it must not be a path."""
    if label not in (WHOLE, UNDATED):
        first_day(label)
    return label
