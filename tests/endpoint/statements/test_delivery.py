"""Hybrid delivery, links, and the life of a result."""

import json
import time
import urllib.error
import urllib.request

import psutil
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.backends.statement_api.leases import Lease
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.endpoint.settings import Settings
from cloudfetch_dbapi.endpoint.statements.delivery import ResultWriter
from cloudfetch_dbapi.endpoint.statements.results import StatementResult
from cloudfetch_dbapi.endpoint.statements.storage import TenantStorage
from cloudfetch_dbapi.endpoint.stores.folder import FolderStore
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE


def batch(start, stop):
    return pa.record_batch({"i": pa.array(range(start, stop), pa.int64())})


@pytest.mark.parametrize(
    ("pieces", "files"),
    [
        ([("batch", 0, 5), ("batch", 5, 9)], []),
        ([("batch", 0, 2500)], ["000000", "000001", "000002"]),
        ([("batch", 0, 5), ("file", 5, 9), ("batch", 9, 12)], ["000000", "task-5", "000002"]),
        ([("file", 0, 5), ("file", 5, 9)], ["task-0", "task-5"]),
    ],
    ids=["all small", "over the threshold", "a mix", "all files"],
)
def test_the_cases_of_hybrid_delivery(tmp_path, pieces, files):
    settings = Settings(inline_threshold=1000, chunk_size=8000)
    storage = TenantStorage(FolderStore(tmp_path), "tenant", settings, None, lambda: 0)
    result = StatementResult("id", "tenant/id", 60)
    result.schema = batch(0, 0).schema

    def piece(kind, start, stop):
        rows = batch(start, stop)
        return rows if kind == "batch" else storage.write(result, f"task-{start}.chunk", [rows])

    ResultWriter(result, storage, settings, 1000, lambda: None).deliver(piece(*p) for p in pieces)
    assert [chunk.name for chunk in result.chunks] == [f"{name}.chunk" for name in files]
    assert sorted(path.stem for path in tmp_path.rglob("*.chunk")) == sorted(files)
    stored = [(tmp_path / result.folder / chunk.name).read_bytes() for chunk in result.chunks]
    batches = [b for data in stored or [result.inline] for b in codec.decode(pa.py_buffer(data))]
    assert pa.Table.from_batches(batches)["i"].to_pylist() == list(range(pieces[-1][-1]))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def endpoint(store):
    environment = {"CLOUDFETCH_CHUNK_SIZE": "2MB", "CLOUDFETCH_READ_AHEAD": "10MB"}
    with servers.serve("--store", store, env=environment) as endpoint:
        yield endpoint


@pytest.fixture
def connection(endpoint, proxy):
    with cf.connect(endpoint.url, proxy=proxy.url, memory_limit="8MB") as connection:
        yield connection


def chunks(store, cursor):
    return list(store.glob(f"*/{cursor.statement_id}/*.chunk"))


def test_a_small_result_takes_one_request_and_no_file(cursor, proxy, store):
    proxy.requests.clear()
    for sql in ["SELECT 1", "FROM range(120000)"]:
        cursor.execute(sql).fetchall()
        assert (cursor.stats.delivery, chunks(store, cursor)) == ("inline", [])
    assert len(proxy.requests) == 2


def test_a_result_over_the_threshold_goes_by_links_until_it_is_released(cursor, store):
    assert len(cursor.execute("FROM range(130000)").fetchall()) == 130_000
    (file,) = chunks(store, cursor)
    stats = cursor.stats
    assert (stats.delivery, stats.chunks, stats.bytes) == ("links", 1, file.stat().st_size)
    cursor.close()
    eventually(lambda: not file.parent.exists())


def test_links_flow_while_the_query_runs_and_it_pauses_for_its_reader(cursor, store):
    assert cursor.execute("FROM range(1000000000000)").fetchone() == (0,)
    counts = [0]
    eventually(
        lambda: time.sleep(0.5) or counts.append(len(chunks(store, cursor))) or _flat(counts)
    )
    assert counts[-1] < 100
    cursor.scroll(40_000_000, "absolute")
    assert cursor.fetchone() == (40_000_000,)
    folder = chunks(store, cursor)[0].parent
    cursor.close()
    eventually(lambda: not folder.exists())


