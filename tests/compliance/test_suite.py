"""SQLAlchemy's compliance suite on DuckDB, with the test classes that are adapted to it."""

from unittest import mock

from adapted import NotingServerSideCursors, RangesInAnyOrder, RequirementsTest  # noqa: F401
from limits import run_limited_classes
from requirements import Requirements
from sqlalchemy.testing import suite
from sqlalchemy.testing.suite import *  # noqa: F403


class ComponentReflectionTest(suite.ComponentReflectionTest):
    """DuckDB names constraints itself, so compare everything but their names."""

    def exp_ucs(self, *args, **options):
        return with_any_name(super().exp_ucs(*args, **options))

    def exp_ccs(self, *args, **options):
        return with_any_name(super().exp_ccs(*args, **options))

    def _adjust_sort(self, result, expected, key):
        for constraints in (*result.values(), *expected.values()):
            constraints.sort(key=key)


def with_any_name(expected):
    return {table: [c | {"name": mock.ANY} for c in found] for table, found in expected.items()}


# DuckDB refuses to delete a row and those that refer to it in one transaction, which is how the
# suite empties its tables. These two make theirs anew for each test.


class CTETest(suite.CTETest):
    run_create_tables = "each"


class JoinTest(suite.JoinTest):
    run_create_tables = "each"


class ServerSideCursorsTest(NotingServerSideCursors, suite.ServerSideCursorsTest):
    pass


if hasattr(suite, "WindowFunctionTest"):

    class WindowFunctionTest(RangesInAnyOrder, suite.WindowFunctionTest):
        pass


run_limited_classes(globals(), Requirements())
