"""SQLAlchemy's compliance suite, with the exclusions that no requirement can express."""

import re

import pytest
from sqlalchemy.testing.suite import *  # noqa: F403

# Their tables have CHECK and UNIQUE constraints. ../test_dialect.py tests reflection.
del ComponentReflectionTest, QuotedNameArgumentTest  # noqa: F821
# It needs generated keys. tests/compliance runs it on the same code, with DuckDB.
del ServerSideCursorsTest  # noqa: F821

# A pattern for test names, and the limit of the engine that they run into.
EXCLUDED = {
    r"test_reflect_comments\[(?!plainname)": "a table's name has only letters, digits and _",
    r"test_nullable_reflection": "a table of files does not keep NOT NULL",
    r"test_long_convention_name\[ix": "Spark has no indexes",
    r"test_delete_many": "a table of files has no DELETE",
}


@pytest.fixture(autouse=True)
def exclude(request):
    for pattern, reason in EXCLUDED.items():
        if re.match(pattern, request.node.name):
            pytest.skip(reason)
