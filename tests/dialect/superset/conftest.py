import re

import pytest

import cloudfetch_dbapi
from tests.support import spark
from tests.support.servers import serve
from tests.support.superset import Database, superset


@pytest.fixture(scope="package")
def client():
    with superset() as client:
        yield client


class Endpoint:
    """`cloudfetch serve`, and the database in Superset that points to it."""

    def __init__(self, client, served, catalog, schema):
        self.served, self.catalog, self.schema = served, catalog, schema
        self.database = Database(client, served.url)

    def run(self, sql, parameters=None):
        """Run a statement without Superset."""
        with cloudfetch_dbapi.connect(self.served.url, autocommit=True) as connection:
            cursor = connection.cursor().execute(sql, parameters)
            return cursor.fetchall() if cursor.description else None

    def logged(self):
        """Return the fields of each statement that has ended."""
        lines = re.findall(r"statement=.*", self.served.log)
        return [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]


@pytest.fixture(scope="package")
def duckdb(client):
    with serve(env={"TZ": "UTC"}) as served:
        yield Endpoint(client, served, "memory", "main")


@pytest.fixture(scope="package", name="spark")
def spark_endpoint(client):
    # Not UTC, so that a chart which depends on the session's zone is wrong.
    settings = {"spark.sql.session.timeZone": "America/New_York", "spark.sql.shuffle.partitions": 2}
    with spark.serve_spark(settings=settings) as served:
        yield Endpoint(client, served, "spark_catalog", "default")


@pytest.fixture(scope="package", params=["duckdb", "spark"])
def endpoint(request):
    return request.getfixturevalue(request.param)
