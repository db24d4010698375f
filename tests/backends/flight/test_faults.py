"""Every row exactly, or an error."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyarrow import flight

import cloudfetch_dbapi
from cloudfetch_dbapi import NotSupportedError, OperationalError
from tests.support import eventually
from tests.support.flight import Node
from tests.support.servers import free_port

SQL = "SELECT range AS n FROM range(9000)"
ROWS = [(n,) for n in range(9000)]
SLOW = "SELECT max(range % 1009) FROM range(1000000000000)"


def fail_once(server, index, error, again=lambda table: table.to_batches(700)):
    def stream(piece, context):
        if piece.index == index and piece.reads == 1:
            yield from piece.table.to_batches(1000)[:2]
            raise error
        yield from again(piece.table) if piece.index == index else piece.table.to_batches()

    server.stream = stream


def stall(server, index, after):
    """Return an event that is set once the stream has stalled."""
    stalled = threading.Event()

    def stream(piece, context):
        batches = piece.table.to_batches(1000)
        yield from batches[:after] if piece.index == index else batches
        if piece.index == index:
            stalled.set()
            eventually(context.is_cancelled, 100)

    server.stream = stream
    return stalled


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize("kind", [flight.FlightUnavailableError, flight.FlightInternalError])
def test_a_single_use_ticket_that_fails_midway_is_an_error(server, cursor, started, index, kind):
    spare = started(Node(server))
    server.miscount = None
    server.locations = lambda index, ticket: [server.location, spare.location]
    fail_once(server, index, kind("disk on fire"))
    rows = []
    with pytest.raises(OperationalError, match="disk on fire.*only once"):
        for row in cursor.execute(SQL):
            rows.append(row)
    assert rows == ROWS[: 3000 * index + 2000]
    for fetch in [cursor.fetchone, cursor.fetchall, cursor.fetchall_arrow]:
        with pytest.raises(OperationalError):
            fetch()
    assert (server.served.count(index), spare.served) == (1, [])


@pytest.mark.parametrize("index", [0, 2])
def test_a_ticket_with_an_expiry_resumes_after_a_lost_connection(server, cursor, index):
    server.life = 600
    fail_once(server, index, flight.FlightUnavailableError("restarting"))
    assert cursor.execute(SQL).fetchall() == ROWS
    assert server.served.count(index) == 2


def test_after_another_error_the_next_fetch_goes_on(server, cursor):
    server.life = 600
    fail_once(server, 1, flight.FlightInternalError("disk on fire"))
    with pytest.raises(OperationalError, match="disk on fire"):
        cursor.execute(SQL).fetchall()
    assert cursor.fetchall() == ROWS


@pytest.mark.parametrize(
    "again",
    [lambda t: t.sort_by([("n", "descending")]).to_batches(), lambda t: t[:1500].to_batches()],
    ids=["reordered", "shorter"],
)
def test_a_second_reading_that_differs_is_an_error(server, cursor, again):
    server.life, server.miscount = 600, None
    fail_once(server, 1, flight.FlightUnavailableError("restarting"), again)
    with pytest.raises(OperationalError, match="other rows"):
        cursor.execute(SQL).fetchall()


@pytest.mark.parametrize("miscount", [-1, 1])
def test_a_result_of_another_length_than_announced(server, cursor, miscount):
    server.miscount = miscount
    with pytest.raises(OperationalError, match="server counted"):
        cursor.execute(SQL).fetchall()


@pytest.mark.parametrize("life", [None, 600])
def test_a_location_that_stays_down(server, cursor_on, life):
    server.life, port = life, free_port()
    server.locations = lambda index, ticket: [f"grpc://127.0.0.1:{port}"] if index == 1 else []
    cursor = cursor_on(server.url, retry_timeout=1.5)
    with pytest.raises(OperationalError, match=f"127.0.0.1:{port}"):
        cursor.execute(SQL).fetchall()


def test_a_server_that_is_not_there():
    with pytest.raises(OperationalError, match="no answer from the server at 127.0.0.1") as caught:
        cloudfetch_dbapi.connect(f"cloudfetch+flight://127.0.0.1:{free_port()}")
    assert caught.value.sqlstate == "08006"


def test_a_failed_scroll_back_loses_no_row(cursor):
    assert cursor.execute(SQL).fetchmany(5000) == ROWS[:5000]
    with pytest.raises(NotSupportedError, match="only once"):
        cursor.scroll(0, "absolute")
    assert cursor.fetchall() == ROWS[5000:]


@pytest.mark.parametrize("sql", [SLOW, f"CREATE TABLE t AS {SLOW}"])
def test_cancel_stops_the_statement_on_the_server(server, cursor, sql):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cursor.execute, sql)
        assert server.running.wait(60)
        cursor.cancel()
    with pytest.raises(OperationalError, match="cancelled"):
        running.result()
    eventually(lambda: not server.running.is_set())


@pytest.mark.parametrize(("index", "after"), [(0, 0), (0, 1), (2, 0)])
@pytest.mark.parametrize("how", ["cursor", "connection"])
def test_cancel_wakes_a_reader_of_a_silent_stream(server, cursor, index, after, how):
    stalled = stall(server, index, after)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(lambda: cursor.execute(SQL).fetchall())
        assert stalled.wait(60)
        (cursor if how == "cursor" else cursor.connection).cancel()
    with pytest.raises(OperationalError, match="cancelled"):
        running.result()
    assert len(server.cancelled) == 1


def test_closing_the_connection_ends_a_running_statement(server, cursor):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cursor.execute, SLOW)
        assert server.running.wait(60)
        cursor.connection.close()
    with pytest.raises(cloudfetch_dbapi.InterfaceError, match="closed"):
        running.result()


def test_ctrl_c_stops_the_statement(server, cursor_on):
    cursor = cursor_on(server.url, autocommit=True)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(lambda: server.running.wait(60) and os.kill(os.getpid(), signal.SIGINT))
        cursor.execute(SLOW)
    eventually(lambda: not server.running.is_set())
    assert cursor.execute("SELECT 1").fetchall() == [(1,)]


def test_timeout_while_the_statement_runs(server, cursor_on):
    with pytest.raises(OperationalError, match="timeout of 0.3 s"):
        cursor_on(server.url, timeout=0.3).execute(SLOW)
    eventually(lambda: not server.running.is_set())


def test_timeout_while_a_stream_is_silent(server, cursor_on):
    stall(server, 1, 1)
    with pytest.raises(OperationalError, match="timeout of 1 s"):
        cursor_on(server.url, timeout=1).execute(SQL).fetchall()
