"""Close, Ctrl-C, exit, garbage collection and fork."""

import gc
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.endpoint.statements.runner import StatementRunner
from cloudfetch_dbapi.endpoint.statements.storage import TenantStorage
from tests.conftest import LINKED
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.proxy import STALL


def python(script, *arguments):
    prelude = f"import os, sys, cloudfetch_dbapi as cf\nBIG, LINKED = {BIG!r}, {LINKED!r}\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def outcome(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out.split(), err


def resources():
    threads = [t for t in threading.enumerate() if t.name.startswith("cloudfetch")]
    return len(threads), psutil.Process().num_fds(), pa.total_allocated_bytes()


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("ending", ["close", "collection"])
def test_nothing_is_left_behind(linked_endpoint, embedded, ending):
    gc.collect()
    before = resources()
    for _ in range(5 if embedded else 20):
        connection = cf.connect(**LINKED) if embedded else cf.connect(linked_endpoint.url)
        cursor = connection.cursor().execute("FROM range(200000)")
        assert cursor.fetchone() == (0,)
        if ending == "close":
            connection.close()
        del connection, cursor
    eventually(lambda: gc.collect() * 0 or all(map(int.__le__, resources(), before)))


@pytest.mark.parametrize("embedded", [True, False])
def test_a_reader_learns_why_the_chunks_of_a_failed_query_are_gone(embedded, monkeypatch):
    is_listed, is_deleted, has_raised = (threading.Event() for _ in range(3))
    attempt, delete = StatementRunner._attempt, TenantStorage.delete

    def fail_once_listed(runner, engine):
        error = attempt(runner, engine)
        is_listed.wait(20)
        return error

    def delete_slowly(*arguments):
        delete(*arguments)
        is_deleted.set()
        has_raised.wait(3)  # a reader that waits for the end of the statement never sets it

    late = "SELECT CASE WHEN i < 2000000 THEN i ELSE error('late') END FROM range(2500000) t(i)"
    chunks = {"inline_threshold": 0, "chunk_size": 1_000_000}
    with servers.serve_in_process(**chunks) as url:
        url, options = ("cloudfetch://", chunks) if embedded else (url, {})
        with cf.connect(url, memory_limit=2_000_000, **options) as connection:
            monkeypatch.setattr(StatementRunner, "_attempt", fail_once_listed)
            monkeypatch.setattr(TenantStorage, "delete", delete_slowly)
            cursor = connection.cursor().execute(late)
            is_listed.set()
            assert is_deleted.wait(20)
            with pytest.raises(cf.DatabaseError) as raised:
                cursor.fetchall_arrow()
            has_raised.set()
            connection.rollback()
    assert "late" in str(raised.value)


def test_a_close_wakes_a_fetch_on_another_thread(proxied, proxy):
    proxy.rule = lambda request: STALL if request.is_store else None
    cursor = proxied(retry_timeout=3000).cursor().execute(BIG)
    with ThreadPoolExecutor() as pool:
        fetch = pool.submit(cursor.fetchall)
        eventually(proxy.gets)
        cursor.connection.close()
    with pytest.raises(cf.InterfaceError, match="closed"):
        fetch.result()


@pytest.mark.parametrize("embedded", [True, False])
def test_a_script_that_closes_nothing_exits_cleanly(linked_endpoint, embedded):
    script = """
        connection = cf.connect(sys.argv[1])
        cursor = connection.cursor().execute("FROM range(100000000000)")
        print(cursor.fetchone()[0])
    """
    url = "cloudfetch://" if embedded else linked_endpoint.url
    assert outcome(python(script, url)) == (0, ["0"], "")


def test_an_exit_keeps_what_was_committed_and_nothing_else(tmp_path):
    url = f"cloudfetch:///{tmp_path}/a.duckdb"
    script = """
        connection = cf.connect(sys.argv[1])
        connection.cursor().execute("CREATE TABLE t AS SELECT 1")
        connection.commit()
        connection.cursor().execute("INSERT INTO t VALUES (2)")
    """
    assert outcome(python(script, url)) == (0, [], "")
    with cf.connect(url) as connection:
        assert connection.cursor().execute("FROM t").fetchall() == [(1,)]


def test_ctrl_c_ends_a_stalled_fetch_and_its_requests(linked_endpoint, proxy):
    script = """
        connection = cf.connect(sys.argv[1], proxy=sys.argv[2], retry_timeout=3000)
        cursor = connection.cursor().execute(BIG, keep=True)
        try:
            print("fetching", flush=True)
            cursor.fetchall()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            signal = __import__("signal")
            signal.sigwait([signal.SIGUSR1])
            print(len(cursor.fetchall()))
    """
    blocked = "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
    proxy.rule = lambda request: STALL if request.is_store else None
    process = python(blocked + textwrap.dedent(script), linked_endpoint.url, proxy.url)
    assert process.stdout.readline() == "fetching\n"
    eventually(lambda: len(proxy.gets()) >= 3)
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    requests = len(proxy.gets())
    proxy.rule = lambda request: None
    time.sleep(0.3)
    assert len(proxy.gets()) == requests
    process.send_signal(signal.SIGUSR1)
    assert outcome(process) == (0, [str(len(COMPLETE))], "")


def test_ctrl_c_in_execute_stops_the_engine(linked_endpoint, proxy):
    script = """
        cursor = cf.connect(sys.argv[1], proxy=sys.argv[2], autocommit=True).cursor()
        try:
            cursor.execute(sys.argv[3])
        except KeyboardInterrupt:
            print(*cursor.execute("SELECT 7").fetchone())
    """
    process = python(script, linked_endpoint.url, proxy.url, ENDLESS)
    eventually(lambda: any(request.sql for request in proxy.requests))
    process.send_signal(signal.SIGINT)
    assert outcome(process) == (0, ["7"], "")


@pytest.mark.parametrize("embedded", [True, False])
def test_a_forked_child_leaves_its_parent_whole(linked_endpoint, tmp_path, embedded):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads and fork

        def attempt(action):
            try:
                action()
                print("worked")
            except cf.InterfaceError as error:
                print("refused" if "cloudfetch serve" in str(error) else error)

        connection = cf.connect(sys.argv[1], **(LINKED if ":///" in sys.argv[1] else {}))
        connection.cursor().execute("CREATE TABLE forked AS SELECT 1")
        cursor = connection.cursor().execute(BIG)
        rows = cursor.fetchmany(1)
        if os.fork() == 0:
            attempt(connection.commit)
            attempt(cursor.fetchall)
            attempt(lambda: cf.connect(sys.argv[1]).close())
            attempt(lambda: cf.connect().cursor().execute("FROM range(500000)").fetchall())
            connection.close()
            sys.exit()
        print(os.wait()[1], len(rows + cursor.fetchall()))
        print(*cursor.execute("FROM forked").fetchone())
    """
    url = f"cloudfetch:///{tmp_path}/a.duckdb" if embedded else linked_endpoint.url
    child = ["refused", "refused", "refused" if embedded else "worked", "worked"]
    assert outcome(python(script, url)) == (0, [*child, "0", "100000", "1"], "")
