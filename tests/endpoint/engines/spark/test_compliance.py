"""Runs SQLAlchemy's own suite, which needs a pytest plugin of its own, in another process."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.servers, pytest.mark.timeout(2400)]


def test_the_suite_passes(local):
    # The suite rolls back after it writes, which would raise without autocommit.
    flags = ["-q", "--tb=short", "--dburi", f"{local.url}?autocommit=true"]
    folder = ROOT / "tests/compliance/spark"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=folder, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]
    assert int(re.search(r"(\d+) passed", run.stdout.splitlines()[-1])[1]) >= 300
