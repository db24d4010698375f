"""The limit on running statements, and the queue of those over it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import open_engine
from cloudfetch_dbapi.endpoint.settings import Limits
from cloudfetch_dbapi.endpoint.statements.slots import Locks, RunQueue, Ticket, TicketState
from cloudfetch_dbapi.endpoint.tenancy import tenant
from tests.support import eventually
from tests.support.big import ENDLESS
from tests.support.databricks import standard_only

ROWS = 400_000
PAUSING = f"FROM range({ROWS})"
UNREAD = "FROM range(1000000000000)"


def test_clients_take_turns():
    queue, order = RunQueue(1), []
    tickets = {
        name: Ticket(name[0], "", lambda name=name: order.append(name))
        for name in ["a0", "a1", "a2", "a3", "b1", "b2", "c1"]
    }
    for ticket in tickets.values():
        queue.enter(ticket)
    queue.leave(tickets["a0"])
    for name in order:  # which grows
        assert [each.state for each in tickets.values()].count(TicketState.RUNNING) == 1
        queue.leave(tickets[name])
    assert order == ["a1", "b1", "c1", "a2", "b2", "a3"]


@pytest.mark.parametrize(("lock_waits", "count"), [(0, 0), (1, 1), (9, 3)])
def test_only_waits_for_locks_let_statements_past_the_limit_and_ever_more_slowly(lock_waits, count):
    queue, admitted = RunQueue(1), []
    for locks in [Locks.NONE, Locks.NONE, Locks.POSSIBLE, Locks.LIKELY]:
        queue.enter(Ticket("a", "", lambda locks=locks: admitted.append((now, locks)), locks))
    for now in range(100):
        queue.break_deadlock(now, lambda statements: lock_waits)
    assert admitted == [(2, Locks.LIKELY), (6, Locks.POSSIBLE), (36, Locks.NONE)][:count]


def test_a_statement_over_the_limit_waits_but_a_commit_does_not(start):
    endpoint = start(max_running=1)
    first, second, third, writer = (endpoint.open() for _ in range(4))
    endpoint.run(writer, "CREATE TABLE t AS SELECT 7", autocommit=False)
    running = endpoint.start(first, ENDLESS, "running")
    cancelled, waiting = endpoint.start(second, "DROP TABLE t"), endpoint.start(third, "FROM t")
    submitted = endpoint.start(None, "FROM t", keep=True)
    endpoint.pass_time(100)
    assert endpoint.call("GET", f"/statements/{waiting}")["status"] == {"state": "PENDING"}
    assert endpoint.tenant.counts().items() >= {"running": 1, "queued": 3}.items()
    endpoint.run(writer, "commit;")
    endpoint.cancel(cancelled)
    assert endpoint.outcome(cancelled) == {"state": "CANCELED"}
    with (
        cf.connect(endpoint.url, timeout=0.05) as connection,
        pytest.raises(cf.OperationalError, match="after its timeout"),
    ):
        connection.cursor().execute("DROP TABLE t")
    endpoint.tenant.set_limits(Limits(max_running=2))
    assert endpoint.outcome(waiting) == endpoint.outcome(submitted) == {"state": "SUCCEEDED"}
    assert endpoint.activity(running) == "running"


def test_a_client_without_the_extensions_waits_its_turn(start, proxy):
    endpoint, proxy.rule = start(max_running=1), standard_only
    with cf.connect(endpoint.url, proxy=proxy.url) as connection, ThreadPoolExecutor() as pool:
        running = endpoint.start(endpoint.open(), ENDLESS, "running")
        waiting = pool.submit(connection.cursor().execute, "SELECT 1")
        eventually(lambda: endpoint.tenant.counts()["queued"])
        endpoint.cancel(running)
        assert waiting.result().fetchall() == [(1,)]


def test_a_paused_query_gives_up_its_slot_and_needs_one_to_go_on(start):
    endpoint = start(max_running=1)
    paused = endpoint.start(endpoint.open(), UNREAD, "paused")
    running = endpoint.start(endpoint.open(), ENDLESS, "running")

    def read_on():
        endpoint.call("GET", f"/statements/{paused}/result/links?chunk_index=1000")
        return endpoint.activity(paused) == "queued"

    eventually(read_on)
    endpoint.cancel(running)
    endpoint.wait_until(paused, "paused")


@pytest.mark.slow
def test_results_are_set_aside_and_drained_with_one_slot(start):
    endpoint = start(max_running=1)
    with cf.connect(endpoint.url, autocommit=True, memory_limit=200_000) as connection:
        cursors = [connection.cursor().execute(PAUSING) for _ in range(2)]
        connection.cursor().execute("CREATE TEMP TABLE t (i INT)")
        cursors.append(connection.cursor().execute(PAUSING))  # this one cannot be set aside
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]
        for cursor in cursors:
            assert cursor.fetchall_arrow()[0].to_numpy().tolist() == list(range(ROWS))


def test_a_commit_that_drains_a_result_waits_for_no_slot(start):
    endpoint = start(max_running=1)
    session = endpoint.open()
    endpoint.run(session, "CREATE TABLE t (i INT)", autocommit=False)
    paused = endpoint.start(session, PAUSING, "paused")
    endpoint.start(endpoint.open(), ENDLESS, "running")
    endpoint.run(session, "COMMIT")
    assert endpoint.outcome(paused) == {"state": "SUCCEEDED"}


def test_the_queue_is_bounded_and_its_submitted_statements_hold_no_connection(start, monkeypatch):
    monkeypatch.setattr(tenant, "MOST_WAITING", 2)
    endpoint = start(max_running=1)
    flooder, other = endpoint.open(), endpoint.open()
    endpoint.start(endpoint.open(), ENDLESS, "running")
    monkeypatch.setattr(endpoint.tenant.engine, "connect", pytest.fail)
    for session in (flooder, None):
        for _ in range(2):
            endpoint.start(session, "SELECT 1", "queued")
        with pytest.raises(endpoint.Refused, match="429.*limit of 2"):
            endpoint.start(session, "SELECT 1")
    endpoint.start(other, "SELECT 1", "queued")


@pytest.mark.servers
def test_a_session_gets_a_turn_when_every_slot_waits_for_its_lock(start, postgresql):
    source = postgresql.url(postgresql.new_database())
    endpoint = start(open_engine("postgresql", EngineConfig(source=source)), max_running=1)
    holder, blocked = endpoint.open(), endpoint.open()
    endpoint.run(holder, "CREATE TABLE t AS SELECT 1 AS i")
    endpoint.run(holder, "UPDATE t SET i = i + 1", autocommit=False)
    waiting = endpoint.start(blocked, "UPDATE t SET i = i * 10", "running")
    endpoint.run(holder, "UPDATE t SET i = i + 1", autocommit=False)
    endpoint.run(holder, "COMMIT")
    assert endpoint.outcome(waiting) == {"state": "SUCCEEDED"}
    assert endpoint.run(blocked, "SELECT i FROM t") == [30]


@pytest.mark.servers
def test_a_long_query_on_postgresql_lets_nobody_past_the_limit(start, postgresql, monkeypatch):
    monkeypatch.setattr("cloudfetch_dbapi.endpoint.engines.postgresql.engine._LOCK_WAITS_TIME", 60)
    source = postgresql.url(postgresql.new_database())
    endpoint = start(open_engine("postgresql", EngineConfig(source=source)), max_running=1)
    session = endpoint.open()
    endpoint.run(session, "SELECT 1", autocommit=False)
    endpoint.start(endpoint.open(), "SELECT pg_sleep(600)", "running")
    waiting = endpoint.start(session, "SELECT 1", "queued")
    for _ in range(3):
        endpoint.pass_time(30)
    assert endpoint.activity(waiting) == "queued"


@pytest.mark.servers
def test_a_session_gets_a_turn_when_every_slot_waits_for_its_unread_result(start, postgresql):
    source = postgresql.url(postgresql.new_database())
    endpoint = start(open_engine("postgresql", EngineConfig(source=source)), max_running=1)
    reader, blocked = endpoint.open(), endpoint.open()
    endpoint.run(reader, "CREATE TABLE t AS SELECT generate_series(1, 1000000)")
    endpoint.start(reader, "TABLE t", "paused")
    waiting = endpoint.start(blocked, "DROP TABLE t", "running")
    turn = endpoint.start(reader, "SELECT 1")
    eventually(lambda: endpoint.pass_time(0.1) or endpoint.activity(turn) != "queued")
    assert endpoint.outcome(turn) == endpoint.outcome(waiting) == {"state": "SUCCEEDED"}
