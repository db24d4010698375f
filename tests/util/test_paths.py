"""A URL is never taken for a local path."""

from pathlib import Path

import pytest

from cloudfetch_dbapi import InterfaceError, OperationalError, connect
from cloudfetch_dbapi._util.paths import local_path
from tests.support.proxy import Reply


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/secret",
        "S3A://bucket/secret",
        " gs://bucket/secret",
        "abfss://box@account/secret",
        "https://user:secret@127.0.0.1/x.csv",
        "file:///secret",
        "dbfs:/secret",
        "s3:bucket/secret",
        "jdbc:postgresql://127.0.0.1/secret",
        "cloudfetch_spark://token:secret@127.0.0.1",
        Path("s3://bucket/secret"),
    ],
)
def test_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(ValueError, match="not a URL") as caught:
        local_path(url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "path", ["x.csv", "./s3://x", "/data/s3:/x", "C:/data", r"C:\data", "at-10:30.csv", ":memory:a"]
)
def test_a_path_is_kept(path):
    assert local_path(path) == path


@pytest.mark.parametrize(
    "rest", ["/s3://b/x.duckdb", "?ca_file=s3://b/x", "?cert_file=s3://b/x", "?key_file=s3://b/x"]
)
def test_a_connection_takes_no_url_for_a_file(rest):
    with pytest.raises(InterfaceError, match="not a URL"):
        connect(f"cloudfetch://{rest}")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("s3://b/x.csv", "cannot read s3://b/x.csv"),
        (["s3://b/*.csv"], "cannot list s3://b/"),
        (Path("s3://b/x.csv"), "not a URL"),
    ],
)
def test_a_load_takes_no_url_for_a_file(tmp_path, monkeypatch, proxy, data, message):
    proxy.rule = lambda request: Reply(403)
    login = {"endpoint": proxy.url, "access_key_id": "key", "secret_access_key": "secret"}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s3:" / "b").mkdir(parents=True)
    (tmp_path / "s3:" / "b" / "x.csv").write_text("a\n1\n")
    with connect() as connection:
        with pytest.raises(OperationalError, match=message):
            connection.load("t", data, "create", store_options=login)
        assert connection.load("t", "./s3:/b/x.csv", "create") == 1
