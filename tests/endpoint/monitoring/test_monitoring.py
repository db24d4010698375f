"""/metrics, /ready and the log of a real endpoint, with a real Prometheus."""

import json
import re
import shutil
import socket
from contextlib import contextmanager

import psutil
import pytest

import cloudfetch_dbapi as cf
from tests.support import ROOT, eventually, servers
from tests.support.big import BIG, ENDLESS
from tests.support.prometheus import ALERTS, get, prometheus, promtool, scrape

pytestmark = pytest.mark.slow

OPERATOR = "operator-secret"
TENANTS = """
[north]
token = north-secret
max_running = 1
max_stored_bytes = 50MB

[south]
token = south-secret
"""
NAME = re.compile(r"\b(?:cloudfetch|process)_[a-z_]+")


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    tenants = tmp_path_factory.mktemp("monitoring") / "tenants.ini"
    tenants.write_text(TENANTS)
    flags = ["--tenants", tenants, "--operator-token", OPERATOR, "--log-format", "json"]
    small = ["--inline-threshold", "10kB", "--chunk-size", "80kB", "--read-ahead", "1MB"]
    with servers.serve(*flags, *small, "--log-sql", token=None) as endpoint:
        yield endpoint


def login(endpoint, tenant, **options):
    url = f"cloudfetch://127.0.0.1:{endpoint.port}"
    return cf.connect(url, token=f"{tenant}-secret", autocommit=True, **options)


def becomes(endpoint, expected, token=OPERATOR):
    eventually(lambda: expected.items() <= scrape(endpoint.port, token).items(), 40)


def readiness(endpoint):
    status, text = get(endpoint.port, "/ready")
    assert list(json.loads(text)) == ["status"]
    return status, json.loads(text)["status"]


def logged(endpoint, **fields):
    """Wait for lines with these fields, and return them. Every line must be JSON."""

    def find():
        lines = endpoint.log.split("\n")[:-1]
        lines = [json.loads(it) for it in lines if not it.startswith(("Serving ", "Clients "))]
        return [line for line in lines if fields.items() <= line.items()]

    return eventually(find)


def process_of(endpoint, tenant):
    return psutil.Process(logged(endpoint, event="tenant_up", tenant=tenant)[-1]["pid"])


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_a_token_sees_its_own_tenant_and_the_operator_all(endpoint):
    assert [get(endpoint.port, "/metrics", token)[0] for token in (None, "guess")] == [401, 401]
    own, everything = scrape(endpoint.port, "north-secret"), scrape(endpoint.port, OPERATOR)
    assert own["tenant_up north"] == 1 and all(" north" in name for name in own)
    assert everything["tenant_up south"] == everything["store_up"] == 1
    assert everything["logins_refused_total"] == 2 and everything["connections"] >= 1
    assert everything["tenant_memory_bytes south"] > 10**7
    assert logged(endpoint, event="login_refused", address="127.0.0.1")
    assert "guess" not in endpoint.log


def test_statements_are_counted_by_outcome(endpoint):
    before = scrape(endpoint.port, OPERATOR)
    with login(endpoint, "north") as connection:
        connection.execute(BIG).fetchall()
        with pytest.raises(cf.ProgrammingError):
            connection.execute("FROM missing")
        with pytest.raises(cf.OperationalError, match="stored bytes"):
            connection.cursor().execute("SELECT hash(i) FROM range(10000000) t(i)", keep=True)
    added = {f"statements_total {name} north": 1 for name in ("succeeded", "failed", "over_limit")}
    added |= {"rows_total north": 100_000, "statement_duration_seconds_count north": 3}
    becomes(endpoint, {name: before[name] + count for name, count in added.items()})
    eventually(lambda: len(logged(endpoint, tenant="north", state="FAILED")) == 2)
    wrong, too_large = logged(endpoint, tenant="north", state="FAILED")
    assert "error" not in wrong and "stored bytes" in too_large["error"]
    assert scrape(endpoint.port, OPERATOR)["result_bytes_total north"] > 100_000


def test_gauges_follow_sessions_and_statements(endpoint):
    with login(endpoint, "north", memory_limit="1MB") as connection:
        cursor = connection.execute("FROM range(1000000000000)")
        becomes(endpoint, {"sessions north": 1, "statements_paused north": 1})
        assert scrape(endpoint.port, OPERATOR)["stored_bytes north"] > 0
        cursor.close()
        submitted = [connection.submit(ENDLESS) for _ in range(2)]
        becomes(endpoint, {"statements_running north": 1, "statements_queued north": 1})
        for statement_id in submitted:
            connection.cancel(statement_id=statement_id)
    names = ["sessions", "statements_running", "statements_queued", "statements_paused"]
    becomes(endpoint, {f"{name} north": 0 for name in [*names, "stored_bytes"]})


