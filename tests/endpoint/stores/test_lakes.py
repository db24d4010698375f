"""Lakes: S3 on MinIO, Azure on Azurite, and GCS on a stand-in, which also causes the faults."""

import gzip
import io
import os
import re
import sys
import threading
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlencode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import InterfaceError, OperationalError, ProgrammingError
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.buckets import options as cloud_options
from cloudfetch_dbapi.endpoint.engines.duckdb import DuckDBEngine
from cloudfetch_dbapi.endpoint.engines.duckdb.lake_files import LakeFileSystem
from cloudfetch_dbapi.endpoint.engines.duckdb.snapshots import Snapshots
from cloudfetch_dbapi.endpoint.stores import open_store
from cloudfetch_dbapi.endpoint.stores.lake import Lake
from cloudfetch_dbapi.endpoint.tenancy.lakes import with_options
from tests.endpoint.engines.duckdb.sessions import SLOW, Session, interrupted
from tests.endpoint.stores.gcs import gcs
from tests.support.azurite import azurite
from tests.support.servers import minio, serve

servers = pytest.mark.servers
CSV = b"i\n1\n"


def parquet(numbers, columns="i", **options):
    file = io.BytesIO()
    table = pa.table(dict.fromkeys(columns, pa.array(numbers)))
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, file, **plain, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def azure():
    with azurite() as container:
        yield container


@pytest.fixture(scope="module")
def stand_in():
    faults = SimpleNamespace()
    with gcs(lambda request: faults.rule(request)) as faults.bucket:
        yield faults


@pytest.fixture
def google(stand_in):
    stand_in.rule = lambda request: None
    return stand_in.bucket


@pytest.fixture(
    params=[pytest.param("bucket", marks=servers), pytest.param("azure", marks=servers), "google"]
)
def cloud(request):
    return request.getfixturevalue(request.param)


class Place:
    """A new prefix in a bucket. Its folder `lake` is the one that SQL is allowed."""

    def __init__(self, cloud):
        self.root, self.options = f"{cloud.url}-{uuid.uuid4().hex}", cloud.options
        self.url = f"{self.root}/lake/"
        self.put = open_store(self.root, cloud.options).put

    def file_system(self):
        snapshots = Snapshots()
        self.snapshot = snapshots.new()
        self.snapshot.begin(CancelToken())
        return LakeFileSystem({self.url: self.options}, snapshots)

    def open(self, *folders, **settings):
        lakes, allowed = {self.url: self.options}, [self.url, *folders]
        return closing(DuckDBEngine(allowed_folders=allowed, lakes=lakes, settings=settings))


@pytest.fixture
def place(cloud):
    return Place(cloud)


@pytest.fixture
def engine(place):
    with place.open(threads="4") as engine:
        yield engine


@pytest.fixture
def run(engine):
    return Session(engine)


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(cloud_options, "_RETRIES", {"max_retries": 0})


on_the_stand_in = pytest.mark.parametrize("cloud", ["google"], indirect=True)


def test_formats_globs_and_partitions(place, run):
    for year in (2025, 2026):
        place.put(f"lake/sales/year={year}/a.parquet", parquet([year, 1]))
    place.put("lake/a.csv", CSV)
    place.put("lake/b.csv.gz", gzip.compress(b"i\n2\n"))
    place.put("lake/deep/c.csv", b"i\n3\n")
    place.put("lake/d.json", b'{"i": 4}')
    place.put("lake/empty", b"")
    for path, total in [
        ("a.csv", 1),
        ("b.csv.gz", 2),
        ("d.json", 4),
        ("*.csv", 1),
        ("[ab].csv", 1),
        ("?.csv.gz", 2),
        ("**/*.csv", 4),
        ("sales/*/*.parquet", 4053),
    ]:
        assert run(f"SELECT sum(i) FROM '{place.url}{path}'") == [(total,)]
    by_folder = f"SELECT * FROM read_parquet('{place.url}sales') WHERE year = 2026"
    assert run(by_folder) == [(2026, 2026), (1, 2026)]
    assert run(f"SELECT count(*) FROM glob('{place.url}*')") == [(4,)]
    for absent in ("absent.csv", "absent/*.csv"):
        assert run.sqlstate(f"FROM '{place.url}{absent}'", match="No files found") == "58030"


