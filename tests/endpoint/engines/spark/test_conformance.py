"""A Spark endpoint passes the class that every backend must."""

import pytest

from cloudfetch_dbapi.kit import conformance

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


class TestSpark(conformance.Conformance):
    lacks = frozenset({"counts", "transactions"})
    text_type = "STRING"
    slow_query = "SELECT max(id % 1009) FROM range(1000000000000)"

    def numbers(self, count):
        return f"SELECT id AS n FROM range({count})"

    @pytest.fixture
    def url(self, local):
        return local.url
