"""What is particular to an embedded connection: it needs no socket, and reads chunks as files."""

import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import psutil
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.backends.statement_api.replies import read_link
from cloudfetch_dbapi.chunks.codec import codec_of
from cloudfetch_dbapi.contract.parts import FileLink
from cloudfetch_dbapi.endpoint.stores.folder import FolderStore
from cloudfetch_dbapi.fetch import files
from tests.conftest import LINKED
from tests.support import eventually
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.interrupts import despite_interrupts

MAPPED = "FROM range(3000000)"  # in chunks that are large enough to be mapped


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The folder in which embedded endpoints make their stores."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def chunks(folder):
    return sorted(folder.rglob("*.chunk"))


def sockets():
    return {(item.laddr, item.raddr) for item in psutil.Process().net_connections()}


def test_only_partitions_open_a_port():
    before = sockets()
    with cf.connect(**LINKED) as connection:
        connection.load("t", pa.table({"i": range(50_000)}), "create")
        cursor = connection.cursor().execute(BIG, keep=True)
        assert cursor.fetchall() == connection.attach(cursor.statement_id).fetchall() == COMPLETE
        assert sockets() <= before
        cursor.partitions(), cursor.partitions()
        [(address, _)] = sockets() - before
        assert address.ip == "127.0.0.1"
    assert sockets() <= before


