"""Reading endpoints: in parallel, in order, within the memory limit, and wherever they are."""

import itertools
import pickle
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pytest

from cloudfetch_dbapi import NotSupportedError, OperationalError
from tests.support import eventually
from tests.support.flight import FlightServer, Node, http_store
from tests.support.servers import free_port

SQL = "SELECT range AS n FROM range(9000)"
ROWS = [(n,) for n in range(9000)]


def expire(server, index):
    for piece in server.tickets.values():
        if piece.index == index:
            piece.expires_at = time.time() - 1


def test_endpoints_are_read_at_once_and_given_in_order(server, cursor):
    server.endpoints = 4
    all_open = threading.Barrier(4, timeout=60)

    def stream(piece, context):
        first, *rest = piece.table.to_batches(500)
        yield first
        all_open.wait()
        time.sleep(0.02 * (4 - piece.index))  # the last finishes first
        yield from rest

    server.stream = stream
    assert cursor.execute(SQL).fetchall() == ROWS
    assert (cursor.stats.delivery, cursor.stats.chunks) == ("streams", 4)


@pytest.mark.parametrize("endpoints", [0, 1, 100])
def test_any_number_of_endpoints(server, cursor, endpoints):
    server.endpoints, server.miscount = endpoints, None
    assert cursor.execute(SQL).fetchall() == (ROWS if endpoints else [])
    assert cursor.description[0][:2] == ("n", "BIGINT")


def test_streams_far_larger_than_the_memory_limit(server):
    server.endpoints, server.miscount = 2, None
    batch = pa.record_batch({"n": pa.array(range(125_000))})  # 1 MB
    server.stream = lambda piece, context: itertools.repeat(batch, 250)
    script = f"""
import time, psutil, cloudfetch_dbapi
cursor = cloudfetch_dbapi.connect({server.url!r}, memory_limit="16MB").cursor()
cursor.execute("SELECT 1::BIGINT AS n").fetchmany_arrow(1)  # loads what is loaded late
process = psutil.Process()
before = peak = process.memory_info().rss
rows = 0
for batch in cursor.execute({SQL!r}).arrow_reader():
    time.sleep(0 if rows else 0.5)  # a slow reader, which the server could run far ahead of
    rows += len(batch)
    peak = max(peak, process.memory_info().rss)
print(rows, peak - before)"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    rows, growth = map(int, output.split())
    assert rows == 62_500_000
    assert growth < 80e6  # of 500 MB; gRPC and the allocators keep some beyond the limit


def test_each_endpoint_is_read_at_its_own_location(server, cursor, started):
    one, two = started(Node(server)), started(Node(server))
    places = {0: [two.location], 1: ["arrow-flight-reuse-connection://?"], 2: [one.location]}
    server.locations = lambda index, ticket: places.get(index, [])
    assert cursor.execute(SQL).fetchall() == ROWS
    assert (two.served, server.served, one.served) == ([0], [1], [2])


def test_the_next_location_is_tried_when_one_is_down_or_unknown(server, cursor, started):
    node = started(Node(server))
    places = ["ucx://127.0.0.1:1", f"grpc://127.0.0.1:{free_port()}", node.location]
    server.locations = lambda index, ticket: places
    assert cursor.execute(SQL).fetchall() == ROWS


def test_a_location_that_cannot_be_read(server, cursor):
    server.locations = lambda index, ticket: ["s3://bucket/key?secret"]
    with pytest.raises(NotSupportedError, match=r"cannot be read: 's3'$"):
        cursor.execute(SQL)


def test_endpoints_may_differ_in_nullability_but_not_in_type(server, cursor):
    def relabel(kind):
        schema = pa.schema([pa.field("n", kind, nullable=False)])
        server.schema_of = lambda piece: schema if piece.index == 1 else piece.table.schema
        server.stream = lambda piece, _: piece.table.cast(server.schema_of(piece)).to_batches()

    relabel(pa.int64())
    assert cursor.execute(SQL).fetchall_arrow()["n"].to_pylist() == list(range(9000))
    relabel(pa.int32())
    with pytest.raises(OperationalError, match="columns are not those"):
        cursor.execute(SQL).fetchall()


def test_empty_batches_and_messages_without_rows_are_passed_over(server, cursor):
    def stream(piece, context):
        for batch in piece.table.to_batches(1000):
            yield batch.slice(0, 0), b"progress"
            yield batch

    server.stream = stream
    assert cursor.execute(SQL).fetchall() == ROWS


def test_buffers_are_aligned(cursor):
    table = cursor.execute(f"SELECT n, n::DECIMAL(30, 2) FROM ({SQL})").fetchall_arrow()
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    assert {chunk.buffers()[1].address % 8 for chunk in chunks} == {0}


@pytest.fixture
def store(server, started):
    store = started(http_store(server))
    server.life = 600
    server.locations = lambda index, ticket: [] if index is None else [store.link(ticket)]
    return store


def test_http_locations_are_downloaded(server, store, cursor):
    assert cursor.execute(SQL).fetchall() == ROWS
    assert (cursor.stats.delivery, server.served, len(store.headers)) == ("links", [], 3)
    assert store.headers[0]["Accept"] == "application/vnd.apache.arrow.stream"


def test_a_link_is_renewed_when_its_time_has_passed(server, store, cursor):
    server.life = 1e-6
    assert cursor.execute(SQL).fetchall() == ROWS
    assert (server.actions.count("RenewFlightEndpoint"), len(store.headers)) == (3, 3)


def test_a_link_is_renewed_when_the_store_refuses_it(server, store, cursor):
    cursor.execute(SQL).fetchall()
    expire(server, 1)
    cursor.scroll(0, "absolute")
    assert cursor.fetchall() == ROWS
    assert server.actions.count("RenewFlightEndpoint") == 1


def test_an_expired_link_that_is_not_renewed_is_an_error(server, store, cursor):
    server.life, server.renews = 1e-6, False
    with pytest.raises(OperationalError, match="expired, and was not renewed") as caught:
        cursor.execute(SQL).fetchall()
    assert "signature" not in str(caught.value)


def test_a_ticket_is_renewed_when_its_time_has_passed(server, cursor):
    server.life = 1e-6
    assert cursor.execute(SQL).fetchall() == ROWS
    assert server.actions.count("RenewFlightEndpoint") == 3


def test_a_ticket_is_renewed_when_the_server_refuses_it(server, cursor):
    server.life = 600
    cursor.execute(SQL).fetchall()
    expire(server, 1)
    cursor.scroll(0, "absolute")
    assert cursor.fetchall() == ROWS
    assert server.actions.count("RenewFlightEndpoint") == 1


def test_an_expired_ticket_that_is_not_renewed_is_an_error(server, cursor):
    server.life, server.renews = 1e-6, False
    with pytest.raises(OperationalError, match="expired"):
        cursor.execute(SQL)


def test_partitions_are_read_in_another_process(server, store, cursor):
    server.locations = lambda index, ticket: [store.link(ticket)] if index == 1 else []
    partitions = cursor.execute(SQL).partitions()
    cursor.connection.close()
    script = "import pickle, sys; print([len(p.read()) for p in pickle.load(sys.stdin.buffer)])"
    run = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(partitions), capture_output=True
    )
    assert run.stdout.strip() == b"[3000, 3000, 3000]", run.stderr
    assert not server.cancelled


def test_a_forked_child_gets_an_error_and_does_not_hang(server):
    script = f"""
