import base64
import os
import pickle
import re
import sys
import time
from urllib.parse import parse_qs

import pytest
import sqlalchemy as sa

from cloudfetch_dbapi import Error, InterfaceError, OperationalError, connect
from sqlalchemy_dialect.superset import guard
from tests.backends.statement_api.warehouse import EVERYTHING, TOKEN, json_reply
from tests.support import cli
from tests.support.proxy import RESET, Reply

SECRET = "dose-secret-31"
PRINCIPAL = {"token": None, "client_id": "app", "client_secret": SECRET}


@pytest.fixture(autouse=True)
def with_sessions(warehouse):
    warehouse.allow(*EVERYTHING)


@pytest.fixture
def issuer(warehouse):
    """The warehouse, with OAuth. Only the newest token is good."""
    usual, warehouse.scopes = warehouse.answer, {"all-apis"}

    def answer(request):
        if request.url == "/.well-known/databricks-config":  # which the SDK asks for
            return json_reply({"oidc_endpoint": f"{warehouse.url}/oidc"})
        if request.url == "/oidc/.well-known/oauth-authorization-server":
            return json_reply(
                {
                    f"{kind}_endpoint": f"{warehouse.url}/oidc/v1/{kind}"
                    for kind in ("authorization", "token")
                }
            )
        if request.url != "/oidc/v1/token":
            return usual(request)
        if base64.b64decode(request.headers["Authorization"][6:]) != f"app:{SECRET}".encode():
            reply = {"error": "invalid_client", "error_description": "authentication failed"}
            return json_reply(reply, 401, **{"Content-Type": "application/json"})
        if (scope := scope_of(request)) not in warehouse.scopes:
            reason = f"Scopes '{scope}' are not assigned to the client"
            return json_reply({"error": "access_denied", "error_description": reason}, 403)
        token = f"oauth-{len(grants(warehouse))}"
        warehouse.tokens = {token}
        return json_reply({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    warehouse.answer = answer
    return warehouse


def scope_of(request):
    return parse_qs(request.body.decode())["scope"][0]


def grants(warehouse):
    return warehouse.seen("POST", "/oidc/v1/token")


def test_a_personal_token_opens_and_closes_a_session(warehouse):
    path = "/sql/1.0/warehouses/abc123?o=42"
    with warehouse.connect(http_path=path, catalog="main", schema="sales") as connection:
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]
    opened, submitted, released, closed = warehouse.requests
    assert opened.body == b'{"warehouse_id":"abc123","catalog":"main","schema":"sales"}'
    assert warehouse.submitted[0].items() >= {
        ("session_id", "session-1"),
        ("warehouse_id", "abc123"),
    }
    assert b"cloudfetch" not in submitted.body
    assert submitted.headers["Authorization"] == f"Bearer {TOKEN}"
    assert submitted.headers["X-Databricks-Org-Id"] == "42"
    assert (released.method, released.url) == ("DELETE", "/api/2.0/sql/statements/s1")
    assert closed.url == "/api/2.0/sql/sessions/session-1?warehouse_id=abc123"


def test_a_wrong_token(warehouse):
    with pytest.raises(OperationalError, match="HTTP 403: Invalid access token") as caught:
        warehouse.connect(token="dapi-wrong")
    assert caught.value.sqlstate == "28000"
    assert len(warehouse.requests) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"http_path": "/sql/protocolv1/o/1/0123-cluster"}, "SQL warehouse"),
        ({"token": None, "client_id": "app"}, "both client_id and client_secret"),
        ({"client_id": "app", "client_secret": SECRET}, "either a token"),
    ],
)
def test_bad_options_send_nothing(warehouse, options, message):
    with pytest.raises(InterfaceError, match=message):
        warehouse.connect(**options)
    assert not warehouse.requests


def test_oauth_refreshes_its_token_before_it_expires(issuer, monkeypatch):
    with issuer.connect(**PRINCIPAL) as connection:
        cursor = connection.cursor().execute("SELECT 1")
        (grant,) = grants(issuer)
        assert grant.body == b"grant_type=client_credentials&scope=all-apis"
        later = time.time() + 3590
        monkeypatch.setattr(time, "time", lambda: later)
        assert cursor.execute("SELECT 1").fetchall() == [(1,)]
    assert len(grants(issuer)) == 2
    assert len(issuer.submitted) == 2


def test_oauth_replaces_a_token_that_is_refused_in_the_middle_of_a_result(issuer):
    rows = issuer.serve_links(100)
    with issuer.connect(**PRINCIPAL) as connection:
        cursor = connection.cursor().execute("SELECT i")
        issuer.tokens = set()
        assert cursor.fetchall() == rows
        assert SECRET.encode() not in pickle.dumps(cursor.partitions())
    assert len(grants(issuer)) == 2


@pytest.mark.parametrize("fault", [Reply(500), RESET])
def test_a_fault_in_a_refresh_does_not_put_a_write_in_doubt(issuer, fault):
    with issuer.connect(**PRINCIPAL) as connection:
        issuer.tokens = set()
        issuer.fail_first("/token", fault)
        connection.cursor().execute("INSERT INTO t VALUES (1)")
    assert len(grants(issuer)) == 3


