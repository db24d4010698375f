"""SQLAlchemy's own suite on our dialect, compared test by test with its dialect for psycopg."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote
from xml.etree import ElementTree

import psycopg
import pytest

from tests.dialect.test_compliance import OLDER, passes
from tests.support import ROOT
from tests.support.tools import environment

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

# The tests that pass with psycopg and fail with our dialect, each with its reason.
TEXT = {"JSONTest.test_round_trip_custom_json": "json_deserializer is given str, and not bytes"}
DIFFERENCES = {"2.1": TEXT, "2.0": TEXT, "1.4": {}}
FEWEST_PASSES = {"2.1": 1900, "2.0": 1500, "1.4": 580}


def python_with(version):
    if version not in OLDER:
        return sys.executable
    drivers = ["psycopg[binary]", *["psycopg2-binary"] * (version == "1.4")]
    return environment(f"postgresql-sqlalchemy-{version}", *OLDER[version][0], *drivers)


def new_source(postgresql):
    source = postgresql.url(postgresql.new_database())
    with psycopg.connect(source) as owner:
        owner.execute("CREATE SCHEMA test_schema; CREATE SCHEMA test_schema_2")
    return source


def outcomes(python, url, report, *flags):
    """Run the suite, and return what became of each test: passed, skipped, failure or error."""
    command = [python, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report}", "--dburi", url]
    folder = ROOT / "tests/compliance/postgresql"
    run = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stdout[-8000:] + run.stderr[-2000:]
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        test_class = re.sub(r"^.*\.|_postgresql\+.*", "", case.get("classname"))
        found[f"{test_class}.{case.get('name')}"] = case[0].tag if len(case) else "passed"
    return found


@pytest.mark.parametrize("version", DIFFERENCES)
def test_the_suite_passes_as_it_does_with_psycopg(postgresql, tmp_path, version):
    python, driver = python_with(version), "psycopg2" if version == "1.4" else "psycopg"

    def run(name):
        source, flags = new_source(postgresql), ["-p", "on_asyncio"] * (name == "asyncio")
        url = f"cloudfetch_postgresql://?source={quote(source, safe='')}"
        if name == "theirs":
            url = source.replace("postgresql", f"postgresql+{driver}", 1)
        return outcomes(python, url, tmp_path / name, *flags)

    with ThreadPoolExecutor() as pool:
        theirs, *runs = pool.map(run, ["theirs", "blocking", *["asyncio"] * (version == "2.1")])
    assert set(theirs.values()) == {"passed", "skipped"}, f"see {tmp_path}"
    for ours in runs:
        assert ours == theirs | dict.fromkeys(DIFFERENCES[version], "failure"), f"see {tmp_path}"
        assert list(ours.values()).count("passed") >= FEWEST_PASSES[version]


@pytest.mark.parametrize("version", OLDER)
def test_our_own_tests_pass_on_an_older_sqlalchemy(version):
    names = ["alembic", "engine", "everyday", "types", *["asyncio"] * (version == "2.0")]
    files = [f"tests/dialect/postgresql/test_{name}.py" for name in names]
    flags = ["-p", "no:cacheprovider", "-k", "not served and not psycopg"]
    assert passes(python_with(version), ROOT, *flags, *files) >= 50


WITHOUT_PSYCOPG = """
import sys, sqlalchemy as sa
sys.modules["psycopg"] = None
with sa.create_engine(sys.argv[1]).connect() as db:
    table = sa.Table("t", sa.MetaData(), sa.Column("document", sa.JSON))
    table.create(db)
    db.execute(table.insert(), {"document": {"a": 1}})
    print(db.scalar(sa.Table("t", sa.MetaData(), autoload_with=db).select()))
"""


def test_a_client_of_an_endpoint_needs_no_psycopg(served):
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_PSYCOPG, served.url])
    assert printed.strip() == b"{'a': 1}"
