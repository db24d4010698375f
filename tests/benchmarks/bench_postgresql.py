"""Whole tables from a real PostgreSQL: beside connectorx, ADBC, DuckDB's extension and psycopg.

Each read is in a new process. It all runs in a network namespace of its own, where `tc` limits
loopback for the slow link; the endpoint then reaches the database by a Unix socket, as it would
beside it. See docs/benchmarks.md.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from functools import partial
from importlib.metadata import version

import cloudfetch_dbapi
from tests.support import ROOT, TOOLS, data, postgresql
from tests.support.tools import conda_program, environment

from .bench_served import limited
from .rig import Run, judge, side_by_side

TABLES = ["lineitem", "wide"]
# Each table has a copy of its first rows, which is this many times smaller.
SHARES = {"lineitem": 10, "wide": 32}
PEERS = {"connectorx": "connectorx", "ADBC": "adbc_driver_postgresql"}
# PostgreSQL refuses to run as root, so a user stays who they are, and keeps the right to use `tc`.
NAMESPACE = ["unshare", "--net", *["--map-current-user", "--keep-caps"] * (os.geteuid() != 0)]


def peers_python():
    """DuckDB's extension installs from a registry only for 1.5.5."""
    duckdb = ["duckdb==1.5.5", "duckdb-extension-postgres-scanner==1.5.5"]
    packages = ["connectorx", "adbc-driver-postgresql", "psycopg[binary]", *duckdb]
    return environment(
        "postgresql-peers", *packages, f"pyarrow=={version('pyarrow')}", project=False
    )


def cluster(scale):
    """Return the folder of a cluster with the tables, which is made on first use."""
    folder = TOOLS / "data" / f"postgresql_{scale:g}"
    if not (folder / "filled").exists():
        folder.mkdir(parents=True)
        postgresql.initialize(folder)
        unlogged = {"wal_level": "minimal", "max_wal_senders": 0}
        with postgresql.started(folder, **unlogged) as server:
            fill(server, "lineitem", f"FROM '{data.lineitem_parquet(scale)}'")
            fill(server, "wide", data.wide_query(round(4_000_000 * scale)))
        (folder / "filled").touch()
    return folder


def fill(server, table, sql):
    source = server.url(user="postgres")
    with closing(cloudfetch_dbapi.connect("cloudfetch_postgresql://", source=source)) as connection:
        rows = connection.load(
            table, data.plain_duckdb().sql(sql).to_arrow_reader(100_000), "create"
        )
        connection.commit()
    with server.admin() as admin:
        part = f"SELECT * FROM {table} LIMIT {rows // SHARES[table]}"
        admin.execute(f"CREATE TABLE {table}_part AS {part}")
        admin.execute(f"VACUUM (FREEZE, ANALYZE) {table}, {table}_part")


class Bench:
    def __init__(self, server, socket_folder, runs, parts):
        self.server, self.runs, self.parts = server, runs, parts
        self.source = server.url(user="postgres")
        self.beside = f"host={socket_folder} port={server.port} user=postgres"

    def job(self, client, table, way, url=None, **details):
        with self.server.admin() as admin:
            size = admin.execute("SELECT pg_relation_size(%s) / 8192", [table]).fetchone()[0]
        job = {"client": client, "table": table, "way": way, "pages": size, **details}
        return partial(read, job | {"url": url or self.source})

    def embedded(self, table, way):
        url, options = "cloudfetch_postgresql://", {"source": self.source}
        return self.job("cloudfetch_dbapi", table, way, url, options=options)

    def peers(self, table, way, parts):
        jobs = {
            f"{name}, {count} at once": self.job(client, table, way, parts=count)
            for name, client in PEERS.items()
            for count in parts
        }
        return jobs | {"DuckDB's extension": self.job("duckdb", table, way)}

    def cursors(self, table):
        formats = {"psycopg, text": False, "psycopg, binary": True}
        return {name: self.job("psycopg", table, "tuples", binary=b) for name, b in formats.items()}

    def arrow(self, table, way):
        ours = {"Cloud Fetch": self.embedded(table, way)}
        found = side_by_side(
            f"{table}, to Arrow: {way}", ours | self.peers(table, way, self.parts), self.runs
        )
        ours, duckdb = found.pop("Cloud Fetch").seconds, found.pop("DuckDB's extension").seconds
        judge("times as fast as the best of connectorx and ADBC", fastest(found) / ours, least=1.5)
        judge("times as fast as DuckDB's extension", duckdb / ours)

    def batches(self, table):
        self.arrow(table, "batches")

    def table(self, table):
        self.arrow(table, "table")

    def memory(self, table):
        sizes = {"the whole": table, f"1/{SHARES[table]} of it": f"{table}_part"}
        jobs = {name: self.embedded(each, "batches") for name, each in sizes.items()}
        whole, part = side_by_side(f"{table}, our memory", jobs, 1, same_data=False).values()
        judge("peak memory for the whole over that for the part", whole.peak / part.peak)

    def tuples(self, table):
        jobs = {"Cloud Fetch": self.embedded(table, "tuples"), **self.cursors(table)}
        found = side_by_side(f"{table}, to tuples", jobs, self.runs)
        ours = found.pop("Cloud Fetch").seconds
        judge("times as fast as psycopg's server-side cursor", fastest(found) / ours, least=1.7)

    def link(self, table):
        """The others are all held to the link's speed, so only the best of them reads the whole."""

        def jobs(table):
            ours = self.job("cloudfetch_dbapi", table, "batches", endpoint.url, options={})
            return {"Cloud Fetch": ours} | self.peers(table, "batches", [2]) | self.cursors(table)

        with postgresql.serve(self.beside) as endpoint:
            parts, wholes = jobs(f"{table}_part"), jobs(table)
            with limited(100):
                found = side_by_side(f"1/{SHARES[table]} of {table}, 100 Mbit/s", parts, 1)
                del found["Cloud Fetch"]
                names = ["Cloud Fetch", min(found, key=lambda name: found[name].seconds)]
                found = side_by_side(f"{table}, 100 Mbit/s", {n: wholes[n] for n in names}, 1)
        ours = found.pop("Cloud Fetch").seconds
        judge("times as fast as the best of the others", fastest(found) / ours, least=3.5)


def fastest(runs):
    return min(run.seconds for run in runs.values())


def read(job):
    python = sys.executable if job["client"] == "cloudfetch_dbapi" else peers_python()
    command = [python, "-m", "tests.benchmarks.postgresql_reader", json.dumps(job)]
    return Run(**json.loads(subprocess.check_output(command, cwd=ROOT)))


def main():
    rows = ["batches", "table", "memory", "tuples", "link"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=rows, default=rows, help="none: only prepare")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--parts", nargs="+", type=int, default=[1, 2, 4], help="for the peers")
    parser.add_argument("--scale", type=float, default=1, help="1: 6M rows of lineitem, 4M of wide")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        peers_python(), conda_program("postgresql", "postgres")  # installing needs the network
        cluster(arguments.scale)
        inside = [sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]]
        sys.exit(subprocess.call([*NAMESPACE, *inside], cwd=ROOT))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with (
        postgresql.scratch_folder() as sockets,
        postgresql.started(cluster(arguments.scale), unix_socket_directories=sockets) as server,
    ):
        bench = Bench(server, sockets, arguments.runs, arguments.parts)
        for table in arguments.tables if arguments.only else []:
            with server.admin() as admin:  # the operating system then has the table in memory
                admin.execute(f"SELECT count(*) FROM {table}")
            for row in arguments.only:
                getattr(bench, row)(table)


if __name__ == "__main__":
    main()