def test_the_log_follows_a_session_and_holds_no_secret(endpoint):
    sql = "SELECT ? -- \x1b[2J\n"
    with login(endpoint, "south") as connection:
        session = connection.session_id
        connection.execute(sql, ["private"]).fetchall()
        with pytest.raises(cf.DataError, match="private"):
            connection.execute("SELECT ?::INT", ["private"])
    with socket.create_connection(("127.0.0.1", endpoint.port)) as stranger:
        stranger.sendall(b"\x1b[2J is not HTTP\r\n\r\n")
        stranger.recv(100)
    logged(endpoint, event="session_ended", session=session, reason="closed")
    logged(endpoint, session=session, state="FAILED")  # which may come after the session's end
    lines = logged(endpoint, tenant="south", session=session)
    opened, first, second = (line for line in lines if line.get("event") != "session_ended")
    assert len(lines) == 4
    assert (opened["event"], opened["address"]) == ("session_opened", "127.0.0.1")
    assert (first["sql"], first["rows"], first["state"]) == (sql, 1, "SUCCEEDED")
    assert second["state"] == "FAILED" and second["sqlstate"].startswith("22")
    assert not re.search("private|-secret|signature|\x1b", endpoint.log)


def test_a_hung_or_dead_tenant_is_reported_and_spares_the_scrape(endpoint):
    assert readiness(endpoint) == (200, "ready")
    with frozen(process_of(endpoint, "south")):
        becomes(endpoint, {"tenant_up south": 0, "tenant_up north": 1})
        eventually(lambda: readiness(endpoint) == (200, "degraded"))
        assert get(endpoint.port, "/health")[0] == 200
    becomes(endpoint, {"tenant_up south": 1})
    assert logged(endpoint, event="check_failed", tenant="south")
    restarts = scrape(endpoint.port, OPERATOR)["tenant_restarts_total south"]
    process_of(endpoint, "south").kill()
    becomes(endpoint, {"tenant_up south": 1, "tenant_restarts_total south": restarts + 1})
    eventually(lambda: readiness(endpoint) == (200, "ready"))


def test_the_docs_list_every_metric(endpoint):
    served = set(re.findall(r"TYPE (cloudfetch_\w+)", get(endpoint.port, "/metrics", OPERATOR)[1]))
    listed = set(re.findall(r"`(cloudfetch_\w+)`", (ROOT / "docs/monitoring.md").read_text()))
    assert listed == served


@pytest.mark.servers
def test_prometheus_scrapes_the_metrics_that_the_alerts_need(endpoint):
    promtool("check", "metrics", text=get(endpoint.port, "/metrics", OPERATOR)[1])
    promtool("check", "rules", ALERTS)
    with prometheus(endpoint.port, OPERATOR) as ask:
        found = eventually(lambda: ask("query?query=cloudfetch_tenant_up")["result"], 60)
        assert {it["metric"]["tenant"] for it in found} == {"north", "south"}
        assert set(NAME.findall(ALERTS.read_text())) <= set(ask("label/__name__/values"))
        eventually(lambda: {it["health"] for it in ask("rules")["groups"][0]["rules"]} == {"ok"})
        with frozen(process_of(endpoint, "south")):
            pending = {"alertname": "CloudFetchTenantDown", "tenant": "south"}.items()
            eventually(lambda: any(pending <= a["labels"].items() for a in ask("alerts")["alerts"]))


def test_one_tenant_with_a_text_log_a_broken_store_and_a_draining_stop(tmp_path):
    store = tmp_path / "store"
    with (
        servers.serve("--store", store, "--drain-time", "1min") as endpoint,
        cf.connect(endpoint.url) as connection,
    ):
        shutil.rmtree(store)
        store.write_text("a file in the folder's place")
        assert readiness(endpoint) == (503, "unavailable")
        becomes(endpoint, {"store_up": 0, "tenant_up default": 1}, servers.TOKEN)
        connection.execute("CREATE TABLE private (i INT)")
        line = (
            r"\n\S+ \S+ statement=default/\w{32} state=SUCCEEDED sqlstate=- rows=\S+ chunks=0 "
            rf"bytes=0 seconds=\d+\.\d{{3}} codecs=- tenant=default "
            rf"session={connection.session_id}\n"
        )
        eventually(lambda: re.search(line, endpoint.log))
        endpoint.popen.terminate()
        eventually(lambda: readiness(endpoint) == (503, "draining"))
        becomes(endpoint, {"draining": 1}, servers.TOKEN)
        assert "private" not in endpoint.log