def test_a_wrong_secret(issuer):
    with pytest.raises(OperationalError, match="client_secret failed.*invalid_client") as caught:
        issuer.connect(**PRINCIPAL | {"client_secret": "dose-wrong"})
    assert "dose-wrong" not in str(caught.value)
    assert len(grants(issuer)) == 1


def test_a_principal_with_no_rights_asks_for_one_more_token_a_call(issuer):
    refusal = json_reply({"message": "no access"}, 403)
    issuer.fault = lambda request: refusal if "/sql/" in request.url else None
    with pytest.raises(OperationalError, match="no access"):
        issuer.connect(**PRINCIPAL)
    # One to begin with, one for the session, and one for the published route that is tried next.
    assert len(grants(issuer)) == 3


def test_a_secret_with_only_the_sql_scope(issuer):
    issuer.scopes = {"sql"}
    with issuer.connect(**PRINCIPAL) as connection:
        issuer.tokens = set()
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]
    assert list(map(scope_of, grants(issuer))) == ["all-apis", "sql", "sql"]


@pytest.mark.parametrize("reply", [json_reply({"error": "invalid_scope"}, 400), Reply(401)])
def test_any_refusal_of_the_first_scope_leads_to_the_second(issuer, reply):
    issuer.scopes = {"sql"}
    issuer.fail_first("/token", reply)
    issuer.connect(**PRINCIPAL).close()


def test_a_secret_with_neither_scope(issuer):
    issuer.scopes = {"jobs"}
    with pytest.raises(OperationalError, match="'all-apis' are not.*'sql' are not") as caught:
        issuer.connect(**PRINCIPAL)
    assert caught.value.sqlstate == "28000"


@pytest.mark.parametrize(
    "reply",
    [
        json_reply({"error": "invalid_client", "error_description": f"{SECRET} is wrong"}, 401),
        json_reply({"access_token": "a\nb"}),
        json_reply({"access_token": 7}),
        json_reply([]),
        Reply(200, b"<html>"),
        Reply(307, b"", {"Location": "/elsewhere"}),
    ],
)
def test_a_reply_that_gives_no_token(issuer, reply):
    issuer.fail_first("/token", reply, reply)
    with pytest.raises(OperationalError, match="client_secret failed") as caught:
        issuer.connect(**PRINCIPAL)
    assert SECRET not in str(caught.value)
    assert all(request.url.startswith("/oidc/") for request in issuer.requests)


def test_oauth_ignores_netrc_and_logs_no_secret(issuer, tmp_path, monkeypatch, caplog):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    caplog.set_level("DEBUG")
    issuer.connect(**PRINCIPAL).close()
    assert "Authorization" not in issuer.requests[0].headers
    assert SECRET not in caplog.text and "oauth-1" not in caplog.text


def test_a_token_function_is_called_again_in_the_middle_of_a_result(warehouse):
    rows = warehouse.serve_links(100)
    left = [TOKEN, "second"]
    with warehouse.connect(token=lambda: left.pop(0)) as connection:
        cursor = connection.cursor().execute("SELECT i")
        warehouse.tokens = {"second"}
        assert cursor.fetchall() == rows


# Logins through the real databricks-sdk. Each names its host and its kind of login, so the SDK
# never looks for a cloud's metadata service.


@pytest.fixture
def profiles(issuer, tmp_path, monkeypatch):
    """The path of a configuration file whose profiles are for the stand-in."""
    for name in list(os.environ):
        if name.startswith(("DATABRICKS_", "ARM_", "GOOGLE_")):
            monkeypatch.delenv(name)
    place = f"host = {issuer.url}\nwarehouse_id = abc123\n"
    (path := tmp_path / "databrickscfg").write_text(
        f"[DEFAULT]\n{place}auth_type = pat\ntoken = {TOKEN}\n"
        f"[robot]\n{place}auth_type = oauth-m2m\nclient_id = app\nclient_secret = {SECRET}\n"
        f"[bare]\nhost = {issuer.url}\nauth_type = pat\ntoken = {TOKEN}\n"
        f"[basic]\n{place}auth_type = basic\nusername = ann\npassword = {SECRET}\n"
        f"[wrong]\n{place}auth_type = oauth-m2m\nclient_id = app\nclient_secret = {SECRET}x\n"
        f"[partial]\n{place}auth_type = oauth-m2m\nclient_secret = {SECRET}\n"
    )
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(path))
    monkeypatch.setenv("HOME", str(tmp_path))
    return path


@pytest.mark.parametrize(
    "url",
    [
        "cloudfetch_spark://?profile=DEFAULT",
        "cloudfetch_spark://?profile=robot",
        "cloudfetch_spark://?auth_type=default",
        "cloudfetch_spark://127.0.0.1:{port}?profile=robot",
        "cloudfetch_spark://?profile=bare&http_path=/sql/1.0/warehouses/abc123",
    ],
)
def test_a_profile_gives_the_host_the_warehouse_and_the_login(issuer, profiles, url):
    rows = issuer.serve_links(2)
    with connect(url.format(port=issuer.server_port)) as connection:
        data = pickle.dumps(connection.cursor().execute("SELECT i").partitions())
    assert issuer.submitted[0]["warehouse_id"] == "abc123"
    assert not re.search(f"{TOKEN}|{SECRET}|oauth-|databricks.sdk".encode(), data)
    assert sum(len(partition.read()) for partition in pickle.loads(data)) == len(rows)


