"""What a lease protects, and what the endpoint frees when it runs out."""

import time
import urllib.request
from types import SimpleNamespace

import pytest

from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import open_engine
from cloudfetch_dbapi.endpoint.tenancy import clock
from tests.support import eventually
from tests.support.big import ENDLESS

LEASE, OTHER, LOAD = "a" * 32, "b" * 32, "c" * 32
UNREAD = "FROM range(1000000000000)"


def lapse(endpoint):
    endpoint.pass_time(endpoint.tenant.settings.lease * 0.7)


def settle(endpoint, condition):
    eventually(lambda: endpoint.tenant.check_deadlines() or condition())


def upload(endpoint, session_id):
    body = {"byte_count": 3, "session_id": session_id}
    link = endpoint.call("POST", f"/loads/{LOAD}/chunks/0", body)["external_link"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(link, b"abc", method="PUT")).close()


def test_a_lease_outlasts_the_limits_that_other_sessions_keep(start, monkeypatch):
    endpoint = start()
    leased, plain = endpoint.open(lease_id=LEASE), endpoint.open()
    inline = endpoint.start(leased, "SELECT 1", wait=30)
    upload(endpoint, leased)
    other = endpoint.open(lease_id=LEASE)
    paused = endpoint.start(other, UNREAD, "paused")
    kept = endpoint.start(endpoint.open(lease_id=LEASE), "SELECT 1", keep=True, wait=30)
    for _ in range(3):
        endpoint.pass_time(30)
        assert endpoint.call("POST", f"/leases/{LEASE}") == {"sessions": 3}
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 4000)
    endpoint.tenant.sweep()
    assert endpoint.call("GET", f"/statements/{inline}")["result"]["row_count"] == 1
    assert endpoint.call("GET", f"/statements/{paused}/result/links")["external_links"]
    assert any(LOAD in str(file) for file in endpoint.files())
    assert endpoint.run(leased, "SELECT 2") == [2]
    with pytest.raises(endpoint.Refused, match="expired"):
        endpoint.call("GET", f"/statements/{kept}")
    with pytest.raises(endpoint.Refused, match="08006.*idle"):
        endpoint.run(plain, "SELECT 1")


def test_a_lapse_frees_queries_transactions_chunks_and_uploads(start):
    endpoint = start()
    writer, reader, runner = (endpoint.open(lease_id=LEASE) for _ in range(3))
    plain = endpoint.open()
    endpoint.run(plain, "CREATE TABLE t AS SELECT 1 AS i")
    endpoint.run(writer, "UPDATE t SET i = 2", autocommit=False)
    upload(endpoint, reader)
    paused = endpoint.start(reader, UNREAD, "paused")
    endpoint.start(runner, ENDLESS, "running")
    submitted = endpoint.start(None, ENDLESS, "running", keep=True, submitted_by=runner)
    lapse(endpoint)
    settle(endpoint, lambda: endpoint.tenant.counts()["sessions"] == 1 and not endpoint.files())
    assert endpoint.activity(submitted) == "running"
    endpoint.cancel(submitted)
    assert endpoint.tenant.counts()["lapsed_leases"] == 1
    update = "UPDATE t SET i = i + 10"
    eventually(lambda: endpoint.send(plain, update, wait=30)["status"]["state"] == "SUCCEEDED")
    assert endpoint.run(plain, "FROM t") == [11]
    with pytest.raises(endpoint.Refused, match="08006.*lease ran out.*rolled back"):
        endpoint.run(writer, "COMMIT")
    with pytest.raises(endpoint.Refused, match="lease ran out"):
        endpoint.call("GET", f"/statements/{paused}/result/chunks/0")
    with pytest.raises(endpoint.Refused, match="lease ran out"):
        upload(endpoint, reader)


def test_a_session_with_nothing_to_lose_carries_on_and_runs_nothing_twice(start):
    endpoint = start(max_sessions=1)
    body = {"cloudfetch": {"lease_id": LEASE}, "session_confs": {"timezone": "Asia/Tokyo"}}
    session = endpoint.call("POST", "/sessions", body)["session_id"]
    endpoint.run(session, "CREATE TABLE t (i INT)", statement_id=OTHER)
    endpoint.run(session, "INSERT INTO t VALUES (1)", statement_id=LOAD)
    lapse(endpoint)
    settle(endpoint, lambda: not endpoint.sessions())
    other = endpoint.open()
    with pytest.raises(endpoint.Refused, match="429.*limit of 1 sessions"):
        endpoint.run(session, "FROM t")
    endpoint.call("DELETE", f"/sessions/{other}")
    for statement_id, cause in [(LOAD, "lease ran out"), (OTHER, "has ended")]:
        with pytest.raises(endpoint.Refused, match=cause):
            endpoint.run(session, "INSERT INTO t VALUES (1)", statement_id=statement_id)
    assert endpoint.run(session, "FROM t") == [1]
    assert endpoint.run(session, "SELECT current_setting('TimeZone')") == ["Asia/Tokyo"]
    assert endpoint.call("POST", f"/leases/{LEASE}") == {"sessions": 1}


