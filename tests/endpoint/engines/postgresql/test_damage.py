"""Damaged input is an error and never a crash, and the decoders in C and in Python agree on it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from cloudfetch_dbapi.endpoint.engines.postgresql import decoding
from tests.support import ROOT
from tests.support.tools import unavailable

from . import fuzz

SOURCES = Path(decoding.__file__).parent
ROUNDS = 1_000_000 if os.environ.get("FULL_SIZE") else 30_000


def test_both_decoders_do_the_same_with_damaged_values():
    seen = fuzz.fuzz(seed=1, rounds=4000)
    assert set(seen) == {"OK", "DAMAGED", "INFINITE", "NOT_FINITE", "OUT_OF_RANGE"}
    assert min(seen["OK"], seen["DAMAGED"]) > 800


def sanitized(folder, *arguments, without=None):
    """Build the extension with the sanitizers, and run the fuzzer on it."""
    if not shutil.which("gcc"):
        unavailable("the sanitizers need gcc")
    text = (SOURCES / "decoder.c").read_text()
    assert not without or text.count(without) == 1
    (folder / "decoder.c").write_text(text.replace(without, "") if without else text)
    flags = ["-shared", "-fPIC", "-g", "-O1", "-Wall", "-Wextra", "-Werror"]
    flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += [f"-I{SOURCES}", f"-I{sysconfig.get_paths()['include']}", "-o", folder / "_native.so"]
    subprocess.run(["gcc", *flags, SOURCES / "native.c", folder / "decoder.c"], check=True)
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # the first must find the second's exceptions
    ]
    env = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, fuzz.__file__, folder / "_native.so", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.servers
@pytest.mark.timeout(3600)
def test_the_sanitizers_find_nothing(tmp_path, source):
    run = sanitized(tmp_path, 2, ROUNDS, source)
    assert run.returncode == 0, run.stderr[-6000:]
    assert "DAMAGED" in run.stdout


@pytest.mark.servers
def test_the_sanitizers_would_find_a_missing_check(tmp_path):
    check = "    if (input->left < 4)\n        return DAMAGED;\n"
    assert "AddressSanitizer: heap-buffer" in sanitized(tmp_path, 2, ROUNDS, without=check).stderr
