"""Time the work on batches that are already in memory: rows, checks and frames.

Run `python -m tests.benchmarks.bench_rows FILE...`, where each file is an Arrow IPC stream. Every
figure is the best of several interleaved runs, in CPU time, beside pyarrow's own way.
"""

import sys
import time
from functools import partial

import pyarrow as pa

from cloudfetch_dbapi.arrow.bounds import check_ranges
from cloudfetch_dbapi.convert.frames import to_pandas
from cloudfetch_dbapi.convert.rows import RowBuilder
from cloudfetch_dbapi.convert.rows.python import PythonBuilder
from cloudfetch_dbapi.fetch.validate import validate

RUNS = 3


def fetch_rows(build, table, size):
    rows = None
    for batch in table.to_batches(size):
        rows = build(batch)  # as in a fetch loop, the last rows live until the next are built
    return rows


def with_builder(builder, size, table):
    return fetch_rows(builder(table.schema).build, table, size)


def with_to_pylist(table):
    def build(batch):
        return list(zip(*(column.to_pylist() for column in batch.columns), strict=True))

    return fetch_rows(build, table, 10_000)


def each_batch(check, table):
    for batch in table.to_batches():
        check(batch)


# In each group, the first is the baseline.
GROUPS = [
    {
        "to_pylist and zip": with_to_pylist,
        "Python builder": partial(with_builder, PythonBuilder, 10_000),
        "RowBuilder": partial(with_builder, RowBuilder, 10_000),
        "RowBuilder, 1,000 at a time": partial(with_builder, RowBuilder, 1_000),
    },
    {
        "pyarrow's full validation": lambda table: table.validate(full=True),
        "validate": partial(each_batch, validate),
        "check_ranges": partial(each_batch, check_ranges),
    },
    {"pyarrow's to_pandas": lambda table: table.to_pandas(), "to_pandas": to_pandas},
]


def seconds(job, table):
    start = time.process_time()
    job(table)
    return time.process_time() - start


def main(paths):
    for path in paths:
        table = pa.ipc.open_stream(pa.OSFile(path)).read_all()
        assert with_builder(RowBuilder, 10_000, table) == with_to_pylist(table)
        print(f"{path}: {table.num_rows:,} rows, {table.nbytes / 1e6:.0f} MB")
        for group in GROUPS:
            runs = [[seconds(job, table) for job in group.values()] for _ in range(RUNS)]
            best = list(map(min, zip(*runs, strict=True)))
            for name, taken in zip(group, best, strict=True):
                print(f"  {name:30}{taken * 1000:9.1f} ms{best[0] / taken:7.1f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
