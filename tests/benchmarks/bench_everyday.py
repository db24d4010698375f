"""The asyncio API beside the blocking one, its effect on the event loop, and row factories."""

import argparse
import asyncio
import gc
import time
from contextlib import ExitStack
from functools import partial
from operator import sub

import cloudfetch_dbapi as cf
from cloudfetch_dbapi import aio, rows
from tests.support import data, servers

from .rig import Run, judge, side_by_side

TICK, MOST_LATE = 0.010, 50  # seconds; milliseconds
MOST_TIMES_AS_LONG_ASYNC, MOST_TIMES_AS_LONG_ROWS = 1.1, 2
SQL = "FROM lineitem"


def timed(read):
    began = time.perf_counter()
    seen = read()
    return Run(time.perf_counter() - began, seen=seen)


def blocking_batches(connection):
    with connection.execute(SQL) as cursor:
        return sum(map(len, cursor.arrow_reader()))


def blocking_table(connection):
    with connection.execute(SQL) as cursor:
        return len(cursor.fetchall_arrow())


async def batches(connection):
    async with await connection.execute(SQL) as cursor:
        return sum([len(batch) async for batch in cursor.arrow_reader()])


async def table(connection):
    async with await connection.execute(SQL) as cursor:
        return len(await cursor.fetchall_arrow())


def compare_with_blocking(place, open_blocking, open_async, runs):
    loop = asyncio.new_event_loop()
    with open_blocking() as blocking:
        connection = loop.run_until_complete(open_async())
        blocking_batches(blocking)  # this brings the table into the engine's cache
        for name, theirs, ours in [
            ("Arrow batches", blocking_batches, batches),
            ("one Arrow table", blocking_table, table),
        ]:
            jobs = {
                "asyncio": partial(timed, lambda f=ours: loop.run_until_complete(f(connection))),
                "blocking": partial(timed, partial(theirs, blocking)),
            }
            found = side_by_side(f"{place}, to {name}", jobs, runs)
            ratio = found["asyncio"].seconds / found["blocking"].seconds
            judge("times as long as the blocking cursor", ratio, most=MOST_TIMES_AS_LONG_ASYNC)
        loop.run_until_complete(connection.close())
    loop.close()


async def lateness(work):
    """Return the most milliseconds by which a ticker was late, and Python's longest collection.

    What the work returns is kept until then, as freeing millions of rows is the program's own cost.
    """
    task, worst, marks = asyncio.ensure_future(work), 0, []
    gc.callbacks.append(lambda phase, info: marks.append(time.perf_counter()))
    while not task.done():
        began = time.perf_counter()
        await asyncio.sleep(TICK)
        worst = max(worst, time.perf_counter() - began - TICK)
    gc.callbacks.pop()
    task.result()
    return worst * 1000, max(map(sub, marks[1::2], marks[::2]), default=0) * 1000


async def tick_beside(place, open_async, parquet, some_rows):
    async def fetch(method, sql=SQL):
        async with await connection.execute(sql) as cursor:
            return await method(cursor)

    async def each_row(cursor):
        async for _ in cursor:
            pass

    async def pieces(cursor):
        while await cursor.fetchmany(10_000):
            pass

    async def frames(cursor):
        async for _ in cursor.iter_pandas(dtypes="numpy"):
            pass

    print(f"\n{place}: the most that a {TICK * 1000:.0f} ms ticker is late, in ms", flush=True)
    some, cursor_class = f"{SQL} LIMIT {some_rows}", aio.AsyncCursor
    async with await open_async() as connection:
        arrow = await fetch(cursor_class.fetchall_arrow)
        frame = await fetch(partial(cursor_class.fetch_pandas, dtypes="numpy"), some)
        load = partial(connection.load, "copied", mode="replace")
        for name, work in {
            "nothing": partial(asyncio.sleep, 2),
            "Arrow batches": partial(batches, connection),
            "fetchall_arrow": partial(fetch, cursor_class.fetchall_arrow),
            "fetchmany": partial(fetch, pieces),
            "async for, on some rows": partial(fetch, each_row, some),
            "fetchall, on some rows": partial(fetch, cursor_class.fetchall, some),
            "fetch_pandas, on some rows": partial(fetch, cursor_class.fetch_pandas, some),
            "iter_pandas with numpy": partial(fetch, frames),
            "fetch_polars": partial(fetch, cursor_class.fetch_polars),
            "load of an Arrow table": partial(load, arrow),
            "load of a Parquet file": partial(load, parquet),
            "load of some rows from pandas": partial(load, frame),
        }.items():
            late, collecting = await lateness(work())
            judge(f"{name} (longest collection: {collecting:.0f})", late, most=MOST_LATE)
            await connection.rollback()


def compare_row_factories(connection, some_rows, runs):
    def read(factory, sql):
        with connection.cursor(row_factory=factory).execute(sql) as cursor:
            return sum(map(len, iter(partial(cursor.fetchmany, 10_000), [])))

    def read_all(factory, sql):
        with connection.cursor(row_factory=factory).execute(sql) as cursor:
            return len(cursor.fetchall())

    for columns in ["*", "l_orderkey, l_partkey"]:
        sql = f"SELECT {columns} {SQL} LIMIT {some_rows}"
        for way, reader in [("fetchmany", read), ("fetchall", read_all)]:
            factories = [rows.tuple_row, rows.dict_row, rows.namedtuple_row]
            jobs = {item.__name__: partial(timed, partial(reader, item, sql)) for item in factories}
            found = side_by_side(f"{sql}, with {way}", jobs, runs)
            for name in list(jobs)[1:]:
                ratio = found[name].seconds / found["tuple_row"].seconds
                judge(f"{name}, times as long as tuples", ratio, most=MOST_TIMES_AS_LONG_ROWS)


def main():
    parts = ["arrow", "ticker", "rows"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1: 6M rows of lineitem")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    parquet, some_rows = data.lineitem_parquet(arguments.scale), int(2_000_000 * arguments.scale)
    with ExitStack() as stack:
        served = stack.enter_context(servers.serve("--allow-folder", parquet.parent)).url
        for place, url in {"embedded": "cloudfetch:///:memory:everyday", "served": served}.items():
            with cf.connect(url, autocommit=True) as connection:
                connection.execute("CREATE TABLE lineitem AS FROM read_parquet(?)", [str(parquet)])
                opener = partial(aio.connect, url)
                if "arrow" in arguments.only:
                    runs = 5 * arguments.runs  # a tenth is less than the noise of a few runs
                    compare_with_blocking(place, partial(cf.connect, url), opener, runs)
                if "ticker" in arguments.only:
                    asyncio.run(tick_beside(place, opener, parquet, some_rows))
                if "rows" in arguments.only and place == "embedded":
                    compare_row_factories(connection, some_rows, arguments.runs)


if __name__ == "__main__":
    main()
