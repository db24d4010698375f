"""The limit on the memory of all the cursors in a process."""

from contextlib import ExitStack

import cloudfetch_dbapi as cf
from tests.support import eventually
from tests.support.parts import Source, batches, cursor_on, stream_part

ROWS, BATCH_ROWS, CURSORS, LIMIT = 400_000, 5_000, 5, 2_000_000
BATCH = 8 * BATCH_ROWS  # bytes


def fetched_ahead(cursors):
    return sum(cursor.stats.bytes for cursor in cursors)


def read_to_the_end(cursor):
    return cursor.fetchall_arrow()[0].to_pylist() == list(range(1, ROWS))


def test_it_bounds_all_cursors_until_the_connection_that_set_it_closes():
    def open_cursor():
        source = Source([stream_part(batches(0, ROWS, BATCH_ROWS))])
        cursor = stack.enter_context(cursor_on(source))
        assert cursor.fetchone() == (0,)
        return cursor

    with ExitStack() as stack:
        with cf.connect(total_memory_limit=LIMIT), cf.connect(total_memory_limit="1GB"):
            *paused, last = [open_cursor() for _ in range(CURSORS)]
            assert read_to_the_end(last)  # which gives the others time to run ahead
            eventually(lambda: fetched_ahead(paused) > LIMIT / 2)
            assert fetched_ahead(paused) <= LIMIT + CURSORS * BATCH
        later = open_cursor()
        eventually(lambda: fetched_ahead([later]) > LIMIT)
        assert all(map(read_to_the_end, paused))
