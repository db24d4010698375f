"""The wide extract from one Spark: by its Thrift Server, by Spark Connect and by Cloud Fetch.

Run `python -m tests.benchmarks.bench_spark`. One Spark with two cores serves all three from the
same Parquet files, and our chunks go through MinIO. Each client is connected and warmed up first,
and each figure is the best of the runs. The last table works out, from the measured CPU times,
what a large cluster would deliver.
"""

import argparse
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import psutil
import pyarrow as pa

import cloudfetch_dbapi
from tests.support import ROOT, TOOLS, data, servers, spark
from tests.support.proxy import FaultProxy

# The Thrift Server and Spark Connect hold the result on the driver.
SETTINGS = {"spark.driver.memory": "6g", "spark.driver.maxResultSize": 0}
WARM_UP_ROWS = 100_000
TARGETS = {"Arrow": 6, "tuples": 5}

# The cluster of docs/spark.md. These are assumptions, not measurements.
EXECUTORS, EXECUTOR_CORES, CLIENT_CORES = 100, 4, 8
NETWORK = 10e9 / 8  # bytes a second, for each machine
STORE_PUTS = 3500  # a second: what S3 documents for one prefix


def wide_parquet(rows):
    """Return a folder with the extract in two files, one for each core."""
    folder = TOOLS / "data" / f"wide_{rows}_parquet"
    folder.mkdir(parents=True, exist_ok=True)
    with data.plain_duckdb() as duckdb:
        for half, condition in enumerate([f"id < {rows // 2}", f"id >= {rows // 2}"]):
            if not (path := folder / f"{half}.parquet").exists():
                query = f"FROM ({data.wide_query(rows)}) WHERE {condition}"
                duckdb.execute(f"COPY ({query}) TO '{folder}/_part' (FORMAT parquet)")
                (folder / "_part").replace(path)
    return folder


def query(rows):
    return f"SELECT * FROM parquet.`{wide_parquet(rows)}`"


def open_ways(running, port, address, url):
    """Connect each client once, and return a function from SQL to a result for each way."""
    from pyhive import hive
    from pyspark.sql import SparkSession

    thrift = running.enter_context(closing(hive.connect("127.0.0.1", port, username="bench")))
    session = SparkSession.builder.remote(address).create()
    running.callback(session.stop)
    ours = running.enter_context(cloudfetch_dbapi.connect(url))
    thrift_cursor = partial(thrift.cursor, arraysize=10_000)  # faster than its default
    return {
        "Thrift, tuples": partial(fetch, thrift_cursor, "fetchall"),
        "Connect, Arrow": lambda sql: session.sql(sql).toArrow(),
        "Cloud Fetch, Arrow": partial(fetch, ours.cursor, "fetchall_arrow"),
        "Cloud Fetch, tuples": partial(fetch, ours.cursor, "fetchall"),
    }


def fetch(open_cursor, method, sql):
    with closing(open_cursor()) as cursor:
        cursor.execute(sql)
        return getattr(cursor, method)()


def rows_to_arrow(rows):
    return pa.table({str(i): pa.array(column) for i, column in enumerate(zip(*rows, strict=True))})


def digest(result):
    """Hash every value, in the order of `id`. PyHive gives dates as text, and zones differ."""
    table = result if isinstance(result, pa.Table) else rows_to_arrow(result)
    table = table.sort_by(table.column_names[0])
    kinds = {4: pa.decimal128(18, 2), 5: pa.date32(), 6: pa.timestamp("us")}
    columns = (column.cast(kinds.get(i, column.type)) for i, column in enumerate(table.columns))
    return len(table), [hash(tuple(column.to_pylist())) for column in columns]


def cpu_clocks(pid):
    """Return the CPU seconds of a process, and of each that it started."""
    root, clocks = psutil.Process(pid), {}
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            clocks[process.pid] = sum(process.cpu_times()[:2])
    return clocks


@dataclass
class Run:
    seconds: float
    cpu: dict  # seconds, by process

    def __add__(self, other):
        cpu = {name: spent + other.cpu[name] for name, spent in self.cpu.items()}
        return Run(self.seconds + other.seconds, cpu)


def timed(job, processes):
    before = {name: cpu_clocks(pid) for name, pid in processes.items()}
    began, began_cpu = time.perf_counter(), time.process_time()
    result = job()
    seconds, client = time.perf_counter() - began, time.process_time() - began_cpu
    cpu = {
        name: sum(now - before[name].get(pid, 0) for pid, now in cpu_clocks(root).items())
        for name, root in processes.items()
    }
    return result, Run(seconds, cpu | {"client": client})


def measure(ways, rows, runs, processes):
    """Return the best run of each way, having checked that all read the same values."""
    found, digests = defaultdict(list), {}
    sql, warm_up = query(rows), query(min(rows, WARM_UP_ROWS))
    for name, read in ways.items():
        read(warm_up)
        for _ in range(runs):
            result = None  # freed outside the timing
            result, run = timed(partial(read, sql), processes)
            found[name].append(run)
        if name == "Thrift, tuples":  # PyHive has no other way to Arrow
            result, more = timed(partial(rows_to_arrow, result), processes)
            found["Thrift, Arrow"] = [run + more for run in found[name]]
        digests[name], result = digest(result), None
    assert all(each == digests["Thrift, tuples"] for each in digests.values()), digests
    assert digests["Thrift, tuples"][0] == rows
    return {name: min(each, key=lambda run: run.seconds) for name, each in found.items()}


