"""From query to last row through `cloudfetch serve`: beside Quack, and with each codec.

Rows on a limited link run in a network namespace of their own, where `tc` limits the total speed of
loopback. That needs Linux, with `unshare`, `ip` and `tc`. Each read is in a new process, on a new
connection, and is checked against Quack's. See docs/benchmarks.md.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

import psutil

from cloudfetch_dbapi.chunks.codec import CODECS
from tests.support import ROOT, data, servers

from . import quack
from .rig import judge


@dataclass(frozen=True)
class Row:
    way: str = "table"
    mbit: int | None = None
    least: float | None = None  # times as fast as Quack; with none, auto meets the fixed codecs
    lineitem: float = 1  # the share of each table that is read, as the whole could take minutes
    wide: float = 1
    is_long: bool = False


ROWS = {
    "arrow": Row(least=2.5),
    "arrow-200": Row(mbit=200, least=3, wide=1 / 4, is_long=True),
    "tuples": Row("tuples", least=7, is_long=True),
    "auto": Row(),
    "auto-1000": Row(mbit=1000, wide=1 / 4),
    "auto-100": Row(mbit=100, lineitem=1 / 2, wide=1 / 8, is_long=True),
}
KEYS = {"lineitem": ("l_orderkey", 6_000_000), "wide": ("id", 4_000_000)}  # their ends at scale 1
MOST_TIMES_AS_LONG = 1.15
GIVE_UP = 1.1  # times auto's time; a fixed codec that takes longer cannot change the verdict
NAMESPACE = ["unshare", "--map-root-user", "--net"]


@dataclass
class Read:
    seconds: float
    client_cpu: float = 0
    server_cpu: float = 0
    is_whole: bool = True


class Bench:
    def __init__(self, table, endpoint, peer, arguments):
        self.table, self.endpoint, self.peer, self.arguments = table, endpoint, peer, arguments
        self.seen = {}  # the summary of each query's rows, by the query and the way it was read

    def measure(self, row):
        """Print one row's times, and return the arguments with which to `judge` it."""
        share, sql = getattr(row, self.table) * self.arguments.share, f"FROM {self.table}"
        if share < 1:
            key, end = KEYS[self.table]
            sql += f" WHERE {key} < {round(end * self.arguments.scale * share)}"
        title = ", ".join(
            [
                self.table if share >= 1 else f"{share:.3g} of {self.table}",
                "to Arrow" if row.way == "table" else "to tuples",
                f"{row.mbit} Mbit/s in all" if row.mbit else "loopback",
            ]
        )
        print(f"\n{title}", flush=True)
        runs = self.arguments.long_runs if row.is_long else self.arguments.runs
        if row.least:
            return f"{title}, times as fast as Quack", self.against_quack(row, sql, runs), row.least
        ratio = self.against_fixed_codecs(row, sql, runs)
        return f"{title}, auto's time over the best fixed codec's", ratio, None, MOST_TIMES_AS_LONG

    def against_quack(self, row, sql, runs):
        with limited(row.mbit):
            pairs = [
                [self.read(row.way, sql, codec) for codec in ("auto", None)] for _ in range(runs)
            ]
        ours, theirs = map(report, ["Cloud Fetch", "Quack"], zip(*pairs, strict=True))
        print(f"  chunks of our last read: {self.last_codecs()}")
        return theirs / ours

    def against_fixed_codecs(self, row, sql, runs):
        reads = defaultdict(list)
        if (sql, row.way) not in self.seen:
            self.read(row.way, sql, None)  # only to check the others against
        with limited(row.mbit):
            for _ in range(runs):
                reads["auto"].append(auto := self.read(row.way, sql, "auto"))
                chosen = self.last_codecs()
                # Not on loopback: a read that stops early frees less memory, which slows the next.
                limit = GIVE_UP * auto.seconds if row.mbit else None
                for codec in CODECS:
                    reads[codec].append(self.read(row.way, sql, codec, limit))
        auto, *fixed = map(report, reads, reads.values())
        print(f"  chunks of auto's last read: {chosen}")
        return auto / min(fixed)

    def read(self, way, sql, codec, limit=None):
        """Read in a new process: with a codec, or else with Quack. Stop after `limit` seconds."""
        server = self.endpoint if codec else self.peer
        job = {"way": way, "sql": sql, "codec": codec, "url": server.url, "port": server.port}
        python = sys.executable if codec else quack.quack_python()
        command = [
            python,
            "-m",
            "tests.benchmarks.served_reader",
            json.dumps(job | {"limit": limit}),
        ]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as reader:
            assert reader.stdout.readline() == "began\n"
            cpu, line = cpu_seconds(server), reader.stdout.readline()
            cpu, seen = cpu_seconds(server) - cpu, reader.stdout.read()
        assert reader.returncode == 0
        if not line:
            return Read(limit, is_whole=False)
        first = self.seen.setdefault((sql, way), seen)
        assert seen == first, f"the readers disagree: {first} and {seen}"
        return Read(*json.loads(line), cpu)

    def last_codecs(self):
        return re.findall(r"state=SUCCEEDED .* codecs=(\w\S+)", self.endpoint.log)[-1]