@on_the_stand_in
def test_the_markers_of_folders_are_not_files(place, run):
    place.put("lake/x/a.csv", CSV)
    for folder in ("", "x/", "empty/"):  # obstore cannot write such a key
        upload = urllib.request.Request(
            place.url.replace("gs:/", place.options["base_url"]) + folder,
            headers={"Authorization": "any"},
            method="PUT",
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(upload).close()
    assert run(f"FROM glob('{place.url}**')") == [(f"{place.url}x/a.csv",)]


def test_unusual_keys(place, run):
    names = ["a b", "100%", "a%20b", "a+b", "a#b", "a?b", "a[1]", "a&b=c", "café 日本", "..a"]
    for number, name in enumerate(names):
        place.put(f"lake/{name}/{name}.csv", f"i\n{number}\n".encode())
    found = run("SELECT filename, i FROM read_csv(?) ORDER BY i", [f"{place.url}*/*.csv"])
    assert found == [(f"{place.url}{name}/{name}.csv", i) for i, name in enumerate(names)]
    for url, number in found:
        if "?" not in url:  # a wildcard, which matches its neighbours too
            assert run("SELECT i FROM read_csv(?)", [url]) == [(number,)]


def test_one_column_is_read_in_ranges(place, run, monkeypatch):
    data = parquet(range(200_000), "abcdefghij", row_group_size=100_000)
    place.put("lake/a.parquet", data)
    sizes, read = [], Lake._run

    def counted(*args):
        reply = read(*args)
        sizes.append(len(reply) if hasattr(reply, "to_bytes") else 0)
        return reply

    monkeypatch.setattr(Lake, "_run", counted)
    assert run(f"SELECT sum(c) FROM '{place.url}a.parquet'") == [(sum(range(200_000)),)]
    assert len(data) / 11 < sum(sizes) < len(data) / 8


def test_threads_share_a_file_and_get_their_own_ranges(place, engine):
    rows = 1_000_000
    place.put("lake/a.csv", b"i\n" + b"".join(b"1%011d\n" % i for i in range(rows)))
    sql = f"SELECT count(DISTINCT i), sum(i - 100000000000) FROM '{place.url}a.csv'"
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: Session(engine)(sql), range(3)))
    assert results == [[(rows, sum(range(rows)))]] * 3


