from contextlib import ExitStack, closing

import psycopg
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi.endpoint.engines.postgresql import reading


@pytest.fixture(scope="module")
def database(postgresql):
    return postgresql.new_database()


@pytest.fixture(scope="module")
def source(postgresql, database):
    return postgresql.url(database)


@pytest.fixture(scope="module")
def peer(source):
    """psycopg itself, with autocommit, as the same role."""
    with psycopg.connect(source, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="module")
def admin(postgresql, database):
    with postgresql.admin(database) as connection:
        yield connection


@pytest.fixture
def connect(source):
    """Opens embedded connections, and closes them afterwards."""
    with ExitStack() as connections:

        def connect(**options):
            options = {"source": source, **options}
            connection = cloudfetch_dbapi.connect("cloudfetch_postgresql://", **options)
            return connections.enter_context(closing(connection))

        yield connect


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture(params=["C", "C, fed from Python", "Python"])
def decoder(request, monkeypatch):
    """Runs a test with each way of decoding that an install may have."""
    assert reading.compiled.libpq_functions()
    if request.param == "Python":
        monkeypatch.setattr(reading, "compiled", None)
    elif request.param != "C":
        monkeypatch.setattr(reading.compiled, "libpq_functions", lambda: None)


@pytest.fixture
def table(peer, request):
    """An empty table `t`, with a primary key."""
    peer.execute("DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t (i int PRIMARY KEY)")
    return lambda: [i for (i,) in peer.execute("SELECT i FROM t ORDER BY i")]
