"""Tenants in child processes, through `cloudfetch serve --tenants`: crashes, limits and stops."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import duckdb
import psutil
import pytest

import cloudfetch_dbapi as cf
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.tools import released_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's signals and affinity"),
]

VARIANT = "SELECT ?::JSON::VARIANT"
CRASHES, HANGS = (["[" * depth + "]" * depth] for depth in (100_000, 1_500))
# A tenant for each kind of death, as deaths in a series are followed by longer waits.
NAMES = ["crashing", "writing", "submitting", "greedy", "stuck", "calm"]


class Endpoint:
    def __init__(self, served, folder):
        self.served, self.folder = served, folder
        self.url = f"cloudfetch://127.0.0.1:{served.port}"

    def connect(self, tenant, **options):
        return cf.connect(self.url, token=f"{tenant}-secret", **{"autocommit": True} | options)

    def pids(self, tenant):
        found = re.findall(rf"tenant_up tenant={tenant} pid=(\d+)", self.served.log)
        return [int(pid) for pid in found]

    def child(self, tenant):
        """Return the process that serves a tenant, once one does."""
        pids = eventually(lambda: [pid for pid in self.pids(tenant) if is_alive(pid)])
        return psutil.Process(pids[0])

    def kill(self, tenant):
        child = self.child(tenant)
        child.kill()
        eventually(lambda: not psutil.pid_exists(child.pid))

    def request(self, tenant, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.served.port, timeout=60)
        headers = {"Authorization": f"Bearer {tenant}-secret", "Cloudfetch-Extensions": "1"}
        try:
            connection.request(method, "/api/2.0/sql" + path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)  # it holds its files until its last thread has gone
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


@contextmanager
def serving(folder, names, *flags, keys=None):
    sections = [
        f"[{name}]\ntoken = {name}-secret\ndatabase = {folder}/{name}.duckdb\n"
        + (keys or {}).get(name, "")
        for name in names
    ]
    (folder / "tenants.ini").write_text("\n".join(sections))
    (folder / "spill").mkdir(exist_ok=True)
    flags = ["--tenants", folder / "tenants.ini", "--store", folder / "store", *flags]
    flags += ["--lease", "12s", "--conf", f"temp_directory={folder}/spill"]
    env = {"CLOUDFETCH_OPERATOR_TOKEN": "operator-secret"}
    with servers.serve(*flags, token=None, env=env) as served:
        yield Endpoint(served, folder)


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    flags = ["--conf", "memory_limit=200MB", "--inline-threshold", "1kB", "--chunk-size", "80kB"]
    keys = {"greedy": "max_threads = 1\n"}
    with serving(tmp_path_factory.mktemp("children"), NAMES, *flags, keys=keys) as endpoint:
        with endpoint.connect("calm") as calm:
            calm.execute("CREATE TEMP TABLE mine AS SELECT 7")
            yield endpoint
            assert calm.execute("FROM mine").fetchall() == [(7,)]
        assert len(endpoint.pids("calm")) == 1
        assert "Traceback" not in endpoint.served.log


@contextmanager
def fails(sqlstate, match):
    with pytest.raises(cf.OperationalError, match=match) as caught:
        yield
    assert caught.value.sqlstate == sqlstate


@contextmanager
def connected(endpoint, tenant, **options):
    """Yield a connection that may be dead by the end."""
    connection = endpoint.connect(tenant, **options)
    try:
        yield connection
    finally:
        connection.close()


def test_a_crash_ends_its_tenants_sessions_and_loses_nothing_that_was_stored(endpoint):
    store, spill = endpoint.folder / "store" / "crashing", endpoint.folder / "spill"
    with ExitStack() as stack:
        culprit, reader = (stack.enter_context(connected(endpoint, "crashing")) for _ in range(2))
        writer = stack.enter_context(connected(endpoint, "crashing", autocommit=False))
        culprit.execute("CREATE TABLE t AS SELECT 1 AS i")
        writer.execute("INSERT INTO t VALUES (2)")
        kept = culprit.submit(BIG)
        assert culprit.attach(kept).fetchall() == COMPLETE
        reader.execute(BIG)
        assert len(list(store.iterdir())) == 2
        spills = set(spill.iterdir())

        with fails("08006", "crashed with SIGSEGV"):
            culprit.execute(VARIANT, CRASHES)
        with endpoint.connect("crashing") as fresh:
            assert fresh.execute("FROM t").fetchall() == [(1,)]
            assert fresh.attach(kept).fetchall() == COMPLETE
        with fails("08006", "crashed with SIGSEGV; any open transaction was rolled back"):
            writer.commit()

    eventually(lambda: [path.name for path in store.iterdir()] == [kept])
    assert len(spills - set(spill.iterdir())) == 1
    assert len(endpoint.pids("crashing")) == 2
    assert endpoint.child("crashing").rlimit(psutil.RLIMIT_CORE) == (0, 0)


def test_a_write_under_way_has_an_unknown_outcome_unless_it_is_sure_to_be_undone(endpoint):
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(3))
        alone, reader = (stack.enter_context(connected(endpoint, "writing")) for _ in range(2))
        inside = stack.enter_context(connected(endpoint, "writing", autocommit=False))
        alone.execute("CREATE TABLE t (i HUGEINT)")
        insert = f"INSERT INTO t {ENDLESS}"
        jobs = [(alone, insert), (inside, insert), (reader, ENDLESS)]
        runs = [pool.submit(connection.execute, sql) for connection, sql in jobs]

        def statements():
            sessions = endpoint.request("writing", "GET", "/sessions")[1]["sessions"]
            return [
                s for it in sessions for s in it["statements"] if s["state"].lower() == "running"
            ]

        try:
            eventually(lambda: len(statements()) == 3)
        finally:
            endpoint.kill("writing")
        assert [run.exception().sqlstate for run in runs] == ["08007", "08006", "08006"]
        assert all("SIGKILL" in str(run.exception()) for run in runs)


def test_a_submitted_statement_that_crashed_is_not_run_again(endpoint):
    statement_id = uuid.uuid4().hex
    body = {
        "statement": "SELECT (repeat('[', 100000) || repeat(']', 100000))::JSON::VARIANT",
        "format": "ARROW_STREAM",
        "disposition": "INLINE_OR_EXTERNAL_LINKS",
        "cloudfetch": {"statement_id": statement_id, "keep": True, "wait": 30},
    }
    for _ in range(3):
        status, reply = endpoint.request("submitting", "POST", "/statements", body)
        assert (status, "crashed with SIGSEGV" in reply["message"]) == (404, True)
    with endpoint.connect("submitting") as fresh:
        with pytest.raises(cf.OperationalError, match=r"statement was lost.*SIGSEGV"):
            fresh.status(statement_id)
        assert fresh.execute("SELECT 1").fetchall() == [(1,)]
    assert endpoint.served.log.count("tenant_down tenant=submitting") == 1


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_a_released_client_learns_the_cause(endpoint):
    script = f"""