import os, signal, cloudfetch_dbapi
connection = cloudfetch_dbapi.connect({server.url!r})
if os.fork():
    os.wait()
    print(connection.cursor().execute("SELECT 1").fetchall())
else:
    signal.alarm(60)
    try:
        cloudfetch_dbapi.connect({server.url!r})
    except cloudfetch_dbapi.InterfaceError as error:
        print(error, flush=True)
    os._exit(0)"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "'spawn'" in output
    assert output.endswith("[(1,)]\n")


def test_partitions_hold_no_login_so_a_server_that_wants_one_has_none(started, cursor_on):
    server = started(FlightServer(life=600, token="s3cret"))
    store = started(http_store(server))
    cursor = cursor_on(server.url, token="s3cret")
    with pytest.raises(NotSupportedError, match="wants a login"):
        cursor.execute(SQL).partitions()
    assert cursor.fetchall() == ROWS
    server.locations = lambda index, ticket: [store.link(ticket)]
    partitions = cursor.execute(SQL).partitions()
    assert b"s3cret" not in pickle.dumps(partitions)
    assert [len(partition.read()) for partition in partitions] == [3000] * 3


def test_only_a_kept_result_has_an_id(server, cursor):
    server.life = 600
    assert cursor.execute(SQL).statement_id is None
    with pytest.raises(NotSupportedError, match="keep=True"):
        cursor.connection.attach(None)
    name = cursor.execute(SQL, keep=True).statement_id
    with pytest.raises(OperationalError, match="damaged"):
        cursor.connection.attach(name[:-8])


def test_closing_releases_what_the_server_still_holds(server, cursor):
    cursor.execute(SQL).fetchall()
    hung_up = threading.Event()

    def stream(piece, context):
        yield from piece.table.to_batches()
        eventually(context.is_cancelled)
        hung_up.set()

    server.stream = stream
    cursor.execute(SQL)
    assert not server.cancelled
    cursor.close()
    assert [len(info.endpoints) for info in server.cancelled] == [3]
    assert hung_up.wait(60)
