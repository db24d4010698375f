"""The step after a look at a large result, beside the same step when it must drain the result."""

import argparse
import time
from contextlib import closing
from functools import partial

import cloudfetch_dbapi as cf
from tests.support.servers import serve

from .rig import Run, judge, side_by_side

STEPS = {
    "SELECT 1": lambda connection: connection.execute("SELECT 1").fetchall(),
    "commit": cf.Connection.commit,
}


def after_a_look(url, rows, step, *, must_drain):
    with closing(cf.connect(url)) as connection:
        if must_drain:
            connection.execute("PREPARE cannot_be_copied AS SELECT 1")
        cursor = connection.execute(f"FROM range({rows})")
        cursor.fetchmany(10)
        began = time.perf_counter()
        step(connection)
        seconds = time.perf_counter() - began
        return Run(seconds, seen=cursor.fetchone())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is 300M rows")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = int(300_000_000 * arguments.scale)
    with serve() as endpoint:
        for place, url in {"embedded": "cloudfetch://", "served": endpoint.url}.items():
            for name, step in STEPS.items():
                jobs = {
                    "set aside": partial(after_a_look, url, rows, step, must_drain=False),
                    "drained": partial(after_a_look, url, rows, step, must_drain=True),
                }
                found = side_by_side(f"{place}: {name}", jobs, arguments.runs)
                judge("times as fast", found["drained"].seconds / found["set aside"].seconds)
                judge("seconds", found["set aside"].seconds, most=0.5)


if __name__ == "__main__":
    main()
