"""Declaring an engine's limits to SQLAlchemy's suite, as strict expected failures.

The suite skips a test whose requirement is off. Here the test runs and must fail, so a limit that
an engine has outgrown is noticed.
"""

import pytest
from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements


class Limit(exclusions.compound):
    """A requirement that the engine does not meet."""

    def __init__(self, reason):
        super().__init__()
        self.reason = reason
        self.fails = exclusions.fails_if(lambda: True, reason).fails  # for `enabled` and `fail_if`

    def __add__(self, other):
        return self

    __radd__ = __add__

    def __call__(self, test):
        if not (isinstance(test, type) or test.__name__.startswith("test")):
            return test  # a fixture takes no marks, so its tests are marked by their names
        return pytest.mark.xfail(reason=self.reason, strict=True)(test)


def declare(requirements, supported, limits):
    """Add requirements to a class. `limits` maps each reason to the names that it explains."""
    for name in supported.split():
        setattr(requirements, name, property(lambda self: exclusions.open()))
    for reason, names in limits.items():
        for name in names.split():
            setattr(requirements, name, property(lambda self, reason=reason: Limit(reason)))


def unexplained(requirements):
    """Return the requirements that are off only because the suite has them off by default."""
    return [
        name
        for name, rule in vars(SuiteRequirements).items()
        if isinstance(rule, property)
        and rule.fget.__code__.co_names == ("exclusions", "closed")
        and name not in vars(type(requirements))
    ]


def run_limited_classes(namespace, requirements):
    """Have the classes that require something of a `Limit` run too. The suite would drop them."""
    for test_class in namespace.values():
        if isinstance(test_class, type) and hasattr(test_class, "__requires__"):
            rules = {name: getattr(requirements, name) for name in test_class.__requires__}
            limits = {name: rule for name, rule in rules.items() if isinstance(rule, Limit)}
            test_class.__requires__ = tuple(name for name in rules if name not in limits)
            for limit in limits.values():
                limit(test_class)
