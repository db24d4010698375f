"""A long run of the driver under faults and interrupts. Every row is checked."""

import argparse
import random
import tempfile
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import cloudfetch_dbapi
from tests.support import eventually, interrupts, servers
from tests.support.chaos import Chaos
from tests.support.interrupts import despite_interrupts, random_lines
from tests.support.parts import count_splits, cursor_on, driver_threads, numbers, random_source
from tests.support.proxy import FaultProxy

SQL = "SELECT i, i * 2654435761 AS k, i::VARCHAR AS s FROM range(?, ?) t(i)"
MOST_ROWS = 200_000
MOST_SPLIT_ROWS = 1_500_000  # for chunks that are large enough to be split into ranges
NUMBERS = pa.array(range(MOST_SPLIT_ROWS))


def extract(connection, pick, most_rows=MOST_ROWS, lines=lambda pick: [], totals=None):
    """Read a random range of rows in a random way, check each, and return how many there were.

    `lines` gives the lines at which each fetch is interrupted.
    """
    first, count = pick.randrange(10**9), int(most_rows * pick.random() ** 2)
    with connection.cursor() as cursor:
        cursor.execute(SQL, [first, first + count])
        head = despite_interrupts(partial(cursor.fetchmany, pick.randrange(5000)), lines(pick))
        assert head == [(i, i * 2654435761, str(i)) for i in range(first, first + len(head))]
        i = pc.add(NUMBERS[len(head) : count], first)
        expected = pa.table({"i": i, "k": pc.multiply(i, 2654435761), "s": i.cast(pa.string())})
        assert despite_interrupts(cursor.fetchall_arrow, lines(pick)).equals(expected)
        assert cursor.rowcount == count
        if totals is not None:
            totals["hedged requests"] += cursor.stats.races
    connection.commit()
    return count


def under_faults(url, extracts, most_rows):
    """Run extracts through faults and interrupts, and return how often each rare thing occurred."""
    interrupts.raised.clear()
    pick, rows, totals = random.Random(1), 0, Counter()
    with FaultProxy() as proxy:
        proxy.rule = chaos = Chaos(1, share=0.1)
        with closing(cloudfetch_dbapi.connect(url, proxy=proxy.url)) as connection:
            for _ in range(extracts):
                rows += extract(connection, pick, most_rows, random_lines, totals)
                totals["split chunks"] += count_splits(proxy)
                proxy.requests.clear()
    print(
        f"{extracts:,} extracts, {rows:,} rows, all right, through {chaos.faults.total():,} faults:"
    )
    totals["interrupts"] = interrupts.raised.total()
    print(dict(chaos.faults), dict(totals), flush=True)
    assert chaos.faults and "queue.py" in interrupts.raised, "too few extracts to meet each case"
    return totals


def uncounted_streams(results):
    """Read results of streams with no total, through interrupts and scrolls past the end."""
    pick, rows = random.Random(1), 0
    interrupts.raised.clear()
    for _ in range(results):
        count, fetched = pick.randrange(20_000), []
        source = random_source(pick, count, repeatable=pick.random() < 0.5)
        with cursor_on(source, memory_limit=pick.choice([1, "20kB", "256MB"])) as cursor:
            fetch = partial(cursor.fetchmany, pick.randrange(100, 5000))
            while some := despite_interrupts(fetch, random_lines(pick)):
                fetched += some
                if pick.random() < 0.1:
                    with suppress(IndexError):
                        cursor.scroll(10**7)
        assert fetched == numbers(0, count)
        rows += count
    print(f"{results:,} results of streams with no total, {rows:,} rows, all right,", end=" ")
    print(f"through {interrupts.raised.total():,} interrupts", flush=True)
    assert "queue.py" in interrupts.raised, "no interrupt reached the queue"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extracts", type=int, default=1000)
    arguments = parser.parse_args()
    uncounted_streams(arguments.extracts)
    with servers.serve("--chunk-size", "12MB") as endpoint:
        totals = under_faults(endpoint.url, arguments.extracts // 5, MOST_SPLIT_ROWS)
        assert totals["split chunks"], "no chunk was split into ranges"
        assert totals["hedged requests"], "no request was hedged"
    with tempfile.TemporaryDirectory() as store:
        flags = ["--store", store, "--inline-threshold", "100kB", "--chunk-size", "300kB"]
        with servers.serve(*flags) as endpoint:
            under_faults(endpoint.url, arguments.extracts, MOST_ROWS)
            eventually(lambda: not driver_threads())
            eventually(lambda: not list(Path(store).rglob("*.chunk")))
            assert "Traceback" not in endpoint.log, endpoint.log.partition("Traceback")[2][:3000]


if __name__ == "__main__":
    main()
