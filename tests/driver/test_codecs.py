"""The option `codec`, against a served endpoint, and what other clients then get."""

import json
import logging
import pickle
import re
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.chunks.codec import CODECS, codec_of
from cloudfetch_dbapi.endpoint.stores.folder import FolderStore
from cloudfetch_dbapi.net.meter import LinkMeter
from tests.support import eventually, servers
from tests.support.capped import capped_proxy
from tests.support.databricks import standard_only
from tests.support.proxy import Reply

pytestmark = pytest.mark.slow

ROWS = 500_000
NUMBERS = f"SELECT range AS i FROM range({ROWS})"  # four or five chunks
TABLE = pa.table({"i": range(ROWS)})
FAST, SLOW = 1e12, 1e5  # bytes a second


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def endpoint(store):
    with servers.serve("--store", store, "--chunk-size", "1MB", "--read-ahead", "2MB") as endpoint:
        yield endpoint


@pytest.fixture
def connect(endpoint):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(cf.connect(endpoint.url, **options))


@pytest.fixture
def set_speed(monkeypatch):
    """Stands in for the measurement, which on a busy machine could not be relied on to be fast."""
    return lambda speed: monkeypatch.setattr(LinkMeter, "speed", speed)


def stored(store, cursor):
    """Return the codecs of a result's files, in order."""
    paths = sorted(store.glob(f"*/{cursor.statement_id}/*.chunk"))
    return [codec_of(path.read_bytes()) for path in paths]


def uploaded(proxy):
    return [codec_of(request.body) for request in proxy.requests if request.method == "PUT"]


@pytest.mark.parametrize("codec", CODECS)
def test_a_named_codec_is_used_both_ways_and_logged(endpoint, store, proxy, caplog, codec):
    caplog.set_level(logging.DEBUG, "cloudfetch.fetch")
    with cf.connect(f"{endpoint.url}?codec={codec}", proxy=proxy.url) as connection:
        connection.load(f"in_{codec}", TABLE, "create")
        cursor = connection.cursor().execute(f"FROM in_{codec}")
        assert cursor.fetchall_arrow()["i"] == TABLE["i"]
        assert set(uploaded(proxy)) == set(stored(store, cursor)) == {codec}
        assert f"statement {cursor.statement_id}: codec {codec} from row 0;" in caplog.text
        line = rf"{cursor.statement_id} state=SUCCEEDED .* codecs={codec}:{cursor.stats.chunks} "
        eventually(lambda: re.search(line, endpoint.log))


def test_an_unknown_codec_is_refused():
    with pytest.raises(cf.InterfaceError, match="'codec': expected auto, lz4, zstd or none"):
        cf.connect(codec="gzip")


