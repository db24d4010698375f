"""From query to last row on an embedded connection, beside DuckDB in process.

Each side is a process that keeps the same file open, and they read the table in turns.
"""

import argparse
from functools import partial

from tests.support import data

from .contenders import contender
from .rig import judge, side_by_side

MOST_TIMES_AS_LONG = 1.5
WIDE_ROWS = 4_000_000
WAYS = {"batches": "Arrow batches", "table": "one Arrow table"}


def compare(database, table, runs):
    sql = f"FROM {table}"
    with (
        contender("ours", f"cloudfetch:///{database}", read_only=True) as ours,
        contender("duckdb", database, read_only=True) as theirs,
    ):
        # This also brings the table into each side's cache.
        digests = [client("digest", sql).seen for client in (ours, theirs)]
        assert digests[0] == digests[1], f"the readers disagree: {digests}"
        for way, name in WAYS.items():
            jobs = {"embedded": partial(ours, way, sql), "DuckDB": partial(theirs, way, sql)}
            found = side_by_side(f"{sql}: {digests[0][0]:,} rows, to {name}", jobs, runs)
            ratio = found["embedded"].seconds / found["DuckDB"].seconds
            judge("times as long as DuckDB in process", ratio, most=MOST_TIMES_AS_LONG)


def main():
    tables = ["lineitem", "wide"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1: 6M rows of lineitem, 4M of wide")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    arguments = parser.parse_args()
    for table in arguments.tables:
        if table == "wide":
            database = data.wide_database(round(WIDE_ROWS * arguments.scale))
        else:
            database = data.lineitem_database(arguments.scale)
        compare(database, table, arguments.runs)


if __name__ == "__main__":
    main()