@on_the_stand_in
def test_a_seek_counts_for_its_own_thread(place):
    place.put("lake/a", b"0123456789")
    file = place.file_system().open(f"{place.url}a")
    file.seek(2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(file.seek, 7).result()
        assert (file.read(2), pool.submit(file.read, 9).result()) == (b"23", b"789")


def test_new_and_replaced_objects_are_seen(place, run):
    for number in range(1, 4):  # within a second, and of the same size
        place.put("lake/a.parquet", parquet([number]))
        place.put("lake/a.csv", b"i\n%d\n" % number)
        place.put(f"lake/more/{number}.csv", CSV)
        for sql in ("FROM '{}a.parquet'", "FROM '{}a.csv'", "SELECT sum(i) FROM '{}more/*.csv'"):
            assert run(sql.format(place.url)) == [(number,)]


def test_a_prepared_statement_sees_a_replaced_object(place, run):
    place.put("lake/a.parquet", parquet([1]))
    run(f"PREPARE p AS SELECT i FROM '{place.url}a.parquet'")
    assert run("EXECUTE p") == [(1,)]
    place.put("lake/a.parquet", parquet([2, 3], "hi"))
    assert run("EXECUTE p") == [(2,), (3,)]


def test_an_object_that_is_replaced_under_a_query(place, run):
    for name in "abc":
        place.put(f"lake/{name}.parquet", parquet(range(2_000_000), row_group_size=100_000))
    sql = f"FROM '{place.url}*.parquet'"
    pieces = run.start(sql).pieces
    next(pieces)
    place.put("lake/c.parquet", parquet([-1]))
    with pytest.raises(OperationalError, match="c.parquet was replaced"):
        list(pieces)
    assert run(f"SELECT min(i) {sql}") == [(-1,)]


@on_the_stand_in
def test_a_worker_does_not_guess_between_two_statements_versions(place):
    snapshots, url = Snapshots(), f"{place.url}a"
    files = LakeFileSystem({place.url: place.options}, snapshots)
    old, new = snapshots.new(), snapshots.new()
    for snapshot, data in [(old, b"old"), (new, b"newer")]:
        place.put("lake/a", data)
        snapshot.begin(CancelToken())
        with snapshot.on_this_thread():
            assert files.open(url).read(9) == data
    with pytest.raises(OperationalError, match="was replaced"):
        files.open(url)
    old.end()
    assert files.open(url).read(9) == b"newer"


@on_the_stand_in
def test_a_query_asks_for_nothing_twice(place, run, stand_in):
    for key, data in [("a.parquet", parquet([1])), ("b.parquet", parquet([2]))]:
        place.put(f"lake/{key}", data)
    requests = []
    stand_in.rule = lambda request: requests.append((request.requestline, request.headers["Range"]))
    assert run(f"FROM '{place.url}*.parquet'") == [(1,), (2,)]
    assert len(set(requests)) == len(requests) <= 5


@on_the_stand_in
@pytest.mark.parametrize("options", ["", ", union_by_name = true"])
def test_a_footer_is_never_used_with_another_version(place, run, stand_in, options):
    """The object is replaced before each request in turn. Its new rows have another layout."""
    new = parquet(range(7, 6007), "hi")
    place.put("lake/a.parquet", parquet([0]))
    sql = f"SELECT sum(i) FROM read_parquet('{place.url}*.parquet'{options})"
    requests = []

    def rule(request):
        if request.command != "PUT":
            requests.append(request.path)
            if len(requests) == turn:
                place.put("lake/b.parquet", new)

    stand_in.rule, outcomes = rule, set()
    for turn in range(1, 8):
        requests.clear()
        place.put("lake/b.parquet", parquet(range(5000), ["i", f"x{turn}"]))  # none is cached
        try:
            outcomes.add(run(sql)[0][0])
        except OperationalError as error:
            outcomes.add("replaced" if "was replaced" in str(error) else str(error))
    assert outcomes == {sum(range(5000)), sum(range(7, 6007)), "replaced"}


def test_sql_stays_inside_the_lake(place, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for key in ("lake/a.csv", "lake2/a.csv", "lake.csv", "a.csv"):
        place.put(key, CSV)
    scheme, _, rest = place.root.partition("://")
    alias = {"s3": "s3a", "az": "abfs", "gs": "gcs"}[scheme]
    own = place.file_system()
    for url in [
        f"{place.root}/lake2/a.csv",
        f"{place.root}/lake.csv",
        f"{place.root}/lake*/a.csv",
        f"{place.root}/*.csv",
        f"{place.root}/**",
        f"{place.url}../a.csv",
        f"{place.url}../*.csv",
        f"{place.url}x/../../lake2/a.csv",
        f"{place.url}/a.csv",
        f"{scheme}://other/{rest.partition('/')[2]}/lake/a.csv",
        f"{alias}://{rest}/lake2/a.csv",
        f"{scheme.upper()}://{rest}/lake/a.csv",
    ]:
        assert run.sqlstate("FROM read_csv(?)", [url]) == "42501", url
        for call in (own.glob, own.open, own.size, own.isfile):
            with pytest.raises(ProgrammingError):
                call(url)
    for url in (f"{place.url}%2E%2E/a.csv", f"{place.url}..%2Fa.csv", f"{place.url}..\\a.csv"):
        assert run.sqlstate("FROM read_csv(?)", [url]) in ("42501", "58030"), url


def test_a_lake_is_read_only(place, run, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place.put("lake/a.csv", CSV)
    in_capitals = place.url[:2].upper() + place.url[2:]
    for url, cause in [(place.url, "a lake is read-only"), (in_capitals, "Permission Error")]:
        for sql in [
            f"COPY (SELECT 2) TO '{url}a.csv'",
            f"COPY (SELECT 2) TO '{url}b.parquet'",
            f"COPY (SELECT 1 a, 2 b) TO '{url}c' (PARTITION_BY a, OVERWRITE)",
            f"COPY (SELECT 1 a, 2 b) TO '{url}c' (PER_THREAD_OUTPUT)",
            f"EXPORT DATABASE '{url}d'",
        ]:
            assert run.sqlstate(sql, match="a lake is read-only") == "42501", sql
            with place.open(str(tmp_path_factory.mktemp("writable"))) as with_a_folder:
                assert Session(with_a_folder).sqlstate(sql, match=cause) == "42501", sql
    assert run(f"SELECT content FROM read_blob('{place.url}**')") == [(CSV,)]
    assert os.listdir() == []


@on_the_stand_in
@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("failing", ["prefix=", "HEAD .*c.csv", "GET .*b.csv"])
def test_a_failure_is_never_fewer_rows(no_retries, place, run, stand_in, failing, status):
    for name in "abc":
        place.put(f"lake/{name}.csv", CSV)
    files = [f"{place.url}[ab].csv", f"{place.url}c.csv"]
    stand_in.rule = lambda r: re.search(failing, unquote(r.requestline)) and status
    sql = f"SELECT count(*) FROM read_csv({files}, ignore_errors = true)"
    assert run.sqlstate(sql, match=f"^cannot read {place.url}.*{status}") == "58030"
    stand_in.rule = lambda request: None
    assert run(sql) == [(3,)]


@servers
def test_a_store_that_dies_during_a_query(no_retries):
    with minio() as bucket, (place := Place(bucket)).open() as engine:
        place.put("lake/a.parquet", parquet(range(10_000_000), row_group_size=100_000))
        pieces = Session(engine).start(f"FROM '{place.url}a.parquet'").pieces
        next(pieces)
        bucket.process.popen.kill()
        bucket.process.popen.wait()
        with pytest.raises(OperationalError, match=f"^cannot read {place.url}a.parquet: "):
            list(pieces)


@pytest.fixture
def stall(stand_in, google):
    """Makes the stand-in fall silent at the requests that match, and returns an event for it."""
    reached, over = threading.Event(), threading.Event()

    def stall(pattern):
        def rule(request):
            if re.search(pattern, f"{request.requestline} {request.headers['Range']}"):
                reached.set()
                over.wait()

        stand_in.rule = rule
        return reached

    yield stall
    over.set()


# The last one is a column's data, which DuckDB's own threads read.
@pytest.mark.parametrize("request_pattern", ["prefix=", "HEAD", "GET .*parquet", "bytes=4-"])
def test_a_cancel_ends_the_wait_for_a_silent_store(google, stall, request_pattern):
    place = Place(google)
    place.options = google.options | {"timeout": "1h"}
    place.put("lake/a.parquet", parquet(range(300_000)))
    reached, name = stall(request_pattern), "a" if request_pattern == "HEAD" else "*"
    with place.open() as engine, ThreadPoolExecutor(1) as pool:
        run = Session(engine)
        state = pool.submit(run.sqlstate, f"SELECT sum(i) FROM '{place.url}{name}.parquet'")
        assert reached.wait(60)
        run.cancel.set()
        assert state.result() == "57014"
        assert run("SELECT 1") == [(1,)]


@on_the_stand_in
def test_a_cancel_spares_the_reads_of_other_sessions(place, engine, run, stand_in):
    place.put("lake/a.parquet", parquet(range(300_000)))

    def rule(request):
        if request.headers["Range"] and request.headers["Range"].startswith("bytes=4-"):
            states.append(interrupted(other, lambda: other(SLOW)))

    other, states, stand_in.rule = Session(engine), [], rule
    assert run(f"SELECT sum(i) FROM '{place.url}a.parquet'") == [(sum(range(300_000)),)]
    assert states == ["57014"]


def flags(options, prefix=""):
    return [f"--store-option={prefix}{key}={value}" for key, value in options.items()]


def test_the_endpoint_stops_while_it_waits_for_a_lake(google, stall, three_tries):
    place = Place(google)
    place.put("lake/a.parquet", parquet(range(300_000)))
    reached = stall("bytes=4-")
    with serve("--allow-folder", place.url, *flags(google.options | {"timeout": "1h"})) as endpoint:
        connection = cloudfetch_dbapi.connect(endpoint.url)
        with ThreadPoolExecutor(1) as pool, closing(connection):
            query = pool.submit(connection.cursor().execute, f"FROM '{place.url}a.parquet'")
            assert reached.wait(60)
            endpoint.popen.terminate()
            assert endpoint.popen.wait(60) == 0
            assert isinstance(query.exception(), OperationalError)
        assert "ignore" not in endpoint.log
        assert "Traceback" not in endpoint.log


def test_tenants_with_views_on_lakes_beside_the_store(cloud, tmp_path):
    place, tenants = Place(cloud), ""
    for number, name in enumerate(["north", "south"]):
        place.put(f"{name}/a.parquet", parquet([number] * 50_000))
        (tmp_path / f"{name}.sql").write_text(
            f"CREATE VIEW v AS FROM '{place.root}/{name}/*.parquet'"
        )
        tenants += f"[{name}]\ntoken = {name}\ninit_sql = {tmp_path}/{name}.sql\n"
        tenants += f"allow_folder = {place.root}/{name}\n"
    (tmp_path / "t.ini").write_text(tenants)
    words = ["--tenants", tmp_path / "t.ini", "--inline-threshold=0", *flags(cloud.options)]
    with (
        serve(*words, f"--store={place.root}/results", token=None) as endpoint,
        ExitStack() as stack,
    ):
        for number, (name, other) in enumerate([("north", "south"), ("south", "north")]):
            url = f"cloudfetch://token:{name}@127.0.0.1:{endpoint.port}"
            cursor = stack.enter_context(cloudfetch_dbapi.connect(url, autocommit=True)).cursor()
            assert cursor.execute("FROM v").fetchall() == [(number,)] * 50_000
            for folder in (other, "results"):
                with pytest.raises(ProgrammingError, match="Permission"):
                    cursor.execute(f"FROM read_blob('{place.root}/{folder}/**')")
            shown = str(cursor.execute("SELECT value FROM duckdb_settings()").fetchall())
            assert not any(value in shown + endpoint.log for value in cloud.options.values())


@servers
def test_lakes_on_other_clouds_and_with_other_keys(bucket, azure, google):
    places = [Place(cloud) for cloud in (bucket, azure, google, bucket)]
    for place in places:
        place.put("lake/a.csv", CSV)
    s3, az, gs, denied = (place.url for place in places)
    folders = [
        s3,
        az,
        f"{gs}?{urlencode(google.options, quote_via=quote)}",
        f"{denied}?access_key_id=testkey&secret_access_key=wrong+secret",
    ]
    words = [*flags(bucket.options, "aws_"), *flags(azure.options, "azure_storage_")]
    words += [f"--allow-folder={folder}" for folder in folders]
    with (
        serve(*words, "--store", bucket.url, "--inline-threshold=0") as endpoint,
        cloudfetch_dbapi.connect(endpoint.url, autocommit=True) as connection,
    ):
        cursor = connection.cursor()
        files = [f"{url}a.csv" for url in (s3, az, gs)]
        assert cursor.execute("FROM read_csv(?)", [files]).fetchall() == [(1,)] * 3
        with pytest.raises(OperationalError, match="SignatureDoesNotMatch") as caught:
            cursor.execute(f"FROM '{denied}*.csv'")
        shown = cursor.execute("SELECT value FROM duckdb_settings()").fetchall()
        for key in ("testkey", "testsecret", "wrong", "PRIVATE"):
            assert key not in f"{caught.value} {shown} {endpoint.log}"


def test_a_lakes_own_login_replaces_the_whole_shared_one():
    shared = {"aws_region": "a", "endpoint": "b", "session_token": "c", "azure_token": "d"}
    assert with_options(["s3://b/x?region=e", "s3://b/y/?secret_access_key=f+/%26"], shared) == {
        "s3://b/x/": {"region": "e", "endpoint": "b", "session_token": "c"},
        "s3://b/y/": {"aws_region": "a", "endpoint": "b", "secret_access_key": "f+/&"},
    }


def test_a_missing_extra_is_named(google, monkeypatch):
    monkeypatch.delitem(sys.modules, LakeFileSystem.__module__)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InterfaceError, match="a lake needs the `cloud` extra"):
        Place(google).open()
