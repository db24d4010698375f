"""The shared layer on MinIO and Azurite, with faults. GCS's stand-in has only the plain calls."""

import glob
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi import InterfaceError, OperationalError
from cloudfetch_dbapi.buckets import Conflict, open_bucket, without_options
from cloudfetch_dbapi.buckets import bucket as bucket_module
from tests.endpoint.stores.gcs import gcs
from tests.support.buckets import azure, cloud_folder, folder_in, is_part  # noqa: F401
from tests.support.proxy import RESET, STALL, Reply
from tests.support.servers import free_port

pytestmark = pytest.mark.timeout(600)

LARGE = random.Random(1).randbytes(2**20 + 1) * 25  # three parts
UNUSED = {"endpoint": "http://127.0.0.1:9", "access_key_id": "k", "secret_access_key": "s"}


@pytest.fixture
def folder(cloud_folder):  # noqa: F811
    return cloud_folder


@pytest.fixture
def few_retries(monkeypatch):
    monkeypatch.setattr(bucket_module, "_RETRIES", {"max_retries": 1})


def upload(folder, name, data):
    with folder.bucket.create(f"{folder.key}/{name}") as file:
        file.write(data)
        assert file.tell() == len(data)


def test_importing_the_driver_does_not_import_obstore():
    code = "import sys, cloudfetch_dbapi.buckets; sys.exit('obstore' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("s3://b", ""),
        ("s3://b/x/", "x"),
        ("s3://b/a%20b #1/é.csv", "a%20b #1/é.csv"),
        ("s3://b/part-?.csv", "part-?.csv"),
        ("s3://b/part-?.csv?region=eu-west-1", "part-?.csv"),
    ],
)
def test_the_key_of_a_url(url, key):
    assert open_bucket(url, UNUSED)[1] == key
    assert "region" not in without_options(url)


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://key:hunter22@b/x", {}, "s3://bucket/prefix"),
        ("s3://127.0.0.1:9/b/x", {}, "endpoint="),
        ("s3:///x", {}, "s3://bucket/prefix"),
        ("s3://b/x/../y", {}, "no //, . or .."),
        ("s3://b/x?secret_access_key=hunter22&region=", {}, "no blanks"),
        ("s3://b/x", {"bucket": "other"}, "names its bucket"),
        ("s3://b/x", {"secret_key": "hunter22"}, "secret_key"),
    ],
)
def test_a_bad_url_or_option(url, options, message):
    with pytest.raises(InterfaceError, match=message) as caught:
        open_bucket(url, UNUSED | options)
    assert "hunter22" not in str(caught.value)


def test_a_server_that_is_down(few_retries):
    options = UNUSED | {"endpoint": f"http://127.0.0.1:{free_port()}"}
    with pytest.raises(OperationalError, match=r"cannot list s3://b/x: .*refused"):
        open_bucket("s3://b", options)[0].check("x")


def test_a_server_that_is_silent(few_retries, proxy):
    proxy.rule = lambda _: STALL
    bucket, _ = open_bucket("s3://b", UNUSED | {"endpoint": proxy.url, "timeout": "50ms"})
    with pytest.raises(OperationalError, match="raise the store option timeout"):
        bucket.get("x")


