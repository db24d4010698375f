"""Faults between the driver and the store, over real sockets."""

import threading
import time
from contextlib import ExitStack, closing

import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.net.pace import Pace
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE
from tests.support.data import plain_duckdb
from tests.support.proxy import RESET, STALL, Reply


def chunk(index):
    return lambda request: request.chunk == index


def altered(**changes):
    def fault(request):
        reply = request.forward()
        for name, value in changes.items():
            setattr(reply, name, value(reply) if callable(value) else value)
        return reply

    return fault


def rewritten(change):
    """A chunk that is still valid Arrow, with other batches."""

    def body(reply):
        batches = change(codec.decode(pa.py_buffer(reply.body)))
        return codec.encode(batches[0].schema, batches).data.to_pybytes()

    return altered(body=body)


def flipped(reply):
    middle = len(reply.body) // 2
    return reply.body[:middle] + bytes([reply.body[middle] ^ 1]) + reply.body[middle + 1 :]


def without(*keys):
    """A rule that drops fields of the links, as a server with fewer extensions would."""

    def strip(reply):
        for link in reply.get("result", reply).get("external_links", []):
            for key in keys:
                link[key] = None

    return lambda request: None if request.is_store else request.forward().edit_json(strip)


FAULTS = {
    "403": lambda request: Reply(403, b"<Error><Code>AuthorizationFailure</Code></Error>"),
    "429": lambda request: Reply(429),
    "500": lambda request: Reply(500),
    "503": lambda request: Reply(503),
    "reset": lambda request: RESET,
    "stall": lambda request: STALL,
    "stall in the body": altered(stall_at=0),
    "no body": altered(cut_at=0),
    "flipped bit": altered(body=flipped),
    "short object": altered(body=lambda reply: reply.body[:-100]),
    "empty object": altered(body=b""),
    "a login page": lambda request: Reply(200, b"<html>Sign in</html>"),
    "lost rows": rewritten(lambda batches: [batches[0].slice(0, 5)]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_hidden(proxied, proxy, fault):
    proxy.once(chunk(3), FAULTS[fault], times=2)
    cursor = proxied(retry_timeout=3, max_streams=1).cursor().execute(BIG)
    assert cursor.fetchall() == COMPLETE
    assert cursor.stats.retries >= 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_an_error_that_loses_no_row(proxied, proxy, fault):
    cursor = proxied(retry_timeout=10).cursor()
    statement_id = cursor.execute(BIG, keep=True).statement_id
    proxy.rule = lambda request: FAULTS[fault](request) if request.chunk == 3 else None
    cursor = proxied(retry_timeout=0.9).attach(statement_id)
    rows = []
    with pytest.raises(cf.OperationalError):
        while some := cursor.fetchmany(7000):
            rows += some
    with pytest.raises(cf.OperationalError):
        cursor.fetchall()
    proxy.rule = lambda request: None
    assert 0 < len(rows) < 40_000
    assert rows + cursor.fetchall() == COMPLETE


def test_a_failed_arrow_reader_does_not_look_finished(proxied, proxy):
    proxy.rule = lambda request: Reply(500) if request.chunk == 0 else None
    reader = proxied(retry_timeout=0.9).cursor().execute(BIG).arrow_reader()
    for _ in range(2):
        with pytest.raises(cf.OperationalError, match="HTTP 500"):
            reader.read_next_batch()
    proxy.rule = lambda request: None
    assert reader.read_all().num_rows == 100_000


def bad_offsets(batches):
    text = pa.array(["ab"] * sum(map(len, batches)))
    offsets = bytearray(text.buffers()[1])
    offsets[8:12] = (2**30).to_bytes(4, "little")
    buffers = [None, pa.py_buffer(offsets), text.buffers()[2]]
    return [pa.record_batch([pa.Array.from_buffers(text.type, len(text), buffers)], ["i"])]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda batches: [batches[0].slice(0, 5)], "has 5 rows"),
        (lambda batches: [b.rename_columns(["other"]) for b in batches], "columns"),
        (bad_offsets, "not valid"),
    ],
)
def test_a_chunk_with_no_checksum_is_still_checked(proxied, proxy, change, cause):
    plain = without("checksum", "byte_count", "decoded_size")

    def rule(request):
        request.headers.pop("Range", None)
        return rewritten(change)(request) if request.chunk == 3 else plain(request)

    proxy.rule = rule
    with pytest.raises(cf.OperationalError, match=f"damaged: .*{cause}"):
        proxied().cursor().execute("SELECT i::VARCHAR AS i FROM range(100000) t(i)").fetchall()


