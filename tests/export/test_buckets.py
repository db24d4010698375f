"""Extracts to MinIO and Azurite: their files, and runs that are killed, stall or meet faults."""

# ruff: noqa: F811

import io
import json
import signal
import threading
from contextlib import closing, contextmanager
from datetime import date
from http.client import HTTPConnection
from urllib.parse import unquote, urlsplit

import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi.export.extract import bucket_folder, lease
from tests.support import eventually
from tests.support.buckets import azure, cloud_folder, folder_in  # noqa: F401
from tests.support.cli import child, fail, run, succeed
from tests.support.proxy import RESET, Reply

pytestmark = pytest.mark.servers

LARGE = 400_000  # rows, which make a file of several parts
BY_DAY = ["--partition-by=day", "--format=csv"]
DAYS = [f"t/2024-01-0{day}.csv" for day in range(1, 6)]


def words(folder, sql, *flags):
    return ["extract", f"--query=t={sql}", "-o", folder.url, *folder.flags, *flags]


def days(value):
    return f"SELECT '{value}' AS v, DATE '2024-01-01' + i::INT AS day FROM range(5) r(i)"


def rows(value, count):
    return f"SELECT '{value}' AS v, md5(i::VARCHAR) AS s FROM range({count}) r(i)"


def visible(folder):
    return [name for name in folder.names() if not name.startswith(".cloudfetch/")]


def values(folder):
    """Return the first value in each CSV file."""
    return [
        folder.read(name).split(b"\n", 2)[1].split(b",")[0].decode() for name in visible(folder)
    ]


def drafts(folder):
    return [name for name in folder.names() if "/drafts/" in name]


def writes(request, name):
    return request.method in ("PUT", "POST") and name in unquote(request.url) + "?"


@pytest.fixture
def proxy(proxy):
    """The `FaultProxy`, which here also passes HEAD requests on, with no faults."""

    class Handler(proxy.RequestHandlerClass):
        def do_HEAD(self):
            url = urlsplit(self.path)
            assert url.hostname == "127.0.0.1"
            with closing(HTTPConnection(url.hostname, url.port)) as upstream:
                upstream.request("HEAD", url.path, headers=dict(self.headers))
                reply = upstream.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()

    proxy.RequestHandlerClass = Handler
    return proxy


@pytest.fixture
def short_lease(monkeypatch):
    """Runs in this process take a lease over sooner."""
    monkeypatch.setattr(lease, "EXPIRES_AFTER", 0.5)


@contextmanager
def held_at(proxy, folder, name, sql, *flags):
    """Yield a run whose write of `name` is held up in the network, and the event that frees it.

    At the end of the block the run is killed, and a write that is still held is lost.
    """
    reached, freed = threading.Event(), threading.Event()

    def hold(request):
        if not writes(request, name):
            return None
        reached.set()
        return None if freed.wait(100) else RESET

    proxy.rule = hold
    with child(*words(folder.through(proxy), sql, *flags)) as process:
        eventually(lambda: reached.is_set() or process.poll() is not None, 60)
        assert reached.is_set(), process.stderr.read()
        yield process, freed


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


def test_the_files_are_those_of_a_local_folder(cloud_folder, tmp_path):
    queries = [f"--query=large={rows('a', LARGE)}", "--query=a/b%é=SELECT 1", "--format=csv"]
    for flags in (queries, ["--partition-by=day", "--hive"], [*BY_DAY[:1], "--hive", "--newest=2"]):
        succeed(*words(cloud_folder, days("a"), *flags))
        succeed("extract", f"--query=t={days('a')}", "-o", tmp_path, *flags)
    local = [path for path in tmp_path.rglob("*") if path.is_file()]
    expected = {str(p.relative_to(tmp_path)): p for p in local if p.parent.name != ".cloudfetch"}
    assert visible(cloud_folder) == sorted(expected) and not drafts(cloud_folder)
    assert all(cloud_folder.read(name) == path.read_bytes() for name, path in expected.items())
    stored = cloud_folder.read("t/partition_day=2024-01-02/data.parquet")
    assert pq.read_table(io.BytesIO(stored)).to_pylist() == [{"v": "a", "day": date(2024, 1, 2)}]


