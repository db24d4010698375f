import pytest

from cloudfetch_dbapi.endpoint.engines.duckdb import DuckDBEngine
from tests.endpoint.engines.duckdb.sessions import Session


@pytest.fixture
def open_engine():
    engines = []

    def make(*args, allowed_folders=None, **options):
        engines.append(DuckDBEngine(*args, allowed_folders=allowed_folders, **options))
        return engines[-1]

    yield make
    for engine in engines:
        engine.close()


@pytest.fixture
def engine(open_engine):
    return open_engine()


@pytest.fixture
def run(engine):
    session = Session(engine)
    session("CREATE TABLE t (a INT PRIMARY KEY, b TEXT)")
    return session
