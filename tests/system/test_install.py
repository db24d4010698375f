"""A plain install, outside the checkout, runs the demo."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

UV = [sys.executable, "-m", "uv", "--quiet"]
IS_COMPILED = "from cloudfetch_dbapi.convert.rows import COMPILED; print(COMPILED)"
READS_POSTGRESQL = """
import sys, cloudfetch_dbapi
from cloudfetch_dbapi.endpoint.engines.postgresql.reading import compiled

with cloudfetch_dbapi.connect("cloudfetch_postgresql://", source=sys.argv[1]) as connection:
    print(bool(compiled), connection.cursor().execute("SELECT 1.50, ARRAY[1, 2]").fetchall())
"""


def run(*command, cwd, **env):
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder, **env):
    """Build it from the source archive, which so has to be complete."""
    run("git", "clone", "--quiet", ROOT, "source", cwd=folder)
    run(*UV, "build", "--no-cache", "--out-dir", "dist", "source", cwd=folder, **env)
    shutil.rmtree(folder / "source")
    return next(folder.glob("dist/*.whl"))


@pytest.mark.parametrize(
    ("package", "compiled"),
    [
        (wheel, True),
        (lambda folder: f"git+{ROOT.as_uri()}", True),
        (lambda folder: wheel(folder, CC="absent-compiler"), False),
    ],
    ids=["wheel", "git URL", "no compiler"],
)
def test_the_demo_runs_and_postgresql_is_read(tmp_path, postgresql, package, compiled):
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "venv", package(tmp_path), cwd=tmp_path)
    assert run("venv/bin/python", "-c", IS_COMPILED, cwd=tmp_path).strip() == str(compiled)
    shown = run("venv/bin/cloudfetch", "demo", "--rows", "300000", cwd=tmp_path)
    for words in ["delivered inline", "300,000 rows as tuples", "delivered by links"]:
        assert words in shown

    run(*UV, "pip", "install", "--python", "venv", "psycopg[binary]", cwd=tmp_path)
    shown = run("venv/bin/python", "-c", READS_POSTGRESQL, postgresql.url(), cwd=tmp_path)
    assert shown.strip() == f"{compiled} [(Decimal('1.50'), [1, 2])]"
