"""Several endpoints over one store work behind nginx and HAProxy, as deploy/ configures them."""

import hashlib
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from random import Random

import duckdb
import pyarrow as pa
import pytest

import cloudfetch_dbapi
from tests.support import balancers, eventually, servers
from tests.support import postgresql as postgresql_servers
from tests.support.balancers import BALANCERS
from tests.support.rolling import restart_one_by_one
from tests.support.tools import released_python

pytestmark = [pytest.mark.servers, pytest.mark.timeout(300)]

LEASE = 3
FLAGS = ["--chunk-size", "200kB", "--inline-threshold", "10kB", "--lease", f"{LEASE}s"]
CREATE = "CREATE TABLE t AS SELECT i, md5(i::text) AS hash FROM generate_series(1, 60000) s(i)"
READ = "SELECT i, hash FROM t ORDER BY i"
ROWS = [(i, hashlib.md5(b"%d" % i).hexdigest()) for i in range(1, 60001)]
HOLDS_A_LOCK = """
import sys, time, cloudfetch_dbapi
connection = cloudfetch_dbapi.connect(sys.argv[1])
connection.cursor().execute("SELECT pg_advisory_xact_lock(1)::text").fetchall()
print("locked", flush=True)
time.sleep(300)
"""
RELEASED_CLIENT = """
import sys, cloudfetch_dbapi
for n in range(3):
    with cloudfetch_dbapi.connect(sys.argv[1]) as connection:
        cursor = connection.cursor().execute("SET VARIABLE n = ?", [n])
        rows = cursor.execute("SELECT i, getvariable('n') FROM t ORDER BY i").fetchall()
        print(cursor.stats.delivery, rows == [(i, n) for i in range(1, 60001)])
"""


@pytest.fixture(scope="module", params=BALANCERS)
def balancer(request):
    return request.param


@pytest.fixture(scope="module")
def database(postgresql):
    name = postgresql.new_database()
    with postgresql.admin(name) as admin:
        admin.execute(f"SET ROLE {postgresql_servers.USER}; {CREATE}")
    return name


@pytest.fixture
def admin(postgresql, database):
    with postgresql.admin(database) as admin:
        yield admin


@pytest.fixture(scope="module")
def on_postgresql(balancer, postgresql, database):
    serve = partial(postgresql_servers.serve, postgresql.url(database), *FLAGS)
    with balancers.fleet(balancer, serve) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def on_duckdb(balancer, tmp_path_factory):
    file = tmp_path_factory.mktemp("database") / "shared.duckdb"
    with duckdb.connect(file, config={"autoinstall_known_extensions": False}) as writer:
        writer.execute(CREATE)
    serve = partial(servers.serve, "--database", file, "--read-only", *FLAGS)
    with balancers.fleet(balancer, serve, size=2) as fleet:
        yield fleet


@pytest.fixture(params=["on_postgresql", "on_duckdb"])
def fleet(request, balancer):
    return request.getfixturevalue(request.param)


def test_every_node_gets_sessions_and_serves_their_links(fleet):
    for number in fleet.nodes:
        with closing(fleet.connect_to(number)) as connection:
            cursor = connection.cursor().execute(READ)
            assert cursor.fetchall() == ROWS
            assert (cursor.stats.delivery, int(cursor.statement_id[:4], 16)) == ("links", number)
    assert "/store/" in fleet.balancer_log
    assert "signature" not in fleet.balancer_log


def test_a_large_upload_and_download_pass(on_postgresql):
    data = pa.table({"i": [0, 1, 2], "noise": [Random(i).randbytes(4_000_000) for i in range(3)]})
    with closing(cloudfetch_dbapi.connect(on_postgresql.url)) as connection:
        assert connection.load("noise", data, "create") == 3
        read = connection.cursor().execute("SELECT * FROM noise ORDER BY i").fetchall_arrow()
    assert read.to_pydict() == data.to_pydict()
    assert "PUT /store/" in on_postgresql.balancer_log


