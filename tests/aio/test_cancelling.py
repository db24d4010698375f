"""A cancelled task stops its statement, leaks nothing and loses no row."""

import asyncio
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from unittest.mock import patch

import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi import aio
from cloudfetch_dbapi.contract.parts import InlinePart
from cloudfetch_dbapi.convert import frames
from cloudfetch_dbapi.fetch import result
from cloudfetch_dbapi.kit import BaseBackend
from tests.support import eventually
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.parts import Source, batch, random_source


async def cancelled(awaitable, after=0.05):
    """Start a task, cancel it after some seconds or once an event is set, and wait for its end."""
    task = asyncio.ensure_future(awaitable)
    if isinstance(after, threading.Event):
        assert await asyncio.to_thread(after.wait, 30)
    else:
        await asyncio.sleep(after)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def connection_to(make_source, **options):
    class Backend(BaseBackend):
        def statement(self, query):
            return make_source()

    with patch("cloudfetch_dbapi._session.open_backend", Backend):
        return await aio.connect("cloudfetch://127.0.0.1", **options)


@pytest.mark.parametrize("after", [0, 0.1])
async def test_in_execute_it_stops_the_statement_and_spares_other_results(connect, after):
    async with await connect(autocommit=True) as connection:
        earlier = await connection.execute(BIG)
        await cancelled(connection.execute(ENDLESS), after)
        assert await (await connection.execute("SELECT 1")).fetchall() == [(1,)]
        assert await earlier.fetchall() == COMPLETE


async def test_a_queued_write_never_runs():
    async with await aio.connect(autocommit=True) as connection:
        blocker = asyncio.create_task(connection.execute(ENDLESS))
        await cancelled(connection.execute("CREATE TABLE t (i INT)"))
        await cancelled(blocker, 0)
        assert await (await connection.execute("SHOW TABLES")).fetchall() == []


@pytest.mark.parametrize("whose", ["cursor", "connection"])
async def test_cancel_reaches_a_statement_that_has_only_just_begun(whose):
    async with await aio.connect(autocommit=True) as connection:
        cursor = connection.cursor()
        task = asyncio.create_task(cursor.execute(ENDLESS))
        await asyncio.sleep(0)
        await (cursor if whose == "cursor" else connection).cancel()
        with pytest.raises(cf.OperationalError, match="cancelled"):
            await task


async def test_in_a_load_it_stores_nothing(connect):
    reading = threading.Event()

    def endless():
        while True:
            reading.set()
            yield batch(0, 10_000)

    async with await connect(autocommit=True) as connection:
        earlier = await connection.execute(BIG)
        source = pa.RecordBatchReader.from_batches(batch(0, 1).schema, endless())
        await cancelled(connection.load("t", source, "create"), reading)
        assert await (await connection.execute("SHOW TABLES")).fetchall() == []
        assert await earlier.fetchall() == COMPLETE


@pytest.mark.parametrize("seed", range(12))
async def test_in_any_fetch_it_loses_no_row(seed):
    """The streams of these results can be read only once."""
    pick, count = random.Random(seed), 20_000
    connection = await connection_to(partial(random_source, pick, count, False), memory_limit=5000)
    async with connection:
        cursor = await connection.execute("SELECT i")
        pieces, batches = cursor.iter_pandas("8kB"), cursor.arrow_reader()

        async def some_rows(size):
            return [i for (i,) in await cursor.fetchmany(size)]

        async def column(fetch):
            return [] if (found := await fetch()) is None else list(found["i"].to_numpy())

        fetches = [
            partial(some_rows, 1),
            partial(some_rows, 1500),
            partial(column, partial(cursor.fetchmany_arrow, 700)),
            partial(column, lambda: anext(pieces, None)),
            partial(column, lambda: anext(batches, None)),
        ]
        values, cancels = [], 0
        while len(values) < count:
            task = asyncio.create_task(pick.choice(fetches)())
            for _ in range(pick.randrange(4)):
                await asyncio.sleep(pick.choice([0, 0.0005]))
            cancels += pick.random() < 0.7 and task.cancel()
            with suppress(asyncio.CancelledError):
                values += await task
        assert values == list(range(count)) and cancels


async def test_a_frame_that_is_finished_too_late_is_given_back(connect, monkeypatch):
    began, gate = threading.Event(), threading.Event()

    def slow(table):
        began.set()
        assert gate.wait(30)
        return table.to_pandas()

    monkeypatch.setattr(frames, "pandas_converter", lambda dtypes: slow)
    async with await connect() as connection:
        cursor = await connection.execute(BIG)
        assert await cursor.fetchone() == (0,)
        await cancelled(cursor.fetch_pandas(), began)
        asyncio.get_running_loop().call_later(0.05, gate.set)
        assert [row async for row in cursor] == COMPLETE[1:]


@pytest.mark.slow
async def test_500_fetches_wait_at_once_and_hold_no_thread():
    gate = threading.Event()

    def parts():
        yield InlinePart(batches=[batch(0, 1)])
        assert gate.wait(60)
        yield InlinePart(batches=[batch(1, 2)])

    async with await connection_to(lambda: Source(parts())) as connection:
        cursors = [await connection.execute("SELECT i") for _ in range(500)]
        fetches = [asyncio.create_task(cursor.fetchall()) for cursor in cursors]
        await asyncio.sleep(0.2)
        assert not any(fetch.done() for fetch in fetches)
        assert not [thread for thread in threading.enumerate() if "aio" in thread.name]
        gate.set()
        assert await asyncio.gather(*fetches) == [COMPLETE[:2]] * 500


