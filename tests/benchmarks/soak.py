"""Many clients of four tenants, while clients die, one tenant misbehaves and the store fails.

Every row and every commit is checked, and the status is 1 if any check fails.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support import servers
from tests.support.prometheus import get, scrape

from . import soak_checks as checks
from .soak_clients import TENANTS, Plan, ordinary_clients, timers, vandals
from .soak_store import FailingStore

OPERATOR = "operator-secret"
CLIENTS_A_PROCESS = 4
KILLS_A_CYCLE = 6
# What each client would otherwise import for itself.
SHARED_IMPORTS = [
    checks.__name__,
    scrape.__module__,
    "cloudfetch_dbapi.backends.statement_api",
    "cloudfetch_dbapi.load.load",
    "pandas",
    "psutil",
]


class Clients:
    """The client processes. One that is killed gives way to a new one."""

    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(SHARED_IMPORTS)
        self._names = itertools.count()
        self._ordinary = []  # each with its tenant and its number of clients
        self._alive = []
        self.kills = 0
        self._start(os.getpid).join()  # so that the imports are done before the clock starts

    def start(self, plan, count):
        self._plan = plan
        self._start(timers, plan)
        self._start(vandals, plan)
        for index, tenant in enumerate(TENANTS):
            share = len(range(index, count, len(TENANTS)))
            for first in range(0, share, CLIENTS_A_PROCESS):
                self._start_ordinary(tenant, min(CLIENTS_A_PROCESS, share - first))

    def kill_one(self, pick):
        process, tenant, count = self._ordinary.pop(pick.randrange(len(self._ordinary)))
        process.kill()
        process.join()
        if process.exitcode == -signal.SIGKILL:  # or it had ended by itself, which `finish` judges
            self._alive.remove(process)
        self.kills += 1
        self._start_ordinary(tenant, count)

    def finish(self):
        """Wait for the clients to end, and yield a complaint about each that does not end well."""
        deadline = time.time() + 120
        for process in self._alive:
            process.join(max(0, deadline - time.time()))
            if process.exitcode != 0:
                yield f"a process of {process.name} hung or failed (status {process.exitcode})"

    def close(self):
        for process in self._alive:
            process.kill()

    def _start_ordinary(self, tenant, count):
        names = list(itertools.islice(self._names, count))
        process = self._start(ordinary_clients, self._plan, tenant, names)
        self._ordinary.append((process, tenant, count))

    def _start(self, job, *arguments):
        process = self._context.Process(target=job, name=job.__name__, args=arguments)
        process.start()
        self._alive.append(process)
        return process


def bytes_under(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def measure(endpoint, folders):
    """Return the memory, descriptors and disk that the endpoint uses now."""
    parent, metrics = psutil.Process(endpoint.popen.pid), scrape(endpoint.port, OPERATOR)
    get(endpoint.port, "/ready")
    figures = {("the parent", "MB of memory"): parent.memory_info().rss / 1e6}
    for tenant in TENANTS:
        if metrics[f"tenant_up {tenant}"]:
            figures[tenant, "MB of memory"] = metrics[f"tenant_memory_bytes {tenant}"] / 1e6
    figures["the parent", "descriptors"] = parent.num_fds()
    with suppress(psutil.Error):  # one has just crashed
        children = parent.children(recursive=True)
        figures["the tenants", "descriptors"] = sum(child.num_fds() for child in children)
    return figures | {(name, "MB of disk"): bytes_under(it) / 1e6 for name, it in folders.items()}


def run(plan, clients, store, endpoint, folders):
    """Kill clients and cut off the store until the time is up, and return the measurements."""
    pick, samples = random.Random(1), defaultdict(list)
    store.set_failing(True)
    while not plan.is_over:
        time.sleep(0.5)
        if clients.kills + 1 < (time.time() - plan.start) / plan.cycle * KILLS_A_CYCLE:
            clients.kill_one(pick)
            if pick.random() < 1 / KILLS_A_CYCLE:
                store.begin_outage()
        for key, value in measure(endpoint, folders).items():
            samples[key].append(value)
    store.set_failing(False)
    return samples


def all_freed(endpoint, bucket_folder, descriptors_at_start, seconds):
    """Wait until the endpoint holds nothing for any client, and complain if it never does."""
    held = ("sessions", "statements_running", "statements_queued", "statements_paused")
    names = [f"{name} {tenant}" for name in (*held, "stored_bytes") for tenant in TENANTS]
    began = time.time()
    while time.time() < began + seconds:
        metrics = scrape(endpoint.port, OPERATOR)
        left = {name: metrics.get(name) for name in names if metrics.get(name) != 0}
        more = psutil.Process(endpoint.popen.pid).num_fds() - descriptors_at_start
        if more > checks.NOISE["descriptors"]:
            left["more descriptors than at the start"] = more
        objects = sum("xl.meta" in names for _, _, names in os.walk(bucket_folder))
        status = get(endpoint.port, "/ready")[1]
        if not left and not objects and "ready" in status:
            print(f"All was freed {time.time() - began:.0f} s after the last client ended")
            return
        time.sleep(1)
    yield f"{seconds:.0f} s after the end, there are {objects} objects and {left}; {status}"


def serve(folder, store_flags, lease):
    sections = [
        f"[{name}]\ntoken = {name}-secret\ndatabase = {folder / name}.duckdb\n" for name in TENANTS
    ]
    (folder / "tenants.ini").write_text("".join(sections))
    flags = [
        *("--tenants", folder / "tenants.ini", "--operator-token", OPERATOR, *store_flags),
        *("--inline-threshold", "100kB", "--chunk-size", "1MB", "--log-format", "json"),
        *("--lease", f"{lease}s", "--result-life", f"{lease}s"),
    ]
    env = {"TMPDIR": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    return servers.serve(*flags, token=None, env=env)


def soak(arguments, resources):
    """Run the test, print its figures, and return what is wrong."""
    folder, journals = (
        Path(resources.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)
    )
    bucket = resources.enter_context(servers.minio())
    bucket_folder = Path(psutil.Process(bucket.process.popen.pid).cwd(), "data", "results")
    store = FailingStore(bucket.options["endpoint"])
    bucket.options["endpoint"] = store.url
    lease = min(60, max(10, arguments.seconds // 10))
    endpoint = resources.enter_context(serve(folder, bucket.flags, lease))
    descriptors = psutil.Process(endpoint.popen.pid).num_fds()
    clients = Clients()
    resources.callback(clients.close)
    plan = Plan(endpoint.port, journals, time.time(), arguments.seconds, arguments.pause)
    for tenant in TENANTS:
        with plan.connect(tenant, autocommit=True) as connection:
            connection.execute("CREATE TABLE ledger (client BIGINT, number BIGINT, part BIGINT)")

    clients.start(plan, arguments.clients)
    folders = {"the store": bucket_folder, "the databases and temporary files": folder}
    samples = run(plan, clients, store, endpoint, folders)
    faults = [*clients.finish(), *all_freed(endpoint, bucket_folder, descriptors, 3 * lease)]
    metrics = scrape(endpoint.port, OPERATOR)
    endpoint.popen.terminate()
    if status := endpoint.popen.wait(60):
        faults.append(f"the endpoint ended with status {status}")

    notes, log = checks.read_journals(journals), endpoint.log
    if arguments.log:
        arguments.log.write_text(log)
    return [
        *faults,
        *checks.harm(notes, metrics, log, clients.kills, store.finish()),
        *checks.reads(notes),
        *checks.errors(notes),
        *checks.commits(notes, folder),
        *checks.flatness(samples, arguments.seconds),
        *checks.latency(notes),
        *checks.clean_log(log, bucket.options["secret_access_key"]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=256)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--pause", type=float, default=2, help="a client's longest pause, in s")
    parser.add_argument("--log", type=Path, help="a file for a copy of the endpoint's log")
    arguments = parser.parse_args()
    if arguments.clients < len(TENANTS) or arguments.seconds < 20:
        parser.error(f"the test needs at least {len(TENANTS)} clients and 20 seconds")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(f"{arguments.clients} clients of four tenants, for {arguments.seconds} s", flush=True)
    with ExitStack() as resources:
        faults = soak(arguments, resources)
    print("\n".join(f"FAILED: {fault}" for fault in faults) or "Every check passed")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
