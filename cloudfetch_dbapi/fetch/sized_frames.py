"""The iterator behind `Cursor.iter_pandas`: DataFrames that each fit in a given number of bytes.

A frame's size is known only once it is built. So the size is estimated from the rows' weight (their
size in Arrow, plus a little for each cell), with the ratio that the previous frame showed. A frame
that turns out too large is built again with fewer rows.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from uuid import UUID

import pyarrow as pa

from ..convert import frames
from ..errors import DataError
from .result import ResultSet

if TYPE_CHECKING:
    import pandas

_FILL = 0.95  # the share of the budget to aim for, so that few frames are built twice
_SAMPLE_ROWS = 100
_CELL = 8  # bytes of an offset or a pointer; it gives a weight to NULLs and booleans


def iter_frames(
    result: ResultSet, max_bytes: int, dtypes: frames.Dtypes = "exact"
) -> Iterator[pandas.DataFrame]:
    """Yield the remaining rows. If there are none, yield one empty frame, which has the dtypes."""
    return _Frames(result, max_bytes, dtypes)


class _TooLarge(Exception):
    """A frame is over `max_bytes`, and must be built again with fewer rows."""


class _Frames:
    """The iterator of frames. A generator would seem to have ended after raising an error."""

    def __init__(self, result: ResultSet, max_bytes: int, dtypes: frames.Dtypes) -> None:
        self._to_pandas = frames.pandas_converter(dtypes)
        self._result = result
        self._max_bytes = max_bytes
        self._first_row = result.position
        self._begun = False
        self._rate: float | None = None  # bytes of frame for a unit of weight
        self._masked: dict[int, Any] = {}  # the dtypes of integer and boolean columns with a mask

    def __iter__(self) -> _Frames:
        return self

    def __next__(self) -> Any:
        if self._begun and next(self._result.ahead(), None) is None:
            raise StopIteration
        frame = self._next_frame()
        self._begun = True
        return frame

    def _next_frame(self) -> Any:
        rows = self._rows_that_fit()
        while True:
            try:
                return self._result.table(rows, self._convert)
            except _TooLarge:
                rows = min(self._rows_that_fit(), rows - 1)

    def _rows_that_fit(self) -> int:
        rows, room = 0, self._max_bytes * _FILL
        for batch in self._result.ahead():
            rate = self._rate or self._sample(batch)
            if (size := _weight(batch) * rate) > room:
                return max(1, rows + _rows_within(batch, room / rate))
            rows, room = rows + len(batch), room - size
        return rows

    def _sample(self, batch: pa.RecordBatch) -> float:
        """Build a frame of a few rows, to get a first ratio of bytes to weight."""
        rows = max(1, min(_SAMPLE_ROWS, _rows_within(batch, self._max_bytes)))
        try:
            self._build(pa.Table.from_batches([batch.slice(0, rows)]))
        except DataError:
            self._rate = 1.0  # the frame that holds the value will raise
        return self._rate or 1.0

    def _convert(self, table: pa.Table) -> Any:
        frame, size = self._build(table)
        start = self._result.position
        if size <= self._max_bytes or not len(frame):
            frame.index += start - self._first_row
            return frame
        if len(frame) > 1:
            raise _TooLarge
        raise DataError(
            f"row {start:,} alone takes {size:,} bytes in pandas, "
            f"over max_bytes of {self._max_bytes:,}",
            sqlstate="22000",
        )

    def _build(self, table: pa.Table) -> tuple[Any, int]:
        frame = self._to_pandas(table)
        self._keep_masks(frame)
        _own_buffers(frame)
        size = _size(frame)
        if len(frame):
            self._rate = size / sum(map(_weight, table.to_batches()))
        return frame, size

    def _keep_masks(self, frame: Any) -> None:
        """Keep a column at `Int64`, say, once a NULL has made it so under the dtypes "numpy"."""
        for index, dtype in enumerate(frame.dtypes):
            if dtype.kind in "iub" and hasattr(dtype, "na_value"):
                self._masked[index] = dtype
            elif index in self._masked:
                frame.isetitem(index, frame.iloc[:, index].astype(self._masked[index]))


def _weight(batch: pa.RecordBatch) -> int:
    try:
        size = batch.nbytes
    except pa.ArrowTypeError:  # older pyarrow cannot measure a slice of views
        size = batch.get_total_buffer_size()
    return int(size + _CELL * batch.num_rows * batch.num_columns)


def _rows_within(batch: pa.RecordBatch, weight: float) -> int:
    counts = range(1, len(batch) + 1)
    return bisect_right(counts, weight, key=lambda count: _weight(batch.slice(0, count)))


def _own_buffers(frame: Any) -> None:
    """Copy the columns that are views of a chunk, or each would keep the whole chunk alive."""
    for index, (_, column) in enumerate(frame.items()):
        if len(column) and getattr(column.dtype, "storage", None) == "pyarrow":
            copy = pa.concat_arrays(column.array.__arrow_array__().chunks)
            frame.isetitem(index, column.dtype.__from_arrow__(copy))


def _size(frame: Any) -> int:
    """Return a frame's bytes. Unlike pandas' deep `memory_usage`, look into lists and dicts."""
    objects = (column.to_numpy() for _, column in frame.items() if column.dtype == object)
    inside = sum(sum(map(_object_size, values)) for values in objects)
    return int(frame.memory_usage().sum()) + inside


def _object_size(value: object) -> int:
    size = sys.getsizeof(value)
    if isinstance(value, list | tuple | pa.MonthDayNano):
        return size + sum(map(_object_size, value))
    if hasattr(value, "nbytes"):  # a list as a numpy array, whose items are in a shared buffer
        array: Any = value
        items = array.tolist() if array.dtype == object else ()
        return size + int(array.nbytes) + sum(map(_object_size, items))
    if isinstance(value, dict):
        return size + sum(map(_object_size, value)) + sum(map(_object_size, value.values()))
    return size + sys.getsizeof(value.int) if isinstance(value, UUID) else size