def test_a_machine_with_no_login(few_retries, proxy, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    proxy.rule = lambda _: Reply(404)  # it stands in for the machine's metadata service too
    bucket, _ = open_bucket("s3://b", {"endpoint": proxy.url, "metadata_endpoint": proxy.url})
    with pytest.raises(OperationalError, match="found no login"):
        bucket.check("x")


def test_google_cloud_storage():
    with gcs() as server:
        folder = folder_in(server)
        upload(folder, "a/1.csv", b"one")
        [found] = folder.bucket.glob(f"{folder.key}/*/*.csv")
        assert folder.bucket.open(found).read() == b"one"


@pytest.mark.parametrize("data", [b"", b"small", LARGE], ids=["empty", "small", "large"])
def test_an_object_comes_back(folder, data):
    name = "a b/é #1+%41?.bin"
    upload(folder, name, data)
    assert folder.names() == [name]
    with folder.bucket.open(folder.bucket.find(f"{folder.key}/{name}")) as file:
        assert file.read() == data
        file.seek(-min(3, len(data)), os.SEEK_END)
        assert file.read(10) == data[-3:]
    folder.bucket.delete(f"{folder.key}/{name}")
    folder.bucket.delete(f"{folder.key}/{name}")
    assert folder.bucket.get(f"{folder.key}/{name}") is None


def test_parquet_is_written_and_read_in_place(folder):
    table = pa.table({"n": range(100_000)})
    with folder.bucket.create(f"{folder.key}/t.parquet") as file:
        pq.write_table(table, file, row_group_size=10_000)
    [found] = folder.bucket.glob(f"{folder.key}/t.parquet")
    assert pq.ParquetFile(folder.bucket.open(found)).read() == table


def test_patterns_match_as_they_do_on_disk(folder, tmp_path):
    names = ["a.csv", "b.csv", ".h.csv", "x/c.csv", "x/y/d.csv", "x/.s/e.csv", "xx/f.txt"]
    for name in names:
        folder.write(name, b"1")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for pattern in [
        "*",
        "?.csv",
        "[!a].csv",
        ".*",
        "*/*",
        "x*/*.txt",
        "**/*.csv",
        "x/**",
        "x/**/d.csv",
        "a.csv",
        "no",
        "x",
    ]:
        on_disk = glob.glob(pattern, root_dir=tmp_path, recursive=True)
        found = folder.bucket.glob(f"{folder.key}/{pattern}")
        expected = sorted(f"{folder.key}/{name}" for name in on_disk if name in names)
        assert [item.key for item in found] == expected, pattern


def test_two_versions_are_never_joined(folder):
    file = folder.bucket.open(folder.write("x", LARGE[: 5 * 2**20]))
    file.read(10)
    folder.write("x", LARGE[1 : 6 * 2**20])
    with pytest.raises(OperationalError, match="was replaced or deleted"):
        file.read()


def test_a_copy_on_the_server(folder):
    source = folder.write("a%2Fb=1 é+.csv", b"new")
    folder.write("c%2Fd=2", b"old")
    folder.bucket.copy(source, f"{folder.key}/c%2Fd=2")
    assert folder.read("c%2Fd=2") == b"new"
    folder.bucket.delete(source.key)
    with pytest.raises(OperationalError, match="cannot write"):
        folder.bucket.copy(source, f"{folder.key}/e")


def test_a_small_object_takes_one_request(folder, proxy):
    upload(folder.through(proxy), "x", b"small")
    assert len(proxy.requests) == 1


def test_conditional_writes(folder):
    bucket, key = folder.bucket, f"{folder.key}/lock"
    first = bucket.put_if(key, b"1", None)
    second = bucket.put_if(key, b"2", first)
    for stale in (None, first):
        with pytest.raises(Conflict):
            bucket.put_if(key, b"3", stale)
    assert bucket.get(key) == (b"2", second)


def test_a_conditional_write_whose_reply_is_lost(folder, proxy):
    proxy.once(lambda r: r.method == "PUT", lambda r: r.forward() and Reply(503))
    version = folder.through(proxy).bucket.put_if(f"{folder.key}/lock", b"1", None)
    assert folder.bucket.get(f"{folder.key}/lock") == (b"1", version)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_aborts_the_upload(folder, proxy, error):
    folder.write("x", b"old")
    with pytest.raises(error), folder.through(proxy).bucket.create(f"{folder.key}/x") as file:
        file.write(LARGE)
        assert folder.read("x") == b"old"
        raise error
    assert folder.read("x") == b"old"
    if folder.url.startswith("s3"):  # Azure has no such call, and drops the parts after a week
        assert any(r.method == "DELETE" and "uploadId=" in r.url for r in proxy.requests)


@pytest.mark.parametrize("fault", [RESET, Reply(503)], ids=["reset", "busy"])
def test_a_failed_part_is_sent_again(folder, proxy, fault):
    proxy.once(is_part, lambda _: fault, times=2)
    upload(folder.through(proxy), "x", LARGE)
    assert folder.read("x") == LARGE


@pytest.mark.parametrize("failing", range(3))
def test_a_part_that_is_refused_leaves_no_object(folder, proxy, failing, capfd):
    parts = iter(range(100))
    proxy.rule = lambda r: Reply(403) if is_part(r) and next(parts) == failing else None
    with pytest.raises(OperationalError, match=f"cannot write {folder.url}/x"):
        upload(folder.through(proxy), "x", LARGE)
    assert folder.names() == []
    assert capfd.readouterr().err == ""


@pytest.mark.servers
def test_an_error_that_the_writer_ignores_leaves_no_object(bucket, proxy, capfd):
    folder = folder_in(bucket).through(proxy)
    proxy.once(lambda r: "?uploads" in r.url, lambda _: Reply(403))
    with pytest.raises(OperationalError, match="403"), folder.bucket.create(folder.key) as file:
        for _ in range(2):
            with suppress(OperationalError):
                file.write(LARGE)
    assert folder.bucket.get(folder.key) is None
    assert capfd.readouterr().err == ""


def test_a_download_that_is_cut_goes_on(folder, proxy):
    def cut(request):
        reply = request.forward()
        reply.cut_at = 1000
        return reply

    version = folder.write("x", LARGE)
    proxy.once(lambda r: r.method == "GET", cut)
    assert folder.through(proxy).bucket.open(version).read() == LARGE


def test_ctrl_c_does_not_wait_for_a_silent_store(folder, proxy):
    import polars  # noqa: F401 (its signal handler makes the system restart a wait)

    def stall(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return STALL

    proxy.once(lambda r: True, stall)
    with pytest.raises(KeyboardInterrupt):
        folder.through(proxy).bucket.list(folder.key)
    assert len(proxy.requests) == 1


def test_a_wrong_login_or_bucket_is_named(folder):
    secret = "d3Jvbmctc2VjcmV0"
    name = "secret_access_key" if folder.url.startswith("s3") else "account_key"
    with pytest.raises(OperationalError, match=r"SignatureDoesNotMatch|Authorization") as caught:
        open_bucket(folder.url, folder.options | {name: secret})[0].check("x")
    assert secret not in str(caught.value)
    with pytest.raises(OperationalError, match=r"NoSuchBucket|ContainerNotFound"):
        open_bucket(folder.url.replace("results", "missing"), folder.options)[0].check("x")
