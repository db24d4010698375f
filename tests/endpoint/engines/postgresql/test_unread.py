"""A result that is still open when its connection's next statement comes."""

import pytest

from tests.support import eventually

pytestmark = pytest.mark.servers

PACED = {"inline_threshold": 0, "chunk_size": 500_000, "read_ahead": 1_000_000}
ENDLESS = "SELECT generate_series(0, 10000000000)"
ROWS = 2_000_000
LARGE = f"SELECT generate_series(0::int8, {ROWS - 1}) AS i"


@pytest.fixture
def waits(caplog):
    """The reasons that have been logged for draining."""
    return lambda: [record.args[1] for record in caplog.records if "unread result" in record.msg]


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


def test_dropping_the_table_that_is_being_read_is_no_deadlock(connect, peer):
    peer.execute(f"CREATE TABLE big AS {LARGE}")
    connection, other = connect(**PACED), connect(autocommit=True, **PACED)
    cursor = look(connection, "TABLE big")
    connection.commit()
    other.execute("DROP TABLE big")
    assert cursor.fetchall_arrow()["i"].to_pylist() == list(range(10, ROWS))


def test_closing_the_cursor_frees_its_connection(connect, peer):
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'unread'"
    connection = connect(conf={"application_name": "unread"}, **PACED)
    cursor = look(connection, ENDLESS)
    connection.commit()
    assert peer.execute(count).fetchone() == (2,)
    cursor.close()
    eventually(lambda: peer.execute(count).fetchone() == (1,))
