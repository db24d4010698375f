"""Runs SQLAlchemy's own suite, which needs a pytest plugin of its own, in other processes."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT
from tests.support.tools import environment

pytestmark = pytest.mark.timeout(900)

OLDER = {
    "2.0": (["sqlalchemy[asyncio]==2.0.59", "pytest", "alembic"], 1000),
    "1.4": (["sqlalchemy==1.4.54", "pytest==7.4.4", "alembic"], 500),
}
FIRST_HALF = "ComponentReflectionTest or BizarroCharacterTest"
HALVES = [FIRST_HALF, f"not ({FIRST_HALF})"]


def passes(python, folder, *arguments):
    command = [python, "-m", "pytest", "-q", "--tb=short", *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]
    return int(re.search(r"(\d+) passed", run.stdout.splitlines()[-1])[1])


def suite_passes(python, *flags):
    folder = ROOT / "tests/compliance"
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(lambda half: passes(python, folder, *flags, "-k", half), HALVES))


def test_the_suite_passes():
    assert suite_passes(sys.executable) >= 1000


@pytest.mark.servers
@pytest.mark.parametrize("version", OLDER)
def test_the_suite_passes_on_an_older_sqlalchemy(version):
    requirements, fewest = OLDER[version]
    assert suite_passes(environment(f"sqlalchemy-{version}", *requirements)) >= fewest


def test_the_suite_passes_on_asyncio():
    assert suite_passes(sys.executable, "-p", "on_asyncio") >= 1000


@pytest.mark.servers
def test_the_suite_and_our_own_tests_pass_on_asyncio_with_sqlalchemy_2_0():
    python = environment("sqlalchemy-2.0", *OLDER["2.0"][0])
    assert suite_passes(python, "-p", "on_asyncio") >= 1000
    assert passes(python, ROOT, "-p", "no:cacheprovider", "tests/dialect/test_asyncio.py") >= 25


@pytest.mark.servers
def test_values_are_exact_with_the_pandas_and_sqlalchemy_that_superset_has():
    old = ["sqlalchemy==1.4.54", "pandas==2.1.4", "numpy<2", "pyarrow==18.1.0"]
    python = environment("pandas-2.1", *old, "pytest", "adbc-driver-flightsql", "protobuf")
    file = "tests/dialect/test_exact_values.py"
    assert passes(python, ROOT, "-p", "no:cacheprovider", file) >= 20


@pytest.mark.servers
@pytest.mark.parametrize("version", OLDER)
def test_our_own_tests_pass_on_an_older_sqlalchemy(version):
    python = environment(f"sqlalchemy-{version}", *OLDER[version][0])
    names = ["alembic", "engine", "grouping", "orm", "reflection", "statements", "types", "upserts"]
    files = [f"tests/dialect/test_{name}.py" for name in names]
    assert passes(python, ROOT, "-p", "no:cacheprovider", *files) >= 100
