"""The asyncio API gives what the blocking one does, on each kind of server."""

import asyncio
import gc
import inspect
import threading

import pandas as pd
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi import aio, rows
from tests.backends.statement_api.warehouse import TOKEN, Warehouse
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.flight import FlightServer


@pytest.mark.parametrize(
    "blocking, twin, left_out",
    [
        (cf.Connection, aio.AsyncConnection, {"metadata"}),
        (cf.Cursor, aio.AsyncCursor, {"next"}),
    ],
)
def test_each_class_has_the_members_and_parameters_of_its_twin(blocking, twin, left_out):
    def parameters(member):
        found = inspect.signature(member).parameters.values() if inspect.isfunction(member) else ()
        return [(item.name, item.kind, item.default) for item in found]

    names = {name for name in dir(blocking) if name[0] != "_"}
    assert names - set(dir(twin)) == left_out
    for name in names - left_out:
        assert parameters(getattr(twin, name)) == parameters(getattr(blocking, name)), name


async def test_every_fetch_shares_one_position(connect):
    async with await connect() as connection, connection.cursor() as cursor:
        assert await cursor.execute(BIG) is cursor
        assert cursor.description[0].name == "i"
        assert await cursor.fetchone() == (0,)
        assert await cursor.fetchmany() == [(1,)]
        assert await cursor.fetchmany(29_998) == COMPLETE[2:30_000]
        assert (await cursor.fetchmany_arrow(20_000))["i"].to_pylist() == [*range(30_000, 50_000)]
        assert await anext(cursor) == (50_000,)
        assert await cursor.fetchall() == COMPLETE[50_001:]
        assert (await cursor.fetchone(), cursor.rowcount) == (None, 100_000)

        async def from_row_5(fetch):
            await cursor.scroll(5, "absolute")
            return list(await fetch())

        async def collect(items):
            return [item async for item in items()]

        async def column(fetch):
            return (await fetch())["i"].to_numpy()

        async def joined(items):
            pieces = await collect(items)
            assert len(pieces) > 3
            return [value for piece in pieces for value in piece["i"].to_numpy()]

        assert await from_row_5(lambda: collect(lambda: cursor)) == COMPLETE[5:]
        for fetch in [
            lambda: column(cursor.fetchall_arrow),
            lambda: column(cursor.fetch_pandas),
            lambda: column(cursor.fetch_polars),
            lambda: joined(cursor.arrow_reader),
            lambda: joined(lambda: cursor.iter_pandas("100kB")),
        ]:
            assert await from_row_5(fetch) == [*range(5, 100_000)]
        with pytest.raises(IndexError):
            await cursor.scroll(100_001, "absolute")
    assert cursor.closed and connection.closed


async def test_an_empty_result_gives_one_empty_frame():
    async with await aio.connect() as connection:
        cursor = await connection.execute("SELECT 1.5 AS x WHERE false")
        [frame] = [frame async for frame in cursor.iter_pandas(dtypes="numpy")]
        assert (len(frame), frame["x"].dtype) == (0, "float64")


async def test_writes_and_transactions(connect):
    async def count():
        return (await (await connection.execute("SELECT count(*) FROM t")).fetchone())[0]

    async with await connect() as connection:
        assert await connection.load("t", pd.DataFrame({"i": [1, 2]}), "create") == 2
        await connection.commit()
        cursor = await connection.cursor().executemany("INSERT INTO t VALUES (?)", [[3], [4]])
        assert (cursor.rowcount, await count()) == (2, 4)
        await connection.rollback()
        await connection.execute("INSERT INTO t VALUES (?)", [5])
        with pytest.raises(AttributeError, match="set_autocommit"):
            connection.autocommit = True
        await connection.set_autocommit(True)
        await connection.rollback()
        assert (connection.autocommit, await count()) == (True, 3)
        with pytest.raises(connection.ProgrammingError, match="nowhere"):
            await connection.execute("FROM nowhere")
    with pytest.raises(cf.InterfaceError, match="closed"):
        await connection.execute("SELECT 1")


async def test_a_block_commits_unless_it_raises(tmp_path):
    url = f"cloudfetch:///{tmp_path}/a.duckdb"
    async with await aio.connect(url) as connection:
        await connection.execute("CREATE TABLE t AS SELECT 1 AS i")
    with pytest.raises(KeyError):
        async with await aio.connect(url) as connection:
            await connection.execute("INSERT INTO t VALUES (2)")
            raise KeyError
    with cf.connect(url) as blocking:
        assert blocking.execute("FROM t").fetchall() == [(1,)]


