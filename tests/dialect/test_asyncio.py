"""`create_async_engine` on DuckDB and Flight SQL. The PostgreSQL folder runs `AnyDatabase` too."""

import asyncio
import functools
import gc
import inspect
import threading
from contextlib import ExitStack

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import cloudfetch_dbapi
from cloudfetch_dbapi import aio, rows
from sqlalchemy_dialect import read_arrow
from tests.support import eventually, servers


def in_a_loop(test):
    """Run a test on an event loop, and dispose of the engines that it made there."""

    @functools.wraps(test)
    def run(*args, **fixtures):
        async def main():
            try:
                await test(*args, **fixtures)
            finally:
                await fixtures["engines"].dispose()

        asyncio.run(main())

    assert "engines" in inspect.signature(test).parameters
    return run


class Engines:
    """A maker of asyncio engines on one database."""

    def __init__(self, url, **connect_args):
        self.url, self.connect_args, self._made = url, connect_args, []

    def __call__(self, connect_args=(), **options):
        connect_args = self.connect_args | dict(connect_args)
        self._made.append(create_async_engine(self.url, connect_args=connect_args, **options))
        return self._made[-1]

    async def dispose(self):
        for engine in self._made:
            await engine.dispose()


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(unique=True)


COUNT = sa.select(sa.func.count()).select_from(Item)


async def with_items(engine, count=0):
    async with engine.begin() as db:
        await db.run_sync(Base.metadata.create_all)
        if count:
            await db.execute(sa.insert(Item), [{"name": f"n{i}"} for i in range(count)])
    return engine


async def driver_of(db):
    return (await db.get_raw_connection()).driver_connection


