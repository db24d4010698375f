"""A statement that waits in the endpoint's queue."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloudfetch_dbapi as cf
from tests.support import eventually, servers
from tests.support.big import ENDLESS
from tests.support.listing import sessions

pytestmark = pytest.mark.slow

WRITE = "INSERT INTO t VALUES (1)"


@pytest.fixture(scope="module")
def url():
    with servers.serve("--max-running", 1, "--max-threads", 1) as endpoint:
        yield f"{endpoint.url}?autocommit=true"


@pytest.fixture
def free_slot(url):
    """Takes the only running slot. The function frees it, and returns the rows written since."""
    with cf.connect(url) as connection:
        connection.execute("CREATE OR REPLACE TABLE t (i INTEGER)")
        endless = connection.submit(ENDLESS)

        def free():
            connection.cancel(statement_id=endless)
            return connection.execute("FROM t").fetchall()

        yield free
        free()


def wait_until_queued(url, connection):
    eventually(lambda: sessions(url)[connection.session_id]["state"] == "queued")


def test_it_waits_for_longer_than_retry_timeout_and_its_bar_says_why(url, free_slot):
    with cf.connect(url, retry_timeout=1.5, progress=True) as connection:
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(connection.execute, WRITE)
            wait_until_queued(url, connection)
            [execution] = connection._session.executions
            try:
                time.sleep(2)
                assert execution.progress._frame().text.startswith("queued")
            finally:
                free_slot()
        assert waiting.result().rowcount == 1


def test_its_timeout_counts_the_wait(url, free_slot):
    with cf.connect(url, timeout=0.3) as connection:
        with pytest.raises(cf.OperationalError, match=r"timeout of 0\.3 s"):
            connection.execute(WRITE)
        assert free_slot() == []


def test_a_cancel_ends_it(url, free_slot):
    with cf.connect(url) as connection, ThreadPoolExecutor() as pool:
        waiting = pool.submit(connection.execute, WRITE)
        wait_until_queued(url, connection)
        connection.cancel()
        assert waiting.exception().sqlstate == "57014"
        assert free_slot() == connection.execute("FROM t").fetchall() == []


def test_ctrl_c_ends_it(url, free_slot):
    def interrupt():
        wait_until_queued(url, connection)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with cf.connect(url) as connection, ThreadPoolExecutor() as pool:
        with pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            connection.execute(WRITE)
        eventually(lambda: sessions(url)[connection.session_id]["state"] == "idle")
        assert free_slot() == connection.execute("FROM t").fetchall() == []
