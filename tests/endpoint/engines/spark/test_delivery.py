"""Who writes a result, and that it arrives whole and in order."""

import re
import subprocess
from contextlib import closing

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi.chunks.codec import codec_of
from cloudfetch_dbapi.endpoint.stores import open_store
from cloudfetch_dbapi.net.meter import LinkMeter
from tests.support import eventually, spark

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

on_cluster = pytest.mark.parametrize("served", ["cluster"], indirect=True)


@pytest.fixture
def files(bucket, cursor):
    """Lists the names of the cursor's files in MinIO."""
    store = open_store(bucket.url, bucket.options)

    def files(statement_id=None):
        found = store.list(f"default/{statement_id or cursor.statement_id}")
        return sorted(item.key.rpartition("/")[2] for item in found)

    return files


def ids(cursor):
    return cursor.fetchall_arrow().column(0).to_pylist()


def test_a_small_result_of_many_tasks_is_inline(cursor):
    cursor.execute("SELECT id FROM range(0, 1000, 1, 12)")
    assert ids(cursor) == list(range(1000))
    assert cursor.stats.delivery == "inline"


@pytest.mark.parametrize(
    ("tail", "expected"),
    [("", slice(None)), ("LIMIT 250000", slice(250_000)), ("OFFSET 7", slice(7, None))],
    ids=["all", "limit", "offset"],
)
def test_order_holds_across_chunks(cursor, tail, expected):
    cursor.execute(f"SELECT id, id * 7919 % 400000 AS k FROM range(400000) ORDER BY k {tail}")
    assert cursor.fetchall_arrow()["k"].to_pylist() == list(range(400_000))[expected]
    assert cursor.stats.delivery == "links"
    assert cursor.stats.chunks >= 4


def test_duplicate_column_names(cursor):
    cursor.execute("SELECT id AS a, -id AS a, 'x' AS `b.c` FROM range(100000) ORDER BY 2")
    assert [column[0] for column in cursor.description] == ["a", "a", "b.c"]
    assert cursor.fetchall() == [(i, -i, "x") for i in reversed(range(100_000))]


def test_an_empty_result_keeps_its_columns(cursor):
    cursor.execute("SELECT id AS a, 'x' AS b FROM range(10) WHERE id < 0")
    assert [column[:2] for column in cursor.description] == [("a", "BIGINT"), ("b", "STRING")]
    assert cursor.fetchall() == []


def test_a_kept_result_is_stored_however_small(connection, cursor):
    cursor.execute("SELECT id FROM range(3)", keep=True)
    assert connection.attach(cursor.statement_id).fetchall() == [(0,), (1,), (2,)]


def test_a_late_failure_is_no_end_of_data(cursor):
    with pytest.raises(cloudfetch_dbapi.DataError, match="DIVIDE_BY_ZERO"):
        cursor.execute("SELECT id, 1 / (id - 399999) FROM range(0, 400000, 1, 4)")
        cursor.fetchall()


@on_cluster
def test_tasks_write_the_chunks_and_the_endpoint_completes_them(cursor, files):
    # The first and the last task have many rows, and the two between them have one each.
    many = "id < 200000 OR id >= 600000"
    cursor.execute(f"SELECT id FROM range(0, 800000, 1, 4) WHERE {many} OR id % 200000 = 5")
    assert ids(cursor) == [*range(200_000), 200_005, 400_005, *range(600_000, 800_000)]
    chunks = [name for name in files() if not name.startswith("claim.")]
    writers = [name[:6] if "-" in name else "endpoint" for name in chunks]
    assert sorted(writers) == ["000000", "000000", "000003", "000003", "endpoint"]
    statement_id = cursor.statement_id
    cursor.close()
    eventually(lambda: not files(statement_id))


@on_cluster
@pytest.mark.parametrize(("speed", "codec"), [(1e5, "zstd"), (1e12, "lz4"), (None, "none")])
def test_tasks_read_and_write_every_codec(served, bucket, table, monkeypatch, speed, codec):
    monkeypatch.setattr(LinkMeter, "speed", speed)
    store, option = open_store(bucket.url, bucket.options), "auto" if speed else codec
    with closing(cloudfetch_dbapi.connect(served.url, codec=option)) as connection:
        connection.load(table, pa.table({"id": range(200_000)}), mode="create")
        cursor = connection.cursor().execute(f"SELECT id FROM {table}")
        assert ids(cursor) == list(range(200_000))
        listed = store.list(f"default/{cursor.statement_id}")
        found = [item for item in listed if "/claim." not in item.key]
        assert all("-" in item.key for item in found)  # as a task names its chunks
        assert {codec_of(store.get(item.key)) for item in found} == {codec}


@on_cluster
def test_a_retried_task_adds_no_duplicate(cursor, files):
    # A task's thread is named for its partition and attempt.
    first_try = "reflect('java.lang.Thread', 'currentThread') LIKE '%task 1.0 in%'"
    cursor.execute(
        f"SELECT if(id = 1999999 AND {first_try}, raise_error('once'), id) "
        "FROM range(0, 2000000, 1, 2)"
    )
    assert ids(cursor) == list(range(2_000_000))
    attempts = {match[1] for name in files() if (match := re.match(r"000001-(\d+)-", name))}
    assert len(attempts) == 2  # the first had stored chunks when it failed


@on_cluster
def test_a_result_several_times_the_drivers_heap(served, cursor):
    rows, width = 2_000_000, 1024  # 2 GB, against 512 MB
    cursor.execute(f"SELECT id, repeat(md5(string(id)), 32) AS s FROM range(0, {rows}, 1, 4)")
    position = size = 0
    for batch in cursor.arrow_reader():
        assert batch["id"].to_pylist() == list(range(position, position := position + len(batch)))
        size += pc.sum(pc.binary_length(batch["s"])).as_py()
    assert (position, size) == (rows, rows * width)
    endpoint = psutil.Process(served.popen.pid)
    assert "-Xmx512m" in next(filter(is_alive, endpoint.children())).cmdline()
    assert endpoint.memory_info().rss < 500e6


@on_cluster
def test_two_executors_that_have_only_pyarrow_and_obstore(served, run):
    run("SELECT id FROM range(0, 1000000, 1, 8)")
    children = psutil.Process(served.popen.pid).children(True)
    commands = [child.as_dict(["cmdline"])["cmdline"] or [] for child in children]
    executors = [c for c in commands if any("CoarseGrainedExecutorBackend" in word for word in c)]
    pythons = {command[0] for command in commands if "pyspark.daemon" in command}
    assert (len(executors), pythons) == (2, {str(spark.executor_python())})
    for module in ("cloudfetch_dbapi", "xxhash", "pandas"):
        command = [spark.executor_python(), "-I", "-c", f"import {module}"]
        assert b"ModuleNotFoundError" in subprocess.run(command, capture_output=True).stderr


def test_a_store_that_fails_is_named_and_the_endpoint_serves_on(tmp_path):
    store = tmp_path / "store"
    with (
        spark.serve_spark("--store", store) as served,
        closing(cloudfetch_dbapi.connect(served.url)) as connection,
    ):
        store.rmdir()  # as it is on an executor that does not share it
        with pytest.raises(cloudfetch_dbapi.OperationalError, match="^an executor does not have"):
            connection.cursor().execute("SELECT id FROM range(1000000)").fetchall()
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]
        children = psutil.Process(served.popen.pid).children(True)
        served.popen.terminate()
        assert served.popen.wait(60) == 0
        eventually(lambda: not any(map(is_alive, children)), 60)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