def test_the_variables_are_used_only_when_asked_for(issuer, profiles, monkeypatch):
    monkeypatch.setenv("DATABRICKS_HOST", issuer.url)
    monkeypatch.setenv("DATABRICKS_TOKEN", TOKEN)
    monkeypatch.setenv("DATABRICKS_WAREHOUSE_ID", "def456")
    with pytest.raises(OperationalError, match="HTTP 40[13]"):
        issuer.connect(token=None)
    with connect("cloudfetch_spark://", auth_type="pat") as connection:
        connection.cursor().execute("SELECT 1")
    assert issuer.submitted[0]["warehouse_id"] == "def456"


def test_a_profile_in_sqlalchemy_and_on_the_command_line(issuer, profiles):
    url = "cloudfetch_spark://?profile=DEFAULT"
    dialect = sa.create_engine(url).dialect
    arguments, options = dialect.create_connect_args(sa.engine.make_url(url))
    dialect.connect(*arguments, **options).close()
    ran = cli.succeed("query", "--url", url, "SELECT 1", env={"CLOUDFETCH_TOKEN": "another"})
    assert ran.out == "a\n1\n"


@pytest.mark.parametrize(
    ("url", "variables"),
    [
        ("{other}?profile=DEFAULT", {}),
        ("{own}?profile=DEFAULT&tls=true", {}),
        ("?profile=robot", {"DATABRICKS_HOST": "http://{other}"}),
        ("{other}?auth_type=pat", {"DATABRICKS_HOST": "http://{own}", "DATABRICKS_TOKEN": TOKEN}),
        ("{other}?auth_type=pat", {"DATABRICKS_CONFIG_PROFILE": "bare"}),
    ],
)
def test_a_login_goes_to_no_other_host(issuer, profiles, proxy, monkeypatch, url, variables):
    hosts = {"own": f"127.0.0.1:{issuer.server_port}", "other": f"127.0.0.1:{proxy.server_port}"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(**hosts))
    with pytest.raises(InterfaceError, match="only to the workspace that it is for"):
        connect("cloudfetch_spark://" + url.format(**hosts))
    assert not issuer.requests and not proxy.requests


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        ("cloudfetch_spark://?profile=absent", InterfaceError, "it has: DEFAULT, robot"),
        ("cloudfetch_spark://?profile=bare", InterfaceError, "name a SQL warehouse"),
        ("cloudfetch_spark://?profile=robot&token=a", InterfaceError, "either option 'profile'"),
        ("cloudfetch_spark:///a/b?profile=robot", InterfaceError, "is one name"),
        ("cloudfetch://?profile=robot", InterfaceError, "is for Databricks"),
        ("cloudfetch_spark://?profile=basic", OperationalError, "no bearer token"),
        ("cloudfetch_spark://?profile=wrong", OperationalError, "invalid_client"),
        ("cloudfetch_spark://?profile=partial", OperationalError, "could not log in"),
    ],
)
def test_a_profile_that_cannot_be_used(profiles, url, kind, message):
    with pytest.raises(kind, match=message) as caught:
        connect(url)
    assert SECRET not in str(caught.value)


def test_a_failed_login_says_that_the_sdk_has_its_own_proxy_settings(profiles, proxy):
    with pytest.raises(OperationalError, match="set HTTPS_PROXY"):
        connect("cloudfetch_spark://?profile=wrong", proxy=proxy.url)


def test_a_malformed_file_is_not_quoted(profiles):
    profiles.write_text(f"token = {TOKEN}\n")
    for options in [{"profile": "robot"}, {"auth_type": "pat"}]:
        with pytest.raises(Error, match="MissingSectionHeader") as caught:
            connect("cloudfetch_spark://", **options)
        assert TOKEN not in str(caught.value)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "databricks.sdk.config", None)
    with pytest.raises(InterfaceError, match=r"cloudfetch\[databricks\]"):
        connect("cloudfetch_spark://", profile="robot")


@pytest.mark.parametrize("name", ["profile", "auth_type"])
def test_a_superset_user_cannot_borrow_the_login_of_its_host(name):
    with pytest.raises(InterfaceError, match="login of Superset's host"):
        guard.check_url(sa.engine.make_url(f"cloudfetch_spark://127.0.0.1?{name}=default"))


@pytest.mark.parametrize("status", [400, 401, 503])
def test_a_token_that_the_server_quotes_is_masked(warehouse, status):
    with warehouse.connect(token=lambda: TOKEN, retry_timeout=3) as connection:
        quoted = {"error_code": "X", "message": f"Bearer {TOKEN} is no good"}
        warehouse.fault = lambda request: json_reply(quoted, status, **{"Retry-After": "60"})
        with pytest.raises(OperationalError, match=r"Bearer \*\*\* is no good"):
            connection.cursor().execute("SELECT 1")
