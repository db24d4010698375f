"""The download queue under interrupts, failures and cancels, seen through a cursor."""

import itertools
import logging
import signal
import sys
import threading
from dataclasses import replace

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.contract.parts import InlinePart, StreamPart
from cloudfetch_dbapi.fetch import scheduler
from cloudfetch_dbapi.fetch.slots import Slot
from cloudfetch_dbapi.net.pace import Pace
from tests.support import eventually, interrupts
from tests.support.interrupts import Interrupt, despite_interrupts, interrupt_at
from tests.support.parts import (
    Source,
    Store,
    Stream,
    bare,
    batch,
    batches,
    cursor_on,
    driver_threads,
    numbers,
    stream_part,
)
from tests.support.proxy import RESET, Reply


@pytest.fixture
def store(proxy):
    proxy.rule = store = Store(proxy.url)
    return store


def linked(store, count=5, size=10):
    """Chunks with their sizes and places, but no total."""
    bodies = [bare(piece) for piece in batches(0, count * size, size)]
    parts = [
        store.part(body, stored_size=len(body), row_offset=index * size, row_count=size)
        for index, body in enumerate(bodies)
    ]
    return Source([replace(part, link=part.renew()) for part in parts])


SHAPES = {
    "one stream, read once": lambda store: Source([stream_part(batches(0, 50, 10))]),
    "streams, read once": lambda store: Source([stream_part([b]) for b in batches(0, 50, 10)]),
    "inline, then read once": lambda store: Source(
        [InlinePart(batches=[batch(0, 10)]), stream_part(batches(10, 50, 10))]
    ),
    "repeatable streams": lambda store: Source(
        [
            stream_part([batch(at, at + 10)], True, row_offset=at, row_count=10)
            for at in range(0, 50, 10)
        ]
    ),
    "inline": lambda store: Source([InlinePart(batches=[b]) for b in batches(0, 50, 10)]),
    "links": linked,
}


def tuples(table):
    return [(value,) for value in table["i"].to_pylist()]


FETCHES = {
    "next": lambda cursor: [next(cursor)],
    "fetchone": lambda cursor: [cursor.fetchone()],
    "fetchmany": lambda cursor: cursor.fetchmany(12),
    "fetchall": lambda cursor: cursor.fetchall(),
    "fetchmany_arrow": lambda cursor: tuples(cursor.fetchmany_arrow(12)),
}


@pytest.mark.parametrize("before", [3, 10])
@pytest.mark.parametrize("fetch", FETCHES)
def test_an_interrupt_at_every_line_of_a_fetch_loses_no_row_of_a_stream(fetch, before):
    for line in itertools.count():
        with cursor_on(Source([stream_part(batches(0, 25, 10))])) as cursor:
            rows, was_interrupted = cursor.fetchmany(before), False
            try:
                with interrupt_at(line):
                    rows += FETCHES[fetch](cursor)
            except Interrupt:
                was_interrupted = True
            assert cursor.rownumber == len(rows), line
            rest = cursor.fetchall() if line % 2 else tuples(cursor.fetchall_arrow())
            assert rows + rest == numbers(0, 25), line
        if not was_interrupted:
            break
    assert line > 0


def test_an_interrupt_at_every_line_of_replacing_the_queue_loses_no_row():
    before = driver_threads()
    for line in itertools.count():
        with cursor_on(SHAPES["repeatable streams"](None)) as cursor:
            cursor.fetchmany_arrow(25)
            cursor.fetchmany_arrow(10)  # which lets go of the first batches
            interrupts.raised.clear()
            despite_interrupts(lambda: cursor.scroll(3, "absolute"), [line])
            assert cursor.fetchall() == numbers(3, 50), line
        if not interrupts.raised:
            break
    assert line > 100
    eventually(lambda: driver_threads() <= before)


@pytest.mark.parametrize("shape", ["links", "repeatable streams", "one stream, read once"])
def test_200_interrupts_leave_no_thread_and_lose_no_row(store, proxy, shape):
    before = driver_threads()
    interrupts.raised.clear()
    while interrupts.raised.total() < 200:
        with cursor_on(SHAPES[shape](store), proxy=proxy.url) as cursor:
            rows = []
            for first in range(5):
                rows += despite_interrupts(lambda: cursor.fetchmany(10), range(first, 400, 5))
            assert rows + cursor.fetchall() == numbers(0, 50)
    assert {"queue.py", "result.py"} <= interrupts.raised.keys()
    eventually(lambda: driver_threads() <= before)


