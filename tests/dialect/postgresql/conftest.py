from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from sqlalchemy_dialect.common.versions import SQLALCHEMY
from tests.support.postgresql import serve

# The tests also run on SQLAlchemy's own dialect, to show that they expect what it does.
DRIVERS = ["embedded", "served", *["psycopg"] * (SQLALCHEMY >= (2, 0))]


@pytest.fixture(scope="package")
def database(postgresql):
    name = postgresql.new_database()
    with postgresql.admin(name) as admin:
        admin.execute("CREATE SCHEMA extensions; GRANT USAGE ON SCHEMA extensions TO PUBLIC")
        admin.execute("CREATE EXTENSION hstore SCHEMA extensions")
        admin.execute(f"ALTER DATABASE {name} SET search_path = public, extensions")
    return name


@pytest.fixture(scope="package")
def served(postgresql, database):
    with serve(postgresql.url(database)) as served:
        yield served


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param


@pytest.fixture
def create_engine(request, driver, postgresql, database):
    """Makes engines on a database whose schema `public` is empty."""
    source, arguments = postgresql.url(database), {}
    if driver == "served":
        url = request.getfixturevalue("served").url
    elif driver == "embedded":
        url, arguments = "cloudfetch_postgresql://", {"source": source}
    else:
        url = source.replace("postgresql", "postgresql+psycopg", 1)
    with postgresql.admin(database) as admin:
        admin.execute("DROP SCHEMA public CASCADE")
        admin.execute("CREATE SCHEMA public AUTHORIZATION pg_database_owner")
    with ExitStack() as engines:

        def create(**options):
            engine = sa.create_engine(url, connect_args=arguments, future=True, **options)
            engines.callback(engine.dispose)
            return engine

        yield create


@pytest.fixture
def engine(create_engine):
    return create_engine()
