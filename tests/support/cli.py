"""Running the `cloudfetch` command: in this process, which is quick, or as a child."""

import os
import pty
import subprocess
import sys
import tempfile
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from unittest import mock

from cloudfetch_dbapi.cli import main

COMMAND = [sys.executable, "-m", "cloudfetch_dbapi"]


@dataclass
class Ran:
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()


def _environment(extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("CLOUDFETCH_")}
    return inherited | {"TERM": "xterm", "COLUMNS": "80"} | (extra or {})


@contextmanager
def _captured(is_terminal, into):
    if not is_terminal:
        with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
            yield file
            file.seek(0)
            into += file.buffer.read()
        return

    def drain():
        with suppress(OSError):  # the way in which a terminal says that it has ended
            while data := os.read(master, 2**16):
                into.extend(data)
        os.close(master)

    master, slave = pty.openpty()
    tty.setraw(slave)
    with ThreadPoolExecutor(1) as pool, open(slave, "w", encoding="utf-8") as file:
        pool.submit(drain)
        yield file


def run(*words, env=None, terminal=()):
    """`terminal` names those of "stdout" and "stderr" that are one."""
    data, err = bytearray(), bytearray()
    with (
        mock.patch.dict(os.environ, _environment(env), clear=True),
        _captured("stdout" in terminal, data) as stdout,
        _captured("stderr" in terminal, err) as stderr,
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            code = main([str(word) for word in words])
        except SystemExit as exit:
            code = exit.code
    return Ran(code, bytes(data), err.decode())


def succeed(*words, **options):
    ran = run(*words, **options)
    assert ran.code == 0, ran.err
    return ran


def fail(*words, code=1, **options):
    """Return the error, which must be one line that a terminal can show."""
    ran = run(*words, **options)
    assert ran.code == code, ran.err
    assert ran.err.endswith("\n") and ran.err[:-1].isprintable(), ran.err
    return ran.err


@contextmanager
def child(*words, env=None):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *map(str, words)], env=_environment(env), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
