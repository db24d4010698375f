"""Writing rows from Python: upserts by `executemany`, merges, and a multi-row VALUES of markers.

Each way starts from the same table and a list of tuples, and must leave the same table. The
baseline of an upsert is a load of an Arrow table that is already built, and one statement.
"""

import argparse
import random
import time
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import pyarrow as pa

import cloudfetch_dbapi
from tests.support import postgresql
from tests.support.servers import serve

from .rig import Run, judge, side_by_side

NAMES = ["id", "name", "price", "day"]
ROW = "(?, ?, ?, ?)"
CONFLICT = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{n} = excluded.{n}" for n in NAMES[1:])
DIGEST = "SELECT count(*), sum(id * price), sum(length(name)), max(day) FROM t"
MOST_MARKERS = 65_535  # PostgreSQL's limit for a statement


def make_rows(ids):
    first = date(2024, 1, 1)
    return [
        (id_, f"name {n}", Decimal(n % 10_000).scaleb(-2), first + timedelta(n % 365))
        for n, id_ in enumerate(ids)
    ]


def as_table(rows):
    return pa.table(list(zip(*rows, strict=True)), names=NAMES)


def timed(connection, old_rows, write):
    cursor = connection.cursor()
    cursor.execute("DROP TABLE IF EXISTS t")
    cursor.execute("CREATE TABLE t (id INT PRIMARY KEY, name TEXT, price DECIMAL(9, 2), day DATE)")
    if old_rows:
        connection.load("t", as_table(old_rows))
    connection.commit()
    start = time.perf_counter()
    write(cursor)
    connection.commit()
    seconds = time.perf_counter() - start
    return Run(seconds, seen=str(cursor.execute(DIGEST).fetchall()))


def upserts(measure, connection, title, ids):
    """Half of the keys are in the table already."""
    rows = make_rows(ids)
    latest = as_table({row[0]: row for row in rows}.values())

    def load_and_statement(cursor):
        connection.load("staged", latest, "replace")
        cursor.execute(f"INSERT INTO t SELECT * FROM staged {CONFLICT}")

    ways = {
        "load and one statement": load_and_statement,
        "merge": lambda cursor: connection.load("t", latest, "merge", key="id"),
        "executemany": lambda cursor: cursor.executemany(
            f"INSERT INTO t VALUES {ROW} {CONFLICT}", rows
        ),
    }
    seconds = measure(title, make_rows(range(0, max(ids), 2)), ways)
    base = seconds["load and one statement"]
    judge("merge: times as long", seconds["merge"] / base)
    judge("executemany: times as long", seconds["executemany"] / base, most=20)


def values_lists(measure, count):
    rows = make_rows(range(count))
    sql = "INSERT INTO t VALUES " + ", ".join([ROW] * count)
    flat = [value for row in rows for value in row]
    ways = {
        "executemany": lambda cursor: cursor.executemany(f"INSERT INTO t VALUES {ROW}", rows),
        "multi-row VALUES": lambda cursor: cursor.execute(sql, flat),
    }
    seconds = measure(f"{count:,} inserts", [], ways)
    judge("VALUES: times as long", seconds["multi-row VALUES"] / seconds["executemany"], most=4)


def compare(engine, url, count, runs, **options):
    with closing(cloudfetch_dbapi.connect(url, **options)) as connection:

        def measure(title, old_rows, ways):
            jobs = {name: partial(timed, connection, old_rows, way) for name, way in ways.items()}
            found = side_by_side(f"{engine}: {title}", jobs, runs)
            return {name: run.seconds for name, run in found.items()}

        # In the order of the keys, which is the quickest for the baseline.
        upserts(measure, connection, f"{count:,} upserts", range(count))
        repeated = sorted(random.Random(0).choices(range(count * 2), k=count))
        upserts(measure, connection, f"{count:,} upserts with repeated keys", repeated)
        for size in (min(count, 1000), min(count, MOST_MARKERS // len(NAMES))):
            values_lists(measure, size)


def embedded(*size):
    compare("DuckDB, embedded", "cloudfetch://", *size)


def served(*size):
    with serve() as server:
        compare("DuckDB, served", server.url, *size)


def postgres(*size):
    with postgresql.postgresql() as server:
        source = server.url(server.new_database())
        compare("PostgreSQL, embedded", "cloudfetch_postgresql://", *size, source=source)


def main():
    parts = {part.__name__: part for part in (embedded, served, postgres)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.rows, arguments.runs)


if __name__ == "__main__":
    main()
