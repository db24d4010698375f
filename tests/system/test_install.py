"""`make dist` builds the packages, and a plain install, outside the checkout, runs the demo."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

UV = [sys.executable, "-m", "uv", "--quiet"]
BIN = Path(sys.executable).parent
# With this environment's tools, so that the clone needs no environment of its own.
MAKE_DIST = ["make", "dist", f"BIN={BIN}", f"PYTHON={sys.executable}", "READY="]
NO_COMPILER = {"CC": "absent-compiler"}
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


def clone(folder):
    run("git", "clone", "--quiet", ROOT, folder, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """What `make dist` builds, with its source gone."""
    source, folder = clone(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("built")
    run(*MAKE_DIST, cwd=source)
    shutil.move(source / "dist", folder)
    shutil.rmtree(source)
    return folder / "dist"


def test_the_wheel_is_manylinux_and_has_both_extensions(dist):
    [wheel] = dist.glob("*.whl")
    audit = " ".join(run(BIN / "auditwheel", "show", wheel, cwd=dist).split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux_\w+)"', audit)
    assert tag[1] in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        extensions = [name for name in archive.namelist() if name.endswith(".so")]
        assert sorted(Path(name).parent.name for name in extensions) == ["decoding", "rows"]
        assert not any(sys.base_prefix.encode() in archive.read(name) for name in extensions)


def test_no_wheel_is_made_without_its_extensions(tmp_path):
    env = os.environ | NO_COMPILER
    done = subprocess.run(MAKE_DIST, cwd=clone(tmp_path), env=env, capture_output=True, text=True)
    assert done.returncode != 0
    assert "absent-compiler" in done.stderr
    assert not list(tmp_path.glob("**/*.whl"))


@pytest.mark.parametrize(
    ("package", "env", "compiled"),
    [
        (lambda dist: next(dist.glob("*.whl")), NO_COMPILER, True),
        (lambda dist: next(dist.glob("*.tar.gz")), NO_COMPILER, False),
        (lambda dist: f"git+{ROOT.as_uri()}", {}, True),
    ],
    ids=["wheel with no compiler", "sdist with no compiler", "git URL"],
)
def test_the_demo_runs_and_postgresql_is_read(tmp_path, postgresql, dist, package, env, compiled):
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "venv", package(dist), cwd=tmp_path, **env)
    assert run("venv/bin/python", "-c", IS_COMPILED, cwd=tmp_path).strip() == str(compiled)
    shown = run("venv/bin/cloudfetch", "demo", "--rows", "300000", cwd=tmp_path)
    for words in ["delivered inline", "300,000 rows as tuples", "delivered by links"]:
        assert words in shown

    run(*UV, "pip", "install", "--python", "venv", "psycopg[binary]", cwd=tmp_path)
    shown = run("venv/bin/python", "-c", READS_POSTGRESQL, postgresql.url(), cwd=tmp_path)
    assert shown.strip() == f"{compiled} [(Decimal('1.50'), [1, 2])]"
