"""A store's URL, options and credentials. Every address is on loopback."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import create_server
from subprocess import run

import pytest

from cloudfetch_dbapi import InterfaceError, OperationalError
from cloudfetch_dbapi.endpoint.http.server import ListenAddress
from cloudfetch_dbapi.endpoint.service import EndpointService
from cloudfetch_dbapi.endpoint.settings import Settings
from cloudfetch_dbapi.endpoint.stores import open_store
from tests.endpoint.stores.gcs import gcs
from tests.support import ROOT
from tests.support.tools import environment

NOWHERE = {"endpoint": "http://127.0.0.1:1"}
S3 = NOWHERE | {"access_key_id": "key", "secret_access_key": "SECRET"}
AZURE = NOWHERE | {"account_name": "account", "account_key": "U0VDUkVU"}
DAY = 86400


@pytest.fixture(scope="module")
def google():
    with gcs() as bucket:
        yield bucket


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("timeout", "5s"),
        ("TIMEOUT", "5"),
        ("{prefix}_connect_timeout", "1min"),
        ("proxy_url", "http://127.0.0.1:1"),
        ("allow_http", "true"),
        ("http2_max_frame_size", "20000"),
        ("user_agent", "ours"),
    ],
)
def test_the_http_clients_options_open_every_cloud(google, key, value):
    for prefix, url, options in [
        ("aws", "s3://results", S3),
        ("azure", "az://results", AZURE),
        ("google", google.url, google.options),
    ]:
        store = open_store(url, options | {key.format(prefix=prefix): value})
        assert key.lower().removeprefix("{prefix}_") in store._store.client_options


def test_the_timeout_is_applied(monkeypatch):
    monkeypatch.setattr("cloudfetch_dbapi.buckets.options._RETRIES", {"max_retries": 0})
    with create_server(("127.0.0.1", 0)) as silent:
        options = S3 | {"endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        started = time.monotonic()
        with pytest.raises(OperationalError, match="cannot read from"):
            open_store("s3://results?timeout=100ms", options).get("a")
        assert time.monotonic() - started < 20  # obstore's default is 30 s


def test_the_proxy_is_applied(google, proxy):
    store = open_store(google.url, google.options | {"proxy_url": proxy.url})
    store.put("a/1", b"data")
    assert [request.method for request in proxy.requests] == ["PUT"]


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("s3://results", S3 | {"server_side_encryption": "aws:kms"}, "bucket's default"),
        ("s3://results?AWS_SSE_KMS_KEY_ID=SECRET", S3, "AWS_SSE_KMS_KEY_ID is not supported"),
        ("s3://results", S3 | {"sse_customer_key_base64": "SECRET"}, "cannot carry it"),
        ("az://results", AZURE | {"encryption_key": "SECRET"}, "cannot carry it"),
        ("s3://results", S3 | {"endpoint": ""}, "starts with http"),
        ("s3://results", S3 | {"endpoint": "localhost:1"}, "starts with http"),
        ("s3://results", S3 | {"timeout": "soon"}, "Duration"),
        ("s3://results", S3 | {"default_headers": "a"}, "default_headers"),
        ("s3://key:SECRET@results", S3, "as options"),
        ("s3://127.0.0.1:1/results", S3, "endpoint="),
        ("s3://results/a#b", S3, "no #"),
        ("s3:/results", S3, "two slashes"),
        ("file://data/results", {}, "three slashes"),
    ],
)
def test_what_would_not_be_honoured_is_refused(tmp_path, monkeypatch, url, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InterfaceError, match=cause) as caught:
        open_store(url, options)
    assert "SECRET" not in str(caught.value)


def test_encryption_from_the_environment_is_refused(monkeypatch):
    monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms")
    with pytest.raises(InterfaceError, match="AWS_SERVER_SIDE_ENCRYPTION is not supported"):
        open_store("s3://results", S3)


def test_links_say_that_the_requester_pays():
    store = open_store("s3://results", S3 | {"request_payer": "true"})
    for link in (store.sign(["a"], 60)[0], store.sign_upload(["a"], 60)[0].url):
        assert "x-amz-request-payer=requester" in link


def test_a_folder_warns_of_options(tmp_path, caplog):
    open_store(str(tmp_path), {"secret_access_key": "SECRET"})
    assert "ignores secret_access_key" in caplog.text
    assert "SECRET" not in caplog.text


def test_links_that_the_cloud_would_refuse_stop_the_start(google, tmp_path):
    def start(url, options, days):
        EndpointService([], Settings(link_life=days * DAY), ListenAddress(), url, options).close()

    identity = NOWHERE | {"account_name": "account", "token": "SECRET"}
    for url, options in [("s3://b", S3), (google.url, google.options), ("az://b", identity)]:
        start(url, options, 7)
        with pytest.raises(InterfaceError, match="7 days: lower --link-life"):
            start(url, options, 8)
    start("az://b", AZURE, 8)
    start(str(tmp_path), {}, 8)


@pytest.fixture
def aws_files(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_REGION"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


class Metadata(BaseHTTPRequestHandler):
    """A stand-in for the service from which an EC2 machine gets its role's credentials."""

    def do_GET(self):
        role = {"AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t"}
        role["Expiration"] = "2099-01-01T00:00:00Z"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(role).encode() if self.path.endswith("/name") else b"name")

    do_PUT = do_GET

    def log_message(self, *args):
        pass


@pytest.mark.parametrize("text", ["", "[work]\naws_access_key_id = a", "[default]\nregion = a"])
def test_with_no_default_profile_the_machines_role_is_used(aws_files, text):
    (aws_files / "credentials").write_text(text)
    with ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            options = NOWHERE | {"metadata_endpoint": f"http://127.0.0.1:{server.server_port}"}
            assert "Credential=ROLE" in open_store("s3://results", options).sign(["a"], 60)[0]
        finally:
            server.shutdown()


def test_a_default_profile_in_the_config_file_counts(aws_files, monkeypatch):
    (aws_files / "credentials").write_text("")
    (aws_files / "config").write_text("[default]\ncredential_process = login")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InterfaceError, match="profile 'default' needs boto3"):
        open_store("s3://results", NOWHERE)


# Prints the credentials in the file beside it, as a `credential_process` does.
LOGIN = "[default]\nregion = eu-west-1\ncredential_process = cat {folder}/login.json"
RENEWAL = """
import json, sys, time
from datetime import datetime, timedelta, timezone
from cloudfetch_dbapi.endpoint.stores import open_store

def issue(key, seconds):
    end = datetime.now(timezone.utc) + timedelta(seconds=seconds)
    login = dict(Version=1, AccessKeyId=key, SecretAccessKey="s", Expiration=end.isoformat())
    with open(sys.argv[1], "w") as file:
        json.dump(login, file)
    return end

def open_s3():
    return open_store("s3://results", {"endpoint": "http://127.0.0.1:1"})

end = issue("FIRST", 16 * 60)
assert open_s3()._store.credential_provider()["expires_at"] < end

issue("SECOND", 60)
store = open_s3()
assert "SECOND" in store.sign(["a"], 60)[0]
issue("THIRD", 3600)
time.sleep(0.3)
print(store.sign(["a"], 60)[0])
"""


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_a_profiles_credentials_are_renewed_before_they_end(aws_files):
    (aws_files / "credentials").write_text(LOGIN.format(folder=aws_files))
    command = [environment("boto3", "boto3", "obstore"), "-c", RENEWAL, aws_files / "login.json"]
    done = run(command, cwd=ROOT, capture_output=True, text=True)
    assert "THIRD" in done.stdout, done.stderr
    assert "eu-west-1" in done.stdout
