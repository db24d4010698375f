"""Reading chunks from a server with no extensions."""

import pickle
import threading
import time

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import OperationalError
from cloudfetch_dbapi.chunks import codec
from tests.backends.statement_api.warehouse import as_attachment, json_reply, succeeded
from tests.support.databricks import standard_only
from tests.support.proxy import Reply

BIG = "SELECT i FROM range(100000) t(i) ORDER BY i"
COMPLETE = [(i,) for i in range(100_000)]


def lookups(warehouse):
    return warehouse.seen("GET", "/result/chunks/")


@pytest.fixture
def three_json_chunks(warehouse):
    chunks = [
        {"chunk_index": index, "row_offset": 2 * index, "row_count": 2}
        | {"data_array": [[str(2 * index), "0.5"], [str(2 * index + 1), None]]}
        | ({"next_chunk_index": index + 1} if index < 2 else {})
        for index in range(3)
    ]
    warehouse.chunk_reply = chunks.__getitem__
    warehouse.states = [succeeded({"i": "INT", "x": "DOUBLE"}, 6, chunks[0], format="JSON_ARRAY")]
    return chunks


def test_inline_json_in_three_chunks(three_json_chunks, cursor):
    rows = [(i, None if i % 2 else 0.5) for i in range(6)]
    assert cursor.execute("SELECT i, x").fetchall() == rows
    cursor.scroll(3, "absolute")
    assert cursor.fetchall() == rows[3:]
    assert [len(partition.read()) for partition in cursor.partitions()] == [2, 2, 2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda chunk: chunk.pop("next_chunk_index"), "ended after 4 rows"),
        (lambda chunk: chunk["data_array"].pop(), "has 1 rows, not 2"),
        (lambda chunk: chunk["data_array"][0].pop(), "wrong shape"),
        (lambda chunk: chunk.update(chunk_index=0), "gave chunk 0 for chunk 1"),
    ],
)
def test_damaged_json_is_never_the_end(three_json_chunks, cursor, damage, message):
    damage(three_json_chunks[1])
    cursor.execute("SELECT i, x")
    for _ in range(2):
        with pytest.raises(OperationalError, match=message):
            cursor.fetchall()


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("links_a_reply", [1, 3, 10])
def test_links_one_at_a_time_or_many(warehouse, cursor, links_a_reply, listed):
    """The store takes only a request with the link's headers and with no token."""
    rows = warehouse.serve_links(10, links_a_reply=links_a_reply, listed=listed)
    assert cursor.execute("SELECT i").fetchall() == rows
    assert (cursor.stats.delivery, cursor.stats.retries) == ("links", 0)
    assert len(lookups(warehouse)) <= 10 - links_a_reply
    cursor.scroll(45, "absolute")
    assert cursor.fetchall() == rows[45:]


def test_links_are_looked_up_ahead_and_in_parallel(warehouse, cursor):
    rows, together = warehouse.serve_links(9), threading.Barrier(8, timeout=20)
    reply = warehouse.chunk_reply
    warehouse.chunk_reply = lambda index: [together.wait(), reply(index)][1]
    assert cursor.execute("SELECT i").fetchall() == rows
    assert len(lookups(warehouse)) == 8


def store_chunk(warehouse, index, *batches):
    batches = [pa.record_batch({"i": pa.array(numbers, pa.int64())}) for numbers in batches]
    warehouse.files[f"/store/{index}"] = codec.encode(batches[0].schema, batches).data.to_pybytes()


@pytest.mark.parametrize("listed", [True, False])
def test_padding_rows_are_dropped(warehouse, cursor, listed):
    rows = warehouse.serve_links(3, listed=listed)
    store_chunk(warehouse, 0, range(10), [-1])
    store_chunk(warehouse, 2, range(20, 24), range(24, 37), [-1])
    assert cursor.execute("SELECT i").fetchall() == rows
    partitions = pickle.loads(pickle.dumps(cursor.partitions()))
    assert [len(partition.read()) for partition in partitions] == [10, 10, 10]


def test_padding_rows_of_an_attachment_are_dropped(warehouse, cursor):
    reply = as_attachment({"i": "BIGINT"}, pa.record_batch({"i": [1, 2, 3]}))
    reply["manifest"]["total_row_count"] = reply["result"]["row_count"] = 2
    warehouse.states = [reply]
    assert cursor.execute("SELECT i").fetchall() == [(1,), (2,)]


def test_a_short_chunk_is_refused_though_padding_makes_up_the_total(warehouse, cursor):
    warehouse.serve_links(2)
    store_chunk(warehouse, 0, range(11))
    store_chunk(warehouse, 1, range(11, 20))
    with pytest.raises(OperationalError, match="has 9 rows, not 10"):
        cursor.execute("SELECT i").fetchall()


def test_a_refused_link_is_renewed(warehouse, cursor):
    rows = warehouse.serve_links(2, links_a_reply=2)
    warehouse.fail_first("/store/1", Reply(403))
    assert cursor.execute("SELECT i").fetchall() == rows
    assert [request.url[-2:] for request in lookups(warehouse)] == ["/1"]


def test_a_result_that_has_expired(warehouse, cursor):
    warehouse.serve_links(2)
    gone = json_reply({"error_code": "NOT_FOUND", "message": "The result has expired."}, 404)
    warehouse.fault = lambda request: gone if "/chunks/" in request.url else None
    with pytest.raises(OperationalError, match="has expired"):
        cursor.execute("SELECT i").fetchall()


def test_partitions_have_fixed_links_that_say_when_they_end(warehouse, cursor):
    rows = warehouse.serve_links(5)
    partitions = pickle.loads(pickle.dumps(cursor.execute("SELECT i").partitions()))
    cursor.connection.close()
    assert not warehouse.seen("DELETE", "/statements")
    warehouse.tokens = set()
    assert [partition.row_count for partition in partitions] == [10] * 5
    assert all(0 < partition.expires_at - time.time() <= 900 for partition in partitions)
    table = pa.concat_tables(partition.read() for partition in partitions)
    assert [(i,) for i in table["i"].to_pylist()] == rows


def test_a_partition_past_its_time_is_left_to_the_store(warehouse, cursor):
    warehouse.serve_links(1, life=-5)
    (partition,) = cursor.execute("SELECT i").partitions()
    assert len(partition.read()) == 10
    warehouse.fault = lambda request: Reply(403) if "/store/" in request.url else None
    with pytest.raises(OperationalError, match=r"has expired.*call partitions\(\) again"):
        partition.read()


def test_partitions_that_would_lack_rows_are_refused(warehouse, cursor):
    warehouse.serve_links(3)
    warehouse.states[0]["manifest"]["total_row_count"] = 40
    with pytest.raises(OperationalError, match="hold 30 rows"):
        cursor.execute("SELECT i").partitions()


def test_our_endpoint_without_its_extensions(standard):
    assert standard.execute(BIG).fetchall() == COMPLETE
    assert standard.execute("SELECT 1::BIGINT a, 'x' b WHERE false").fetchall() == []
    assert [column[:2] for column in standard.description] == [("a", "BIGINT"), ("b", "STRING")]


def test_a_result_that_our_endpoint_truncates_is_an_error(served, proxy):
    proxy.rule = lambda request: standard_only(request, row_limit=99_999)
    with (
        cloudfetch_dbapi.connect(served.url, proxy=proxy.url) as connection,
        pytest.raises(OperationalError, match="truncated"),
    ):
        connection.cursor().execute(BIG)
