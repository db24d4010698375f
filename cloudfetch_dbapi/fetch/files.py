"""Reading chunks straight from the folder of the embedded endpoint."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from ..contract.parts import LinkPart
from ..errors import IO_FAILED, OperationalError
from ..net.links import LinkKeeper

# A process can hold only some 65,000 mappings, and a small file is as quick to copy.
_SMALLEST_MAPPED = 4 * 2**20  # bytes
# A result's first bytes are never evicted, so a smaller result need not be written to disk.
_ALWAYS_CACHED = 128_000_000
_EVICTED_AGAIN = 6  # the number of recent chunks that each eviction covers


def read_file(part: LinkPart) -> pa.Buffer:
    """Return a chunk's bytes, mapped into memory. They stay valid after the file is deleted."""
    # An old link is renewed as any other is, which tells the endpoint that the result is in use.
    path = LinkKeeper(part.link, part.renew).current().url
    opener = pa.memory_map if (part.stored_size or 0) >= _SMALLEST_MAPPED else pa.OSFile
    try:
        with opener(path) as file:
            return file.read_buffer(file.size())
    except OSError as error:
        part.renew()  # if the result has expired, this says so
        message = f"cannot read a chunk from the store's folder: {error}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None


class PageCache:
    """A record of a result's files, by which those that the reader has passed leave the page cache.

    They stay on disk for `scroll`. Left in the cache, a large result would crowd out other data.
    Each chunk would also need memory that is yet untouched, which is slow on a virtual machine.
    """

    def __init__(self) -> None:
        self._unread: deque[tuple[int, str]] = deque()  # each file's end in the result, and path
        self._size = 0
        self._recent: deque[str] = deque(maxlen=_EVICTED_AGAIN)

    def add(self, path: str, size: int) -> None:
        self._size += size
        if self._size > _ALWAYS_CACHED and hasattr(os, "posix_fadvise"):
            self._unread.append((self._size, path))

    def due(self, passed: int) -> list[str]:
        """Return the files to `evict`, now that the reader has passed this many bytes.

        Each comes up several times, as the first call only starts to write it to disk.
        """
        is_new = False
        while self._unread and self._unread[0][0] <= passed:
            self._recent.append(self._unread.popleft()[1])
            is_new = True
        return list(self._recent) if is_new else []


def evict(paths: Sequence[str]) -> None:
    """Ask the system to drop files from its cache. It keeps any pages that are still mapped."""
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:  # it may have been deleted
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
