"""Small queries: `SELECT 1` beside Quack and the release, served and embedded."""

import argparse
from contextlib import ExitStack
from functools import partial

from tests.support.servers import serve
from tests.support.tools import released_python

from . import quack
from .contenders import contender
from .rig import judge, side_by_side

REPEATS = 100  # in each turn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is 1,500 queries a client")
    parser.add_argument("--sql", default="SELECT 1")
    arguments = parser.parse_args()
    released = released_python()
    with ExitStack() as stack:
        enter = stack.enter_context
        clients = {
            "served": contender("ours", enter(serve()).url),
            "Quack": contender("quack", enter(quack.serve()).port, quack.quack_python()),
            "served, 0.1.0": contender("ours", enter(serve(python=released)).url, released),
            "embedded": contender("ours", "cloudfetch://"),
            "DuckDB in process": contender("duckdb", ":memory:"),
            "embedded, 0.1.0": contender("ours", "cloudfetch://", released),
        }
        jobs = {
            name: partial(enter(client), "small", arguments.sql, REPEATS)
            for name, client in clients.items()
        }
        for warm in jobs.values():
            warm()
        turns = max(1, round(15 * arguments.scale))
        found = side_by_side(arguments.sql, jobs, turns)
    for ours, peer, most in [
        ("served", "Quack", 1.4),
        ("served", "served, 0.1.0", 1),
        ("embedded", "embedded, 0.1.0", 1),
        ("embedded", "DuckDB in process", None),
    ]:
        ratio = found[ours].seconds / found[peer].seconds
        judge(f"{ours}: times as long as {peer}", ratio, most=most)


if __name__ == "__main__":
    main()
