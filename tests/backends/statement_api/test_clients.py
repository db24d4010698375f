"""Databricks' own clients, unmodified, on our endpoint."""

import subprocess
from datetime import timedelta
from decimal import Decimal

import pytest

import cloudfetch_dbapi
from tests.support import ROOT
from tests.support.databricks import inline_json, peers_python
from tests.support.servers import TOKEN
from tests.support.spark import serve_spark

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]


def check(name, port, home):
    command = [
        peers_python(name),
        "-m",
        "tests.backends.statement_api.client_checks",
        name,
        str(port),
        TOKEN,
    ]
    # With none of the user's environment or home, so that no workspace or login is picked up.
    env = {"HOME": str(home)}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def spark():
    with serve_spark("--chunk-size", "200kB", "--inline-threshold", "50kB") as served:
        yield served


@pytest.mark.parametrize("client", ["sdk", "sea", "kernel"])
def test_on_duckdb(served, client, tmp_path):
    check(client, served.port, tmp_path)


def test_on_spark(spark, tmp_path):
    check("spark", spark.port, tmp_path)


def test_spark_takes_the_sql_that_our_driver_writes_for_databricks(spark, proxy):
    proxy.rule = inline_json
    rows = [(1, b"\x00\xff", Decimal("1.5")), (2**40, None, Decimal("10.25"))]
    with cloudfetch_dbapi.connect(spark.url, proxy=proxy.url) as connection:
        cursor = connection.cursor()
        cursor.execute("CREATE TABLE t (a BIGINT, b BINARY, c DECIMAL(9, 2)) USING parquet")
        cursor.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
        assert cursor.execute("SELECT * FROM t ORDER BY a").fetchall() == rows
        cursor.execute("SELECT INTERVAL '-27:15' HOUR TO MINUTE, map('a', array(1))")
        assert cursor.fetchall() == [(-timedelta(minutes=1635), {"a": [1]})]
