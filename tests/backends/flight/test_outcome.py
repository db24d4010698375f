"""Writes whose answer is lost, and signal handlers that raise."""

import threading
from types import SimpleNamespace

import pytest
from pyarrow import flight

from cloudfetch_dbapi import NotSupportedError, OperationalError, ProgrammingError
from tests.support import eventually
from tests.support.flight import FlightServer
from tests.support.signals import EXCEPTIONS, interrupted

SLOW = "SELECT max(range % 1009) FROM range(1000000000000)"
INSERT = "INSERT INTO t VALUES (1)"


class LossyServer(FlightServer):
    """Calls `before_reply` once it has run a query, an update or the end of a transaction."""

    def __init__(self, **options):
        super().__init__(**options)
        self.before_reply = lambda: None
        self.database.execute("CREATE TABLE t (i INT)")

    def rows(self):
        return self.database.cursor().execute("FROM t").fetchall()

    def get_flight_info(self, context, descriptor):
        info = super().get_flight_info(context, descriptor)
        self.before_reply()
        return info

    def do_put(self, context, descriptor, reader, writer):
        def write(reply):
            self.before_reply()
            writer.write(reply)

        super().do_put(context, descriptor, reader, SimpleNamespace(write=write))

    def _endtransaction(self, body):
        super()._endtransaction(body)
        self.before_reply()


@pytest.fixture
def server(started):
    return started(LossyServer())


def lose_one_reply(server):
    def fail():
        server.before_reply = lambda: None
        raise flight.FlightUnavailableError("the connection was reset")

    server.before_reply = fail


def sqlstate_of(call, *args):
    with pytest.raises(OperationalError) as caught:
        call(*args)
    assert ("outcome is unknown" in str(caught.value)) == (caught.value.sqlstate == "08007")
    return caught.value.sqlstate


@pytest.mark.parametrize(
    "write",
    [
        lambda cursor: cursor.execute(INSERT),
        lambda cursor: cursor.execute(INSERT + " RETURNING i"),
        lambda cursor: cursor.executemany("INSERT INTO t VALUES (?)", [[1]]),
    ],
)
def test_a_write_whose_reply_is_lost(server, cursor_on, write):
    cursor = cursor_on(server.url, autocommit=True)
    lose_one_reply(server)
    assert sqlstate_of(write, cursor) == "08007"
    assert server.rows() == [(1,)]


def test_a_lost_query_and_a_refused_write_are_in_no_doubt(server, cursor):
    lose_one_reply(server)
    assert sqlstate_of(cursor.execute, "SELECT 1") == "08006"
    with pytest.raises(ProgrammingError):
        cursor.execute("INSERT INTO absent VALUES (1)")


def test_a_write_that_runs_out_of_time(server, cursor_on):
    cursor = cursor_on(server.url, autocommit=True, timeout=0.3)
    assert sqlstate_of(cursor.execute, f"INSERT INTO t {SLOW}") == "08007"


def test_a_rollback_cannot_undo_a_lost_write_without_transactions(started, cursor_on):
    server = started(LossyServer(transactions=False))
    cursor = cursor_on(server.url)
    lose_one_reply(server)
    assert sqlstate_of(cursor.execute, INSERT) == "08007"
    with pytest.raises(NotSupportedError):
        cursor.connection.rollback()


@pytest.mark.parametrize("then", ["commit", "rollback"])
def test_a_commit_whose_reply_is_lost(server, cursor, then):
    connection = cursor.execute(INSERT).connection
    lose_one_reply(server)
    assert sqlstate_of(connection.commit) == "08007"
    assert sqlstate_of(getattr(connection, then)) == "08007"
    assert server.rows() == [(1,)]


def test_a_commit_that_cannot_be_sent_does_not_succeed_when_repeated(server, cursor):
    connection = cursor.execute(INSERT).connection
    server.shutdown()
    eventually(lambda: sqlstate_of(cursor.execute, INSERT) == "08006")
    assert sqlstate_of(connection.commit) == "08006"
    assert sqlstate_of(connection.commit) == "08006"
    assert server.rows() == []


@pytest.mark.parametrize("kind", EXCEPTIONS)
@pytest.mark.parametrize(
    "run",
    [
        lambda cursor: cursor.execute(SLOW),
        lambda cursor: cursor.executemany(f"INSERT INTO t {SLOW} WHERE range > ?", [[1], [2]]),
    ],
)
def test_a_signal_stops_the_statement(server, cursor_on, kind, run):
    cursor = cursor_on(server.url, autocommit=True)
    with interrupted(kind, when=server.running.is_set):
        run(cursor)
    eventually(lambda: not server.running.is_set())
    assert cursor.execute("FROM t").fetchall() == []


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_a_signal_ends_the_wait_for_a_commit(server, cursor, kind):
    connection = cursor.execute(INSERT).connection
    held, released, waits = threading.Event(), threading.Event(), []
    server.before_reply = lambda: held.set() or waits.append(released.wait(30))
    with interrupted(kind, when=held.is_set):
        connection.commit()
    released.set()
    assert sqlstate_of(connection.rollback) == "08007"
    assert waits == [True]
    assert cursor.execute("FROM t").fetchall() == [(1,)]