async def test_closing_wakes_a_waiting_fetch():
    gate = threading.Event()

    def parts():
        yield InlinePart(batches=[batch(0, 1)])
        gate.wait(30)

    async with await connection_to(lambda: Source(parts())) as connection:
        cursor = await connection.execute("SELECT i")
        fetch = asyncio.create_task(cursor.fetchall())
        await asyncio.sleep(0.01)
        closing = asyncio.create_task(cursor.close())
        with pytest.raises(cf.InterfaceError, match="closed"):
            await fetch
        gate.set()
        await closing


async def test_other_tasks_run_while_many_small_batches_are_checked(monkeypatch):
    turn, checked_in = 0, []

    def slow_check(batch):
        checked_in.append(turn)
        time.sleep(0.001)

    monkeypatch.setattr(result, "check_ranges", slow_check)
    part = InlinePart(batches=[batch(i, i + 1) for i in range(200)])
    async with await connection_to(lambda: Source([part])) as connection:
        fetch = asyncio.create_task((await connection.execute("SELECT i")).fetchall_arrow())
        while not fetch.done():
            await asyncio.sleep(0)
            turn += 1
    assert fetch.result()["i"].to_pylist() == list(range(200))
    assert len(checked_in) == 200 and max(Counter(checked_in).values()) <= 4


@pytest.mark.parametrize("how", ["plain", "shielded", "block"])
async def test_a_commit_that_has_begun_is_not_overtaken_by_the_close(linked_endpoint, proxy, how):
    arrived, gate = threading.Event(), threading.Event()

    def hold_the_commit(request):
        if request.sql == "COMMIT":
            arrived.set()
            assert gate.wait(30)

    async def write():
        connection = await aio.connect(linked_endpoint.url, proxy=proxy.url)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(connection.close)
            await stack.enter_async_context(connection)
            await connection.execute("CREATE TABLE committed_late AS SELECT 1")
            if how != "block":
                commit = connection.commit()
                await (asyncio.shield(commit) if how == "shielded" else commit)

    proxy.rule = hold_the_commit
    task = asyncio.create_task(write())
    assert await asyncio.to_thread(arrived.wait, 30)
    while task.cancel():
        await asyncio.sleep(0)
    await asyncio.sleep(0.1)
    gate.set()
    with cf.connect(linked_endpoint.url, autocommit=True) as other:
        eventually(lambda: ("committed_late",) in other.execute("SHOW TABLES").fetchall())
        other.execute("DROP TABLE committed_late")


@pytest.mark.slow
class TestTheEndOfTheProgram:
    def run(self, script):
        start = "import asyncio, time\nfrom cloudfetch_dbapi import Connection, aio\n"
        subprocess.run([sys.executable, "-c", start + script], check=True, timeout=60)

    def test_a_task_that_is_still_pending_does_not_hang_it(self):
        self.run(f"""
loop = asyncio.new_event_loop()
connection = loop.run_until_complete(aio.connect())
task = loop.create_task(connection.execute({ENDLESS!r}))
loop.run_until_complete(asyncio.sleep(0.1))
""")

    def test_it_waits_for_a_commit_that_has_begun(self, tmp_path):
        url = f"cloudfetch:///{tmp_path}/a.duckdb"
        self.run(f"""
commit = Connection.commit
Connection.commit = lambda self: (time.sleep(1.5), commit(self))

async def main():
    connection = await aio.connect({url!r})
    await connection.execute("CREATE TABLE t AS SELECT 1")
    asyncio.create_task(connection.commit())
    await asyncio.sleep(0)

asyncio.run(main())
""")
        with cf.connect(url) as connection:
            assert connection.execute("FROM t").fetchall() == [(1,)]


class TestSessions:
    @pytest.fixture
    def held(self, linked_endpoint, proxy):
        """Hold the requests for sessions that have a given method, and record all their methods."""

        class Held:
            method, seen = None, []
            arrived, gate = threading.Event(), threading.Event()
            connect = partial(aio.connect, linked_endpoint.url, proxy=proxy.url)

        def rule(request):
            if "/sessions" in request.url:
                if request.method == Held.method:
                    Held.arrived.set()
                    assert Held.gate.wait(30)
                reply = request.forward()
                Held.seen.append((request.method, reply.status))
                return reply
            return None

        proxy.rule = rule
        with ExitStack() as stack:
            stack.callback(Held.gate.set)
            yield Held

    def test_one_that_opens_too_late_is_closed_even_after_the_loop_has_ended(self, held):
        held.method = "POST"
        asyncio.run(cancelled(held.connect(), held.arrived))
        held.gate.set()
        eventually(lambda: held.seen == [("POST", 200), ("DELETE", 200)])

    @pytest.mark.parametrize("how", ["close", "block"])
    def test_clean_up_survives_any_number_of_cancels(self, held, how):
        async def use():
            connection = await held.connect()
            await connection.execute(BIG)
            asyncio.current_task().cancel()
            if how == "close":
                await connection.close()
            async with connection:
                pass

        async def main():
            task = asyncio.create_task(use())
            assert await asyncio.to_thread(held.arrived.wait, 30)
            while task.cancel():
                await asyncio.sleep(0)
            assert task.cancelled()

        held.method = "DELETE"
        asyncio.run(main())
        held.gate.set()
        eventually(lambda: held.seen == [("POST", 200), ("DELETE", 200)])
