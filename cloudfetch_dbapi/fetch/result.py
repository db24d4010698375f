"""The reading side of a result: a position in it, and the batches around that position.

A fetch can fail, or be interrupted, at any point. So reading moves nothing: each layer names the
row that it wants, and the position moves in one step, as the fetch returns.
"""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter, length_hint
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pyarrow as pa

from .._util.cancel import CancelToken
from ..arrow.bounds import check_ranges
from ..contract.parts import PartSource
from ..contract.stats import Stats
from ..convert.rows import RowBuilder
from ..convert.rows.makers import Maker
from ..errors import IO_FAILED, DataError, NotSupportedError, OperationalError
from ..net.http import HttpClient
from ..options import Options
from .queue import JOIN_TIMEOUT, Delivery, Feed, PartQueue, WouldBlock

if TYPE_CHECKING:
    from .._util.progress import ProgressBar

T = TypeVar("T")
Row = Any  # a tuple, or what a row factory makes

_SLICE = 1000  # the fewest rows built at a time
_NEAR = 100_000  # rows; a longer jump starts a new queue instead of reading on
_SMALLEST_LOOK_BACK = 2**20  # bytes


class ResultSet:
    """A statement's rows, with one position that row fetches and Arrow fetches share.

    A fetch that fails or is interrupted leaves the position where it was.
    """

    def __init__(
        self, source: PartSource, options: Options, http: HttpClient, stats: Stats | None = None
    ) -> None:
        self._feed = Feed(source, options, http, stats)
        self.schema = source.schema
        self.stats = self._feed.stats
        self.progress: ProgressBar | None = None
        self.waits = True  # if false, a fetch raises `WouldBlock` in place of waiting
        self.maker: Maker | None = None  # of the rows; None makes tuples
        self._builder = RowBuilder(source.schema)
        self._built: list[Row] = []
        self._built_from = 0  # the offset of the first built row
        self.ready: Iterator[Row] = iter(())  # the built rows that are not yet fetched
        self._gathered_to = 0  # the rows from the position up to this one are held and checked
        self._reader = BatchReader(self._feed)

    @property
    def position(self) -> int:
        """The offset of the next row."""
        return self._built_from + len(self._built) - length_hint(self.ready)

    @property
    def row_count(self) -> int | None:
        """The number of rows in the result, once it is known."""
        counted = self._feed.source.row_count
        return self._reader.total if counted is None else counted

    @property
    def held_arrays(self) -> int:
        """The number of arrays in the batches that are held, of which `table` handles each."""
        return self._reader.held_count * len(self.schema)

    def start(self) -> None:
        """Begin to fetch ahead, as the first fetch otherwise would. `stop` must follow."""
        self._reader.start()

    def rows(self, count: int | None) -> list[Row]:
        """Fetch the next `count` rows, or all that remain."""
        start, ready = self.position, self.ready
        if count is not None and count <= length_hint(ready):
            return self._take_ready(ready, count, start)
        rows = self._unfetched()
        while count is None or len(rows) < count:
            wanted = None if count is None else max(count - len(rows), _SLICE)
            if not (built := self._build(start + len(rows), wanted, start)):
                break
            rows += built  # which `ready` sees too, so a failure keeps them for the next fetch
        if count is None or len(rows) <= count:
            return self._hand_over(rows, start + len(rows), [])
        return self._hand_over(rows[:count], start + count, rows[count:])

    def refill(self) -> Iterator[Row]:
        """Build the next rows and return them as the new `ready`, which is empty at the end."""
        start = self.position
        return self._move(start, self._build(start, _SLICE, start))

    def build_ahead(self, most: int) -> int:
        """Add up to `most` rows to `ready`, and return how many. At the end there are none."""
        start, rows = self.position, self._unfetched()
        built = self._build(start + len(rows), most, start)
        rows += built
        return len(built)

    def table(self, count: int | None, convert: Callable[[pa.Table], Any] | None = None) -> Any:
        """Fetch the next `count` rows, or all, as a table or as what `convert` makes of one."""
        start = row = self.position
        batches = []
        while count is None or row < start + count:
            batch = self._read(row, None if count is None else start + count - row, start)
            if batch is None:
                break
            row += len(batch)
            if row > self._gathered_to:
                check_ranges(batch)
            batches.append(batch)
        table = pa.Table.from_batches(batches, self.schema)
        if convert:
            began = time.perf_counter()
            table = convert(table)
            self.stats.convert_seconds += time.perf_counter() - began
        return self._hand_over(table, row, [])

    def batch(self) -> pa.RecordBatch | None:
        """Fetch the next batch, or None at the end."""
        row = self.position
        if (batch := self._read(row, None, row)) is None:
            return None
        check_ranges(batch)
        return self._hand_over(batch, row + len(batch), [])

    def ahead(self) -> Iterator[pa.RecordBatch]:
        """Yield the batches from the position on, without moving it."""
        start = row = self.position
        while (batch := self._read(row, None, start)) is not None:
            yield batch
            row += len(batch)

    def on_readable(self, callback: Callable[[], object] | None) -> None:
        """Have `callback` called when a fetch that raised `WouldBlock` is worth trying again.

        It runs on any thread, may run more than once, and must not block.
        """
        self._feed.on_readable = callback

    def gather(self, count: int | None) -> bool:
        """Hold and check one more batch for `table(count)`. Return whether there was one."""
        start = self.position
        row = max(start, self._gathered_to)
        most = None if count is None else start + count - row
        if (most is not None and most <= 0) or (batch := self._read(row, most, start)) is None:
            return False
        check_ranges(batch)
        self._gathered_to = row + len(batch)
        return True

    def rewind(self, position: int) -> None:
        """Go back to where the last Arrow fetch began, or drop the built rows to stay there."""
        self._move(position, [])

    def seek(self, row: int) -> None:
        """Move to `row`. If it is outside the result, raise `IndexError` and stay."""
        start, total = self.position, self.row_count
        if row == start:
            return None
        is_outside = row < 0 or (total is not None and row >= total)
        if is_outside or self._read(row, 1, start, keep=False) is None:
            raise IndexError(f"row {row:,} is outside the result")
        return self._hand_over(None, row, [])

    def stop(self, reason: Exception) -> None:
        """End all work, from any thread. From now on every fetch raises `reason`."""
        self._reader.stop(reason)
        self._move(self.position, [])

    def close(self) -> None:
        """Free the batches and wait for the threads of a stopped result."""
        self._reader.close()

    def _move(self, position: int, rows: list[Row]) -> Iterator[Row]:
        ready, self._gathered_to = iter(rows), 0
        # No call lies between these stores, so no signal handler can run between them.
        self._built_from, self._built, self.ready = position, rows, ready
        return ready

    def _unfetched(self) -> list[Row]:
        """Return the list behind `ready`, without the rows that have been fetched."""
        start = self.position
        rows = self._built[start - self._built_from :] if start > self._built_from else self._built
        self._move(start, rows)
        return rows

    def _hand_over(self, fetched: T, position: int, rows: list[Row]) -> T:
        """Move the position and return what was fetched, or else do neither."""
        before = self._built_from, self._built, self.ready
        try:
            self._move(position, rows)
            return self._reader.end_look_back(position, fetched)
        except BaseException:
            self._built_from, self._built, self.ready = before
            raise

    def _take_ready(self, ready: Iterator[Row], count: int, start: int) -> list[Row]:
        built, first = self._built, start - self._built_from
        try:
            return list(islice(ready, count))
        except BaseException:
            self._move(start, built[first:])
            raise

    def _read(
        self, row: int, most: int | None, position: int, *, keep: bool = True
    ) -> pa.RecordBatch | None:
        if self.progress is None:
            return self._reader.read(row, most, position, keep=keep, wait=self.waits)
        with self.progress.waiting():
            batch = self._reader.read(row, most, position, keep=keep, wait=self.waits)
        self.progress.update(row + (0 if batch is None else len(batch)), batch is None)
        return batch

    def _build(self, row: int, most: int | None, position: int) -> list[Row]:
        if (batch := self._read(row, most, position, keep=False)) is None:
            return []
        began = time.perf_counter()
        while True:
            try:
                rows = self._builder.build(batch, self.maker or tuple)
            except DataError:
                # The rows before a value that Python cannot hold are still delivered.
                if len(batch) == 1:
                    raise
                batch = batch.slice(0, len(batch) // 2)
            else:
                self.stats.convert_seconds += time.perf_counter() - began
                return rows


class _Held(NamedTuple):
    """A batch that the reader holds, with the rows from `start` up to `end`."""

    start: int
    end: int
    batch: pa.RecordBatch


_END = attrgetter("end")


class BatchReader:
    """A result's batches by row offset. It replaces the queue to jump, and after a failure."""

    def __init__(self, feed: Feed) -> None:
        self.total: int | None = None  # known once the end has been read
        self._feed = feed
        self._queue = PartQueue(feed, 0)
        self._old_queues: list[PartQueue] = []  # replaced, and their threads may still run
        self._held: list[_Held] = []  # consecutive batches
        self._resume_at = 0  # the next row to take from the queue, while no batch is held
        self._furthest = 0  # the result has at least this many rows
        self._look_back = max(feed.options.memory_limit, _SMALLEST_LOOK_BACK)
        self._is_looking_back = False  # batches are held that the fetch itself does not need
        self._cancel = CancelToken()
        self._passed = (0, 0)  # a position, and the bytes taken from the queue while it stood
        self._queue.list_first_part()

    def start(self) -> None:
        self._queue.start()

    def read(
        self, row: int, most: int | None, position: int, *, keep: bool = True, wait: bool = True
    ) -> pa.RecordBatch | None:
        """Return up to `most` rows from `row` on, or None if the result ends before it.

        With `keep`, the batches from `position` on stay held. Without it, they stay only where
        they might not be had again, and only up to the memory limit.
        """
        self._is_looking_back &= not keep
        while True:
            self._cancel.check()
            if (batch := self._find(row, most)) is not None:
                return batch
            if self.total is not None and row >= self.total:
                return None
            self._is_looking_back = not keep and self._must_look_back(position)
            self._let_go(position if keep or self._is_looking_back else row)
            if (delivery := self._next_delivery(row, wait)) is None:
                self._note_end()
                return None
            self._hold(delivery, position)

    def end_look_back(self, position: int, fetched: T) -> T:
        """Free the batches that were held only in case a fetch failed, and return its `fetched`."""
        if not self._is_looking_back:
            return fetched
        self._is_looking_back, self._resume_at = False, self._next_row
        kept = self._held[bisect_right(self._held, position - 1, key=_END) :]
        # On one line, so that no interrupt comes after the batches are gone.
        self._held = kept; return fetched  # noqa: E702  # fmt: skip

    @property
    def held_count(self) -> int:
        """The number of batches that are held."""
        return len(self._held)

    def stop(self, reason: Exception) -> None:
        """End all work, from any thread. From now on `read` raises `reason`."""
        self._cancel.set(reason)
        self._queue.stop(reason)

    def close(self) -> None:
        """Free the batches and wait for the threads of a stopped reader."""
        self._held = []
        deadline = time.monotonic() + JOIN_TIMEOUT
        for queue in (self._queue, *self._old_queues):
            queue.join(deadline - time.monotonic())

    @property
    def _next_row(self) -> int:
        """The first row after the batches that have been taken from the queue."""
        held = self._held
        return max(self._resume_at, held[-1].end) if held else self._resume_at

    @property
    def _can_jump(self) -> bool:
        """Whether a new queue may skip rows, with no risk that they cannot be had again."""
        # After inline batches, an uncounted result may yet turn out to be readable only once.
        is_known = self._feed.stats.delivery != "inline" or self._feed.source.row_count is not None
        return self._queue.is_repeatable and is_known

    def _must_look_back(self, position: int) -> bool:
        stood_at, passed = self._passed
        return not self._can_jump and (stood_at != position or passed <= self._look_back)

    def _find(self, row: int, most: int | None) -> pa.RecordBatch | None:
        held = self._held
        place = bisect_right(held, row, key=_END)
        if place == len(held) or row < held[place].start:
            return None
        start, end, batch = held[place]
        is_whole = row == start and (most is None or most >= end - start)
        return batch if is_whole else batch.slice(row - start, most)

    def _let_go(self, before: int) -> None:
        self._resume_at = self._next_row
        del self._held[: bisect_right(self._held, before, key=_END)]

    def _hold(self, delivery: Delivery, position: int) -> None:
        # A new queue starts at the head of a part, some of which may already be held.
        known = self._held[-1].end if self._held else 0
        fresh, end = [], delivery.start
        for batch in delivery.batches:
            start, end = end, end + len(batch)
            if end > max(start, known):
                piece = batch.slice(known - start) if known > start else batch
                fresh.append(_Held(max(start, known), end, piece))
        stood_at, passed = self._passed
        self._passed = position, delivery.size + (passed if stood_at == position else 0)
        self._furthest = max(self._furthest, end)
        self._held += fresh  # this one step both takes the delivery and moves `_next_row`

    def _next_delivery(self, row: int, wait: bool) -> Delivery | None:
        queue, next_row = self._queue, self._next_row
        is_behind, is_far = row < next_row, row > next_row + _NEAR
        if queue.is_stopped or (is_behind and queue.is_repeatable) or (is_far and self._can_jump):
            self._replace_queue(row)
        elif is_behind:
            raise NotSupportedError(
                f"cannot go back to row {row:,}: the server lets this result be read only once"
            )
        queue, next_row = self._queue, self._next_row
        try:
            return queue.get(next_row) if wait else queue.take(next_row)
        except WouldBlock:
            raise
        except BaseException:
            # A queue that cannot be replaced stays, and raises its error again if it has one.
            if queue.is_repeatable:
                queue.abandon()
            raise

    def _replace_queue(self, row: int) -> None:
        # First, so that after an interrupt in here the next read replaces the queue again.
        self._queue.abandon()
        self._old_queues = [old for old in {*self._old_queues, self._queue} if not old.join(0)]
        if row != self._next_row:
            self._held = []
            self._resume_at = row
        self._queue = PartQueue(self._feed, row)
        if reason := self._cancel.reason:
            self._queue.stop(reason)

    def _note_end(self) -> None:
        end = self._queue.end_row
        if end is None:
            if self._next_row > self._furthest:
                return  # the queue began beyond the end, and found no part to tell where that is
            end = self._next_row
        if end < self._furthest:
            self._queue.abandon()
            message = f"the result now ends after {end:,} rows, but it had {self._furthest:,}"
            raise OperationalError(message, sqlstate=IO_FAILED)
        self.total = end
