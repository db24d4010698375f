"""The read-only file system through which DuckDB reads lakes, with no extension.

DuckDB calls it from many threads at once. It checks each path itself, whatever DuckDB has checked.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import product
from typing import Any, NoReturn

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from ....buckets import ObjectVersion
from ....errors import IO_FAILED, OperationalError, ProgrammingError
from ...stores.lake import Lake, outside_error, replaced_error
from .snapshots import Snapshots

# DuckDB reads a file's footer, or its first 32 MB of CSV, several times to plan one query.
_CACHED_RANGES = 32
_LARGEST_CACHED_RANGE = 2 * 2**20


class LakeFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """One tenant's lakes, given as a mapping from each URL to its options."""

    cachable = False  # fsspec would keep the instance, and share it between engines

    def __init__(self, lakes: Mapping[str, Mapping[str, str]], snapshots: Snapshots) -> None:
        super().__init__()
        # The innermost lake comes first, as it may have keys of its own.
        urls = sorted(lakes, key=len, reverse=True)
        self._lakes = [Lake(url, lakes[url], snapshots.is_cancelled) for url in urls]
        # DuckDB allows S3:// along with s3://, and would look for it on the local disk.
        schemes = {url.partition("://")[0] for url in urls}
        self.protocol = tuple(sorted(name for scheme in schemes for name in _spellings(scheme)))
        self._cached_read = lru_cache(_CACHED_RANGES)(Lake.read)
        self._snapshots = snapshots

    def glob(self, path: str, *args: Any, **kwargs: Any) -> list[str]:
        """Return the objects that a pattern matches, or else the one that has it as its name."""
        lake, own = self._lake(path), self._snapshots.own()
        if own and path in own.matches:
            return own.matches[path]
        found = _matches(lake, path) if re.search(r"[*?\[]", path) else []
        if not found and (named := lake.find(path)):
            found = [named]
        self._remember(found)
        urls = [version.url for version in found]
        if own:
            own.matches[path] = urls
        return urls

    def open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> _LakeFile:
        if mode != "rb":
            self._refuse_write(path)
        return _LakeFile(self._version(path), self._read)

    def size(self, path: str) -> int:
        return self._version(path).size

    def modified(self, path: str) -> datetime:
        return self._version(path).modified

    def isfile(self, path: str) -> bool:
        return self._find(path) is not None

    def isdir(self, path: str) -> bool:
        """Say no. DuckDB asks only before it writes, and then fails as it makes the folder."""
        return False

    def unstrip_protocol(self, name: str) -> str:
        return name

    def _refuse_write(self, path: str, *args: Any, **kwargs: Any) -> NoReturn:
        raise ProgrammingError(f"cannot write {path}: a lake is read-only", sqlstate="42501")

    mkdir = makedirs = mv = rm = touch = _refuse_write

    def _lake(self, path: str) -> Lake:
        for lake in self._lakes:
            if path.startswith(lake.url):
                return lake
        raise outside_error(path)

    def _remember(self, found: Sequence[ObjectVersion]) -> None:
        for snapshot in self._snapshots.possible():
            for version in found:
                snapshot.versions.setdefault(version.url, version)

    def _find(self, path: str) -> ObjectVersion | None:
        """Return the version of an object that the calling statement saw first."""
        lake = self._lake(path)
        seen = {snapshot.versions.get(path) for snapshot in self._snapshots.possible()} - {None}
        if len(seen) > 1:  # either could be the wrong one for the caller
            raise replaced_error(path)
        if seen:
            return seen.pop()
        if version := lake.find(path):
            self._remember([version])
        return version

    def _version(self, path: str) -> ObjectVersion:
        if version := self._find(path):
            return version
        raise OperationalError(f"cannot read {path}: there is no such object", sqlstate=IO_FAILED)

    def _read(self, version: ObjectVersion, start: int, end: int) -> bytes:
        is_cached = version.e_tag and end - start <= _LARGEST_CACHED_RANGE
        read = self._cached_read if is_cached else Lake.read
        return read(self._lake(version.url), version, start, end)


class _LakeFile:
    """One version of an object, open for reading.

    DuckDB's threads share a file, and each calls `seek` and then `read` with no lock. So a seek
    counts for the next read of its own thread.
    """

    def __init__(
        self, version: ObjectVersion, read: Callable[[ObjectVersion, int, int], bytes]
    ) -> None:
        self.version, self._read = version, read
        self._position = 0
        self._seeks: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._position = self._seeks[threading.get_ident()] = position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        start = self._seeks.pop(threading.get_ident(), self._position)
        end = min(start + size, self.version.size)
        if end <= start:
            return b""
        self._position = end
        return self._read(self.version, start, end)

    def close(self) -> None:
        """Do nothing: the file holds no connection."""


def _matches(lake: Lake, pattern: str) -> list[ObjectVersion]:
    folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0] + "/"
    rest = pattern.removeprefix(folder)
    try:
        wanted = re.compile(re.escape(folder) + glob_translate(rest))
    except ValueError as error:
        raise OperationalError(f"cannot read {pattern}: {error}", sqlstate=IO_FAILED) from None
    listed = lake.objects_in(folder, recursive="/" in rest or rest == "**")
    matching = sorted((item for item in listed if wanted.match(item.url)), key=lambda x: x.url)
    # Some tools mark a folder with an empty object, which obstore lists without its last slash.
    return [item for item in matching if item.size or lake.find(item.url) == item]


def _spellings(scheme: str) -> set[str]:
    return {"".join(letters) for letters in product(*zip(scheme, scheme.upper(), strict=True))}