class AnyDatabase:
    """A subclass gives the fixture `engines`, and these queries."""

    endless_rows: str
    endless_wait: str

    @in_a_loop
    async def test_a_result_is_read_without_awaiting(self, engines):
        async with (await with_items(engines(), 3)).connect() as db:
            result = await db.execute(sa.select(Item.name).order_by(Item.name))
            changed = await db.execute(sa.update(Item).values(name=Item.name + "!"))
            assert isinstance(await driver_of(db), aio.AsyncConnection)
        assert (result.fetchone(), result.fetchmany(1), result.all()) == (
            ("n0",),
            [("n1",)],
            [("n2",)],
        )
        assert changed.rowcount == 3

    @in_a_loop
    async def test_a_stream_fetches_only_what_is_read(self, engines):
        async with engines().connect() as db, db.stream(sa.text(self.endless_rows)) as result:
            assert await result.fetchmany(2) == [(1,), (2,)]
            assert await anext(result) == (3,)
            assert await anext(result.scalars().partitions(50_000)) == list(range(4, 50_004))

    @in_a_loop
    async def test_a_session_writes_reads_and_streams(self, engines):
        async with AsyncSession(await with_items(engines())) as session:
            items = [Item(name=f"n{i}") for i in range(1500)]  # more than one batch of VALUES
            session.add_all(items)
            await session.flush()
            names = {item.id: item.name for item in items}
            await session.commit()
            found = await session.stream_scalars(sa.select(Item).execution_options(yield_per=400))
            assert {item.id: item.name async for item in found} == names
            session.add(Item(name="n1"))
            with pytest.raises(sa.exc.IntegrityError):
                await session.flush()
            await session.rollback()
            assert await session.scalar(COUNT) == 1500

    @in_a_loop
    async def test_blocking_code_reflects_loads_and_reads_arrow(self, engines):
        def blocking(db):
            table = sa.Table("items", sa.MetaData(), autoload_with=db)
            data = read_arrow(
                sa.select((table.c.id + 9).label("id"), sa.literal("x").label("name")), db
            )
            assert db.connection.load("items", data) == 1
            return db.execute(table.select().order_by("id")).all()

        async with (await with_items(engines(), 1)).begin() as db:
            assert await db.run_sync(blocking) == [(1, "n0"), (10, "x")]

    @in_a_loop
    async def test_autocommit_lasts_for_one_checkout(self, engines):
        engine = await with_items(engines(pool_size=1))
        async with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as db:
            await db.execute(sa.insert(Item).values(name="stored"))
        async with engine.connect() as db:
            await db.execute(sa.insert(Item).values(name="rolled back"))
        async with engine.connect() as db:
            assert list(await db.scalars(sa.select(Item.name))) == ["stored"]

    @pytest.mark.parametrize("pool", [sa.AsyncAdaptedQueuePool, sa.NullPool])
    @in_a_loop
    async def test_first_connects_may_come_at_once(self, engines, pool):
        async def ask(number):
            async with engine.connect() as db:
                return await db.scalar(sa.select(sa.literal(number)))

        engine = engines(poolclass=pool)
        for _ in ("a new pool", "one that replaces it"):
            assert await asyncio.gather(*map(ask, range(4))) == [0, 1, 2, 3]
            await engine.dispose()

    @in_a_loop
    async def test_a_cancelled_task_ends_its_statement_and_transaction(self, engines):
        async def work():
            async with engine.begin() as db:
                drivers.append(await driver_of(db))
                await db.execute(sa.insert(Item).values(name="one"))
                waiting.set()
                await db.execute(sa.text(self.endless_wait))

        engine = await with_items(engines(pool_size=1, max_overflow=0))
        drivers, waiting = [], asyncio.Event()
        task = asyncio.create_task(work())
        await waiting.wait()
        await asyncio.sleep(0.1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert drivers[0].closed
        async with engine.begin() as db:  # the first insert would conflict with this, or block it
            await db.execute(sa.insert(Item).values(name="one"))
            assert await db.scalar(COUNT) == 1

    @in_a_loop
    async def test_a_lost_connection_is_replaced(self, engines):
        for pre_ping in (True, False):
            engine = engines(pool_pre_ping=pre_ping)
            async with engine.connect() as db:
                driver = await driver_of(db)
            await driver.close()
            async with engine.connect() as db:
                if not pre_ping:
                    with pytest.raises(sa.exc.InterfaceError) as raised:
                        await db.scalar(sa.select(1))
                    assert raised.value.connection_invalidated
                    await db.rollback()
                assert await db.scalar(sa.select(1)) == 1

    @in_a_loop
    async def test_a_dropped_connection_is_closed(self, engines):
        engine = engines(pool_size=1, max_overflow=0)
        db = await engine.connect()
        driver = await driver_of(db)
        await db.execute(sa.select(1))
        with pytest.warns(sa.exc.SAWarning, match="will be terminated"):
            del db
            gc.collect()
        eventually(lambda: driver.closed)
        async with engine.connect() as db:
            assert await db.scalar(sa.select(1)) == 1

    @in_a_loop
    async def test_a_creator_makes_the_connections(self, engines):
        def create():
            return aio.connect(engines.url, row_factory=rows.dict_row, **engines.connect_args)

        async with engines(async_creator=create).connect() as db:
            assert (await db.execute(sa.select(7))).all() == [(7,)]
            assert await (await db.stream(sa.select(7))).all() == [(7,)]

    @in_a_loop
    async def test_the_loop_never_waits_for_the_server(self, engines, blocking_calls):
        engine = engines(pool_pre_ping=True, isolation_level="AUTOCOMMIT")
        async with (await with_items(engine, 2)).connect() as db:
            await db.get_isolation_level()
            await db.run_sync(sa.MetaData().reflect)
            await (await db.stream(COUNT)).close()
            await db.invalidate()
        await engine.dispose()
        assert {"__init__", "run", "rollback", "close"} <= {name for name, _ in blocking_calls}
        assert [name for name, on_loop in blocking_calls if on_loop] == []


@pytest.fixture
def blocking_calls(monkeypatch):
    """The driver's calls that wait for a server, each with whether the loop's thread made it."""
    from cloudfetch_dbapi._session import ClientSession, Execution

    calls = []

    def watch(owner, name):
        def watched(*args, **options):
            calls.append((name, threading.current_thread() is threading.main_thread()))
            return method(*args, **options)

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    for name in ("__init__", "commit", "rollback", "close"):
        watch(ClientSession, name)
    watch(Execution, "run")
    watch(cloudfetch_dbapi.Connection, "metadata")
    return calls


class TestDuckDB(AnyDatabase):
    endless_rows = "FROM range(1, 10000000000)"
    endless_wait = "SELECT sum(hash(range)) FROM range(10000000000000)"

    @pytest.fixture(params=["embedded", pytest.param("served", marks=pytest.mark.slow)])
    def engines(self, request):
        with ExitStack() as stack:
            is_served = request.param == "served"
            url = stack.enter_context(servers.serve_in_process()) if is_served else "cloudfetch://"
            yield Engines(url)


def test_other_tasks_run_during_a_loop_over_a_stream():
    async def main():
        engine, longest, passed = create_async_engine("cloudfetch://"), 0, []
        async with engine.connect() as db:
            async for row in await db.stream(sa.text("FROM range(10000)")):
                passed.append(row)
                asyncio.get_running_loop().call_soon(passed.clear)
                longest = max(longest, len(passed))
        await engine.dispose()
        return longest

    assert 0 < asyncio.run(main()) <= 200


def test_a_database_in_memory_lasts_until_the_engine_is_disposed_of():
    async def tables():
        async with engine.connect() as db:
            return await db.run_sync(lambda db: sa.inspect(db).get_table_names())

    async def main():
        await asyncio.gather(with_items(engine), tables(), tables())
        assert await tables() == ["items"]
        await engine.dispose()
        assert await tables() == []
        await engine.dispose()

    engine = create_async_engine("cloudfetch://", poolclass=sa.NullPool)
    asyncio.run(main())


class TestFlight:
    @pytest.fixture
    def engines(self):
        pytest.importorskip("adbc_driver_flightsql")
        from tests.support.flight import FlightServer

        with FlightServer() as server:
            server.database.execute("CREATE TABLE sales AS SELECT range AS id FROM range(5)")
            yield Engines(server.url)

    @in_a_loop
    async def test_a_table_is_reflected_and_read(self, engines, blocking_calls):
        metadata = sa.MetaData()
        async with engines(pool_pre_ping=True).connect() as db:
            await db.run_sync(metadata.reflect)
            ids = sa.select(metadata.tables["sales"]).where(sa.column("id") > 2).order_by("id")
            assert list(await db.scalars(ids)) == [3, 4]
            assert await (await db.stream_scalars(ids)).all() == [3, 4]
        assert ("metadata", False) in blocking_calls
        assert [name for name, on_loop in blocking_calls if on_loop] == []