@contextmanager
def limited(mbit):
    if not mbit:
        yield
        return
    shape = f"tc qdisc add dev lo root tbf rate {mbit}mbit burst 512kb latency 50ms"
    subprocess.run(shape.split(), check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)


def cpu_seconds(server):
    return sum(psutil.Process(server.popen.pid).cpu_times()[:2])


def report(name, reads):
    """Print a reader's times, and return their median."""
    times = sorted(read.seconds for read in reads)
    line = f"  {name:12}{median(times):7.2f} s   {times[0]:.2f} to {times[-1]:.2f} s"
    if whole := [read for read in reads if read.is_whole]:
        client = median(read.client_cpu for read in whole)
        server = median(read.server_cpu for read in whole)
        line += f"   CPU: {server:.2f} s in the server, {client:.2f} s in the client"
    if stopped := len(reads) - len(whole):
        line += f"   ({stopped} of {len(reads)} stopped unfinished, at {GIVE_UP} times auto's time)"
    print(line, flush=True)
    return median(times)


def databases(table, scale):
    """Return our file and Quack's, which are made on first use."""
    if table == "wide":
        ours = data.wide_database(round(KEYS[table][1] * scale))
    else:
        ours = data.lineitem_database(scale)
    return ours, quack.copy_of(ours, table)


def run(table, arguments):
    ours, theirs = databases(table, arguments.scale)
    with servers.serve("--database", ours, "--read-only") as endpoint, quack.serve(theirs) as peer:
        bench = Bench(table, endpoint, peer, arguments)
        for codec in ["auto", None]:  # both servers then have the table in memory
            bench.read("table", f"SELECT max(COLUMNS(*)) FROM {table}", codec)
        for name in arguments.only:
            began = time.monotonic()
            verdict = bench.measure(ROWS[name])
            judge(*verdict)
            print(f"  the row {name} took {time.monotonic() - began:.0f} s", flush=True)
            yield verdict


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=ROWS, default=ROWS, help="none: only prepare")
    parser.add_argument("--tables", nargs="+", choices=KEYS, default=KEYS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--long-runs", type=int, default=1, help="for tuples and for slow links")
    parser.add_argument("--scale", type=float, default=1, help="1: 6M rows of lineitem, 4M of wide")
    parser.add_argument("--share", type=float, default=1, help="of the rows that each row reads")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if arguments.inside:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    else:
        quack.quack_python()  # installing needs the network
        for table in arguments.tables:
            databases(table, arguments.scale)
        if shaped := [name for name in arguments.only if ROWS[name].mbit]:
            probe = f"{' '.join(NAMESPACE)} sh -c 'ip link set lo up && tc qdisc show'"
            status, output = subprocess.getstatusoutput(probe)
            if status == 0:
                inside = [sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]]
                sys.exit(subprocess.call([*NAMESPACE, *inside], cwd=ROOT))
            print(f"Left out, as no link can be limited here ({output}): {', '.join(shaped)}")
            arguments.only = [name for name in arguments.only if name not in shaped]
    if arguments.only:
        verdicts = [verdict for table in arguments.tables for verdict in run(table, arguments)]
        print("\nIn all")
        for verdict in verdicts:
            judge(*verdict)


if __name__ == "__main__":
    main()
