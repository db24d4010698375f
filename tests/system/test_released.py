"""Release 0.1.0 and today's code work together, and today's code opens what the release stored."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import cloudfetch_dbapi
from tests.support.databricks import standard_only
from tests.support.flight import FlightServer
from tests.support.servers import serve
from tests.support.tools import released_python

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

SMALL_CHUNKS = ["--chunk-size", "1MB", "--inline-threshold", "100kB"]
PICKLE = """
import os, pickle, sys, cloudfetch_dbapi
cursor = cloudfetch_dbapi.connect(sys.argv[1]).cursor().execute(sys.argv[2], keep=True)
print(pickle.dumps(cursor.partitions()).hex(), flush=True)
os._exit(0)  # with its extensions hidden, our endpoint keeps a result only as long as its session
"""
ATTACH = """
import sys, cloudfetch_dbapi
with cloudfetch_dbapi.connect(sys.argv[1]) as connection:
    for kept in sys.argv[2:]:
        print(connection.attach(kept).fetchall() == [(i,) for i in range(300000)])
"""


@pytest.fixture(scope="module")
def released():
    return released_python()


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("old", ["client", "endpoint"])
def test_a_client_and_an_endpoint_of_different_releases(released, old, tmp_path):
    client, server = (released, sys.executable) if old == "client" else (sys.executable, released)
    program = Path(__file__).with_name("released_client.py")
    with serve(*SMALL_CHUNKS, python=server) as endpoint:
        assert run(client, program, endpoint.url, cwd=tmp_path) == "passed\n"


def test_a_result_that_the_release_kept_opens(released, tmp_path):
    flags = ["--store", tmp_path / "store", *SMALL_CHUNKS]
    with serve(*flags, python=released) as endpoint, cloudfetch_dbapi.connect(endpoint.url) as old:
        kept = old.cursor().execute("FROM range(300000)", keep=True).statement_id
    with serve(*flags) as endpoint, cloudfetch_dbapi.connect(endpoint.url) as new:
        assert new.attach(kept).fetchall() == [(i,) for i in range(300000)]


def test_the_release_reads_a_result_that_began_in_another_codec(released, tmp_path):
    flags, kept = ["--store", tmp_path / "store", *SMALL_CHUNKS], []
    with serve(*flags) as endpoint:
        for codec in ["zstd", "none"]:
            with cloudfetch_dbapi.connect(endpoint.url, codec=codec) as connection:
                cursor = connection.cursor().execute("FROM range(300000)")
                cursor.fetchall_arrow()
                cursor.partitions()
                kept.append(cursor.statement_id)
        assert run(released, "-c", ATTACH, endpoint.url, *kept, cwd=tmp_path) == "True\nTrue\n"
    with serve(*flags, python=released) as endpoint:
        assert run(released, "-c", ATTACH, endpoint.url, *kept, cwd=tmp_path) == "True\nTrue\n"


class TestPartitionsThatTheReleasePickled:
    @pytest.fixture
    def numbers(self, released, tmp_path):
        def numbers(url, count):
            sql = f"SELECT range AS n FROM range({count})"
            stored = bytes.fromhex(run(released, "-c", PICKLE, url, sql, cwd=tmp_path))
            assert b"version" not in stored
            partitions = pickle.loads(pickle.dumps(pickle.loads(stored)))  # and in today's form
            return [n for partition in partitions for n in partition.read()["n"].to_pylist()]

        return numbers

    def test_of_our_endpoint(self, numbers):
        with serve(*SMALL_CHUNKS) as endpoint:
            assert numbers(endpoint.url, 300000) == list(range(300000))

    def test_of_a_server_without_our_extensions(self, numbers, proxy):
        proxy.rule = standard_only
        with serve(*SMALL_CHUNKS) as endpoint:
            assert numbers(f"{endpoint.url}?proxy={proxy.url}", 300000) == list(range(300000))

    def test_of_flight_sql(self, numbers):
        with FlightServer(life=600) as server:
            assert numbers(server.url, 9000) == list(range(9000))