def test_the_http_server_is_not_imported():
    script = """
import sys, cloudfetch_dbapi
cloudfetch_dbapi.connect(inline_threshold=0).cursor().execute("SELECT 1").fetchall()
sys.exit(bool({"uvicorn", "starlette"} & set(sys.modules)))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_another_process_reads_its_partitions():
    with cf.connect(**LINKED) as connection:
        partitions = connection.cursor().execute(BIG).partitions()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            tables = pool.map(methodcaller("read"), partitions)
    assert len(tables) > 1
    assert pa.concat_tables(tables)["i"].to_pylist() == [i for (i,) in COMPLETE]


def test_a_partition_is_checked_as_any_download_is(folder):
    with cf.connect(**LINKED) as connection:
        partition = connection.cursor().execute(BIG).partitions()[0]
        data = bytearray(chunks(folder)[0].read_bytes())
        data[len(data) // 2] ^= 1
        chunks(folder)[0].write_bytes(data)
        with pytest.raises(cf.OperationalError, match="checksum"):
            partition.read()


def test_a_table_outlives_its_files_and_holds_no_descriptor(folder):
    descriptors = psutil.Process().num_fds()
    with cf.connect() as connection:
        cursor = connection.cursor().execute(MAPPED)
        table = cursor.fetchall_arrow()
        assert (cursor.stats.delivery, cursor.stats.chunks) == ("links", len(chunks(folder)))
        assert cursor.stats.bytes == sum(chunk.stat().st_size for chunk in chunks(folder))
    assert not list(folder.iterdir())
    assert psutil.Process().num_fds() <= descriptors
    assert table["range"].equals(pa.chunked_array([pa.array(range(3_000_000))]))


def test_a_frame_from_mapped_chunks_can_be_changed():
    with cf.connect() as connection:
        frame = connection.cursor().execute("FROM range(1000000) t(i)").fetch_pandas()
    frame.loc[0, "i"] = 7
    assert frame["i"][:2].tolist() == [7, 1]


def test_a_reader_unmaps_the_chunks_that_it_has_passed(folder):
    def mapped():
        return sum(item.path.startswith(str(folder)) for item in psutil.Process().memory_maps())

    with cf.connect(memory_limit="5MB", chunk_size="5MB") as connection:
        cursor = connection.cursor().execute("FROM range(6000000)")
        most = max(mapped() for _ in iter(lambda: len(cursor.fetchmany_arrow(500_000)), 0))
        assert 1 <= most <= 4 < cursor.stats.chunks / 2
        cursor.scroll(5, "absolute")
        assert cursor.fetchone() == (5,)


def test_passed_chunks_are_evicted_from_the_page_cache_and_still_readable(folder, monkeypatch):
    evicted, advise = set(), os.posix_fadvise

    def record(descriptor, *arguments):
        evicted.add(os.readlink(f"/proc/self/fd/{descriptor}").rpartition("/")[2])
        advise(descriptor, *arguments)

    monkeypatch.setattr(os, "posix_fadvise", record)
    monkeypatch.setattr(files, "_ALWAYS_CACHED", 1_000_000)
    with cf.connect(memory_limit="1MB", chunk_size="800kB") as connection:
        cursor = connection.cursor().execute("FROM range(3000000)")
        for _ in range(10):
            cursor.fetchmany_arrow(100_000)
        eventually(lambda: "000005.chunk" in evicted)
        assert "000000.chunk" not in evicted and max(evicted) < "000020.chunk"
        cursor.scroll(0, "absolute")
        assert cursor.fetchall_arrow()[0].equals(pa.chunked_array([range(3_000_000)]))


def test_interrupts_lose_no_row():
    with cf.connect(memory_limit=1, **LINKED) as connection:
        cursor = connection.cursor().execute(BIG)
        for first in range(10):
            lines = range(first, 300, 10)
            despite_interrupts(lambda: cursor.scroll(5000, "absolute"), lines)
            rows = despite_interrupts(lambda: cursor.fetchmany_arrow(25_000), lines)["i"]
            assert rows.to_pylist() == [i for (i,) in COMPLETE[5000:30_000]]


def test_a_codec_makes_the_files_smaller(folder):
    sizes = []
    for codec in ["auto", "lz4"]:
        with cf.connect(codec=codec, **LINKED) as connection:
            assert connection.cursor().execute(BIG, keep=True).fetchall() == COMPLETE
            sizes.append(sum(chunk.stat().st_size for chunk in chunks(folder)))
    assert sizes[0] >= 8 * len(COMPLETE) > 1.5 * sizes[1]


class TestADiskThatIsShortOfRoom:
    @pytest.fixture(autouse=True)
    def small_disk(self, monkeypatch):
        monkeypatch.setattr(FolderStore, "free_bytes", lambda store: 8_000_000)

    @pytest.mark.parametrize("keep", [False, True])
    @pytest.mark.parametrize(("codec", "last"), [("auto", "lz4"), ("none", "none")])
    def test_a_result_turns_to_compression(self, folder, codec, last, keep):
        expected = pa.chunked_array([pa.array(range(1_000_000))])
        with cf.connect(codec=codec, **LINKED) as connection:
            cursor = connection.cursor().execute("FROM range(1000000)", keep=keep)
            assert cursor.fetchall_arrow()[0] == expected
            parts = cursor.partitions()
            assert pa.concat_tables(part.read() for part in parts)[0] == expected
            codecs = [codec_of(chunk.read_bytes()) for chunk in chunks(folder)]
        assert (codecs[0], codecs[-1]) == ("none", last)

    @pytest.mark.parametrize(("codec", "last"), [("auto", "lz4"), ("none", "none")])
    def test_a_load_turns_to_compression(self, caplog, codec, last):
        caplog.set_level(logging.DEBUG, "cloudfetch.load")
        table = pa.table({"i": range(1_000_000)})
        with cf.connect(codec=codec, memory_limit="4MB", **LINKED) as connection:
            connection.load("t", table, "create")
            assert connection.cursor().execute("FROM t").fetchall_arrow()["i"] == table["i"]
        codecs = re.findall(r"with codec (\w+)", caplog.text)
        assert (codecs[0], codecs[-1]) == ("none", last)

    def test_there_must_be_room_for_the_first_chunks_too(self, folder):
        with cf.connect() as connection:
            assert len(connection.cursor().execute(MAPPED, keep=True).fetchall_arrow()) == 3_000_000
            assert {codec_of(chunk.read_bytes()) for chunk in chunks(folder)} == {"lz4"}


def test_a_reader_takes_no_more_chunks_than_its_memory_limit(folder):
    with cf.connect(memory_limit="200kB", **LINKED) as connection:
        cursor = connection.cursor().execute(BIG, keep=True)
        assert cursor.fetchone() == (0,)
        eventually(lambda: cursor.stats.bytes >= 200_000 - LINKED["chunk_size"])
        time.sleep(0.05)
        assert cursor.stats.bytes <= 200_000
        assert cursor.fetchall() == COMPLETE[1:]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda chunk: chunk.unlink(), "cannot read a chunk"),
        (lambda chunk: chunk.write_bytes(chunk.read_bytes()[:-8]), "damaged"),
        (lambda chunk: chunk.write_bytes(b""), "damaged"),
    ],
)
def test_a_spoiled_file_is_an_error_after_the_rows_before_it(folder, spoil, message):
    with cf.connect(memory_limit=1, **LINKED) as connection:
        cursor = connection.cursor().execute(BIG, keep=True)
        spoil(chunks(folder)[5])
        assert cursor.fetchmany(20_000) == COMPLETE[:20_000]
        with pytest.raises(cf.OperationalError, match=message):
            cursor.fetchall()


def test_an_expired_result_says_so(folder):
    with cf.connect(memory_limit=1, result_life=0.3, **LINKED) as connection:
        cursor = connection.cursor().execute(BIG, keep=True)
        eventually(lambda: not chunks(folder))
        with pytest.raises(cf.OperationalError, match="expired"):
            cursor.fetchall()


def test_calls_that_wait_do_not_hold_up_others():
    url = "cloudfetch:///:memory:waiting"
    with cf.connect(url) as other, ThreadPoolExecutor(6) as pool:
        cursors = [cf.connect(url).cursor() for _ in range(6)]
        running = [pool.submit(cursor.execute, ENDLESS) for cursor in cursors]
        eventually(lambda: all(cursor.statement_id for cursor in cursors))
        assert other.cursor().execute("SELECT 1").fetchall() == [(1,)]
        for cursor in cursors:
            cursor.cancel()
        assert {future.exception().sqlstate for future in running} == {"57014"}
        for cursor in cursors:
            cursor.connection.close()


def test_a_server_cannot_name_a_local_file():
    for text in ["/data/a.chunk", "file:///data/a.chunk"]:
        assert not isinstance(read_link({"external_link": text}), FileLink)
