"""SQLAlchemy's compliance suite on Spark, with the test classes that are adapted to it."""

import pytest
from adapted import NotingServerSideCursors, RangesInAnyOrder, RequirementsTest  # noqa: F401
from limits import run_limited_classes
from requirements import Requirements
from sqlalchemy import inspect
from sqlalchemy.engine import ObjectKind
from sqlalchemy.testing import suite
from sqlalchemy.testing.suite import *  # noqa: F403


class ComponentReflectionTest(suite.ComponentReflectionTest):
    @pytest.mark.parametrize("schema", [None, "test_schema"])
    def test_get_multi_columns_as_a_table_of_files_keeps_them(self, connection, schema):
        """`test_get_multi_columns` fails at the first NOT NULL, and so checks nothing after it."""
        plain = {"nullable": True, "autoincrement": False}
        expected = {
            table: [column | plain for column in columns]
            for table, columns in self.exp_columns(schema=schema).items()
        }
        found = inspect(connection).get_multi_columns(schema=schema, kind=ObjectKind.ANY)
        self._check_table_dict(found, expected, self._required_column_keys)


class ServerSideCursorsTest(NotingServerSideCursors, suite.ServerSideCursorsTest):
    pass


class WindowFunctionTest(RangesInAnyOrder, suite.WindowFunctionTest):
    pass


run_limited_classes(globals(), Requirements())