def test_only_changed_partitions_are_uploaded(cloud_folder):
    succeed(*words(cloud_folder, days("a"), *BY_DAY, "--changed-since=v"))
    sql = f"SELECT if(day = '2024-01-03', 'b', v) AS v, day FROM ({days('a')})"
    said = succeed(*words(cloud_folder, sql, *BY_DAY, "--changed-since=v")).err
    assert values(cloud_folder) == [*"aabaa"] and "1 row in 1 file; 4 files unchanged" in said


def test_retention_deletes_only_what_it_wrote(cloud_folder):
    succeed(*words(cloud_folder, days("a"), *BY_DAY))
    theirs = [DAYS[1], "t/2023-01-01.csv", "t2/2024-01-01.csv"]
    for name in theirs:
        cloud_folder.write(name, cloud_folder.read(DAYS[1]).replace(b"a,", b"b,"))
    said = succeed(*words(cloud_folder, days("a"), *BY_DAY, "--retain=1d")).err
    assert visible(cloud_folder) == sorted(theirs) and "removed 4 files" in said
    assert "not removed, as changed since they were written: 2024-01-02" in said


@pytest.mark.parametrize("count", [1, LARGE])
def test_a_file_that_somebody_else_writes_meanwhile_is_never_replaced(cloud_folder, proxy, count):
    proxy.once(
        lambda r: writes(r, "t.csv.json"), lambda _: cloud_folder.write("t.csv", b"x") and None
    )
    command = words(cloud_folder.through(proxy), rows("a", count), "--format=csv")
    assert "somebody else wrote" in fail(*command)
    assert "no extract wrote it" in fail(*command)
    assert cloud_folder.read("t.csv") == b"x" and not drafts(cloud_folder)


