"""The DB-API 2.0 compliance suite, with results inline, in embedded files and by served links."""

import dbapi20
import pytest

import cloudfetch_dbapi
from tests.conftest import LINKED
from tests.support.servers import serve_in_process


class TestInline(dbapi20.DatabaseAPI20Test):
    driver = cloudfetch_dbapi
    delivery = "inline"

    def test_the_delivery_is_the_one_under_test(self):
        with self._connect() as connection:
            assert connection.cursor().execute("SELECT 1").stats.delivery == self.delivery

    def test_non_idempotent_close(self):
        """The suite wants a second close to raise. Pools and `with` blocks need it harmless."""
        connection = self._connect()
        connection.close()
        connection.close()
        assert connection.closed

    # The suite leaves these two to each driver.

    def test_nextset(self):
        with self._connect() as connection:
            assert not hasattr(connection.cursor(), "nextset")

    def test_setoutputsize(self):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.setoutputsize(1)
            assert cursor.execute("SELECT 'whole'").fetchall() == [("whole",)]


class TestFiles(TestInline):
    connect_kw_args = LINKED
    delivery = "links"


class TestLinks(TestInline):
    delivery = "links"

    @pytest.fixture(autouse=True)
    def _served(self):
        with serve_in_process(**LINKED) as url:
            self.connect_args = (url,)
            yield
