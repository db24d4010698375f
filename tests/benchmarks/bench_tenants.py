"""What a tenant's own process costs, and how well it shields others from runaway queries."""

import argparse
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psutil

import cloudfetch_dbapi as cf
from tests.support import servers
from tests.support.big import ENDLESS

from .rig import Run, judge, side_by_side

TENANTS = "[north]\ntoken = north-secret\n\n[south]\ntoken = south-secret\n"
TABLE = "CREATE TABLE t AS SELECT i, hash(i) AS h, md5(i::VARCHAR) AS s FROM range(?) t(i)"
AGGREGATE = "SELECT sum(hash(s, h)) FROM t"
RUNAWAYS = 32


def timed(connection, sql, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        rows = connection.execute(sql).fetchall_arrow().num_rows
        times.append(time.perf_counter() - began)
    return Run(median(times), seen=rows)


def cores_used(endpoint, seconds):
    parent = psutil.Process(endpoint.popen.pid)
    processes = [parent, *parent.children()]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(seconds)
    return (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / seconds


@contextmanager
def runaways(connection):
    ids = [connection.submit(ENDLESS) for _ in range(RUNAWAYS)]
    try:
        yield
    finally:
        for statement_id in ids:
            connection.cancel(statement_id=statement_id)


def compare_processes(plain, child, runs):
    def both(title, sql, repeats, runs):
        jobs = {"one process": plain, "with a child": child}
        jobs = {name: partial(timed, each, sql, repeats) for name, each in jobs.items()}
        for warm in jobs.values():
            warm()
        return [run.seconds for run in side_by_side(title, jobs, runs).values()]

    # Many short turns, as a machine's speed can drift by more than the difference.
    without, with_child = both("SELECT 1", "SELECT 1", 21, 10 * runs)
    judge("milliseconds that a child adds", (with_child - without) * 1000, most=1)
    without, with_child = both("A large result, to Arrow", "FROM t", 1, 3 * runs)
    judge("times as long with a child", with_child / without, most=1.05)


def compare_runaways(endpoint, north, south):
    queries = {"SELECT 1": ("SELECT 1", 201), "an aggregate": (AGGREGATE, 7)}
    queries["a large result"] = ("FROM t", 3)
    quiet = {name: timed(north, *query) for name, query in queries.items()}
    print(f"\nBeside {RUNAWAYS} runaway queries of another tenant", flush=True)
    with runaways(south):
        time.sleep(3)
        judge("cores that they use while alone", cores_used(endpoint, 1))
        for name, query in queries.items():
            run = timed(north, *query)
            print(f"  {name:28}{quiet[name]} alone, {run} beside them")
            judge("times as long", run.seconds / quiet[name].seconds, most=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        tenants = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tenants.ini")
        tenants.write_text(TENANTS)
        single = stack.enter_context(servers.serve())
        shared = stack.enter_context(servers.serve("--tenants", tenants, token=None))
        url = f"cloudfetch://127.0.0.1:{shared.port}"
        connect = partial(cf.connect, autocommit=True)
        plain = stack.enter_context(connect(single.url))
        north = stack.enter_context(connect(url, token="north-secret"))
        south = stack.enter_context(connect(url, token="south-secret"))
        for connection in (plain, north):
            connection.execute(TABLE, [arguments.rows])
        compare_processes(plain, north, arguments.runs)
        time.sleep(3)
        judge("percent of a core for two idle tenants", 100 * cores_used(shared, 3))
        compare_runaways(shared, north, south)


if __name__ == "__main__":
    main()