def test_a_second_run_fails_and_after_a_kill_resumes_at_once(cloud_folder, proxy, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRES_AFTER", 1000)
    command = words(cloud_folder, days("a"), *BY_DAY)
    with held_at(proxy, cloud_folder, DAYS[2], days("a"), *BY_DAY):
        ran = run(*command, "--json")
        assert ran.code == 1 and "another extract is writing" in json.loads(ran.out)["error"]
        assert visible(cloud_folder) == DAYS[:2]
    assert "3 rows in 3 files; the rest is from the interrupted run" in succeed(*command).err
    assert values(cloud_folder) == [*"aaaaa"]


def test_a_kill_in_a_large_upload_leaves_the_old_file(
    cloud_folder, proxy, short_lease, monkeypatch
):
    succeed(*words(cloud_folder, rows("old", 1), "--format=csv"))
    with held_at(proxy, cloud_folder, "/drafts/", rows("new", LARGE), "--format=csv"):
        assert values(cloud_folder) == ["old"]
    assert values(cloud_folder) == ["old"]
    monkeypatch.setattr(lease, "_machine", lambda: "another")
    succeed(*words(cloud_folder, rows("new", LARGE), "--format=csv"))
    assert cloud_folder.read("t.csv").count(b"\nnew,") == LARGE


@pytest.mark.parametrize(
    ("count", "held"),
    [(1, "t.csv.json"), (1, "t.csv?"), (LARGE, "/drafts/"), (LARGE, "t.csv?")],
    ids=["state", "small file", "draft", "copy"],
)
def test_a_stalled_run_cannot_overwrite_its_successor(
    cloud_folder, proxy, short_lease, count, held
):
    succeed(*words(cloud_folder, rows("first", 1), "--format=csv"))
    with held_at(proxy, cloud_folder, held, rows("stale", count), "--format=csv") as (late, freed):
        with stopped(late):
            succeed(*words(cloud_folder, rows("fresh", 1), "--format=csv"))
            state = cloud_folder.read(".cloudfetch/t.csv.json")
            freed.set()
        assert late.wait() == 1 and b"took over" in late.stderr.read()
    assert values(cloud_folder) == ["fresh"] and not drafts(cloud_folder)
    assert cloud_folder.read(".cloudfetch/t.csv.json") == state


def test_of_runs_that_start_together_one_gets_the_lease(cloud_folder, proxy):
    together, failed = threading.Barrier(2), threading.Event()
    first_two = iter(range(2))

    def rule(request):
        if writes(request, "/lease") and next(first_two, None) is not None:
            together.wait(60)
        elif writes(request, "t.csv"):
            failed.wait(60)

    proxy.rule = rule
    a, b = (words(cloud_folder.through(proxy), rows(value, 1), "--format=csv") for value in "ab")
    with child(*a) as first, child(*b) as second:
        eventually(lambda: first.poll() or second.poll(), 60)
        failed.set()
        assert sorted([first.wait(), second.wait()]) == [0, 1]
        assert values(cloud_folder) == ["b" if first.returncode else "a"]


def test_ctrl_c_frees_the_lease(cloud_folder, proxy):
    with held_at(proxy, cloud_folder, DAYS[1], days("a"), *BY_DAY, "--json") as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        [table] = json.loads(process.stdout.read())["tables"]
    assert (table["files"], table["error"]) == (1, "the run was interrupted")
    assert json.loads(cloud_folder.read(".cloudfetch/lease"))["holder"] is None


def test_every_write_survives_a_lost_reply_and_a_busy_store(cloud_folder, proxy):
    tries = {}

    def rule(request):
        if request.method in ("PUT", "POST", "DELETE") and "uploads" not in request.url:
            key = (request.url, request.body)
            tries[key] = tries.get(key, 0) + 1
            if tries[key] == 1:
                return Reply(503)
            if tries[key] == 2:
                request.forward()
                return Reply(500)
        return None

    proxy.rule = rule
    folder = cloud_folder.through(proxy)
    succeed(*words(folder, f"{days('a')} LIMIT 2", *BY_DAY))
    succeed(*words(folder, rows("b", LARGE), "--format=csv"))
    assert values(cloud_folder) == [*"baa"] and not drafts(cloud_folder)
    assert cloud_folder.read("t.csv").count(b"\n") == 1 + LARGE


def test_a_refused_write_fails_the_table_and_the_next_run_goes_on(cloud_folder, proxy):
    proxy.rule = lambda request: Reply(403) if writes(request, DAYS[3]) else None
    assert DAYS[3] in fail(*words(cloud_folder.through(proxy), days("a"), *BY_DAY))
    assert "2 rows in 2 files" in succeed(*words(cloud_folder, days("a"), *BY_DAY)).err
    assert visible(cloud_folder) == DAYS


def test_a_query_that_fails_late_leaves_nothing(cloud_folder):
    sql = "SELECT if(i < 900000, md5(i::VARCHAR), error('late')) FROM range(1000000) r(i)"
    assert "late" in fail(*words(cloud_folder, sql, "--format=csv"))
    assert cloud_folder.names() == [".cloudfetch/lease"]


def test_a_file_too_large_for_the_store_to_copy(bucket, proxy, monkeypatch):
    monkeypatch.setattr("cloudfetch_dbapi.buckets.bucket._LARGEST_S3_COPY", 2000)
    monkeypatch.setattr(bucket_folder, "SMALL_FILE_BYTES", 1000)
    folder = folder_in(bucket)
    succeed(*words(folder.through(proxy), rows("a", 100), "--format=csv"))
    assert folder.read("t.csv").count(b"\na,") == 100 and not drafts(folder)
    assert not any("x-amz-copy-source" in request.headers for request in proxy.requests)


def test_a_store_that_ignores_conditions_is_refused(bucket, proxy):
    stored = {}

    def careless(request):
        if request.method != "PUT":
            return None
        stored[request.url] = request.body
        return Reply(200, headers={"etag": '"1"'})

    proxy.rule = careless
    assert "ignores conditional writes" in fail(
        *words(folder_in(bucket).through(proxy), "SELECT 1")
    )
    assert len(stored) == 1


def test_a_wrong_bucket_or_key_is_one_clear_error(cloud_folder):
    command = words(cloud_folder, "SELECT 1")
    assert "missing" in fail(*command, "-o", cloud_folder.url.replace("results", "missing"))
    name = "account_key" if "account_key" in cloud_folder.options else "secret_access_key"
    error = fail(*command, f"--store-option={name}=d3Jvbmcgc2VjcmV0")
    assert cloud_folder.url in error and "d3Jvbmcgc2VjcmV0" not in error
