"""Today's client submits statements to an endpoint of release 0.1.0."""

import pytest

from cloudfetch_dbapi import NotSupportedError, StatementStatus, connect
from tests.support.servers import serve
from tests.support.tools import released_python

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]


def test_it_works_but_for_a_time_zone_that_the_endpoint_would_ignore():
    with serve(python=released_python()) as endpoint:
        with connect(endpoint.url, autocommit=True) as sender:
            sender.execute("CREATE SCHEMA s; USE s")
            statement_id = sender.submit("SELECT current_schema, ?", [1])
            sender.execute("SET TimeZone = 'Asia/Tokyo'")
            with pytest.raises(NotSupportedError, match="upgrade"):
                sender.submit("SELECT now()")
        with connect(endpoint.url) as other:
            assert other.attach(statement_id).fetchall() == [("s", 1)]
            assert other.status(statement_id) == StatementStatus("SUCCEEDED", row_count=1)
