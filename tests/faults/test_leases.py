"""Leases from end to end: a live client loses nothing, and a dead one holds nothing."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import pytest
import trustme

import cloudfetch_dbapi as cf
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.listing import sessions
from tests.support.proxy import RESET, Reply

pytestmark = pytest.mark.slow

LEASE = 3  # so a client has nearly 2 s to replace a heartbeat that was cut
LONGER = LEASE + 0.5  # than the lease, and than --session-idle
FLAGS = ["--lease", LEASE, "--session-idle", 1, "--inline-threshold", 0, "--chunk-size", "80kB"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def url(store):
    limits = ["--max-running", 4, "--read-ahead", "400kB"]
    with servers.serve(*FLAGS, *limits, "--store", store) as endpoint:
        yield endpoint.url


@contextmanager
def client(script, *arguments, prelude=""):
    """Run a script in a process group of its own, and end that afterwards."""
    prelude += f"\nimport ctypes, os, sys, time, cloudfetch_dbapi as cf\nBIG = {BIG!r}\n"
    command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(script), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def said(process):
    return process.stdout.readline().split()


def test_all_that_killed_clients_held_is_freed(url, store):
    script = """
        connection = cf.connect(sys.argv[1], memory_limit="200kB")
        connection.execute("INSERT INTO claims VALUES (?)", [int(sys.argv[2])])
        cursor = connection.execute("FROM range(10000000000)")
        print(connection.session_id, *cursor.fetchone())
        input()  # until all have their first rows, as the next query takes a running slot
        cf.connect(sys.argv[1]).execute(sys.argv[3])
    """
    with cf.connect(url, autocommit=True, timeout=30) as other, ExitStack() as stack:
        other.execute("CREATE TABLE claims (id INTEGER PRIMARY KEY)")
        clients = [stack.enter_context(client(script, url, i, ENDLESS)) for i in range(4)]
        assert [said(each)[1] for each in clients] == ["0"] * 4
        for each in clients:
            print(file=each.stdin, flush=True)
        eventually(lambda: [s["state"] for s in sessions(url).values()].count("running") == 4)
        assert list(store.rglob("*.chunk"))
        for each in clients:
            each.kill()
        eventually(lambda: list(sessions(url)) == [other.session_id])
        eventually(lambda: not list(store.rglob("*.chunk")))
        assert other.execute("INSERT INTO claims FROM range(4)").rowcount == 4


def test_a_slow_reader_and_a_long_pause_lose_nothing(url, proxy):
    connect = partial(cf.connect, url, proxy=proxy.url, memory_limit="200kB")
    with cf.connect(url) as writer, connect() as reader:
        writer.execute("CREATE TABLE paused AS SELECT 1")
        cursor = reader.execute(BIG)
        rows = cursor.fetchmany(10)
        proxy.cut_heartbeats()
        time.sleep(LONGER)
        assert rows + cursor.fetchall() == COMPLETE
        writer.commit()
        reader.commit()
        assert reader.execute("FROM paused").fetchall() == [(1,)]


@pytest.mark.parametrize("prelude", ["", "from gevent import monkey; monkey.patch_all()"])
def test_a_busy_gil_and_a_fork_lose_nothing_and_the_child_holds_nothing(url, prelude):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads and fork
        connection = cf.connect(sys.argv[1], memory_limit="200kB")
        connection.execute("CREATE TEMP TABLE t AS SELECT 7")
        cursor = connection.execute(BIG)
        if os.fork() == 0:
            connection.close()
            sys.exit()
        if os.fork() == 0:
            own = cf.connect(sys.argv[1])
            own.execute("SELECT 1")
            os.write(1, f"{own.session_id}\\n".encode())
            time.sleep(600)
        ctypes.PyDLL(None).usleep(int(float(sys.argv[2]) * 1e6))  # this keeps the GIL
        input()
        rows = cursor.fetchall()
        print(connection.session_id, len(rows), *connection.execute("FROM t").fetchone())
        time.sleep(600)
    """
    # The first child's exit would otherwise end the sleep.
    prelude += "\nimport signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])"
    with client(script, url, LONGER, prelude=prelude) as parent:
        [child_session] = said(parent)
        print(file=parent.stdin, flush=True)
        session, *values = said(parent)
        assert values == [str(len(COMPLETE)), "7"]
        parent.kill()
        eventually(lambda: session not in sessions(url))
        assert sessions(url)[child_session]["state"] == "in transaction"


def test_a_second_fork_spares_the_files_that_a_daemon_has_opened(url, tmp_path):
    script = """
        connection = cf.connect(sys.argv[1])
        if os.fork() == 0:
            log = os.open(sys.argv[2], os.O_CREAT | os.O_WRONLY)
            for number in range(3, 100):  # as if it had closed them all, and then opened its own
                os.dup2(log, number)
            if os.fork() == 0:
                print(all(os.path.sameopenfile(log, number) for number in range(3, 100)))
            os._exit(0)
        input()
    """
    with client(script, url, tmp_path / "log") as parent:
        assert said(parent) == ["True"]


