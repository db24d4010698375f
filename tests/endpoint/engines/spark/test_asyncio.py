"""`create_async_engine` on real Spark."""

import asyncio
import uuid

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


def test_a_table_is_written_reflected_and_streamed(local):
    table = sa.Table(f"t_{uuid.uuid4().hex}", sa.MetaData(), sa.Column("id", sa.Integer))

    async def main():
        engine = create_async_engine(local.url, pool_pre_ping=True)
        async with engine.begin() as db:
            await db.run_sync(table.create)
            await db.execute(table.insert(), [{"id": 1}, {"id": 2}])
        async with engine.begin() as db:
            found = await db.run_sync(
                lambda db: sa.Table(table.name, sa.MetaData(), autoload_with=db)
            )
            ids = found.select().order_by(found.c.id)
            assert list(await db.scalars(ids)) == [1, 2]
            assert await (await db.stream_scalars(ids)).all() == [1, 2]
            await db.run_sync(table.drop)
        await engine.dispose()

    asyncio.run(main())
