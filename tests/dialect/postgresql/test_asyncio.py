"""`create_async_engine` on PostgreSQL."""

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from tests.dialect.test_asyncio import (  # noqa: F401
    AnyDatabase,
    Engines,
    Item,
    blocking_calls,
    in_a_loop,
    with_items,
)

pytestmark = pytest.mark.servers


@pytest.mark.parametrize("driver", ["embedded", "served"])
class TestPostgreSQL(AnyDatabase):
    endless_rows = "SELECT generate_series(1, 10000000000)"
    endless_wait = "SELECT pg_sleep(3600)"

    @pytest.fixture
    def engines(self, driver, engine, postgresql, database):
        source = {"source": postgresql.url(database)} if driver == "embedded" else {}
        return Engines(engine.url.render_as_string(hide_password=False), **source)

    @in_a_loop
    async def test_a_transaction_has_its_modes(self, engines):
        engine = await with_items(engines(isolation_level="REPEATABLE READ", pool_size=1))
        async with engine.execution_options(postgresql_readonly=True).connect() as db:
            assert await db.scalar(sa.text("SHOW transaction_isolation")) == "repeatable read"
            with pytest.raises(sa.exc.DBAPIError, match="read-only"):
                await db.execute(sa.insert(Item).values(name="refused"))
        async with engine.connect() as db:
            assert await db.scalar(sa.text("SHOW transaction_read_only")) == "off"

    @in_a_loop
    async def test_a_savepoint_is_rolled_back_alone(self, engines):
        async with (await with_items(engines(), 1)).begin() as db:
            with pytest.raises(sa.exc.IntegrityError):
                async with db.begin_nested():
                    await db.execute(sa.insert(Item).values(name="n0"))
            assert list(await db.scalars(sa.select(Item.name))) == ["n0"]

    @in_a_loop
    async def test_json_is_read_with_the_engines_deserializer(self, engines):
        document = sa.select(sa.literal([1], JSONB))
        async with engines(json_deserializer=lambda text: f"<{text}>").connect() as db:
            assert await db.scalar(document) == "<[1]>"
            assert await (await db.stream_scalars(document)).all() == ["<[1]>"]
