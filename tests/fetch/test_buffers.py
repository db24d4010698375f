"""The reuse of download buffers."""

import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.fetch.buffers import BufferPool
from tests.support import servers


@pytest.mark.parametrize(
    ("size", "is_reused"), [(1020, True), (900, True), (2000, False), (9, False)]
)
def test_a_buffer_is_reused_only_for_a_chunk_of_about_its_size(size, is_reused):
    pool = BufferPool()
    pool.give_back(first := pool.take(1000))
    second = pool.take(size)
    assert (second is first, second.size >= size) == (is_reused, True)
    assert pool.take(size) is not second


@pytest.mark.parametrize("codec", ["none", "lz4", "zstd"])
def test_later_chunks_do_not_overwrite_rows_that_were_fetched(codec):
    with (
        servers.serve_in_process(inline_threshold=0, chunk_size=80_000) as url,
        cf.connect(url, codec=codec, memory_limit="400kB") as connection,
    ):
        table = connection.cursor().execute("FROM range(500000)").fetchall_arrow()
    assert table[0] == pa.chunked_array([pa.array(range(500_000))])
