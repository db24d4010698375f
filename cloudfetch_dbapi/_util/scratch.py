"""Temporary folders that are deleted even if their process is killed.

A process holds a lock on each of its folders, which the kernel drops when it dies. The next process
to make such a folder deletes those that nobody holds. Windows has no such lock, so there they stay.

NFS does not show a folder's lock to other machines, so a folder's name says which machine made it.
"""

from __future__ import annotations

import functools
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
import zlib
from contextlib import suppress

if sys.platform != "win32":
    import fcntl


class ScratchFolder:
    """A private temporary folder at `path`, which lasts until `close` or its process's death."""

    def __init__(self, prefix: str, parent: str | None = None) -> None:
        parent = os.path.abspath(parent or tempfile.gettempdir())
        _sweep_once(prefix, parent)
        self.path = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self._pid, self._lock = os.getpid(), _locked(self.path)
        if self._lock is not None:
            # Only a folder that has been locked gets the name that a sweep looks for.
            parts = [str(self._pid), *_machine(), secrets.token_hex(4)]
            name = os.path.join(parent, prefix + "-".join(parts))
            os.rename(self.path, name)
            self.path = name

    def close(self) -> None:
        """Delete the folder. A forked child leaves its parent's alone."""
        if os.getpid() != self._pid:
            return
        shutil.rmtree(self.path, ignore_errors=True)
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)


def sweep_scratch(prefix: str, parent: str) -> None:
    """Delete the folders that this user's dead processes left on this machine.

    Earlier releases took no lock. Their folders have other names, and so are left alone.
    """
    (host, boot), other = _machine(), "[0-9a-f]{8}"
    pattern = re.compile(f"{re.escape(prefix)}[0-9]+-({host}-{other}|{other}-{boot})-{other}")
    with suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(parent)):
            path = os.path.join(parent, name)
            if (lock := _locked(path)) is not None:
                shutil.rmtree(path, ignore_errors=True)
                os.close(lock)


_sweep_once = functools.cache(sweep_scratch)  # so that a process's later connections cost nothing


def _machine() -> tuple[str, str]:
    """Return digests of the host's name, which outlasts a reboot, and of the kernel's boot id.

    Containers on one kernel have different names, but see each other's locks.
    """
    host = boot = os.fsencode(socket.gethostname())
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        boot = file.read()
    return f"{zlib.crc32(host):08x}", f"{zlib.crc32(boot):08x}"


def _locked(path: str) -> int | None:
    """Lock a folder of this user's, and return the lock's descriptor, or None if that fails."""
    if sys.platform == "win32":
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    with suppress(OSError):  # another holds it, or the file system has no locks
        if os.fstat(descriptor).st_uid == os.geteuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
    os.close(descriptor)
    return None
