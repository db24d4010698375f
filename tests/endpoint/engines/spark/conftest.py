import uuid
from contextlib import closing

import pytest

import cloudfetch_dbapi
from tests.support import spark

CHUNKS = ["--chunk-size", "1MB", "--inline-threshold", "100kB"]


@pytest.fixture(scope="session")
def cluster(bucket):
    """Two executor processes that lack this project, a driver with a small heap, and MinIO."""
    settings = {
        "spark.driver.memory": "512m",
        "spark.sql.shuffle.partitions": 4,
        "spark.sql.adaptive.coalescePartitions.enabled": "false",
    }
    env = {"PYSPARK_PYTHON": str(spark.executor_python())}
    flags = [*bucket.flags, *CHUNKS]
    with spark.serve_spark(*flags, master=spark.CLUSTER, settings=settings, env=env) as served:
        yield served


@pytest.fixture(scope="session")
def connect_server():
    with spark.connect_server() as address:
        yield address


@pytest.fixture(scope="session")
def remote(connect_server, tmp_path_factory):
    """An endpoint on a Spark Connect server, with a folder as its store."""
    settings = {"spark.sql.shuffle.partitions": 4}
    flags = ["--store", tmp_path_factory.mktemp("store"), *CHUNKS]
    with spark.serve_spark(*flags, master=connect_server, settings=settings) as served:
        yield served


@pytest.fixture(scope="session")
def local():
    """The quickest Spark, for what does not depend on where tasks run."""
    settings = {"spark.sql.shuffle.partitions": 2, "spark.sql.timeType.enabled": "true"}
    with spark.serve_spark(settings=settings) as served:
        yield served


@pytest.fixture(params=["cluster", "remote"])
def served(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def connection(served):
    with closing(cloudfetch_dbapi.connect(served.url, autocommit=True)) as connection:
        yield connection


@pytest.fixture
def run(cursor):
    def run(sql, parameters=()):
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else None

    return run


@pytest.fixture
def table():
    return f"t_{uuid.uuid4().hex[:12]}"