@pytest.mark.parametrize("codec", CODECS)
def test_damage_is_seen_in_every_codec(connect, proxy, codec):
    def flip_a_bit(request):
        reply = request.forward()
        body = bytearray(reply.body)
        body[len(body) // 2] ^= 1
        return Reply(reply.status, bytes(body), reply.headers)

    proxy.once(lambda request: request.chunk == 1, flip_a_bit)
    cursor = connect(codec=codec, proxy=proxy.url).cursor().execute(NUMBERS)
    assert cursor.fetchall_arrow()["i"] == TABLE["i"]
    assert cursor.stats.retries == 1


class TestAuto:
    def test_a_slow_link_is_measured_and_remembered(self, endpoint, store):
        with capped_proxy(4e6, 0) as proxy, cf.connect(endpoint.url, proxy=proxy) as connection:
            cursor = connection.cursor()
            assert len(cursor.execute("FROM range(2500000)").fetchall_arrow()) == 2_500_000
            first = stored(store, cursor)
            assert cursor.execute(NUMBERS).fetchall_arrow()["i"] == TABLE["i"]
            # Later chunks also depend on how busy the machine is.
            assert (first[0], "zstd" in first, stored(store, cursor)[0]) == ("lz4", True, "zstd")

    def test_it_follows_the_link_within_a_result(self, connect, store, set_speed):
        set_speed(FAST)
        cursor = connect(memory_limit="4MB").cursor().execute("FROM range(12000000)")
        start = cursor.fetchmany_arrow(1)
        set_speed(SLOW)
        whole = pa.concat_tables([start, cursor.fetchall_arrow()])
        assert np.array_equal(whole[0], np.arange(12_000_000))
        codecs = stored(store, cursor)
        assert (codecs[0], codecs[-1]) == ("none", "zstd")

    @pytest.mark.parametrize(("speed", "codec"), [(None, "lz4"), (FAST, "none"), (SLOW, "zstd")])
    def test_an_upload_follows_the_link(self, connect, proxy, set_speed, speed, codec):
        set_speed(speed)
        assert connect(proxy=proxy.url).load(f"auto_{codec}", TABLE, "create") == ROWS
        assert set(uploaded(proxy)) == {codec}

    def test_an_upload_is_measured(self, endpoint, caplog):
        caplog.set_level(logging.DEBUG, "cloudfetch.load")
        with capped_proxy(4e6, 0) as proxy, cf.connect(endpoint.url, proxy=proxy) as connection:
            for _ in range(2):
                connection.load("measured", TABLE, "replace")
        assert re.findall(r"with codec (\w+)", caplog.text) == ["lz4", "zstd"]

    def test_a_tenant_with_a_quota_always_compresses(self, tmp_path, set_speed):
        set_speed(FAST)
        flags = ["--store", tmp_path, "--max-stored-bytes", "3MB"]
        with servers.serve(*flags) as endpoint, cf.connect(endpoint.url) as connection:
            cursor = connection.cursor().execute(NUMBERS)
            assert (len(cursor.fetchall_arrow()), stored(tmp_path, cursor)) == (ROWS, ["lz4"])

    def test_a_result_that_would_crowd_the_disk_turns_to_compression(
        self, set_speed, monkeypatch, caplog
    ):
        set_speed(FAST)
        monkeypatch.setattr(FolderStore, "free_bytes", lambda store: 6_000_000)
        caplog.set_level(logging.DEBUG, "cloudfetch.fetch")
        with (
            servers.serve_in_process(chunk_size=10**6, writers=1) as url,
            cf.connect(url) as opened,
        ):
            assert opened.cursor().execute(NUMBERS).fetchall_arrow()["i"] == TABLE["i"]
        assert re.findall(r"codec (\w+) from row", caplog.text) == ["none", "lz4"]

    def test_so_does_an_upload(self, set_speed, monkeypatch, caplog):
        set_speed(FAST)
        monkeypatch.setattr(FolderStore, "free_bytes", lambda store: 4_000_000)
        caplog.set_level(logging.DEBUG, "cloudfetch.load")
        with (
            servers.serve_in_process(chunk_size=10**5, writers=1) as url,
            cf.connect(url, memory_limit="2MB") as opened,
        ):
            opened.load("t", TABLE, "create")
            assert opened.cursor().execute("FROM t").fetchall_arrow()["i"] == TABLE["i"]
        codecs = re.findall(r"with codec (\w+)", caplog.text)
        assert (codecs[0], codecs[-1]) == ("none", "lz4")


@pytest.mark.parametrize("codec", ["zstd", "none"])
class TestOtherClientsGetLZ4:
    def read_as_another_client(self, connect, proxy, statement_id):
        """Return the codecs that a client without our extensions is sent."""
        codecs = set()

        def record(request):
            standard_only(request)
            reply = request.forward()
            if request.is_store:
                codecs.add(codec_of(reply.body))
            return reply

        proxy.rule = record
        connection = connect(proxy=proxy.url, max_streams=1)
        assert connection.attach(statement_id).fetchall_arrow()["i"] == TABLE["i"]
        return codecs

    def test_from_a_result_that_was_kept_from_the_start(self, connect, store, codec):
        cursor = connect(codec=codec).cursor().execute(NUMBERS, keep=True)
        assert set(stored(store, cursor)) == {"lz4"}

    def test_from_a_result_that_was_not_kept(self, connect, proxy, codec):
        cursor = connect(codec=codec).cursor().execute(NUMBERS)
        cursor.fetchall_arrow()
        assert self.read_as_another_client(connect, proxy, cursor.statement_id) == {"lz4"}

    def test_from_a_result_that_was_kept_later(self, connect, store, proxy, codec):
        cursor = connect(codec=codec).cursor().execute(NUMBERS)
        partitions = pickle.loads(pickle.dumps(cursor.partitions()))
        statement_id = cursor.statement_id
        assert cursor.fetchall_arrow()["i"] == TABLE["i"]
        cursor.close()
        folder = store / "default" / statement_id
        manifest = json.loads((folder / "manifest.json").read_text())
        assert manifest["format_version"] == 1
        names = {"manifest.json", *(chunk["name"] for chunk in manifest["chunks"])}
        eventually(lambda: {path.name for path in folder.iterdir()} == names)
        assert pa.concat_tables([part.read() for part in partitions])["i"] == TABLE["i"]
        assert self.read_as_another_client(connect, proxy, statement_id) == {"lz4"}

    def test_while_the_first_reader_renews_its_links_to_the_originals(self, connect, proxy, codec):
        proxy.once(lambda request: request.chunk == 1, lambda request: refuse_once_kept())
        cursor, kept = connect(codec=codec, proxy=proxy.url).cursor(), []

        def refuse_once_kept():
            eventually(lambda: kept)
            return Reply(403)

        cursor.execute(NUMBERS)
        eventually(lambda: proxy.gets(1))
        kept += cursor.partitions()
        assert cursor.fetchall_arrow()["i"] == TABLE["i"]
        assert len(proxy.gets(1)) > 1


def test_a_chunk_that_was_damaged_in_the_store_is_not_kept(connect, store):
    cursor = connect(codec="none").cursor().execute(NUMBERS)
    cursor.fetchall_arrow()
    path = store / "default" / cursor.statement_id / "000001.chunk"
    path.write_bytes(path.read_bytes().replace(b"\x01\x02", b"\x01\x03", 1))
    with pytest.raises(cf.OperationalError, match="000001.chunk is damaged"):
        cursor.partitions()
    assert not path.with_name("manifest.json").exists()
