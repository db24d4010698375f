"""A lock in a bucket, which other runs may take once its holder has stopped renewing it.

The lease is one small object, and every write of it is conditional on the version before. No two
clocks are compared: a run that finds the lease held watches whether the object still changes.
"""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import socket
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

from ..._util.cancel import CancelToken
from ...buckets import Bucket, Conflict, ObjectVersion
from ...errors import Error, NotSupportedError, OperationalError
from .folder import busy_error

RENEW_EVERY = 2.0
EXPIRES_AFTER = 15.0  # seconds without a renewal; every release must agree on it
_POLL_EVERY = 0.25


class Lease:
    """The right to write to one folder of a bucket, held for the length of a `with` block.

    If another run takes the lease, `cancel` is set.
    """

    def __init__(self, bucket: Bucket, key: str, location: str, cancel: CancelToken) -> None:
        self._bucket, self._key, self._location, self._cancel = bucket, key, location, cancel
        self._holder = secrets.token_hex(16)
        self._ended = CancelToken()  # set once the lease is lost or released
        self._writing = threading.Lock()
        self._version: ObjectVersion | None = None
        self._renewed = (0.0, 0.0)

    def __enter__(self) -> Lease:
        self._version = self._wait_until_free()
        try:
            self._write(self._holder)
        except Conflict:
            raise busy_error(self._location) from None
        self._check_conditional_writes()
        threading.Thread(target=self._keep_alive, name="cloudfetch-lease", daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._ended.is_set:
            return
        self._ended.set()
        # If the store does not answer, the lease expires by itself.
        if self._writing.acquire(timeout=RENEW_EVERY):
            try:
                with suppress(Error):
                    self._write(None)  # not a delete, which cannot be conditional
            finally:
                self._writing.release()

    def check(self) -> None:
        """Raise unless the lease is still held. After a recent renewal, this makes no request."""
        self._ended.check()
        age = max(now - then for now, then in zip(_clocks(), self._renewed, strict=True))
        if age > 2 * RENEW_EVERY:
            self.renew()

    def renew(self) -> None:
        """Renew the lease, or raise if another run has taken it."""
        with self._writing:
            self._ended.check()
            try:
                self._write(self._holder)
            except Conflict:
                found = self._bucket.get(self._key)
                if found and _parse(found[0]).get("holder") == self._holder:
                    self._version = found[1]  # a renewal that seemed to fail had arrived
                    self._write(self._holder)
                    return
                lost = OperationalError(
                    f"another extract took over {self._location} while this one was stalled"
                )
                self._ended.set(lost)
                self._cancel.set(lost)
                raise lost from None

    def _keep_alive(self) -> None:
        while not self._ended.wait(RENEW_EVERY):
            with suppress(Error):  # `check` reports a fault that lasts
                self.renew()

    def _write(self, holder: str | None) -> None:
        sent = _clocks()
        self._version = self._bucket.put_if(self._key, _contents(holder), self._version)
        self._renewed = sent

    def _wait_until_free(self) -> ObjectVersion | None:
        """Return the version of the lease to replace, or raise if a live run holds it."""
        first = found = self._bucket.get(self._key)
        began, has_warned = time.monotonic(), False
        while found and not _is_free(found[0]):
            if not first or found[0] != first[0]:
                raise busy_error(self._location)
            if (waited := time.monotonic() - began) > EXPIRES_AFTER:
                break
            if waited > 2 * RENEW_EVERY and not has_warned:
                has_warned = True
                warnings.warn(
                    f"the extract that held {self._location} is silent; "
                    f"taking over in {EXPIRES_AFTER - waited:.0f} s",
                    stacklevel=1,
                )
            time.sleep(_POLL_EVERY)
            found = self._bucket.get(self._key)
        return found[1] if found else None

    def _check_conditional_writes(self) -> None:
        """Refuse a store that ignores conditions, as some that imitate S3 do."""
        with suppress(Conflict):
            self._bucket.put_if(self._key, _contents(None), None)
            raise NotSupportedError(
                f"the store of {self._location} ignores conditional writes, which keep two "
                "extracts apart: upgrade it, or extract to a local folder and copy that"
            )


def _clocks() -> tuple[float, float]:
    """Read both clocks: the monotonic one stands still while the machine sleeps."""
    return time.monotonic(), time.time()


def _contents(holder: str | None) -> bytes:
    lease = {"holder": holder, "machine": _machine(), "pid": os.getpid()}
    return json.dumps(lease | {"nonce": secrets.token_hex(8)}).encode()


def _parse(contents: bytes) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(contents))
    return {}


def _is_free(contents: bytes) -> bool:
    """Tell whether the lease was released, or its holder ran on this machine and has ended."""
    match _parse(contents):
        case {"holder": None}:
            return True
        case {"machine": str(machine), "pid": int(pid)} if machine == _machine():
            return not Path(f"/proc/{pid}").exists()
    return False


def _machine() -> str | None:
    """Identify the processes whose ids this one can look up. Only Linux can tell."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        # With the user's id, because /proc may hide the processes of other users.
        scope = (boot, os.readlink("/proc/self/ns/pid"), socket.gethostname(), os.getuid())
        return hashlib.sha256(repr(scope).encode()).hexdigest()[:32]
    return None
