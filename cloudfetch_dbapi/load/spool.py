"""A temporary file of a load's chunks, for when they must be sent again with wider types."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import pyarrow as pa

from ..chunks import codec
from ..errors import IO_FAILED, OperationalError


class Spool:
    """An ordered copy of a load's chunks on disk.

    Most loads never read it back, so a failed write is raised only by `append` and on reading.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._spans: dict[int, tuple[int, int]] = {}  # each chunk's position and size
        self._failure: OSError | None = None
        self._lock = threading.Lock()

    def put(self, index: int, chunk: bytes) -> None:
        """Keep an encoded chunk. Any thread may call this, in any order."""
        with self._lock:
            if self._failure:
                return
            try:
                self._file = self._file or tempfile.TemporaryFile(prefix="cloudfetch-")  # noqa: SIM115
                self._spans[index] = (self._file.seek(0, os.SEEK_END), len(chunk))
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:
                self._failure = error
                self.close()

    def append(self, batch: pa.RecordBatch) -> None:
        """Encode a batch, and keep it as the next chunk."""
        self.put(len(self._spans), codec.encode(batch.schema, [batch]).data.to_pybytes())
        self._check()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        self._check()
        for _, (position, size) in sorted(self._spans.items()):
            assert self._file is not None
            self._file.seek(position)
            yield from codec.decode(pa.py_buffer(self._file.read(size)))

    def close(self) -> None:
        """Close the file, which deletes it."""
        if self._file is not None:
            with suppress(OSError):  # closing tries again to write what did not fit
                self._file.close()

    def _check(self) -> None:
        if self._failure:
            message = f"cannot keep the data in a temporary file: {self._failure}"
            raise OperationalError(message, sqlstate=IO_FAILED)