def test_real_signals_lose_no_row_of_a_stream():
    is_armed, rows, caught = False, [], 0

    def handler(number, frame):
        if is_armed and "cloudfetch_dbapi" in frame.f_code.co_filename:
            raise Interrupt

    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        with cursor_on(Source([stream_part(batches(0, 300_000, 200))])) as cursor:
            while len(rows) < 300_000:
                try:
                    is_armed = True
                    rows += cursor.fetchmany(70) if len(rows) % 2 else [cursor.fetchone()]
                    rows += [cursor.fetchone()] if len(rows) < 300_000 else []
                except Interrupt:
                    caught += 1
                is_armed = False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert rows == numbers(0, 300_000), f"after {caught} interrupts"
    assert caught > 0


class BadClose(Stream):
    def close(self):
        self.closed = True
        raise cf.OperationalError("the close failed")


def cut_short():
    yield batch(0, 5)
    raise cf.OperationalError("cut")


@pytest.mark.parametrize(
    ("pieces", "cause"), [(cut_short, "cut"), (lambda: [batch(0, 5)], "the close failed")]
)
def test_a_stream_whose_close_raises_does_not_look_finished(pieces, cause):
    with cursor_on(Source([StreamPart(open=lambda: BadClose(pieces()))])) as cursor:
        for _ in range(2):
            with pytest.raises(cf.OperationalError, match=cause):
                cursor.fetchall()
        assert cursor.fetchmany(5) == numbers(0, 5)


def test_a_close_that_raises_does_not_keep_other_streams_open():
    def until_closed(index):
        yield batch(0, 1)
        eventually(lambda: streams[index].closed)

    streams = [BadClose(until_closed(index)) for index in range(3)]
    parts = [StreamPart(open=lambda stream=stream: stream) for stream in streams]
    with cursor_on(Source(parts)) as cursor:
        eventually(lambda: all(stream.read for stream in streams))
        cursor.close()
    assert all(stream.closed for stream in streams)


@pytest.mark.parametrize("error", [StopIteration, SystemExit])
def test_no_exception_of_a_stream_passes_for_the_end(error):
    def fail():
        raise error

    with cursor_on(Source([StreamPart(open=fail)])) as cursor, pytest.raises(cf.InternalError):
        list(cursor)


@pytest.mark.parametrize("fetched", [0, 3, 10, 50])
@pytest.mark.parametrize("distance", [50, 100_100, 1_000_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_scroll_past_an_unknown_end_moves_nothing(store, proxy, shape, distance, fetched):
    with cursor_on(SHAPES[shape](store), proxy=proxy.url, memory_limit=1) as cursor:
        cursor.fetchmany(fetched)
        for _ in range(2):
            with pytest.raises(IndexError):
                cursor.scroll(distance)
        assert cursor.rowcount in (-1, 50)
        assert tuples(cursor.fetchmany_arrow(20)) + cursor.fetchall() == numbers(fetched, 50)
        assert cursor.rowcount == 50


def test_a_scroll_past_more_than_the_limit_of_a_stream_says_that_the_rows_are_gone():
    source = Source([stream_part([batch(0, 10_000)] * 30)])
    with cursor_on(source, memory_limit="1MB") as cursor:
        with pytest.raises(IndexError):
            cursor.scroll(1_000_000)
        with pytest.raises(cf.NotSupportedError, match="read only once"):
            cursor.fetchall()


def test_a_result_that_is_shorter_when_read_again_is_an_error():
    source = SHAPES["repeatable streams"](None)
    with cursor_on(source) as cursor:
        cursor.fetchmany(45)
        del source.items[2:]
        cursor.scroll(0, "absolute")
        with pytest.raises(cf.OperationalError, match="now ends after 20 rows"):
            cursor.fetchall()


@pytest.mark.parametrize(
    ("owner", "name", "shape"),
    [
        (Pace, "record", "links"),
        (Pace, "record_decode", "links"),
        (Slot, "_emit", "one stream, read once"),
        (Slot, "_move_to", "repeatable streams"),
        (scheduler, "schedule", "links"),
        (threading.Thread, "start", "inline"),
    ],
)
def test_a_fault_in_the_bookkeeping_fails_the_fetch_and_is_logged(
    store, proxy, monkeypatch, caplog, owner, name, shape
):
    def broken(*args):
        raise ZeroDivisionError("a value")

    source = SHAPES[shape](store)
    monkeypatch.setattr(owner, name, broken)
    with cursor_on(source, proxy=proxy.url) as cursor:
        with pytest.raises(cf.InternalError) as caught:
            cursor.fetchall()
        monkeypatch.undo()  # closing the cursor keeps books too
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    record = next(record for record in caplog.records if record.levelno == logging.ERROR)
    assert record.name == "cloudfetch.fetch"
    assert "ZeroDivisionError" in record.message and "in broken" in record.message


HEDGE_FAULTS = {
    "429": Reply(429, headers={"Retry-After": "3000"}),
    "503": Reply(503, headers={"Retry-After": "3000"}),
    "416": Reply(416),
    "a login page": Reply(200, b"<html>Sign in</html>"),
}


@pytest.mark.parametrize("loser", [0, 1], ids=["the first fails", "the hedge fails"])
@pytest.mark.parametrize("fault", HEDGE_FAULTS)
def test_when_one_request_of_a_hedged_pair_fails_the_other_goes_on(
    store, proxy, caplog, monkeypatch, fault, loser
):
    def rule(request):
        if request.chunk == 4:
            eventually(lambda: len(proxy.gets(4)) > 1)
            if request is proxy.gets(4)[loser]:
                return HEDGE_FAULTS[fault]
            eventually(lambda: any("row 40: one request" in line for line in caplog.messages))
        return store(request)

    proxy.rule = rule
    monkeypatch.setattr(Pace, "hedge_budget", 10**9)  # a busy machine causes other hedges too
    caplog.set_level(logging.INFO, "cloudfetch.fetch")
    with cursor_on(linked(store, 40), proxy=proxy.url, retry_timeout=300) as cursor:
        assert cursor.fetchall() == numbers(0, 400)
    assert len(proxy.gets(4)) == 2
    assert "the part at row 40: hedging a request that has 0 of" in caplog.text


def lines_run(action):
    """Count the lines that `action` runs on all threads, which unlike its time is steady."""
    counter = itertools.count()

    def trace(frame, event, arg):
        next(counter)
        return trace

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])
    return next(counter)


