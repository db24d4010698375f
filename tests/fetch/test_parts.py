"""The download queue on its own, with every kind of part."""

import itertools
import threading
import time
from contextlib import ExitStack
from functools import partial

import lz4.frame
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.contract.parts import InlinePart, StreamPart
from cloudfetch_dbapi.fetch.queue import WouldBlock
from cloudfetch_dbapi.fetch.result import ResultSet
from cloudfetch_dbapi.net.http import HttpClient
from cloudfetch_dbapi.options import parse_options
from tests.support import eventually
from tests.support.parts import Source, Store, Stream, bare, batch, stream_part


@pytest.fixture
def read(proxy):
    with ExitStack() as stack:

        def open_result(parts, **given):
            options = parse_options("cloudfetch://127.0.0.1", {"proxy": proxy.url, **given})
            http = HttpClient(options)
            result = ResultSet(Source(parts), options, http)
            stack.callback(http.close)
            stack.callback(result.close)
            stack.callback(result.stop, cf.InterfaceError())
            return result

        yield open_result


@pytest.fixture
def linked(proxy):
    """Makes a part of some bytes, which the proxy itself then serves."""
    proxy.rule = store = Store(proxy.url)
    return store.part


def values(result):
    return result.table(None)["i"].to_pylist()


def test_the_three_kinds_of_part_make_one_result(read, linked):
    parts = [
        InlinePart(batches=[batch(0, 3)]),
        linked(bare(batch(3, 5), batch(5, 5), batch(5, 8))),
        StreamPart(open=lambda: Stream([])),
        StreamPart(open=lambda: Stream([batch(8, 9), batch(9, 20)])),
        linked(bare()),
    ]
    result = read(parts)
    assert result.row_count is None
    assert (values(result), result.row_count) == (list(range(20)), 20)


@pytest.mark.parametrize("checksums", [True, False])
@pytest.mark.parametrize("frames", [0, 1, 12])
@pytest.mark.parametrize("sizes", ["none", "exact", "with a checksum"])
def test_a_chunk_has_any_number_of_lz4_frames(read, linked, frames, checksums, sizes):
    body = data = bare(batch(0, 9000), batch(9000, 30_000))
    if frames:
        step = len(data) // frames + 1
        flags = {"content_checksum": checksums, "block_checksum": checksums}
        body = b"".join(
            lz4.frame.compress(data[at : at + step], **flags) for at in range(0, len(data), step)
        )
    known = {} if sizes == "none" else {"stored_size": len(body), "decoded_size": len(data)}
    known |= {"checksum": codec.checksum(body, "crc32")} if sizes == "with a checksum" else {}
    assert values(read([linked(body, **known)])) == list(range(30_000))


@pytest.mark.parametrize("error", [-1000, 0, 1000])
def test_a_wrong_decoded_size_does_no_harm(read, linked, error):
    data = bare(batch(0, 30_000))
    part = linked(lz4.frame.compress(data), decoded_size=len(data) + error)
    assert values(read([part])) == list(range(30_000))


@pytest.mark.parametrize("block", [True, False])
@pytest.mark.parametrize("content", [True, False])
def test_a_short_chunk_is_not_filled_up_from_stale_memory(block, content):
    compress = partial(lz4.frame.compress, block_checksum=block, content_checksum=content)
    data = bare(batch(0, 9000), batch(9000, 18_000))
    whole, short = (pa.py_buffer(compress(part)) for part in (data, data[:-50_000]))
    for _ in range(20):
        assert len(codec.decode(whole, decoded_size=len(data))) == 2
        with pytest.raises(codec.DamagedChunk):
            codec.decode(short, decoded_size=len(data))


@pytest.mark.parametrize("size_known", [True, False])
def test_a_large_chunk_is_split_into_ranges(read, linked, proxy, size_known):
    body = bare(batch(0, 1_500_000))
    result = read([linked(body, stored_size=len(body) if size_known else None)])
    assert result.table(None)["i"].equals(pa.chunked_array([batch(0, 1_500_000)["i"]]))
    assert len({request.headers["Range"] for request in proxy.gets()}) > 3


