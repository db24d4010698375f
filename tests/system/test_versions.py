"""The oldest Python, and the oldest libraries, that setup.cfg allows."""

import configparser
import os
import subprocess

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT
from tests.support.servers import serve
from tests.support.spark import VERSION as SPARK_VERSION
from tests.support.tools import conda_program, environment

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

# pandas 2.1 was built for NumPy 1.
TEST_TOOLS = ["numpy<2", "hypothesis", "psutil", "pytest", "pytest-timeout", "pytz", "trustme"]
REPRESENTATIVE = [
    "tests/driver/test_cursor.py",
    "tests/dialect/test_engine.py",
    "tests/dialect/test_reflection.py",
    "tests/convert/test_frames.py",
    "tests/load/test_command.py",
    "tests/load/test_sources.py",
    "tests/endpoint/test_settings.py",
    "tests/endpoint/stores",
    "tests/net",
    "tests/backends/flight/test_statements.py",
]
# These need newer libraries than our own bounds, so each has an environment of its own.
APART = ("databricks-sdk", "pyspark")
CLIENT = """
import sys
import pyarrow as pa
import sqlalchemy as sa
import cloudfetch_dbapi
from cloudfetch_dbapi.cli import main

assert sys.version_info[:2] == (3, 10)
url = sys.argv[1]
with cloudfetch_dbapi.connect(url) as connection:
    connection.load("t", pa.table({"i": range(50_000)}), mode="create")
    cursor = connection.cursor().execute("SELECT i FROM t WHERE i >= ? ORDER BY i", [0])
    assert cursor.fetchall() == [(i,) for i in range(50_000)]
    assert cursor.stats.delivery == "links"
    assert cursor.execute("FROM t").fetch_pandas().i.sum() == sum(range(50_000))

engine = sa.create_engine(url)
table = sa.Table("t", sa.MetaData(), autoload_with=engine)
with engine.begin() as connection:
    connection.execute(table.insert(), [{"i": -1}, {"i": -2}])
    assert connection.scalar(sa.select(sa.func.min(table.c.i))) == -2
engine.dispose()

try:
    cloudfetch_dbapi.connect()
except cloudfetch_dbapi.NotSupportedError as error:
    print(error)
sys.exit(main(["query", "--url", url, "--format", "csv", "SELECT count(*) AS n FROM t"]))
"""


def lower_bounds():
    """Return the lowest version of each dependency, with those of the extras that users install."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = [text for name, text in setup["options.extras_require"].items() if name != "test"]
    lines = "\n".join([setup["options"]["install_requires"], *extras]).splitlines()
    return {
        requirement.name: bound.version
        for requirement in map(Requirement, filter(None, lines))
        for bound in requirement.specifier
        if bound.operator == ">="
    }


def lowest(**overrides):
    bounds = lower_bounds() | overrides
    bounds["psycopg[binary]"] = bounds.pop("psycopg")
    return [f"{name}=={version}" for name, version in bounds.items() if name not in APART]


def run(*command):
    # Cached bytecode, as the tests start many processes.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    return done.stdout


def run_tests(python, *paths):
    run(python, "-m", "pytest", "-q", "-pno:cacheprovider", "-m", "not servers", *paths)


def test_the_lowest_versions_pass():
    run_tests(environment("lowest", *lowest(), *TEST_TOOLS), *REPRESENTATIVE)


def test_the_lowest_psycopg_reads_postgresql():
    python = environment("lowest", *lowest(), *TEST_TOOLS)
    folder = "tests/endpoint/engines/postgresql"
    files = [f"{folder}/test_statements.py", f"{folder}/test_loads.py"]
    run(python, "-m", "pytest", "-q", "-pno:cacheprovider", *files)


def test_the_lowest_databricks_sdk_logs_in():
    sdk = f"databricks-sdk=={lower_bounds()['databricks-sdk']}"
    python = environment("lowest-databricks", sdk, "pytest", "pytest-timeout", "trustme")
    run_tests(python, "tests/backends/statement_api/test_login.py")


def test_sparks_lower_bound_is_what_its_own_tests_run():
    assert lower_bounds()["pyspark"] == SPARK_VERSION


def test_python_3_10_connects_to_a_server():
    """It has the lowest SQLAlchemy 2, as the test above has the lowest 1.4."""
    base = conda_program("python=3.10", "python")
    python = environment("python-3.10", *lowest(sqlalchemy="2.0.10"), "numpy<2", base=base)
    with serve("--inline-threshold", "0", "--chunk-size", "80kB") as endpoint:
        shown = run(python, "-c", CLIENT, endpoint.url)
    assert "needs duckdb 2.x" in shown
    assert shown.endswith("n\n50002\n")