@pytest.mark.parametrize("shape", ["one stream", "inline parts", "parts behind a slow head"])
def test_the_work_is_linear_in_the_batches_that_wait(shape):
    def read(count):
        all_listed = threading.Event()

        def pieces():
            yield from [batch(0, 1)] * count
            all_listed.set()

        def slow_head():
            all_listed.wait(60)
            yield batch(0, 0)

        parts = (InlinePart(batches=[piece]) for piece in pieces())
        if shape == "one stream":
            parts = [stream_part(pieces())]
        elif shape == "parts behind a slow head":
            parts = itertools.chain([stream_part(slow_head())], parts)
        with cursor_on(Source(parts)) as cursor:
            assert all_listed.wait(60)
            assert cursor.fetchall_arrow().num_rows == count

    assert lines_run(lambda: read(1000)) < 13 * lines_run(lambda: read(100))


@pytest.mark.parametrize("shape", SHAPES)
def test_cancelling_the_connection_fails_the_fetch_of_a_finished_statement(store, proxy, shape):
    with cursor_on(SHAPES[shape](store), proxy=proxy.url) as cursor:
        cursor.fetchone()
        cursor.connection.cancel()
        for fetch in FETCHES.values():
            with pytest.raises(cf.OperationalError, match="cancelled"):
                fetch(cursor)


def test_cancelling_the_connection_reaches_every_cursor_and_spares_the_next(connection):
    cursors = [connection.cursor().execute("FROM range(3000)") for _ in range(2)]
    cursors[0].fetchone()
    connection.cancel(connection.session_id)
    for cursor in cursors:
        with pytest.raises(cf.OperationalError, match="cancelled"):
            cursor.fetchall()
    connection.rollback()
    assert cursors[0].execute("SELECT 1").fetchall() == [(1,)]


def test_the_log_has_causes_and_times_but_no_link_or_value(store, proxy, caplog):
    def listing():
        yield from linked(store, 1).items
        raise cf.DataError("cannot convert 'a private value'", sqlstate="22018")

    faults = iter([Reply(403, b"signature=s3cr3t"), RESET, Reply(200, b"a private value")])
    proxy.rule = lambda request: next(faults, None) or store(request)
    caplog.set_level(logging.DEBUG, "cloudfetch.fetch")
    with cursor_on(Source(listing()), proxy=proxy.url) as cursor, pytest.raises(cf.DataError):
        cursor.fetchall()
    for line in [
        "a request failed after",
        "answered HTTP 403",
        "renewed its link in",
        "because the store refused it",
        "downloading it again after attempt 1",
        "it is damaged: it has 15 bytes",
        "the part at row 0: 10 rows in",
        "listing the parts failed: DataError, SQLSTATE 22018",
    ]:
        assert line in caplog.text
    assert not any(secret in caplog.text for secret in ("s3cr3t", ".chunk", "private"))
