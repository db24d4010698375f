import logging
from contextlib import ExitStack

import pytest

from cloudfetch_dbapi.endpoint.http import limits
from tests.support.front_door import open_door, open_tenants


@pytest.fixture(scope="session")
def door_tenants():
    with open_tenants() as opened:
        yield opened


@pytest.fixture
def start(door_tenants, monkeypatch, caplog):
    """Start a server. Upper-case keywords replace limits, and the others are settings."""
    with ExitStack() as resources:

        def start(**options):
            for name in [name for name in options if name.isupper()]:
                monkeypatch.setattr(limits, name, options.pop(name))
            return resources.enter_context(open_door(*door_tenants, **options))

        yield start
    noise = [
        record
        for record in caplog.get_records("call") + caplog.records
        if record.levelno >= logging.WARNING and record.name.startswith(("uvicorn", "asyncio"))
    ]
    assert not noise


@pytest.fixture
def door(start):
    return start()