def test_a_proxy_that_holds_back_the_reply_loses_nothing(url, proxy):
    proxy.buffers_heartbeats = True
    with cf.connect(url, proxy=proxy.url) as connection:
        connection.execute("CREATE TABLE buffered AS SELECT 7")
        eventually(lambda: len(proxy.heartbeats) > 2)  # each is given up after a second
        connection.commit()
        assert connection.execute("FROM buffered").fetchall() == [(7,)]


def test_the_heartbeat_is_there_when_connect_returns(url, proxy):
    script = """
        connection = cf.connect(sys.argv[1], proxy=sys.argv[2])
        ctypes.PyDLL(None).sleep(600)
    """
    with client(script, url, proxy.url):
        eventually(lambda: proxy.held)


def test_a_client_that_slept_carries_on_or_is_told_what_it_lost(url, proxy):
    script = """
        plain, stateful = (cf.connect(sys.argv[1], autocommit=True) for _ in range(2))
        writer = cf.connect(sys.argv[1])
        plain.execute("CREATE TABLE slept (i INTEGER)")
        stateful.execute("CREATE TEMP TABLE t AS SELECT 7")
        writer.execute("INSERT INTO slept VALUES (1)")
        cursor = cf.connect(sys.argv[1], autocommit=True, memory_limit="200kB").execute(BIG)
        print(writer.session_id)
        input()
        print(*plain.execute("SELECT count(*) FROM slept").fetchone())
        print(*stateful.execute("FROM t").fetchone())
        for action in (writer.commit, cursor.fetchall):
            try:
                action()
            except cf.OperationalError as error:
                print(error.sqlstate, "lease ran out" in str(error))
        plain.execute("BEGIN; INSERT INTO slept VALUES (2)")
        time.sleep(float(sys.argv[2]))
        plain.execute("COMMIT")
        print(*plain.execute("FROM slept").fetchone())
    """
    with client(script, f"{url}?proxy={proxy.url}", LONGER) as laptop:
        [writer] = said(laptop)
        eventually(lambda: proxy.held)
        laptop.send_signal(signal.SIGSTOP)
        proxy.cut_heartbeats()  # a stopped process's kernel still answers, and a sleeping one not
        eventually(lambda: writer not in sessions(url))
        laptop.send_signal(signal.SIGCONT)
        output = laptop.communicate("\n", timeout=60)[0]
    assert output.splitlines() == ["0", "7", "08006 True", "57014 True", "2"]


class TestBesideALiveConnection:
    """Its heartbeat keeps all the sessions of the process, so nothing may be left to the lease."""

    @pytest.fixture
    def connect(self, url, proxy):
        with cf.connect(url, proxy=proxy.url):
            yield lambda **options: cf.connect(url, proxy=proxy.url, **options)
            assert len({request.url for request in proxy.heartbeats}) == 1

    def test_a_dropped_connection_is_freed(self, url, connect):
        connection = connect()
        connection.execute("SELECT 1")
        session = connection.session_id
        with pytest.warns(ResourceWarning):
            del connection
            gc.collect()
        eventually(lambda: session not in sessions(url))

    def test_a_lost_close_is_sent_again(self, url, proxy, connect):
        connection = connect()
        proxy.once(lambda request: request.method == "DELETE", lambda _: RESET, times=3)
        connection.close()
        eventually(lambda: connection.session_id not in sessions(url))

    def test_a_lost_release_is_sent_again(self, url, proxy, connect):
        with connect() as connection:
            cursor = connection.execute("FROM range(10000000000)")
            assert sessions(url)[connection.session_id]["statements"]
            proxy.once(lambda request: request.method == "DELETE", lambda _: Reply(502), times=3)
            cursor.close()
            eventually(lambda: not sessions(url)[connection.session_id]["statements"])

    def test_a_connect_that_gave_up_leaves_no_session(self, url, proxy, connect, three_tries):
        before = set(sessions(url))
        proxy.rule = lambda request: request.forward() and RESET
        with pytest.raises(cf.OperationalError, match="lost the connection"):
            connect()
        proxy.rule = lambda request: None
        eventually(lambda: set(sessions(url)) <= before)


def test_over_tls_with_a_token_function_and_through_a_restart(tmp_path, proxy):
    authority, certificate, ca_file = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.cert_pem.write_to_path(ca_file)
    port, token = servers.free_port(), servers.TOKEN
    flags = [*FLAGS, "--tls-cert", certificate, "--tls-key", certificate]
    url = f"cloudfetch://127.0.0.1:{port}"
    options = {"tls": True, "ca_file": ca_file, "proxy": proxy.url, "token": lambda: token}
    with ExitStack() as stack:
        with servers.serve(*flags, port=port):
            first = stack.enter_context(closing(cf.connect(url, autocommit=True, **options)))
            assert first.execute("SELECT 1").fetchall() == [(1,)]
        with servers.serve(*flags, port=port), cf.connect(url, **options) as second:
            with pytest.raises(cf.OperationalError) as raised:
                first.execute("SELECT 1")
            assert raised.value.sqlstate == "08006"
            second.execute("CREATE TABLE t AS SELECT 7")
            first.close()
            time.sleep(LONGER)
            assert second.execute("FROM t").fetchall() == [(7,)]
