"""A result that is still open when its connection's next statement comes."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import cloudfetch_dbapi as cf
from tests.support import eventually
from tests.support.postgresql import pgbouncer

pytestmark = pytest.mark.servers

PACED = {"inline_threshold": 0, "chunk_size": 500_000, "read_ahead": 1_000_000}
PACED["memory_limit"] = 2_000_000  # or the cursor would fetch all of a LARGE result unasked
ENDLESS = "SELECT generate_series(0, 10000000000)"
ROWS = 2_000_000
LARGE = f"SELECT generate_series(0::int8, {ROWS - 1}) AS i"


@pytest.fixture
def waits(caplog):
    """The reasons that have been logged for draining."""
    return lambda: [record.args[1] for record in caplog.records if "statement waits" in record.msg]


def look(connection, sql):
    cursor = connection.execute(sql)
    assert cursor.fetchmany(10) == [(i,) for i in range(10)]
    return cursor


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_session_that_has_only_read_goes_on(connect, table, waits, autocommit):
    connection, cursors = connect(autocommit=autocommit, conf={"work_mem": "7MB"}, **PACED), []
    for step in connection.commit, connection.rollback, lambda: None:
        cursors.append(look(connection, ENDLESS))
        step()
        assert connection.execute("SHOW work_mem").fetchall() == [("7MB",)]
    connection.execute("INSERT INTO t VALUES (1)")
    assert table() == [1] * autocommit
    connection.commit()
    assert table() == [1]
    for cursor in cursors:
        assert cursor.fetchmany(300_000) == [(i,) for i in range(10, 300_010)]
    assert waits() == []


@pytest.mark.parametrize(
    ("options", "setup", "reason"),
    [
        ({}, "SET my.setting = 'x'", "more than read"),
        ({}, "CREATE TEMP TABLE x (i int)", "more than read"),
        ({}, "SELECT pg_advisory_lock(1)", "more than read"),
        ({}, "SELECT * FROM t FOR UPDATE", "more than read"),
        ({}, "SELECT * FROM writer", "may write"),
        ({}, "SELECT now()", "read the time"),
        ({"conf": {"default_transaction_isolation": "repeatable read"}}, "TABLE t", "snapshot"),
    ],
)
def test_any_other_session_drains(connect, peer, table, waits, options, setup, reason):
    peer.execute(
        """CREATE OR REPLACE FUNCTION write() RETURNS int LANGUAGE sql
            AS 'INSERT INTO t VALUES (1) RETURNING i';
        CREATE OR REPLACE VIEW writer AS SELECT write()"""
    )
    connection = connect(**options, **PACED)
    process = connection.execute("SELECT pg_backend_pid()").fetchall()
    connection.execute(setup)
    cursor = look(connection, LARGE)
    assert connection.execute("SELECT pg_backend_pid()").fetchall() == process
    (logged,) = waits()
    assert reason in logged
    assert len(cursor.fetchall_arrow()) == ROWS - 10


@pytest.mark.parametrize("is_own", [False, True])
def test_the_table_that_is_being_read_can_be_dropped(connect, peer, caplog, is_own):
    peer.execute(f"CREATE TABLE big AS {LARGE}")
    connection = connect(autocommit=is_own, **PACED)
    cursor = look(connection, "TABLE big")
    connection.commit()
    (connection if is_own else peer).execute("DROP TABLE big")
    assert "waiting for a table that it reads" in caplog.text
    assert cursor.fetchall_arrow()["i"].to_pylist() == list(range(10, ROWS))


def test_a_slow_statement_leaves_the_result_paused(connect, peer):
    connection = connect(**PACED)
    _cursor = look(connection, "SELECT generate_series(0, 5000000) AS paused")
    connection.execute("SELECT pg_sleep(2)")
    active = "SELECT FROM pg_stat_activity WHERE state = 'active' AND query LIKE %s"
    assert peer.execute(active, ["%AS paused%"]).rowcount == 1


def test_it_runs_on_when_its_locks_cannot_be_watched(connect, peer, caplog):
    connection = connect(**PACED)
    cursor = look(connection, LARGE)
    connection.commit()
    end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE %s"
    watcher = ["%pg_blocking_pids%"]
    eventually(lambda: peer.execute(end, watcher) and "cannot be watched" in caplog.text)
    assert len(cursor.fetchall_arrow()) == ROWS - 10


def test_closing_the_cursor_frees_its_connection(connect, peer):
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'unread'"
    connection = connect(conf={"application_name": "unread"}, **PACED)
    cursor = look(connection, ENDLESS)
    connection.commit()
    assert peer.execute(count).fetchone() == (2,)
    cursor.close()
    eventually(lambda: peer.execute(count).fetchone() == (1,))


def test_a_commit_that_another_program_waits_for_is_no_deadlock(
    connect, source, peer, table, waits
):
    peer.execute("INSERT INTO t VALUES (0)")
    connection = connect(**PACED)
    cursor = look(connection, f"{LARGE} FROM t")
    with psycopg.connect(source, autocommit=True) as other, ThreadPoolExecutor() as pool:
        other.execute("SET lock_timeout = '30s'")
        altered = pool.submit(other.execute, "ALTER TABLE t ADD j int")
        eventually(lambda: peer.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        connection.commit()
        altered.result()
    assert waits() == ["another connection is waiting for a table that the query reads"]
    assert len(cursor.fetchall_arrow()) == ROWS - 10


def test_a_lost_connection_is_not_replaced_in_silence(connect, peer):
    connection = connect(**PACED)
    process = connection.execute("SELECT pg_backend_pid()").fetchone()
    _cursor = look(connection, ENDLESS)
    peer.execute("SELECT pg_terminate_backend(%s, 30000)", process)
    with pytest.raises(cf.OperationalError, match="lost"):
        connection.execute("SELECT 1")


def test_behind_a_pool_it_drains(connect, postgresql, database, waits):
    with (
        pgbouncer(postgresql, database, pool_size=1) as pooled,
        connect(source=pooled, **PACED) as connection,
    ):
        cursor = look(connection, LARGE)
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
        (logged,) = waits()
        assert "behind a pool" in logged
        assert len(cursor.fetchall_arrow()) == ROWS - 10
