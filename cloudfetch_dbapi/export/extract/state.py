"""The state file of one table or query. It is a stored format: see docs/extract.md."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from ...errors import InterfaceError
from .columns import Columns
from .periods import first_day

VERSIONS = (1, 2)
WHOLE, UNDATED = "all", "null"  # the labels of an unpartitioned file, and of rows with no date


@dataclass(frozen=True)
class Layout:
    """How the rows are divided into files, and how those are named."""

    format: str  # also the files' extension
    column: str | None = None
    every: str | None = None
    hive: str | None = None  # the key in the names of Hive-style folders

    def __str__(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in _present(self).items())

    @property
    def version(self) -> int:
        """The oldest version of the state file whose readers can find these files."""
        return 1 if self.format in ("csv", "parquet") and not self.hive else 2

    def matches(self, other: Layout) -> bool:
        """Tell whether the same flags give both layouts. The Hive key is not from a flag."""
        return bool(self.hive) == bool(other.hive) and replace(self, hive=other.hive) == other


@dataclass
class WrittenFile:
    """What an extract wrote to one file, by which it can tell if the file was modified."""

    rows: int
    bytes: int
    checksum: str
    fingerprint: str | None = None  # of its rows in the source, for --changed-since


@dataclass(frozen=True)
class UnfinishedRun:
    """The progress of a run that has not ended, from which a later run can resume."""

    request: str  # a hash of what was asked for
    began: str
    last: str  # the label that was written last, or was about to be


@dataclass
class ExtractState:
    """The files that an extract has written for one table or query, and their layout."""

    layout: Layout
    columns: Columns = field(default_factory=list)
    files: dict[str, WrittenFile] = field(default_factory=dict)
    unfinished: UnfinishedRun | None = None

    @classmethod
    def from_json(cls, data: bytes, location: str) -> ExtractState:
        """Read a state file, or raise `InterfaceError` if it is damaged or too new."""
        try:
            document = json.loads(data.decode("utf-8-sig"))
            if (version := document["version"]) not in VERSIONS:
                raise InterfaceError(
                    f"{location} has format version {version!r}, and this release reads up to "
                    f"{VERSIONS[-1]}: upgrade cloudfetch"
                )
            return cls._from_document(document)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InterfaceError(
                f"the state file {location} is damaged ({error}): "
                "restore it, or extract to another folder"
            ) from None

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> ExtractState:
        layout = Layout(**document["layout"])
        for part in (layout.format, layout.hive or "none"):  # they go into paths
            if not re.fullmatch(r"\w+(\.\w+)?", part):
                raise ValueError(f"{part!r} in its layout")
        files = {
            _checked(label): WrittenFile(
                entry["rows"], entry["bytes"], entry["checksum"], entry.get("fingerprint")
            )
            for label, entry in document["files"].items()
        }
        run = document["unfinished"]
        unfinished = (
            UnfinishedRun(run["request"], run["began"], _checked(run["last"])) if run else None
        )
        return cls(layout, document["columns"], files, unfinished)

    def to_json(self) -> bytes:
        """Return the contents of the state file."""
        # The time makes each save differ from the last. S3 tells versions apart by their contents.
        saved = datetime.now(timezone.utc).isoformat()
        document = {"version": self.layout.version, "saved": saved, **vars(self)}
        return json.dumps(document, default=_present).encode() + b"\n"


def _present(record: object) -> dict[str, Any]:
    return {key: value for key, value in vars(record).items() if value is not None}


def _checked(label: str) -> str:
    """Return a label if it is valid. It becomes a file's name, so it must not be a path."""
    if label not in (WHOLE, UNDATED):
        first_day(label)
    return label
