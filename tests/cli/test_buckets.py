"""`cloudfetch query -o` to a bucket, on MinIO and Azurite."""

import gzip
import io
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import eventually
from tests.support.buckets import azure, cloud_folder, is_part  # noqa: F401
from tests.support.cli import child, fail, succeed
from tests.support.proxy import RESET, Reply

pytestmark = pytest.mark.timeout(600)

LARGE = "SELECT i, md5(i::VARCHAR) AS code FROM range(600000) t(i)"  # 24 MB as CSV: three parts


@pytest.fixture
def folder(cloud_folder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    yield cloud_folder
    assert not list(tmp_path.iterdir())


def test_the_name_chooses_the_format(folder):
    for name in ["x.csv.gz", "x.csv.zst", "x.parquet", "x.arrow"]:
        assert not succeed("query", "SELECT 7 a", "-o", f"{folder.url}/{name}", *folder.flags).err
    assert gzip.decompress(folder.read("x.csv.gz")) == b"a\n7\n"
    assert pa.input_stream(pa.py_buffer(folder.read("x.csv.zst")), "zstd").read() == b"a\n7\n"
    assert pq.read_table(io.BytesIO(folder.read("x.parquet"))).to_pylist() == [{"a": 7}]
    assert pa.ipc.open_file(folder.read("x.arrow")).read_all().to_pylist() == [{"a": 7}]


def test_options_in_the_url_are_not_shown(folder):
    url = f"{folder.url}/x.csv?" + "&".join(map("=".join, folder.options.items()))
    succeed("query", "SELECT 7 a", "-o", url)
    warning = succeed("query", "CREATE TABLE t (a INT)", "-o", url).err
    assert f"{folder.url}/x.csv was not written" in warning
    assert folder.read("x.csv") == b"a\n7\n"


def test_the_usual_variables_give_the_login(folder):
    prefix = "AWS_" if folder.url.startswith("s3") else "AZURE_STORAGE_"
    env = {prefix + key.upper(): value for key, value in folder.options.items()}
    endpoint = f"--store-option=endpoint={env.pop(prefix + 'ENDPOINT')}"
    succeed("query", "SELECT 7 a", "-o", f"{folder.url}/x.csv", endpoint, env=env)
    assert folder.read("x.csv") == b"a\n7\n"


def test_a_large_result_through_faults(folder, proxy):
    faults = iter([RESET, None, Reply(500)])
    proxy.rule = lambda request: next(faults, None) if is_part(request) else None
    succeed("query", LARGE, "-o", f"{folder.url}/x.csv", *folder.through(proxy).flags)
    assert folder.read("x.csv") == succeed("query", LARGE).data


def test_a_query_that_fails_late_leaves_the_old_object(folder):
    folder.write("x.csv", b"old")
    late = LARGE.replace("SELECT i,", "SELECT if(i < 590000, i, error('late')),")
    assert "late" in fail("query", late, "-o", f"{folder.url}/x.csv", *folder.flags)
    assert folder.read("x.csv") == b"old"


def test_a_store_that_refuses_a_part_is_named(folder, proxy):
    proxy.rule = lambda request: Reply(403) if is_part(request) else None
    error = fail("query", LARGE, "-o", f"{folder.url}/x.parquet", *folder.through(proxy).flags)
    assert f"cannot write {folder.url}/x.parquet" in error and "403" in error
    assert folder.names() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_leaves_no_object(folder, proxy, number, tmp_path_factory):
    words = [LARGE.replace("600000", "10000000000"), "-o", f"{folder.url}/x.csv"]
    env = {"TMPDIR": str(tmp_path_factory.mktemp("scratch"))}
    with child("query", *words, *folder.through(proxy).flags, env=env) as process:
        eventually(lambda: any(map(is_part, proxy.requests)), 120)
        process.send_signal(number)
        assert process.wait(60) in (128 + number, -number)
    assert folder.names() == []


def test_a_wrong_place_fails_before_the_sql_runs(folder):
    words = ["query", "SELECT error('it ran')", *folder.flags, "-o"]
    missing = folder.url.replace("results", "missing")
    assert "404 Not Found" in fail(*words, f"{missing}/x.csv")
    assert "name of a file" in fail(*words, f"{folder.url}/")
    assert "name of a file" in fail(*words, "/".join(folder.url.split("/")[:3]))
