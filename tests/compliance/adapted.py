"""Changes to the suite's test classes that every engine needs."""

import pytest
from limits import unexplained
from sqlalchemy.testing import config, fixtures, suite

from sqlalchemy_dialect.base import CloudFetchExecutionContext


class RequirementsTest(fixtures.TestBase):
    def test_every_optional_feature_is_on_or_has_a_reason(self):
        assert unexplained(config.requirements) == []


class NotingServerSideCursors:
    """The suite knows only its own drivers. All our cursors stream, so ask what the dialect did."""

    @pytest.fixture(autouse=True)
    def note_server_side_cursors(self, monkeypatch):
        create, self.made = CloudFetchExecutionContext.create_server_side_cursor, []

        def noting(context):
            self.made.append(create(context))
            return self.made[-1]

        monkeypatch.setattr(CloudFetchExecutionContext, "create_server_side_cursor", noting)

    def _is_server_side(self, cursor):
        return cursor in self.made


class RangesInAnyOrder:
    """The suite's RANGE queries have no ORDER BY, so partitions may come in any order."""

    @pytest.fixture(autouse=True)
    def compare_in_any_order(self, request, monkeypatch):
        if request.node.name.startswith("test_window_range"):
            equal, module = suite.test_select.eq_, suite.test_select
            monkeypatch.setattr(module, "eq_", lambda a, b: equal(sorted(a), sorted(b)))
