"""The file objects through which an object in a bucket is read or written."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

_LONGEST_RANGE = 16 * 2**20  # obstore's timeout is for a whole request


class ObjectReader(io.RawIOBase):
    """An unbuffered, seekable file, each read of which calls `read_range(start, end)`."""

    def __init__(self, name: str, size: int, read_range: Callable[[int, int], memoryview]) -> None:
        self.name, self._size, self._read_range = name, size, read_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_CUR: self._position, os.SEEK_END: self._size}.get(whence, 0)
        if position < 0:
            raise OSError(f"cannot seek to before the start of {self.name}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position, _LONGEST_RANGE)
        if count <= 0:
            return 0
        buffer[:count] = self._read_range(self._position, self._position + count)
        self._position += count
        return count

    def readall(self) -> bytes:
        """Read to the end. The base class would make a request for every 8 kB."""
        return b"".join(iter(lambda: self.read(_LONGEST_RANGE), b""))


class ObjectWriter(io.RawIOBase):
    """A file that can only be appended to. It passes its bytes to `send`, a part at a time."""

    def __init__(self, send: Callable[[bytes], None], part_size: int) -> None:
        self._send, self._part_size = send, part_size
        self._part = io.BytesIO()
        self._failure: BaseException | None = None
        self._position = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B") if len(data) else memoryview(b"")
        count = len(rest)
        while rest:
            rest = rest[self._part.write(rest[: self._part_size - self._part.tell()]) :]
            if self._part.tell() == self._part_size:
                self.send_held()
        self._position += count
        return count

    def send_held(self) -> None:
        """Send the bytes that are held. After one failure this always fails, as a part is lost."""
        if self._failure:
            raise self._failure
        part, self._part = self._part, io.BytesIO()
        try:
            self._send(part.getvalue())
        except BaseException as error:
            self._failure = error
            raise
