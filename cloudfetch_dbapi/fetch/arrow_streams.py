"""A guard on the Arrow streams of one result, which all read from the cursor's one position."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import pyarrow as pa

from ..errors import ProgrammingError


class ArrowStreams:
    """Opens a result's streams, and makes one raise if another has taken rows that it needs.

    The check is made on reading and not on opening, because consumers often open a stream just to
    see its schema.
    """

    def __init__(self) -> None:
        self._batches_taken = 0
        self._export_was_read = False

    def open(
        self, next_batch: Callable[[], pa.RecordBatch | None], *, is_export: bool
    ) -> Iterator[pa.RecordBatch]:
        """Return an iterator of the batches from the cursor's position on.

        An export is a stream that a library asks for through `__arrow_c_stream__`. A library
        expects the same rows each time that it asks, whereas a caller of `arrow_reader` expects
        only the remaining ones.
        """
        expected = None if is_export and self._export_was_read else self._batches_taken

        def read() -> pa.RecordBatch | None:
            nonlocal expected
            if expected != self._batches_taken:
                raise ProgrammingError(
                    "another Arrow stream has already taken rows from this cursor, so this one "
                    "would lack them; to scan a result more than once, use fetchall_arrow(), or "
                    'call scroll(0, "absolute") before each scan'
                )
            if (batch := next_batch()) is not None:
                expected = self._batches_taken = self._batches_taken + 1
                self._export_was_read |= is_export
            return batch

        return iter(read, None)

    def note_scroll(self) -> None:
        """Record that the user has chosen the position, so that a new export may start there."""
        self._export_was_read = False