def test_cancel_from_another_process_finds_the_node(on_postgresql, admin):
    def sleepers():
        sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = %s"
        return admin.execute(sql, [admin.info.dbname]).fetchone()[0]

    submitted = []
    for number in on_postgresql.nodes:
        with closing(on_postgresql.connect_to(number, autocommit=True)) as connection:
            submitted.append(connection.submit("SELECT pg_sleep(200)::text"))
    eventually(lambda: sleepers() == 3)
    cancel = [sys.executable, "-m", "cloudfetch_dbapi", "cancel", "--url", on_postgresql.url]
    for statement_id in submitted:
        subprocess.run([*cancel, statement_id], check=True)
    eventually(lambda: sleepers() == 0)
    with closing(cloudfetch_dbapi.connect(on_postgresql.url)) as connection:
        eventually(lambda: {connection.status(each).state for each in submitted} == {"CANCELED"})


def test_a_frozen_client_keeps_its_transaction_and_a_dead_one_loses_it(on_postgresql, admin):
    def is_free():
        return admin.execute("SELECT pg_try_advisory_xact_lock(1)").fetchone()[0]

    with servers.running([sys.executable, "-c", HOLDS_A_LOCK, on_postgresql.url]) as client:
        client.wait_for(lambda: "locked" in client.log)
        time.sleep(LEASE / 2)  # for its heartbeat to begin
        client.popen.send_signal(signal.SIGSTOP)
        time.sleep(LEASE * 1.5)
        was_free = is_free()
        client.popen.kill()
    assert not was_free
    eventually(is_free)


def test_a_released_client_stays_on_one_node(on_duckdb, tmp_path):
    command = [released_python(), "-c", RELEASED_CLIENT, on_duckdb.url]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "links True\n" * 3, done.stderr


def test_a_killed_nodes_writes_do_not_run_again_and_its_kept_result_opens(on_postgresql, admin):
    fleet = on_postgresql
    # A sequence counts the runs, as a rollback does not turn it back.
    admin.execute(f"SET ROLE {postgresql_servers.USER}")
    admin.execute("DROP TABLE IF EXISTS written; CREATE TABLE written (run serial, slept text)")
    write = (
        "INSERT INTO written SELECT run, pg_sleep(20)::text FROM nextval('written_run_seq') AS run"
    )

    def runs():
        return admin.execute("SELECT pg_sequence_last_value('written_run_seq')").fetchone()[0]

    standard = {"statement": write, "warehouse_id": "any", "wait_timeout": "50s"}
    with closing(fleet.connect_to(1, autocommit=True)) as connection, ThreadPoolExecutor() as pool:
        kept = connection.cursor().execute(READ, keep=True).statement_id
        by_driver = pool.submit(connection.cursor().execute, write)
        # This one has no session and no id, so any node would run it.
        by_request = pool.submit(fleet.request, "POST", "/api/2.0/sql/statements", 1, json=standard)
        eventually(lambda: runs() == 2)
        fleet.nodes[1].popen.kill()
        try:
            assert by_driver.exception().sqlstate == "08007"
            assert by_request.result().status_code == 502
            assert runs() == 2
            with closing(cloudfetch_dbapi.connect(fleet.url)) as other:
                assert other.attach(kept).fetchall() == ROWS
        finally:
            fleet.start_node(1)


def test_a_link_to_a_node_that_is_down_is_not_logged(on_duckdb):
    assert 3 not in on_duckdb.nodes
    reply = on_duckdb.request("GET", "/store/orphan?expires=1&signature=5ec2e7", 3)
    assert reply.status_code == 403
    eventually(lambda: "GET /store/orphan 403" in on_duckdb.balancer_log)
    assert "5ec2e7" not in on_duckdb.balancer_log


def test_heartbeats_find_a_node_again_after_its_restart(on_postgresql):
    fleet = on_postgresql
    with closing(fleet.connect_to(2)):  # its heartbeat goes on, and reaches the other nodes
        fleet.nodes[2].popen.kill()
        time.sleep(LEASE / 2)
        fleet.start_node(2)
        with closing(fleet.connect_to(2)) as connection:
            ask = partial(connection.cursor().execute, "SELECT pg_current_xact_id()::text")
            transaction = ask().fetchall()
            time.sleep(LEASE * 1.5)
            assert ask().fetchall() == transaction


def test_readers_and_pools_outlast_restarts(fleet):
    restart_one_by_one(fleet, READ, ROWS)
    assert "signature" not in fleet.balancer_log
