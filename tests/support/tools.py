"""Installing what the tests on real servers need, once, under .tools/."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from . import ROOT, TOOLS

RELEASE = "647075a"  # 0.1.0


def unavailable(reason):
    """Skip on a developer's machine, and fail in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def _alone(name):
    """Keep the other test process from installing the same thing at the same time."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def conda_program(package, program):
    """Return the path of a program from conda-forge."""
    path = TOOLS / package / "bin" / program
    with _alone(package):
        if not path.exists():
            if not shutil.which("micromamba"):
                unavailable(f"installing {package} needs micromamba on PATH")
            create = ["micromamba", "create", "-q", "-y", "-p", TOOLS / package]
            subprocess.run(
                [*create, "--override-channels", "-c", "conda-forge", package], check=True
            )
    return path


def debian_program(name):
    """Return the path of a program. In CI, which has none at first, install Debian's package."""
    search = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    with _alone("apt"):
        if not shutil.which(name, path=search) and os.environ.get("CI"):
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            install = ["apt-get", "install", "-qq", "-y", "--no-install-recommends", name]
            unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(install, check=True, env=unattended)
    return shutil.which(name, path=search) or unavailable(f"this test needs {name} on PATH")


def environment(name, *requirements, project=True, base=sys.executable):
    """Return the Python of a virtual environment with these packages, and with this project."""
    folder = TOOLS / name
    python, stamp = folder / "bin" / "python", folder / "requirements"
    wanted = [*requirements, *(["--editable", str(ROOT)] if project else [])]
    state = "\n".join([*wanted, (ROOT / "setup.cfg").read_text() if project else ""])
    with _alone(name):
        if not stamp.exists() or stamp.read_text() != state:
            uv = [sys.executable, "-m", "uv", "--quiet"]
            if not python.exists():
                subprocess.run([*uv, "venv", "--python", base, folder], check=True)
            install = [*uv, "pip", "install", "--python", python]
            if project:  # with no compiler, or it would rewrite the extension under running tests
                no_compiler = os.environ | {"CC": "false"}
                subprocess.run([*install, "--no-deps", "-e", ROOT], check=True, env=no_compiler)
            subprocess.run([*install, *wanted], check=True)
            stamp.write_text(state)
    return python


def released_python():
    """Return the Python of an environment that has the release, from this repository's history."""
    commit = subprocess.check_output(["git", "rev-parse", RELEASE], cwd=ROOT, text=True).strip()
    package = f"cloudfetch[flight] @ git+{ROOT.as_uri()}@{commit}"
    return environment("released", package, project=False)
