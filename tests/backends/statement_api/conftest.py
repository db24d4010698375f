import pytest

import cloudfetch_dbapi
from tests.backends.statement_api.warehouse import Warehouse
from tests.support.databricks import inline_json, standard_only
from tests.support.proxy import FaultProxy
from tests.support.servers import serve


@pytest.fixture
def warehouse():
    with Warehouse() as warehouse:
        yield warehouse


@pytest.fixture
def cursor(warehouse):
    """A cursor on a warehouse that offers the published API alone."""
    connection = warehouse.connect()
    # After a first query the driver knows what is refused, so a test sees only its own requests.
    connection.cursor().execute("SELECT 1").close()
    warehouse.requests.clear()
    warehouse.ran.clear()
    yield connection.cursor()
    connection.close()


@pytest.fixture(scope="package")
def served():
    with serve("--chunk-size", "200kB", "--inline-threshold", "50kB") as served:
        yield served


@pytest.fixture
def proxy():
    with FaultProxy() as proxy:
        proxy.rule = standard_only
        yield proxy


@pytest.fixture(params=[standard_only, inline_json])
def standard(request, served, proxy):
    """A cursor on our endpoint, with its extensions hidden: once for Arrow and once for JSON."""
    proxy.rule = request.param
    with cloudfetch_dbapi.connect(served.url, proxy=proxy.url) as connection:
        yield connection.cursor()
