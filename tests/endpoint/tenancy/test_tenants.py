"""Tenants, the sandbox, and who may connect."""

import http.client
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.contract.query import MAX_REQUEST_BYTES
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE, ENDLESS

TENANTS = """
[north]
token = north-secret
allow_folder = {folder}/allowed

[south]
token = south-secret
max_running = 1
max_stored_bytes = 2MB
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    (folder / "allowed").mkdir()
    (folder / "allowed" / "a.csv").write_text("i\n1\n")
    (folder / "tenants.ini").write_text(TENANTS.format(folder=folder))
    return folder


@pytest.fixture(scope="module")
def endpoint(folder):
    flags = ["--tenants", folder / "tenants.ini", "--store", folder / "store"]
    with servers.serve(*flags, token=None, env={"PRIVATE": "environment"}) as endpoint:
        yield endpoint


def login(endpoint, token, **options):
    url = f"cloudfetch://127.0.0.1:{endpoint.port}"
    return cf.connect(url, token=token, autocommit=True, **options)


@pytest.fixture
def north(endpoint):
    with login(endpoint, "north-secret") as connection:
        yield connection


@pytest.fixture
def south(endpoint):
    with login(endpoint, "south-secret") as connection:
        yield connection


@pytest.mark.parametrize("token", [None, "wrong", "north-secre"])
def test_a_wrong_token_is_refused(endpoint, token):
    with pytest.raises(cf.OperationalError, match="token is missing or wrong"):
        login(endpoint, token)


def test_each_tenant_has_its_database_and_its_prefix(north, south, folder):
    cursor = north.cursor().execute("CREATE TABLE mine AS SELECT 1").execute(BIG, keep=True)
    assert south.cursor().execute("SHOW ALL TABLES").fetchall() == []
    assert (folder / "store" / "north" / cursor.statement_id / "manifest.json").exists()


def request(endpoint, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", endpoint.port, timeout=30)
    try:
        connection.request(method, f"/api/2.0/sql{path}", body, headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_a_tenant_cannot_reach_anothers_statement_or_session(endpoint, north, south):
    kept = north.cursor().execute(BIG, keep=True)
    running = north.cursor().execute("FROM range(1000000000000)")
    for statement_id in (kept.statement_id, running.statement_id):
        for method, path in [
            ("GET", ""),
            ("GET", "/result/links"),
            ("GET", "/result/chunks/0"),
            ("POST", "/cancel"),
            ("POST", "/keep"),
        ]:
            path = f"/statements/{statement_id}{path}"
            assert request(endpoint, method, path, Authorization="Bearer south-secret") == 404
        for path in [f"/statements/{statement_id}", f"/loads/{statement_id}"]:
            request(endpoint, "DELETE", path, Authorization="Bearer south-secret")
    with pytest.raises(cf.OperationalError, match="session"):
        south.cancel(north.session_id)
    path = f"/sessions/{north.session_id}"
    assert request(endpoint, "DELETE", path, Authorization="Bearer south-secret") == 404
    assert kept.fetchall() == COMPLETE
    running.scroll(30_000_000)
    assert running.fetchone() == (30_000_000,)


def test_running_statements_are_limited_for_each_tenant(endpoint, north, south):
    def is_queued():
        try:
            other.cursor().execute("SELECT 1")
        except cf.OperationalError as error:
            return "after its timeout" in str(error)
        return False

    with ThreadPoolExecutor() as pool, login(endpoint, "south-secret", timeout=0.3) as other:
        running = pool.submit(south.cursor().execute, ENDLESS)
        try:
            eventually(is_queued)
            assert north.cursor().execute("SELECT 1").fetchall() == [(1,)]
        finally:
            eventually(lambda: south.cancel() or running.done())
        eventually(lambda: not is_queued())


def test_stored_bytes_are_limited_for_each_tenant(north, south):
    sql = "SELECT hash(i) FROM range(?) t(i)"
    with pytest.raises(cf.OperationalError, match="limit of 2,000,000 stored bytes"):
        south.cursor().execute(sql, [500_000]).fetchall()
    assert len(north.cursor().execute(sql, [500_000]).fetchall()) == 500_000
    cursor = south.cursor()
    for _ in range(3):  # a released result gives its room back
        assert len(cursor.execute(sql, [200_000]).fetchall()) == 200_000


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{folder}/tenants.ini')",
        "FROM read_text('{folder}/allowed/../tenants.ini')",
        "FROM glob('{folder}/store/**')",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "ATTACH '{folder}/other.duckdb'",
        "SELECT getenv('PRIVATE')",
        "SET enable_external_access = true",
        "SET allowed_directories = ['{folder}']",
        "FROM self",
    ],
)
def test_served_sql_stays_in_its_allowed_folders(north, folder, sql):
    assert north.cursor().execute(f"FROM '{folder}/allowed/a.csv'").fetchall() == [(1,)]
    with pytest.raises(cf.DatabaseError):
        north.cursor().execute(sql.format(folder=folder)).fetchall()


def test_a_request_past_the_limit_is_refused_before_it_is_read(endpoint):
    headers = {"Authorization": "Bearer north-secret", "Content-Length": MAX_REQUEST_BYTES + 1}
    assert request(endpoint, "POST", "/statements", b"{", **headers) == 413


@pytest.mark.parametrize("body", [b"{", b"[]", b"{}", b'{"statement": 1}', b"[" * 100_000])
def test_a_malformed_request_is_refused(endpoint, body):
    headers = {"Authorization": "Bearer north-secret"}
    assert request(endpoint, "POST", "/statements", body, **headers) == 400


def test_with_no_token_a_web_page_cannot_send_sql():
    with servers.serve(token=None) as endpoint:
        assert request(endpoint, "POST", "/sessions") == 200
        assert request(endpoint, "POST", "/sessions", Origin="http://page.example") == 401
        assert request(endpoint, "POST", "/sessions", Host="page.example") == 401


@pytest.mark.parametrize(
    ("flags", "tenants", "cause"),
    [
        (["--host", "192.0.2.1"], None, "needs a token"),
        (["--chunk-size", "big"], None, "expected a size"),
        (["--tls-cert", "absent.pem"], None, "cannot load the TLS certificate"),
        (["--store", "s", "--allow-folder", "."], None, "would let SQL reach the store"),
        ([], "[a]\ntoken = SECRET\n[b]\ntoken = SECRET", "the same token"),
        ([], "[a]\ntoken SECRET", "line 2"),
        ([], "[a]\ntoken = SECRET\nmax_runing = 1", "unknown key 'max_runing'"),
        ([], '[a]\ntoken = "SECRET"', "token: use no quotes"),
        ([], "[a]\ntoken = SECRET\ndatabase = a.duckdb ; ours", "no comment after it"),
        ([], "[../a]\ntoken = SECRET", "a name is"),
        ([], "[a]\ndatabase = a.duckdb", "needs a token"),
    ],
)
def test_an_unsafe_or_wrong_setting_stops_the_start(tmp_path, flags, tenants, cause):
    if tenants:
        (tmp_path / "t.ini").write_text(tenants, encoding="utf-8-sig", newline="\r\n")
        flags = ["--tenants", "t.ini"]
    command = [sys.executable, "-m", "cloudfetch_dbapi", "serve", "--port", "0", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "SECRET" not in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "s.pem")
    with servers.serve("--tls-cert", folder / "s.pem", "--inline-threshold", "0") as endpoint:
        yield f"{endpoint.url}?tls=true", folder / "ca.pem"


def test_a_private_ca_and_a_proxy_serve_the_endpoint_and_the_store(secure, proxy):
    url, ca_file = secure
    with pytest.raises(cf.OperationalError, match="not trusted"):
        cf.connect(url)
    with cf.connect(url, ca_file=ca_file, proxy=proxy.url) as connection:
        cursor = connection.cursor().execute("SELECT hash(i) FROM range(3000000) t(i)")
        assert (cursor.fetchall_arrow().num_rows, cursor.stats.delivery) == (3_000_000, "links")
    assert {request.method for request in proxy.requests} == {"CONNECT"}
    assert len(proxy.requests) > 1  # the endpoint alone needs one


def test_an_http_link_from_a_tls_server_needs_consent(secure, linked_endpoint, monkeypatch):
    url, ca_file = secure
    with cf.connect(linked_endpoint.url) as plain:
        cursor = plain.cursor().execute("SELECT 1")
        link = next(cursor._execution.statement.parts(0)).link
        monkeypatch.setattr("cloudfetch_dbapi.net.links.LinkKeeper.current", lambda self: link)
        with cf.connect(url, ca_file=ca_file, allow_http_links=True) as connection:
            assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]
        with (
            cf.connect(url, ca_file=ca_file) as connection,
            pytest.raises(cf.OperationalError, match="allow_http_links"),
        ):
            connection.cursor().execute("SELECT 1").fetchall()
