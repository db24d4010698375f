import logging
import os
from contextlib import ExitStack, closing

import pytest

import cloudfetch_dbapi
from tests.support import servers
from tests.support.proxy import FaultProxy

pytest.register_assert_rewrite("cloudfetch_dbapi.kit.conformance")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A JVM that lives for minutes spends more on its optimising compiler than that saves.
os.environ["JAVA_TOOL_OPTIONS"] = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
)

# With these options, a result of any size arrives by links, in many chunks.
LINKED = {"inline_threshold": 0, "chunk_size": 80_000}

# The files that `make test` leaves to `make test-all`. Every area keeps some quick ones.
SLOW = (
    "tests/backends/flight/test_endpoints.py",
    "tests/backends/flight/test_faults.py",
    "tests/backends/flight/test_login.py",
    "tests/backends/statement_api/test_fallbacks.py",
    "tests/backends/statement_api/test_login.py",
    "tests/backends/statement_api/test_waiting.py",
    "tests/cli/test_check.py",
    "tests/cli/test_query.py",
    "tests/dialect/test_alembic.py",
    "tests/dialect/test_asyncio.py",
    "tests/dialect/test_compliance.py",
    "tests/dialect/test_exact_values.py",
    "tests/driver/test_partitions.py",
    "tests/endpoint/engines/duckdb/test_duckdb_batches.py",
    "tests/endpoint/statements/test_restarts.py",
    "tests/endpoint/stores/test_lakes.py",
    "tests/endpoint/tenancy/test_tenants.py",
    "tests/export/test_interrupted.py",
    "tests/export/test_partitioned.py",
    "tests/faults/test_control.py",
    "tests/faults/test_lifetime.py",
    "tests/faults/test_outcome.py",
    "tests/faults/test_property.py",
    "tests/faults/test_store.py",
    "tests/fetch/test_failures.py",
    "tests/fetch/test_sized_frames.py",
    "tests/kit/test_conformance.py",
    "tests/load/test_csv.py",
    "tests/load/test_csv_values.py",
    "tests/load/test_exactness.py",
    "tests/load/test_upload.py",
)

# A long file that needs no server, and so can even out the times of the two processes.
BESIDE_SPARK = "tests/dialect/test_compliance.py"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test-all` has a process for Spark and one for the rest, so each server starts once."""
    for item in items:
        beside_spark = item.path.parent.name == "spark" or item.nodeid.startswith(BESIDE_SPARK)
        item.add_marker(pytest.mark.xdist_group("spark" if beside_spark else "rest"))
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def log_left_alone(monkeypatch):
    """`cloudfetch serve` takes over the log of its process, which later tests would see."""
    monkeypatch.setattr("cloudfetch_dbapi.endpoint.logs.configure", lambda settings: None)
    logger = logging.getLogger("cloudfetch")
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.fixture
def three_tries(monkeypatch):
    """Makes the driver give up soon. A short `retry_timeout` would also cut off slow replies."""

    def delay(policy, failures, elapsed, retry_after=0):
        return 0 if failures < 3 else None

    monkeypatch.setattr("cloudfetch_dbapi.net.retry.RetryPolicy.delay", delay)


@pytest.fixture(params=["inline", "files", "links"])
def connection(request):
    """A new database: embedded, embedded with chunks forced, and served with links forced."""
    with ExitStack() as stack:
        url, options = "cloudfetch://", LINKED if request.param == "files" else {}
        if request.param == "links":
            url = stack.enter_context(servers.serve_in_process(**LINKED))
        yield stack.enter_context(closing(cloudfetch_dbapi.connect(url, **options)))


@pytest.fixture
def cursor(connection):
    with connection.cursor() as cursor:
        yield cursor


@pytest.fixture(scope="session")
def bucket():
    with servers.minio() as bucket:
        yield bucket


@pytest.fixture(scope="session")
def postgresql():
    from tests.support.postgresql import postgresql  # other environments have no psycopg

    with postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def linked_endpoint():
    """`cloudfetch serve`, with every result forced to links."""
    with servers.serve("--inline-threshold", "0", "--chunk-size", "80kB") as endpoint:
        yield endpoint


@pytest.fixture
def proxy():
    with FaultProxy() as proxy:
        yield proxy


@pytest.fixture
def proxied(linked_endpoint, proxy):
    """Opens connections to `linked_endpoint` through `proxy`, and closes them afterwards."""
    with ExitStack() as connections:

        def connect(**options):
            connection = cloudfetch_dbapi.connect(linked_endpoint.url, proxy=proxy.url, **options)
            return connections.enter_context(closing(connection))

        yield connect
        proxy.rule = lambda request: None