import cloudfetch_dbapi as cf
for sql in ["SELECT", "CREATE TABLE t AS SELECT"]:
    cursor = cf.connect({endpoint.url!r}, token="submitting-secret", autocommit=True).cursor()
    try:
        cursor.execute(sql + " ?::JSON::VARIANT", ["[" * 100_000 + "]" * 100_000])
    except cf.OperationalError as error:
        print(error.sqlstate, "SIGSEGV" in str(error))
"""
    command = [released_python(), "-c", script]
    printed = subprocess.check_output(command, cwd=endpoint.folder, text=True)
    assert printed.split() == ["08006", "True", "08007", "True"]


def test_a_tenant_is_stopped_at_its_memory_limit(endpoint):
    cause = "went over its memory limit of 1,000,000,000 bytes"
    with connected(endpoint, "greedy") as greedy, fails("08006", cause):
        greedy.execute("SELECT len(range(400000000))").fetchall()
    with endpoint.connect("greedy") as fresh:
        assert fresh.execute("SELECT 1").fetchall() == [(1,)]


def test_a_statement_that_ignores_its_timeout_is_stopped_with_its_process(endpoint):
    # The timeout leaves it time to begin, as until then it would stop.
    with connected(endpoint, "stuck", timeout=3) as stuck, connected(endpoint, "stuck") as other:
        with fails("57014", "timeout"):
            stuck.execute(VARIANT, HANGS)
        eventually(lambda: "tenant_down tenant=stuck" in endpoint.served.log, 60)
        with endpoint.connect("stuck") as fresh:
            assert fresh.execute("SELECT 1").fetchall() == [(1,)]
        with fails("08006", "a statement would not stop"):
            other.execute("SELECT 1")


def test_a_child_has_no_secret_and_leaves_signals_to_its_parent(endpoint):
    child = endpoint.child("calm")
    assert "secret" not in str([child.cmdline(), child.environ().get("CLOUDFETCH_OPERATOR_TOKEN")])
    assert child.cwd() not in child.cmdline()  # which holds its import path
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        child.send_signal(number)
    with endpoint.connect("calm") as calm:
        assert calm.execute(BIG).fetchall() == COMPLETE
    assert endpoint.pids("calm") == [child.pid]


def affinities(process):
    found = set()
    for thread in process.threads():
        with suppress(ProcessLookupError):
            found.add(len(os.sched_getaffinity(thread.id)))
    return found


def test_a_flood_gives_up_cores_only_while_another_tenant_is_active(endpoint):
    if (cores := len(os.sched_getaffinity(0))) < 2:
        pytest.skip("it needs two cores")
    eventually(lambda: affinities(endpoint.child("greedy")) == {1})
    flooding = endpoint.child("writing")
    with endpoint.connect("writing") as owner, endpoint.connect("calm") as calm:
        ids = [owner.submit(ENDLESS) for _ in range(cores + 1)]
        try:
            eventually(lambda: calm.execute("SELECT 1") and max(affinities(flooding)) <= cores // 2)
            assert affinities(endpoint.child("calm")) == {cores}
            eventually(lambda: affinities(flooding) == {cores})
        finally:
            for statement_id in ids:
                owner.cancel(statement_id=statement_id)


def test_a_stopped_child_holds_up_nobody_and_its_backlog_is_bounded(endpoint):
    child = endpoint.child("stuck")
    body = {"statement": "SELECT 1", "padding": "x" * 17_000_000}
    with ThreadPoolExecutor(5) as pool:
        child.suspend()
        try:
            calls = [
                pool.submit(endpoint.request, "stuck", "POST", "/statements", body)
                for _ in range(5)
            ]
            refused = eventually(lambda: [call.result() for call in calls if call.done()])
            with endpoint.connect("calm") as calm:
                assert calm.execute("SELECT 1").fetchall() == [(1,)]
        finally:
            child.resume()
    assert refused[0][0] == 429
    assert sorted(call.result()[0] for call in calls) == [200, 200, 200, 200, 429]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stuck_child_ends_with_its_parent_and_frees_its_file(tmp_path, number):
    with serving(tmp_path, ["only"]) as endpoint:
        child = endpoint.child("only")
        with endpoint.connect("only") as connection:
            connection.execute("CREATE TABLE t AS SELECT 1")
            before = sum(child.cpu_times()[:2])
            connection.submit(VARIANT, HANGS)
        eventually(lambda: sum(child.cpu_times()[:2]) > before + 0.3)
        endpoint.served.popen.send_signal(number)
        endpoint.served.popen.wait(30)
        eventually(lambda: not is_alive(child.pid))
    config = {"autoinstall_known_extensions": "false"}
    with duckdb.connect(tmp_path / "only.duckdb", config=config) as database:
        assert database.sql("FROM t").fetchall() == [(1,)]
