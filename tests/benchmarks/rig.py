"""An endpoint on a large table, the benchmarks' store before it, and timed reads of both."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.support import ROOT, servers
from tests.support.databricks import peers_python

from .front import Conditions, Front, front


@dataclass
class Run:
    seconds: float
    peak: float = 0  # bytes
    seen: object = None
    stats: str = ""

    def __str__(self):
        return _duration(self.seconds) + (f" {self.peak / 1e6:6.0f} MB" if self.peak else "")


def _duration(seconds):
    return f"{seconds * 1000:7.3f} ms" if seconds < 0.1 else f"{seconds:8.3f} s"


@dataclass
class Rig:
    database: Path
    sql: str
    folder: Path
    endpoint: servers.Served
    front: Front

    def read(
        self, way, client="ours", conditions=None, sql=None, attach=None, repeats=1, **options
    ):
        """Read in a new process: through the front with `conditions`, or else directly."""
        self.front.set(conditions or Conditions())
        job = {"way": way, "client": client, "options": options, "repeats": repeats}
        job |= {"sql": sql or self.sql, "attach": attach, "database": str(self.database)}
        job |= {"port": (self.front if conditions else self.endpoint).port, "token": servers.TOKEN}
        python = peers_python(client) if client in ("sea", "kernel") else sys.executable
        command = [python, "-m", "tests.benchmarks.reader", json.dumps(job)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return Run(**json.loads(done.stdout.splitlines()[-1]))


@contextmanager
def rig(database, table):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--database", database, "--read-only", "--store", folder, "--result-life", "1d"]
        with servers.serve(*flags) as endpoint, front(endpoint.port, folder) as before:
            yield Rig(database, f"SELECT * FROM {table}", Path(folder), endpoint, before)


def side_by_side(title, jobs, runs, same_data=True):
    """Run the jobs in turns, check that all read the same data, and return each one's medians."""
    print(f"\n{title}", flush=True)
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(runs)]
    seen = {json.dumps(run.seen) for one in rounds for run in one.values() if run.seen}
    assert len(seen) == 1 or not same_data, f"the readers disagree: {seen}"
    medians = {}
    for name in jobs:
        times, peaks = zip(*((one[name].seconds, one[name].peak) for one in rounds), strict=True)
        medians[name] = Run(median(times), median(peaks))
        spread = " to ".join(_duration(pick(times)).strip() for pick in (min, max))
        print(f"  {name:28}{medians[name]!s:21} {spread}", flush=True)
    return medians


def judge(what, value, least=None, most=None):
    verdict = ""
    if least or most:
        met = value >= least if least else value <= most
        target = f"at least {least}" if least else f"at most {most}"
        verdict = f" ({target}: {'met' if met else 'MISSED'})"
    print(f"    {what}: {value:.2f}{verdict}", flush=True)
