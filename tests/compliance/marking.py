"""A pytest plugin that marks single tests, and cases of tests, as expected failures.

It cannot be part of conftest.py, where SQLAlchemy's plugin defines the same hook.
"""

import re

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Mark the expected failures. A pattern is searched for in `Class.test[case]`."""
    # To import these any earlier would load the suite before its plugin is configured.
    from limits import Limit
    from requirements import FAILING, PASSING

    for item in items:
        name = f"{item.cls.__name__.partition('_cloudfetch')[0]}.{item.name}"
        case = item.callspec.params if hasattr(item, "callspec") else {}
        for key in (key for key in case if key.startswith("_exclusions")):  # what a case requires
            for limit in (rule for rule in case[key] if isinstance(rule, Limit)):
                case[key] = []  # or the suite would report the failure as a pass
                item.add_marker(pytest.mark.xfail(reason=limit.reason, strict=True))
        if any(re.search(pattern, name) for pattern in PASSING):
            item.iter_markers = _without_xfail(item.iter_markers)
        for pattern, reason in FAILING.items():
            if re.search(pattern, name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def _without_xfail(iter_markers):
    # pytest has no way to take from one test a mark that its class has.
    return lambda name=None: (mark for mark in iter_markers(name) if mark.name != "xfail")
