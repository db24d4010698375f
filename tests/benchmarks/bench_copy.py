"""lineitem from a real PostgreSQL into a DuckDB file: `cloudfetch copy` beside pandas and dlt.

Each of the others first tries its setups on a tenth of the table, and the fastest then copies the
whole. Each copy is in a new process. See docs/benchmarks.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version

from tests.support import ROOT, data, postgresql
from tests.support.tools import environment

from .bench_postgresql import cluster
from .rig import Run, judge, side_by_side

OURS = {"Cloud Fetch": {"tool": "cloudfetch"}}
PANDAS = {
    f"pandas, {driver}, {rows:,}": {"tool": "pandas", "driver": driver, "rows": rows}
    for driver in ("psycopg", "psycopg2")
    for rows in (20_000, 100_000)
}
DLT = {
    f"dlt, {name}": {"tool": "dlt", "backend": backend, "backend_options": options, "rows": 100_000}
    for name, backend, options in [
        ("connectorx", "connectorx", {"return_type": "arrow"}),
        ("connectorx stream", "connectorx", {"return_type": "arrow_stream"}),
        ("pyarrow", "pyarrow", {}),
    ]
}
DIGEST = """SELECT count(*), sum(l_orderkey), sum(l_extendedprice::DECIMAL(15, 2))::VARCHAR,
    sum(hash(l_comment, l_shipdate::DATE))::VARCHAR FROM copied.lineitem"""


def peers_python():
    same = [f"{name}=={version(name)}" for name in ("duckdb", "pandas", "pyarrow")]
    drivers = ["adbc-driver-manager", "connectorx", "psycopg[binary]", "psycopg2-binary"]
    return environment("copy-peers", "dlt[sql-database]", *drivers, *same, project=False)


def copy(job):
    python = sys.executable if job["tool"] == "cloudfetch" else peers_python()
    with tempfile.TemporaryDirectory() as folder:
        job = job | {"file": f"{folder}/target.duckdb"}
        command = [python, "-m", "tests.benchmarks.copier", json.dumps(job)]
        run = Run(**json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1]))
        with data.plain_duckdb(job["file"]) as copied:
            run.seen = copied.execute(DIGEST).fetchall()
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="1: 6M rows")
    arguments = parser.parse_args()
    peers_python()
    with postgresql.started(cluster(arguments.scale)) as server:
        with server.admin() as admin:  # the operating system then has the tables in memory
            admin.execute("SELECT (SELECT count(*) FROM lineitem), count(*) FROM lineitem_part")

        def compare(title, table, setups, runs):
            place = {"url": server.url(user="postgres"), "table": table}
            jobs = {name: partial(copy, setup | place) for name, setup in setups.items()}
            return side_by_side(title, jobs, runs)

        tried = compare("a tenth of lineitem", "lineitem_part", OURS | PANDAS | DLT, 1)
        best = [min(setups, key=lambda name: tried[name].seconds) for setups in (PANDAS, DLT)]
        setups = OURS | {name: (PANDAS | DLT)[name] for name in best}
        ours, pandas, dlt = compare("lineitem", "lineitem", setups, arguments.runs).values()
    judge("times as fast as pandas", pandas.seconds / ours.seconds, least=5)
    judge("times as fast as dlt", dlt.seconds / ours.seconds)
    judge("our peak memory over that for a tenth", ours.peak / tried["Cloud Fetch"].peak)


if __name__ == "__main__":
    main()
