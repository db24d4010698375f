"""Two endpoints on one Spark Connect server work behind nginx and HAProxy."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from tests.support import balancers, eventually, spark
from tests.support.rolling import restart_one_by_one

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

READ = "SELECT id, id * id FROM range(0, 150000, 1, 1)"
ROWS = [(i, i * i) for i in range(150000)]


@pytest.fixture(params=balancers.BALANCERS)
def fleet(request, connect_server):
    flags = ["--chunk-size", "200kB", "--inline-threshold", "10kB"]
    serve = partial(spark.serve_spark, *flags, master=connect_server)
    with balancers.fleet(request.param, serve, size=2) as fleet:
        yield fleet


def test_cancel_finds_its_node_and_readers_outlast_restarts(fleet):
    with closing(fleet.connect_to(2, autocommit=True)) as connection:
        endless = connection.submit("SELECT max(hash(id)) FROM range(0, 1000000000000, 1, 1)")
        cancel = [sys.executable, "-m", "cloudfetch_dbapi", "cancel", "--url", fleet.url, endless]
        subprocess.run(cancel, check=True)
        eventually(lambda: connection.status(endless).state == "CANCELED")
    restart_one_by_one(fleet, READ, ROWS)