def endpoint_cpu_for_a_chunk(bucket, address, sql):
    """With chunks this small and many, the cost of the statement itself disappears."""
    with (
        spark.serve_spark(*bucket.flags, "--chunk-size", "100kB", master=address) as endpoint,
        cloudfetch_dbapi.connect(endpoint.url, codec="lz4") as connection,
    ):
        cursor = connection.cursor()
        cursor.execute("SELECT 1").fetchall()
        _, run = timed(lambda: cursor.execute(sql).fetchall_arrow(), {"it": endpoint.popen.pid})
        return run.cpu["it"] / cursor.stats.chunks


@dataclass
class Traffic:
    arrow: int = 0
    stored: int = 0
    chunks: int = 0
    endpoint: int = 0  # its requests and replies, and the chunks that it wrote itself


def count_traffic(url, sql):
    """Read the result once more, untimed, through a proxy that counts."""
    sizes = []

    def count(request):
        reply = request.forward()
        sizes.append((request, len(request.body) + len(reply.body)))
        return reply

    with FaultProxy() as proxy:
        proxy.rule = count
        with cloudfetch_dbapi.connect(url, proxy=proxy.url, codec="lz4") as connection:
            table = fetch(connection.cursor, "fetchall_arrow", sql)
    stored = [(request.url.partition("?")[0], size) for request, size in sizes if request.is_store]
    by_endpoint = sum(size for path, size in stored if re.search(r"/\d+\.chunk$", path))
    control = sum(size for request, size in sizes if not request.is_store)
    total, chunks = sum(size for _, size in stored), len({path for path, _ in stored})
    return Traffic(table.nbytes, total, chunks, control + by_endpoint)


def report(best, traffic, rows):
    print(f"{rows:,} rows: {traffic.arrow / 1e6:,.0f} MB in Arrow, ", end="")
    print(f"{traffic.stored / 1e6:,.0f} MB stored in {traffic.chunks} chunks\n")
    names = list(next(iter(best.values())).cpu)
    print(f"{'':22}{'seconds':>8}   CPU seconds:" + "".join(f"{name:>10}" for name in names))
    for name, run in sorted(best.items()):
        print(f"{name:22}{run.seconds:8.2f}{'':15}" + "".join(f"{run.cpu[n]:10.2f}" for n in names))
    print()
    for form, target in TARGETS.items():
        ratio = best[f"Thrift, {form}"].seconds / best[f"Cloud Fetch, {form}"].seconds
        print(f"To {form}: {ratio:.1f} times as fast as Thrift (target: {target})")
    ratio = best["Connect, Arrow"].seconds / best["Cloud Fetch, Arrow"].seconds
    print(f"To Arrow: {ratio:.2f} times as fast as Spark Connect's toArrow (no target)")
    share = traffic.endpoint / traffic.stored
    print(f"Through the endpoint: {traffic.endpoint:,} bytes, {share:.4%} of the stored bytes")


def project(best, traffic, chunk_cpu):
    arrow, tuples = best["Cloud Fetch, Arrow"], best["Cloud Fetch, tuples"]
    size = traffic.arrow
    z, c = size / traffic.stored, size / traffic.chunks
    e, a, t = size / arrow.cpu["Spark"], size / arrow.cpu["client"], size / tuples.cpu["client"]
    p, h = c / chunk_cpu, size / best["Thrift, tuples"].cpu["client"]
    print("\nInputs of docs/spark.md, in MB of Arrow data:")
    for name, value in {"E": e, "P": p, "A": a, "T": t, "H": h}.items():
        print(f"  {name}  {value / 1e6:10,.0f} MB a CPU second")
    print(f"  C  {c / 1e6:10,.1f} MB a chunk\n  Z  {z:10.2f} bytes for each one stored")
    limits = {
        "Executors' cores": EXECUTORS * EXECUTOR_CORES * e,
        "Executors' network": EXECUTORS * NETWORK * z,
        "The store's requests": STORE_PUTS * c,
        "The endpoint's one core": p,
        "One client's network": NETWORK * z,
        "One client's cores, to Arrow": CLIENT_CORES * a,
        "One client, to tuples": t,
        "One client of the Thrift Server": h,
    }
    print(f"\nLimits with {EXECUTORS} executors of {EXECUTOR_CORES} cores:")
    for name, rate in limits.items():
        print(f"  {name:34}{rate / 1e9:8.2f} GB/s")
    shared, alone = list(limits)[:4], list(limits)[:6]
    first, first_alone = min(shared, key=limits.get), min(alone, key=limits.get)
    print(f"One client gets {limits[first_alone] / 1e9:.1f} GB/s of Arrow. Limit: {first_alone}.")
    print(f"Many clients get {limits[first] / 1e9:.1f} GB/s. Limit: {first}, ", end="")
    print(f"at {limits[first] / limits[first_alone]:.0f} clients.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=2)
    arguments = parser.parse_args()
    if not find_spec("pyhive"):  # the other two clients are in Spark's environment
        command = [spark.python(), "-m", __spec__.name, *sys.argv[1:]]
        sys.exit(subprocess.run(command, cwd=ROOT).returncode)
    with ExitStack() as running:
        bucket = running.enter_context(servers.minio())
        driver, port, address = running.enter_context(spark.thrift_server(SETTINGS))
        endpoint = running.enter_context(spark.serve_spark(*bucket.flags, master=address))
        ways = open_ways(running, port, address, endpoint.url)
        watched = {"Spark": driver, "endpoint": endpoint, "MinIO": bucket.process}
        processes = {name: server.popen.pid for name, server in watched.items()}
        best = measure(ways, arguments.rows, arguments.runs, processes)
        traffic = count_traffic(endpoint.url, query(arguments.rows))
        few = query(min(arguments.rows, WARM_UP_ROWS))
        chunk_cpu = endpoint_cpu_for_a_chunk(bucket, address, few)
    report(best, traffic, arguments.rows)
    project(best, traffic, chunk_cpu)


if __name__ == "__main__":
    main()