async def test_submitted_and_kept_results(connect):
    async with await connect() as connection:
        statement_id = await connection.submit("SELECT ? AS i", [7])
        cursor = await connection.attach(statement_id)
        assert await cursor.fetchall() == [(7,)]
        assert (await connection.status(statement_id)).state == "SUCCEEDED"
        partitions = await (await connection.execute(BIG)).partitions()
        assert sum(partition.row_count for partition in partitions) == 100_000


async def test_a_row_factory_gets_the_async_cursor():
    def labelled(cursor):
        return lambda values: (cursor, *values)

    async with await aio.connect(row_factory=rows.dict_row) as connection:
        assert await (await connection.execute("SELECT 1 AS a")).fetchall() == [{"a": 1}]
        cursor = await connection.cursor(row_factory=labelled).execute("SELECT 1")
        assert await cursor.fetchone() == (cursor, 1)


async def test_rows_before_a_bad_value_are_delivered():
    sql = "SELECT if(i < 300, DATE '2024-01-01', DATE 'infinity') FROM range(400) t(i) ORDER BY i"
    async with await aio.connect() as connection:
        cursor = await connection.execute(sql)
        with pytest.raises(cf.DataError):
            await cursor.fetchall()
        assert len(await cursor.fetchmany(300)) == 300


async def test_tasks_that_share_a_connection_wait_without_threads():
    async with await aio.connect(autocommit=True) as connection:
        blocker = asyncio.create_task(connection.execute(ENDLESS))
        await asyncio.sleep(0)
        queued = [asyncio.create_task(connection.execute("SELECT ?", [i])) for i in range(100)]
        await asyncio.sleep(0.1)
        assert sum(thread.name == "cloudfetch-aio" for thread in threading.enumerate()) < 5
        blocker.cancel()
        assert [await (await task).fetchone() for task in queued] == [(i,) for i in range(100)]


async def test_tasks_that_share_a_cursor_get_each_row_once(connect):
    async def read():
        return [row async for row in cursor]

    async with await connect() as connection:
        cursor = await connection.execute(BIG)
        found = await asyncio.gather(read(), cursor.fetchmany(30_000), read())
    assert sorted(row for some in found for row in some) == COMPLETE


async def test_building_many_rows_lets_other_tasks_run():
    async with await aio.connect(inline_threshold="100MB") as connection:
        cursor = await connection.execute("FROM range(1000000)")
        fetch, turns = asyncio.create_task(cursor.fetchall()), 0
        while not fetch.done():
            await asyncio.sleep(0)
            turns += 1
        assert turns > 5 and len(fetch.result()) == 1_000_000


async def test_a_load_of_an_asynchronous_cursor_says_what_to_do():
    async with await aio.connect() as connection:
        cursor = await connection.execute("SELECT 1 AS i")
        for data in (cursor, cursor.arrow_reader()):
            with pytest.raises(cf.ProgrammingError, match="asynchronous.*fetchall_arrow"):
                await connection.load("t", data, "create")
        assert await connection.load("t", await cursor.fetchall_arrow(), "create") == 1


async def test_a_connection_that_is_dropped_warns():
    connection = await aio.connect()
    with pytest.raises(cf.ProgrammingError):
        await connection.execute("FROM nowhere")
    with pytest.warns(ResourceWarning, match="never closed"):
        del connection
        gc.collect()


async def test_databricks():
    with Warehouse() as warehouse:
        warehouse.serve_links(chunks=3, rows=10)
        url = f"cloudfetch_spark://token:{TOKEN}@127.0.0.1:{warehouse.server_port}"
        async with await aio.connect(url, http_path="/sql/1.0/warehouses/abc") as connection:
            cursor = await connection.execute("SELECT i FROM t")
            assert [row async for row in cursor] == COMPLETE[:30]


async def test_flight():
    with FlightServer(token="SECRET") as server:
        url = f"cloudfetch+flight://token:SECRET@127.0.0.1:{server.port}"
        async with await aio.connect(url) as connection:
            await connection.load("t", pa.table({"i": range(5)}), "create")
            assert await (await connection.execute("FROM t")).fetchall() == COMPLETE[:5]
            assert await (await connection.execute(BIG)).fetchall() == COMPLETE
