"""Reuse of the buffers that chunks are downloaded into."""

from __future__ import annotations

import pyarrow as pa

_SLACK = 1 / 32  # of a buffer's size, so that the next chunk fits too


class BufferPool:
    """The buffers of one queue whose chunks have been decoded. The queue's lock guards it.

    Arrow's allocator keeps freed memory for the thread that allocated it. With many streams that
    adds about a third to the process's peak, and the system has to clear new pages all the time.
    """

    def __init__(self) -> None:
        self._spare: list[pa.Buffer] = []

    def take(self, size: int) -> pa.Buffer:
        """Return a buffer of at least `size` bytes, and not many more."""
        if not self._spare:
            return pa.allocate_buffer(size + int(_SLACK * size))
        # One that does not fit is dropped, so the pool never holds more than was once in use.
        if size <= (buffer := self._spare.pop()).size <= size * (1 + 8 * _SLACK):
            return buffer
        del buffer
        return pa.allocate_buffer(size + int(_SLACK * size))

    def give_back(self, buffer: pa.Buffer) -> None:
        """Keep a buffer that nothing reads or writes any longer."""
        self._spare.append(buffer)

    def clear(self) -> None:
        self._spare.clear()