def test_a_store_that_refuses_everything_is_named(proxied, proxy, linked_endpoint):
    proxy.rule = lambda request: FAULTS["403"](request) if request.is_store else None
    cause = rf"store at 127.0.0.1:{linked_endpoint.port} answered HTTP 403 \(AuthorizationFailure"
    with pytest.raises(cf.OperationalError, match=cause):
        proxied(retry_timeout=1.5).cursor().execute(BIG).fetchall()


def test_a_refused_link_is_renewed(proxied, proxy):
    proxy.once(chunk(3), FAULTS["403"])
    assert proxied(max_streams=1).cursor().execute(BIG).fetchall() == COMPLETE
    refused, fresh = proxy.gets(3)
    assert refused.url != fresh.url


def test_links_are_renewed_before_they_expire(proxy):
    flags = ["--inline-threshold", "0", "--chunk-size", "80kB", "--link-life", "1s"]
    with (
        servers.serve(*flags) as endpoint,
        cf.connect(endpoint.url, proxy=proxy.url, memory_limit="200kB") as connection,
    ):
        cursor = connection.cursor().execute(BIG)
        rows = cursor.fetchmany(1)
        time.sleep(2)
        assert rows + cursor.fetchall() == COMPLETE
    assert cursor.stats.retries == 0
    assert any("/result/chunks/" in request.url for request in proxy.requests)
    assert [request.sql for request in proxy.requests].count(BIG) == 1


def test_a_cut_body_is_resumed(proxied, proxy):
    proxy.once(chunk(3), altered(cut_at=20_000))
    assert proxied(max_streams=1).cursor().execute(BIG).fetchall() == COMPLETE
    _, second = proxy.gets(3)
    assert second.headers["Range"].startswith("bytes=20000-")


def test_a_body_that_is_always_cut_still_arrives(proxied, proxy):
    proxy.rule = lambda request: altered(cut_at=3000)(request) if request.chunk == 3 else None
    assert proxied().cursor().execute(BIG).fetchall() == COMPLETE


@pytest.mark.parametrize("trouble", ["ignores Range", "new ETag"])
def test_a_resume_that_cannot_be_trusted_starts_over(proxied, proxy, trouble):
    def rule(request):
        if request.chunk != 3:
            return None
        if len(proxy.gets(3)) == 1:
            return altered(cut_at=20_000)(request)
        if trouble == "ignores Range":
            request.headers.pop("Range", None)
            return None
        return altered(headers=lambda reply: reply.headers | {"etag": '"new"'})(request)

    proxy.rule = rule
    assert proxied(max_streams=1).cursor().execute(BIG).fetchall() == COMPLETE
    assert len(proxy.gets(3)) == 3
    assert "Range" not in proxy.gets(3)[-1].headers


def test_a_body_with_no_length_is_read(proxied, proxy):
    proxy.rule = lambda request: altered(unsized=True)(request) if request.is_store else None
    assert proxied().cursor().execute(BIG).fetchall() == COMPLETE


def test_rows_keep_their_order_when_the_first_chunk_comes_last(proxied, proxy, monkeypatch):
    # On a fast link the queue would stay within a few chunks of the first.
    monkeypatch.setattr(Pace, "window", lambda self, room, chunk_size: room)

    def rule(request):
        if request.chunk == 0:
            eventually(lambda: proxy.gets(9))

    proxy.rule = rule
    assert proxied().cursor().execute(BIG).fetchall() == COMPLETE


