"""A pytest plugin, `-p on_asyncio`, with which the suite tests the dialects for asyncio.

The suite runs in a greenlet if its URL leads to such a dialect, but it calls `create_engine`.
"""

from importlib.metadata import distribution

from sqlalchemy.dialects import registry

# Each is loaded only if it is used, because the suite tests every compiler that has been imported.
for entry in distribution("cloudfetch").entry_points.select(group="sqlalchemy.dialects"):
    registry.impls[entry.name] = lambda entry=entry: entry.load().get_async_dialect_cls(None)


def pytest_collection_finish():
    from sqlalchemy.testing import config

    assert config.db.dialect.is_async