def _flat(counts):
    return counts[-1] == counts[-2] > 0


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def links(endpoint, statement_id, query):
    url = f"http://127.0.0.1:{endpoint.port}/api/2.0/sql/statements/{statement_id}/result/{query}"
    return json.loads(get(url, Authorization=f"Bearer {servers.TOKEN}")[1])["external_links"]


def test_links_are_found_by_chunk_or_by_row(endpoint, cursor):
    statement_id = cursor.execute("FROM range(1000000)", keep=True).statement_id
    (second,) = links(endpoint, statement_id, "chunks/1")
    start, end = second["row_offset"], second["row_offset"] + second["row_count"]
    for row, index in [(0, 0), (start - 1, 0), (start, 1), (end - 1, 1), (end, 2)]:
        assert links(endpoint, statement_id, f"links?row_offset={row}")[0]["chunk_index"] == index
    assert links(endpoint, statement_id, "links?row_offset=1000000") == []


def test_a_link_opens_its_own_chunk_and_serves_ranges(endpoint, cursor):
    statement_id = cursor.execute("FROM range(1000000)", keep=True).statement_id
    url = links(endpoint, statement_id, "chunks/1")[0]["external_link"]
    status, body = get(url)
    assert (status, get(url, Range="bytes=10-19")) == (200, (206, body[10:20]))
    assert get(url, Range="bytes=1000-") == (206, body[1000:])
    assert get(url, Range="bytes=1000-999999999") == (206, body[1000:])
    assert get(url, Range="bytes=-10") == (206, body[-10:])
    assert get(url, Range=f"bytes={len(body)}-")[0] == 416
    altered = [("000001", "000000"), ("expires=", "expires=9"), ("signature=", "signature=0")]
    assert [get(url.replace(*change))[0] for change in altered] == [403] * 3


def test_a_download_that_is_dropped_midway_leaves_no_file_open(endpoint, cursor):
    cursor.execute("SELECT string_agg(md5(range::VARCHAR), '') FROM range(600000)", keep=True)
    url = links(endpoint, cursor.statement_id, "chunks/0")[0]["external_link"]
    cursor.close()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url) as response:
        assert len(response.read(1000)) == 1000 < 10**7 < response.length
    server = psutil.Process(endpoint.popen.pid)
    eventually(lambda: not any(file.path.endswith(".chunk") for file in server.open_files()))
    assert get(url, Range="bytes=0-9")[0] == 206
    assert "Traceback" not in endpoint.log


def test_the_link_of_a_released_result_finds_nothing(endpoint, cursor):
    cursor.execute("FROM range(130000)").fetchall()
    url = links(endpoint, cursor.statement_id, "chunks/0")[0]["external_link"]
    cursor.close()
    eventually(lambda: get(url)[0] == 404)
    assert "Traceback" not in endpoint.log


def test_links_results_and_idle_sessions_with_no_lease_expire(tmp_path, monkeypatch):
    monkeypatch.setattr(Lease, "join", lambda lease, options: None)
    flags = ["--link-life", "1s", "--result-life", "2s", "--session-idle", "2s"]
    with servers.serve("--store", tmp_path, *flags) as endpoint:
        idle = cf.connect(endpoint.url)
        cursor = idle.cursor().execute("CREATE TABLE t (i INT)").execute(BIG, keep=True)
        statement_id = cursor.statement_id
        url = links(endpoint, statement_id, "chunks/0")[0]["external_link"]
        assert cursor.fetchall() == COMPLETE
        eventually(lambda: get(url)[0] == 403)
        eventually(lambda: not list(tmp_path.rglob("*.*")))
        time.sleep(1)
        with pytest.raises(cf.OperationalError, match="idle.*rolled back"):
            idle.commit()
        idle.close()
        with cf.connect(endpoint.url) as connection:
            assert connection.cursor().execute("SHOW TABLES").fetchall() == []
            with pytest.raises(cf.OperationalError, match="expired"):
                connection.attach(statement_id)