def test_a_slow_request_is_hedged(proxied, proxy):
    hedged = threading.Event()

    def rule(request):
        if request.chunk == 6 and request is proxy.gets(6)[0]:
            hedged.wait(30)

    proxy.rule = rule
    cursor = proxied(retry_timeout=300).cursor().execute(BIG)
    assert cursor.fetchall() == COMPLETE
    hedged.set()
    assert len(proxy.gets(6)) == 2
    assert (cursor.stats.races > 0, cursor.stats.retries) == (True, 0)


def test_retry_after_is_honoured(proxied, proxy):
    times = []

    def rule(request):
        if request.chunk == 0:
            times.append(time.monotonic())
            return Reply(429, headers={"Retry-After": "1"}) if len(times) == 1 else None
        return None

    proxy.rule = rule
    assert proxied(max_streams=1).cursor().execute(BIG).fetchall() == COMPLETE
    assert times[1] - times[0] >= 1


def test_connections_are_reused(proxied, proxy):
    proxied(max_streams=1).cursor().execute(BIG, keep=True).fetchall()
    assert len(proxy.gets()) >= 10
    assert proxy.connections <= 2


# Two chunks or so that do not compress, each large enough to be split into ranges.
LARGE = "SELECT hash(i) AS h FROM range(1300000) t(i) ORDER BY i"


@pytest.fixture(scope="module")
def large():
    """The URL of an endpoint, the id of a result that it keeps, and that result's rows."""
    with servers.serve("--chunk-size", "7MB") as endpoint, cf.connect(endpoint.url) as connection:
        cursor = connection.cursor().execute(LARGE, keep=True)
        yield endpoint.url, cursor.statement_id, plain_duckdb().sql(LARGE).to_arrow_table()["h"]


@pytest.fixture
def split(large, proxy, monkeypatch):
    """Opens a cursor on the large result through `proxy`, which reads it in ranges."""
    # Left to measure the link, a fast machine soon asks for whole chunks.
    monkeypatch.setattr(Pace, "range_size", lambda self, room: 2 * 2**20)
    with ExitStack() as connections:

        def attach(**options):
            connection = cf.connect(large[0], proxy=proxy.url, **options)
            return connections.enter_context(closing(connection)).attach(large[1])

        yield attach


def is_later_range(request):
    return not request.headers.get("Range", "bytes=0-").startswith("bytes=0-")


RANGE_FAULTS = {name: fault for name, fault in FAULTS.items() if name != "lost rows"} | {
    "416": lambda request: Reply(416),
    "cut": altered(cut_at=1_000_000),
    "new ETag": altered(headers=lambda reply: reply.headers | {"etag": f'"{time.time_ns()}"'}),
    "other bytes": altered(headers=lambda reply: reply.headers | {"content-range": "bytes 1-2/3"}),
    "ignored Range": lambda request: request.headers.pop("Range") and None,
}


@pytest.mark.parametrize("fault", RANGE_FAULTS)
def test_a_passing_fault_in_one_range_is_hidden(split, large, proxy, fault):
    proxy.once(is_later_range, RANGE_FAULTS[fault])
    cursor = split(retry_timeout=9)
    assert cursor.fetchall_arrow()["h"].equals(large[2])
    assert any(map(is_later_range, proxy.gets()))
    assert cursor.stats.retries + cursor.stats.races > 0


@pytest.mark.parametrize("fault", ["403", "500", "reset", "no body", "flipped bit", "416"])
def test_a_lasting_fault_in_later_ranges_is_an_error_that_loses_no_row(split, large, proxy, fault):
    proxy.rule = lambda request: RANGE_FAULTS[fault](request) if is_later_range(request) else None
    cursor = split(retry_timeout=1.5)
    with pytest.raises(cf.OperationalError):
        cursor.fetchall_arrow()
    proxy.rule = lambda request: None
    assert cursor.fetchall_arrow()["h"].equals(large[2])


def test_a_range_that_stalls_in_its_body_is_hedged(split, large, proxy, monkeypatch):
    monkeypatch.setattr(Pace, "hedge_budget", 10**9)  # a busy machine causes other hedges too
    proxy.once(is_later_range, altered(stall_at=2**20))
    cursor = split(retry_timeout=3000)
    assert cursor.fetchall_arrow()["h"].equals(large[2])
    assert (cursor.stats.races > 0, cursor.stats.retries) == (True, 0)
