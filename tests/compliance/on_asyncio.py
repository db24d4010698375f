"""A pytest plugin, `-p on_asyncio`, with which the suite tests the dialects for asyncio.

The suite runs in a greenlet if its URL leads to such a dialect, but it calls `create_engine`.
"""

from sqlalchemy.dialects import registry

for scheme in ("cloudfetch", "cloudfetch_postgresql"):
    dialect = registry.load(scheme).get_async_dialect_cls(None)
    registry.impls[scheme] = registry.impls[f"{scheme}.dbapi"] = lambda dialect=dialect: dialect


def pytest_collection_finish():
    from sqlalchemy.testing import config

    assert config.db.dialect.is_async
