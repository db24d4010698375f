"""Running endpoints on one store, and loads under a quota."""

import re
import time
import uuid
from contextlib import closing

import psutil
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.endpoint.stores import open_store
from tests.support import eventually, servers
from tests.support.raw_api import RawApi

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["folder", pytest.param("s3", marks=pytest.mark.servers)])
def store(request, tmp_path_factory):
    if request.param == "folder":
        return open_store(str(tmp_path_factory.mktemp("store")), {})
    bucket = request.getfixturevalue("bucket")
    return open_store(f"{bucket.url}/{uuid.uuid4().hex}", bucket.options)


def serve(store, *flags):
    options = [f"--store-option={key}={value}" for key, value in store.options.items()]
    return servers.serve("--store", store.url, *options, *flags)


@pytest.fixture(scope="module")
def endpoint(store):
    with serve(store, "--max-stored-bytes", "50MB", "--chunk-size", "80kB") as endpoint:
        yield endpoint


def test_a_node_with_a_short_result_life_spares_a_paused_reader(store, endpoint):
    with cf.connect(endpoint.url, memory_limit="2MB") as connection:
        cursor = connection.cursor().execute("FROM range(1000000)")
        assert cursor.fetchone() == (0,)
        with serve(store, "--result-life", "1s"):
            time.sleep(0.1)
            store.put(orphan := f"default/{'0' * 32}/000000.chunk", b"later than the result")
            eventually(lambda: store.get(orphan) is None)
        assert cursor.fetchall_arrow()["range"].to_pylist() == list(range(1, 1000000))
    eventually(lambda: not store.list(""))


def test_a_load_that_only_fits_the_quota_compressed_works(endpoint):
    batch = pa.record_batch({"a": ["x" * 1000] * 1000})
    with cf.connect(endpoint.url) as connection:
        assert connection.load("big", (batch for _ in range(70)), "create") == 70_000
        connection.rollback()


@pytest.fixture(scope="module")
def bomb():
    """A schema, and a chunk of 450 cells of 1 MB that takes a few kB."""
    batch = pa.record_batch({"a": ["x" * 1_000_000]})
    parts = [batch.schema.serialize(), batch.serialize()]
    head, cell = (bytes(codec.encode_stream(part, codec.ZSTD).data) for part in parts)
    return batch.schema, head + cell * 450


def peak_memory(endpoint):
    with open(f"/proc/{endpoint.popen.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak memory")
@pytest.mark.parametrize(
    ("announced", "message"),
    [
        (451_000_000, "451,000,000 bytes, over the limit of 64,000,000 .* limit of 50,000,000"),
        (1_000_000, "more than the 1,000,000 bytes that were announced"),
    ],
)
def test_a_chunk_that_decodes_to_too_much_is_refused_undecoded(endpoint, bomb, announced, message):
    before = peak_memory(endpoint)
    with closing(RawApi(endpoint.url)) as api:
        assert re.search(message, api.error(api.load(*bomb, 450, announced)))
    assert peak_memory(endpoint) - before < 200_000_000


def test_an_upload_of_more_than_was_announced_is_refused(store, endpoint):
    with closing(RawApi(endpoint.url)) as api:
        if store.url.startswith("s3:"):
            body = api.load(pa.schema({"a": pa.int8()}), bytes(2000), 1, 5, announced=5)
            assert "2,000 bytes in the store, and only 5 were announced" in api.error(body)
        else:
            link = api.upload_link(load_id := uuid.uuid4().hex, 5)
            assert api.http.put(link, bytes(2000)).status_code == 400
            assert api.http.put(link.replace("size=5", "size=6"), bytes(6)).status_code == 403
            assert api.http.put(link, bytes(5)).status_code == 200
            api.call("DELETE", f"/loads/{load_id}", {})
            assert api.http.put(link, bytes(5)).status_code == 400
    eventually(lambda: not store.list(""))
