"""The limit on a statement's time, and the deadlines for statements that do not stop."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.endpoint.engines.duckdb.engine import DuckDBEngine
from cloudfetch_dbapi.endpoint.engines.duckdb.session import DuckDBSession
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import open_engine
from cloudfetch_dbapi.endpoint.settings import Limits
from cloudfetch_dbapi.endpoint.stores.folder import FolderStore
from tests.support import eventually
from tests.support.big import ENDLESS

pytestmark = pytest.mark.slow


@pytest.fixture
def deaf(start, monkeypatch):
    """Makes statements that start with two spaces ignore their cancel, until this event is set."""
    execute, over = DuckDBSession.execute, threading.Event()

    def ignore_cancel(session, query, target, cancel):
        if query.sql.startswith("  "):
            with cancel.calling(over.wait):  # as slow to take the cancel as to act on it
                over.wait()
        return execute(session, query, target, cancel)

    monkeypatch.setattr(DuckDBSession, "execute", ignore_cancel)
    yield over
    over.set()


def test_a_statement_over_the_time_limit_fails_and_names_it(start):
    endpoint = start(max_statement_time=0.05, lease=2)
    with cf.connect(endpoint.url, autocommit=True) as connection:
        submitted = connection.submit(ENDLESS)
        with pytest.raises(cf.OperationalError, match=r"limit of 0.05 s \(max_stat") as caught:
            connection.cursor().execute(ENDLESS)
        assert caught.value.sqlstate == "57014"
        assert "limit of 0.05 s" in endpoint.outcome(submitted)["error"]["message"]
        endpoint.tenant.set_limits(Limits())
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]


def test_time_paused_or_queued_does_not_count(start):
    endpoint = start(max_running=1)
    paused = endpoint.start(endpoint.open(), "FROM range(1000000000000)", "paused")
    running = endpoint.start(endpoint.open(), ENDLESS, "running")
    queued = endpoint.start(endpoint.open(), "SELECT 1", "queued")

    def times():
        unfinished = endpoint.tenant._deadlines.unfinished
        return {each.runner.result.id: each.runner.running_time for each in unfinished}

    before = times()
    time.sleep(0.02)
    after = times()
    assert (after[paused], after[queued]) == (before[paused], 0)
    assert after[running] > before[running]


@pytest.mark.parametrize(
    ("sql", "autocommit", "sqlstate"),
    [
        ("  CREATE TABLE t (i INT)", False, "57014"),
        ("  CREATE TABLE t (i INT)", True, "08007"),
        ("  CREATE TABLE t (i INT); COMMIT", False, "08007"),
    ],
)
def test_a_write_that_does_not_stop_ends_its_session(start, deaf, sql, autocommit, sqlstate):
    endpoint = start(max_running=1)
    session = endpoint.open()
    stuck = endpoint.start(session, sql, "running", autocommit=autocommit)
    endpoint.cancel(stuck)
    endpoint.pass_time(3)
    with pytest.raises(endpoint.Refused, match=f"{sqlstate}.*did not stop within 3 s"):
        endpoint.outcome(stuck)
    with pytest.raises(endpoint.Refused, match="08006.*did not stop"):
        endpoint.run(session, "SELECT 1")
    assert endpoint.run(endpoint.open(), "SELECT 1") == [1]
    endpoint.pass_time(12)
    assert endpoint.tenant.stuck_for() >= 15
    deaf.set()
    eventually(lambda: endpoint.tenant.stuck_for() == 0)
    assert sum(endpoint.tenant.account.totals()["outcomes"].values()) == 2


def test_with_no_transactions_a_write_that_does_not_stop_may_take_effect(start, deaf, monkeypatch):
    monkeypatch.setattr(DuckDBEngine, "has_transactions", False)  # as on Spark
    endpoint = start()
    stuck = endpoint.start(endpoint.open(), "  CREATE TABLE t (i INT)", "running", autocommit=False)
    endpoint.cancel(stuck)
    endpoint.pass_time(3)
    with pytest.raises(endpoint.Refused, match="08007.*may yet take effect"):
        endpoint.outcome(stuck)


@pytest.mark.parametrize("stop", ["POST /statements/{}/cancel", "DELETE /statements/{}"])
def test_a_query_that_is_slow_to_stop_costs_neither_its_session_nor_the_process(start, deaf, stop):
    endpoint = start(max_running=1, lease=600)
    session = endpoint.open()
    endpoint.run(session, "CREATE TEMP TABLE t AS SELECT 7")
    slow = endpoint.start(session, "  SELECT 1", "running")
    endpoint.call(*stop.format(slow).split())
    endpoint.pass_time(3)
    assert endpoint.run(endpoint.open(), "SELECT 1") == [1]
    assert endpoint.tenant.stuck_for() == 0
    deaf.set()
    assert endpoint.run(session, "FROM t") == [7]


def test_a_query_that_never_stops_is_cancelled_first_and_ends_its_session_later(start, deaf):
    endpoint = start()
    session = endpoint.open()
    stuck = endpoint.start(session, "  SELECT 1", "running")
    endpoint.cancel(stuck)
    endpoint.pass_time(3)
    assert endpoint.outcome(stuck) == {"state": "CANCELED"}
    behind = endpoint.start(session, "SELECT 1")
    endpoint.pass_time(12)
    with pytest.raises(endpoint.Refused, match="08006.*did not stop"):
        endpoint.outcome(behind)
    assert endpoint.tenant.stuck_for() >= 15


@pytest.mark.parametrize(
    ("sql", "state", "sqlstate"),
    [("  SELECT 1", "CANCELED", None), ("  CREATE TABLE t (i INT)", "FAILED", "08007")],
)
def test_a_submitted_statement_that_is_slow_to_stop_fails_only_if_it_may_write(
    start, deaf, sql, state, sqlstate
):
    endpoint = start(lease=600)
    with cf.connect(endpoint.url, autocommit=True) as connection:
        slow = connection.submit(sql)
        eventually(lambda: endpoint.tenant.find(slow).has_started)
        connection.cancel(statement_id=slow)
        eventually(lambda: endpoint.pass_time(1) or connection.status(slow).state != "RUNNING")
        status = connection.status(slow)
    assert (status.state, status.error and status.error.sqlstate) == (state, sqlstate)


def test_a_query_over_the_time_limit_that_is_slow_to_stop_still_names_the_limit(start, deaf):
    endpoint = start(max_statement_time=0.05, lease=600)
    slow = endpoint.start(endpoint.open(), "  SELECT 1")
    eventually(lambda: endpoint.pass_time(1) or endpoint.tenant.find(slow).has_ended)
    message = endpoint.outcome(slow)["error"]["message"]
    assert "limit of 0.05 s" in message
    assert "did not stop within 3 s, so its session waits for it" in message


def test_a_slow_commit_is_never_abandoned_and_a_statement_behind_it_can_be_cancelled(start, deaf):
    endpoint = start()
    session = endpoint.open()
    commit = endpoint.start(session, "  COMMIT", "running")
    behind = endpoint.start(session, "SELECT 1")
    endpoint.call("POST", f"/sessions/{session}/cancel")
    endpoint.pass_time(1000)
    assert endpoint.outcome(behind) == {"state": "CANCELED"}
    assert (endpoint.activity(commit), endpoint.tenant.stuck_for()) == ("stopping", 0)
    deaf.set()
    endpoint.outcome(commit)
    assert endpoint.run(session, "SELECT 1") == [1]


def test_closing_has_one_deadline_for_all_sessions(start, deaf):
    endpoint = start()
    statements = [endpoint.start(endpoint.open(), "  COMMIT", "running") for _ in range(20)]
    endpoint.tenant.close(time.monotonic() + 0.1)  # 10 s for each would exceed the test's timeout
    assert endpoint.tenant.counts()["running"] == len(statements)


EMBEDDED = """
import cloudfetch_dbapi as cf
with cf.connect("cloudfetch://", autocommit=True, timeout=0.5) as connection:
    try:
        connection.cursor().execute("SELECT ?::JSON::VARIANT", ["[" * 1500 + "]" * 1500])
    except cf.OperationalError as error:
        print(error.sqlstate, error)