def test_a_session_with_state_keeps_it_until_its_place_is_needed(start):
    endpoint = start(max_sessions=4)
    states = {
        "CREATE TEMP TABLE t AS SELECT 'x'": "FROM t",
        "SET VARIABLE v = 'x'": "SELECT getvariable('v')",
        "CREATE SCHEMA x; USE x": "SELECT current_schema()",
    }
    sessions = {endpoint.open(lease_id=LEASE): item for item in states.items()}
    for session, (change, _) in sessions.items():
        endpoint.run(session, change)
    evicted = endpoint.open(lease_id=OTHER)
    endpoint.run(evicted, "SET TimeZone = 'Asia/Tokyo'")
    lapse(endpoint)
    assert [each["state"] for each in endpoint.sessions().values()] == ["lapsed"] * 4
    for session, (_, query) in sessions.items():
        assert endpoint.run(session, query) == ["x"]
    endpoint.open()
    with pytest.raises(endpoint.Refused, match="08006.*settings are lost"):
        endpoint.run(evicted, "SELECT 1")
    with pytest.raises(endpoint.Refused, match="limit of 4 sessions"):
        endpoint.open()


@pytest.mark.servers
def test_on_postgresql_only_a_session_with_no_state_gives_up_its_connection(start, postgresql):
    database = postgresql.new_database()
    endpoint = start(open_engine("postgresql", EngineConfig(source=postgresql.url(database))))
    plain, changed = (endpoint.open(lease_id=LEASE) for _ in range(2))
    [process] = endpoint.run(plain, "SELECT pg_backend_pid()")
    endpoint.run(changed, "SELECT set_config('app.user', 'x', false)")
    lapse(endpoint)
    with postgresql.admin(database) as admin:
        sql = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
        eventually(lambda: not admin.execute(sql, [process]).fetchall())
    assert endpoint.run(plain, "SELECT 1") == [1]
    assert endpoint.run(changed, "SELECT current_setting('app.user')") == ["x"]


@pytest.mark.servers
def test_a_lapse_frees_an_advisory_lock(start, postgresql):
    source = postgresql.url(postgresql.new_database())
    endpoint = start(open_engine("postgresql", EngineConfig(source=source)))
    holder, writer = (endpoint.open(lease_id=LEASE) for _ in range(2))
    endpoint.run(writer, "CREATE TEMP TABLE t AS SELECT 7")
    assert endpoint.run(holder, "SELECT pg_try_advisory_lock(1)") == [True]
    lapse(endpoint)
    settle(endpoint, lambda: holder not in endpoint.sessions())
    eventually(lambda: endpoint.run(writer, "SELECT pg_try_advisory_lock(1)") == [True])
    assert endpoint.run(writer, "TABLE t") == [7]
    with pytest.raises(endpoint.Refused, match="08006.*advisory lock"):
        endpoint.run(holder, "SELECT 1")


def test_a_transaction_lost_with_its_database_is_not_committed_after_a_lapse(start):
    endpoint = start()
    session = endpoint.open(lease_id=LEASE)
    endpoint.run(session, "CREATE TABLE t (i INT)", autocommit=False)
    endpoint.tenant.engine._database.health.failure = "the disk is full"
    lapse(endpoint)
    status = endpoint.outcome(endpoint.start(session, "COMMIT"))
    assert (status["state"], status["sql_state"]) == ("FAILED", "08006")


def test_a_stall_of_the_endpoint_lapses_nobody(start, monkeypatch):
    endpoint = start()
    session = endpoint.open(lease_id=LEASE)
    endpoint.run(session, "BEGIN")
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 600))
    endpoint.tenant.check_deadlines()
    assert endpoint.sessions()[session]["state"] == "in transaction"


def test_leases_age_only_while_a_server_in_another_process_is_alive(start, monkeypatch):
    endpoint, now = start(), [time.monotonic()]
    session = endpoint.open(lease_id=LEASE)
    endpoint.tenant.note_server_alive()
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for is_alive in (False, True):
        assert session in endpoint.sessions()
        for _ in range(60):
            now[0] += 1
            if is_alive:
                endpoint.tenant.note_server_alive()
            endpoint.tenant.check_deadlines()
    assert not endpoint.sessions()
