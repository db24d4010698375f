"""SQLAlchemy's compliance suite on Spark, with the test classes that are adapted to it."""

from adapted import NotingServerSideCursors, RangesInAnyOrder, RequirementsTest  # noqa: F401
from limits import run_limited_classes
from requirements import Requirements
from sqlalchemy.testing import suite
from sqlalchemy.testing.suite import *  # noqa: F403


class ServerSideCursorsTest(NotingServerSideCursors, suite.ServerSideCursorsTest):
    pass


class WindowFunctionTest(RangesInAnyOrder, suite.WindowFunctionTest):
    pass


run_limited_classes(globals(), Requirements())