"""


def test_an_embedded_query_that_ignores_interrupts_holds_up_neither_its_timeout_nor_the_exit():
    command = [sys.executable, "-c", EMBEDDED]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("57014 the statement was cancelled after its timeout")


@pytest.mark.parametrize("kind", ["duckdb", pytest.param("postgresql", marks=pytest.mark.servers)])
def test_a_load_that_waits_for_the_store_stops_when_cancelled(start, monkeypatch, request, kind):
    get, reached, over = FolderStore.get, threading.Event(), threading.Event()

    def stall(store, key, *arguments):
        if key.endswith(".chunk"):
            reached.set()
            over.wait()
        return get(store, key, *arguments)

    engine, scheme = None, "cloudfetch"
    if kind == "postgresql":
        server = request.getfixturevalue("postgresql")
        engine = open_engine(kind, EngineConfig(source=server.url(server.new_database())))
        scheme = "cloudfetch_postgresql"
    endpoint = start(engine)
    monkeypatch.setattr(FolderStore, "get", stall)
    url = endpoint.url.replace("cloudfetch", scheme, 1)
    with cf.connect(url, autocommit=True) as connection, ThreadPoolExecutor() as threads:
        connection.execute("CREATE TABLE t (i BIGINT)")
        load = threads.submit(connection.load, "t", [{"i": 1}], "append")
        try:
            assert reached.wait(60)
            connection.cancel()
            assert load.exception(60).sqlstate == "57014"
            eventually(lambda: not endpoint.tenant._deadlines.unfinished)
        finally:
            over.set()
        assert connection.execute("SELECT count(*) FROM t").fetchall() == [(0,)]