def test_a_stream_of_unknown_size_is_read_within_the_limit(read):
    stream = Stream(batch(i, i + 1000) for i in itertools.count(0, 1000))  # 8 kB each, for ever
    result = read([StreamPart(open=lambda: stream)], memory_limit="80kB")
    for taken in range(1, 200):
        assert result.rows(1000)[-1] == (taken * 1000 - 1,)
        assert stream.read <= taken + 10
    eventually(lambda: stream.read >= taken + 5)
    result.stop(cf.InterfaceError())
    assert stream.closed


def test_later_streams_leave_room_for_the_first(read):
    def stream(start):
        return lambda: Stream(batch(i, i + 1000) for i in range(start, start + 50_000, 1000))

    parts = [StreamPart(open=stream(start)) for start in range(0, 500_000, 50_000)]
    assert values(read(parts, memory_limit="30kB")) == list(range(500_000))


def test_a_stream_that_fails_and_cannot_be_read_again_keeps_failing(read):
    def broken():
        yield batch(0, 5)
        raise cf.OperationalError("cut")

    result = read([StreamPart(open=lambda: Stream(broken()))])
    assert len(result.rows(5)) == 5
    for _ in range(2):
        with pytest.raises(cf.OperationalError, match="cut"):
            result.rows(1)


def test_downloads_pause_at_the_memory_limit(read, linked, proxy):
    data = bare(batch(0, 125_000))  # 1 MB
    body = lz4.frame.compress(data)
    parts = [linked(body, stored_size=len(body), decoded_size=len(data)) for _ in range(100)]
    before = pa.total_allocated_bytes()
    result = read(parts, memory_limit="4MB")
    result.rows(10)
    eventually(lambda: len(proxy.gets()) > 1)
    time.sleep(0.3)
    assert len(proxy.gets()) < 8
    assert pa.total_allocated_bytes() - before <= 4_200_000
    assert sum(map(len, iter(result.batch, None))) == 100 * 125_000 - 10


def test_a_chunk_larger_than_the_limit_runs_alone(read, linked, proxy):
    result = read([linked(bare(batch(i, i + 1000))) for i in range(0, 5000, 1000)], memory_limit=9)
    assert len(result.rows(1000)) == 1000
    time.sleep(0.1)
    assert len(proxy.gets()) == 1
    assert values(result) == list(range(1000, 5000))


def test_links_are_looked_up_ahead_and_in_parallel(read, linked):
    together = threading.Barrier(8, timeout=30)
    parts = [linked(bare(batch(i, i + 1)), lambda: together.wait() * 0) for i in range(8)]
    assert values(read(parts, max_streams=1)) == list(range(8))


def poll(result, count, on_readable):
    """Return whether the next `count` rows have arrived, without waiting for them."""
    result.waits = False
    result.on_readable(on_readable)
    try:
        while result.gather(count):
            pass
    except WouldBlock:
        return False
    return True


def test_a_poll_never_blocks_and_calls_back_when_there_is_more(read):
    gate, readable = threading.Semaphore(0), threading.Event()

    def gated():
        for start in range(0, 30, 10):
            assert gate.acquire(timeout=30)
            yield batch(start, start + 10)
        assert gate.acquire(timeout=30)

    def let_through(steps, count):
        readable.clear()
        assert not poll(result, count, readable.set)
        gate.release(steps)
        while True:
            assert readable.wait(30)
            readable.clear()
            if poll(result, count, readable.set):
                return

    result = read([stream_part(gated())])
    let_through(2, 15)
    assert (result.position, len(result.rows(15))) == (0, 15)
    assert poll(result, 5, readable.set)
    let_through(2, None)
    assert values(result) == list(range(15, 30))


def test_a_stop_calls_back_and_fails_the_next_poll(read):
    gate, readable = threading.Event(), threading.Event()
    result = read([StreamPart(open=lambda: gate.wait(30) and Stream([]))])
    assert not poll(result, 1, readable.set)
    result.stop(cf.OperationalError("stopped"))
    gate.set()
    assert readable.is_set()
    with pytest.raises(cf.OperationalError, match="stopped"):
        poll(result, 1, readable.set)
