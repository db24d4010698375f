"""A pytest plugin that leaves out repetitive cases, because every statement is slow on Spark.

Of a test's cases that are expected to fail for the same reason, only the first runs. Of the many
cases of `get_multi_*`, which on Spark is SQLAlchemy's own loop over tables, only the widest run.
"""

import pytest

_WIDEST = "False-ObjectKind.ANY-ObjectScope.ANY"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    yield
    kept, left_out, seen = [], [], set()
    for item in items:
        is_repeat = "ObjectKind" in item.name and _WIDEST not in item.name
        if not is_repeat and (mark := next(item.iter_markers("xfail"), None)):
            failure = item.cls, item.originalname, mark.kwargs["reason"]
            is_repeat = failure in seen
            seen.add(failure)
        (left_out if is_repeat else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
