"""S3 on MinIO, Azure on Azurite, and GCS on a stand-in. Each gets its endpoint and keys."""

import base64
import sys
import time
import urllib.error
import urllib.request
import uuid

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import InterfaceError, OperationalError
from cloudfetch_dbapi.endpoint.stores import open_store
from tests.endpoint.stores.gcs import gcs
from tests.support import eventually
from tests.support.azurite import azurite
from tests.support.servers import serve
from tests.support.tools import environment

pytestmark = pytest.mark.timeout(600)
servers = pytest.mark.servers

BIG = "SELECT i FROM range(100000) t(i) ORDER BY i"
LINKS = ["--inline-threshold", "0", "--chunk-size", "80kB"]


@pytest.fixture(scope="module")
def azure():
    with azurite() as container:
        yield container


@pytest.fixture(scope="module")
def google():
    with gcs() as bucket:
        yield bucket


@pytest.fixture(
    params=[pytest.param("bucket", marks=servers), pytest.param("azure", marks=servers), "google"]
)
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def store(cloud):
    return open_store(f"{cloud.url}/{uuid.uuid4().hex}", cloud.options)


def send(url, data=None, headers=None):
    request = urllib.request.Request(url, data, headers or {}, method="PUT" if data else "GET")
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def read_big(endpoint):
    with cloudfetch_dbapi.connect(endpoint.url) as connection:
        cursor = connection.cursor().execute(BIG)
        assert cursor.fetchall() == [(i,) for i in range(100_000)]
        assert cursor.stats.delivery == "links"


def test_put_get_list_delete(store):
    for key in ("a/1", "a/b/2", "ab/3"):
        store.put(key, pa.py_buffer(key.encode()))
    assert (store.get("a/b/2"), store.get("a/none")) == (b"a/b/2", None)
    assert sorted((item.key, item.size) for item in store.list("a")) == [("a/1", 3), ("a/b/2", 5)]
    store.delete(["a/0", "a/1", "a/b/2"])  # one that is already gone does not save the others
    assert (store.list("a"), len(store.list("ab"))) == ([], 1)


def test_a_link_opens_one_object_for_one_purpose(store):
    [upload] = store.sign_upload(["a/mine"], 600)
    assert send(upload.url, b"data", upload.headers) == b""
    store.put("a/other", b"secret")
    [link] = store.sign(["a/mine"], 600)
    assert send(link) == b"data"
    assert send(link.replace("/mine", "/other")) == 403
    assert send(link, b"changed", upload.headers) == 403


def test_a_link_expires(store):
    store.put("a/1", b"data")
    [link] = store.sign(["a/1"], 0.1)
    eventually(lambda: time.sleep(0.2) or send(link) == 403)


def test_results_and_loads_through_an_endpoint(cloud):
    with serve(*cloud.flags, *LINKS) as endpoint:
        read_big(endpoint)
        with cloudfetch_dbapi.connect(endpoint.url) as connection:
            connection.load("t", pa.table({"n": range(1000)}), mode="create")
            assert connection.cursor().execute("SELECT sum(n) FROM t").fetchall() == [(499_500,)]
    assert open_store(cloud.url, cloud.options).list("default") == []


VARIABLES = {
    "s3": lambda key: "AWS_ENDPOINT_URL" if key == "endpoint" else f"AWS_{key.upper()}",
    "az": lambda key: f"AZURE_STORAGE_{key.upper()}",
    "gs": lambda key: f"GOOGLE_{key.upper()}",
}


def test_credentials_from_the_environment(cloud, monkeypatch):
    for key, value in cloud.options.items():
        monkeypatch.setenv(VARIABLES[cloud.url[:2]](key), value)
    store = open_store(cloud.url, {})
    store.put("environment/1", b"data")
    assert send(store.sign(["environment/1"], 600)[0]) == b"data"


@pytest.fixture
def aws_files(tmp_path, monkeypatch):
    """AWS's own files, with the keys of MinIO in the profile `work`."""
    (tmp_path / "credentials").write_text(
        "[work]\naws_access_key_id = testkey\naws_secret_access_key = testsecret123\n"
    )
    (tmp_path / "config").write_text("[profile work]\nregion = us-east-1\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)


@servers
def test_credentials_from_an_aws_profile(bucket, aws_files):
    flags = ["--store", bucket.url, "--store-option", f"endpoint={bucket.options['endpoint']}"]
    with serve(*flags, *LINKS, python=environment("boto3", "boto3", "obstore")) as endpoint:
        read_big(endpoint)


def test_an_aws_profile_without_boto3_says_so(google, aws_files, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InterfaceError, match="profile 'work' needs boto3"):
        open_store("s3://results", {"endpoint": google.options["base_url"]})


@servers
@pytest.mark.parametrize(
    ("name", "key"), [("bucket", "secret_access_key"), ("azure", "account_key")]
)
def test_a_wrong_key_is_an_error_without_secrets(request, name, key):
    cloud, wrong = request.getfixturevalue(name), base64.b64encode(b"wrong-secret").decode()
    with pytest.raises(OperationalError, match=f"cannot write to the store {cloud.url}") as caught:
        open_store(cloud.url, cloud.options | {key: wrong}).put("a/1", b"data")
    assert wrong not in str(caught.value)
    assert "<" not in str(caught.value)


def test_mistakes_are_named(google):
    with pytest.raises(InterfaceError, match="a store is a folder, or"):
        open_store("ftp://127.0.0.1/results", {})
    with pytest.raises(InterfaceError, match="no_such_option"):
        open_store(google.url, google.options | {"no_such_option": "1"})
