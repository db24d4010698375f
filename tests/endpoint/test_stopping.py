"""SIGTERM: a draining stop lets reads and transactions finish, and every stop has a deadline."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import duckdb
import pytest

import cloudfetch_dbapi as cf
from tests.support import eventually, servers

pytestmark = pytest.mark.slow

ROWS = 500_000
SLOW_TO_READ = ["--inline-threshold=0", "--chunk-size=80kB", "--read-ahead=200kB"]


@pytest.fixture(params=["one process", "tenant processes"])
def serve(request, tmp_path):
    def serve(*flags):
        database = tmp_path / "a.duckdb"
        if request.param == "one process":
            return servers.serve("--database", database, *flags)
        (tmp_path / "t.ini").write_text(f"[a]\ntoken = {servers.TOKEN}\ndatabase = {database}")
        return servers.serve("--tenants", tmp_path / "t.ini", *flags, token=None)

    return serve


def begin_to_drain(endpoint):
    endpoint.popen.terminate()
    eventually(lambda: not servers.answers(f"http://127.0.0.1:{endpoint.port}/ready"))


def test_a_draining_stop_lets_a_read_and_a_transaction_finish(serve, tmp_path, three_tries):
    with serve("--drain-time=10min", *SLOW_TO_READ) as endpoint:
        reader = cf.connect(endpoint.url, autocommit=True, memory_limit="1MB")
        writer, idle = cf.connect(endpoint.url), cf.connect(endpoint.url)
        cursor = reader.execute(f"FROM range({ROWS})")
        first = cursor.fetchmany(10)
        writer.execute("CREATE TABLE t AS SELECT 1 AS i")
        begin_to_drain(endpoint)
        assert servers.answers(f"http://127.0.0.1:{endpoint.port}/health")
        with pytest.raises(cf.OperationalError, match="503"):
            cf.connect(endpoint.url)
        assert first + cursor.fetchall() == [(i,) for i in range(ROWS)]
        cursor.close()
        writer.execute("INSERT INTO t VALUES (2)")
        writer.commit()
        assert endpoint.popen.wait(60) == 0  # though all three are still connected
        for connection in (reader, writer, idle):
            connection.close()
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        assert database.sql("FROM t").fetchall() == [(1,), (2,)]


@pytest.mark.parametrize(("time", "signals"), [("0.5s", 1), ("10min", 2)])
def test_draining_ends_with_its_time_or_a_second_signal(time, signals, three_tries):
    with (
        servers.serve("--drain-time", time) as endpoint,
        closing(cf.connect(endpoint.url)) as connection,
    ):
        connection.execute("CREATE TABLE t (i INT)")
        begin_to_drain(endpoint)
        if signals == 2:
            endpoint.popen.terminate()
        assert endpoint.popen.wait(60) == 0
        with pytest.raises(cf.OperationalError):
            connection.commit()


def test_a_statement_that_ignores_interrupts_does_not_hold_up_a_stop(serve, tmp_path, three_tries):
    with (
        serve() as endpoint,
        closing(cf.connect(endpoint.url, autocommit=True)) as connection,
        ThreadPoolExecutor() as threads,
    ):
        connection.execute("CREATE TABLE t AS SELECT 1 AS i")
        id_ = connection.submit("SELECT ?::JSON::VARIANT", ["[" * 1500 + "]" * 1500])
        waiting = threads.submit(connection.attach, id_)
        with pytest.raises(TimeoutError):
            waiting.result(1)
        endpoint.popen.send_signal(signal.SIGTERM)
        assert endpoint.popen.wait(60) == 0
        assert isinstance(waiting.exception(), cf.OperationalError)
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        assert database.sql("FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("obstacle", "code"),
    [
        ("threading.Thread(target=time.sleep, args=[600]).start()", 0),
        ("atexit.register(time.sleep, 600)", 0),
        ("atexit.register(ctypes.PyDLL(None).sleep, 600)", -signal.SIGALRM),  # it keeps the GIL
    ],
)
def test_a_library_does_not_hold_up_a_stop(obstacle, code):
    program = f"""if True:
        import atexit, ctypes, threading, time
        from cloudfetch_dbapi import cli
        from cloudfetch_dbapi.endpoint import running
        running._EXIT_AFTER, running._KILL_AFTER = {(2, 600) if code == 0 else (600, 2)}
        {obstacle}
        cli.main(["serve", "--port=0"])
    """
    with servers.running([sys.executable, "-c", program]) as endpoint:
        endpoint.wait_for(lambda: "Serving on" in endpoint.log)
        endpoint.popen.terminate()
        assert endpoint.popen.wait(60) == code


def test_sighup_leaves_an_endpoint_with_nothing_to_reload_running():
    with servers.serve() as endpoint, cf.connect(endpoint.url) as connection:
        endpoint.popen.send_signal(signal.SIGHUP)
        endpoint.wait_for(lambda: "reloaded" in endpoint.log)
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
