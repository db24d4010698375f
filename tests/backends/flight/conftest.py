from contextlib import ExitStack, closing

import pytest

import cloudfetch_dbapi
from tests.support.flight import FlightServer


@pytest.fixture
def started():
    """Enter a context manager for the length of the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def server(started):
    return started(FlightServer())


@pytest.fixture
def cursor_on(started):
    return lambda url, **options: started(
        closing(cloudfetch_dbapi.connect(url, **options))
    ).cursor()


@pytest.fixture
def cursor(server, cursor_on):
    return cursor_on(server.url)
