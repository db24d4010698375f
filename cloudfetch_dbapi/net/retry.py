"""Retries: which faults are tried again, after what pause, and when to give up."""

from __future__ import annotations

import random
import time
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime

from .._util.cancel import CancelToken
from ..errors import OperationalError


class Transient(Exception):
    """A fault that may pass. Its message names the peer and holds no secret."""

    is_announced = False  # the server says that it is busy or starting, and when to come back

    def __init__(self, message: str, *, retry_after: float = 0, delivered: bool = True) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.delivered = delivered  # False: the peer cannot have acted on the request


@dataclass(frozen=True)
class RetryPolicy:
    """The limits for retries: exponential back-off with jitter, within a total time."""

    timeout: float  # a fault that lasts this long is an error
    first_delay: float = 0.05
    longest_delay: float = 4.0
    attempts: int = 7  # for faults that waiting does not cure: a refused link, a damaged chunk
    announced_timeout: float | None = (
        None  # replaces `timeout` while the server announces its fault
    )

    @property
    def stall(self) -> float:
        """How long a peer may be silent: short enough for three tries within `timeout`."""
        return self.timeout / 3

    def delay(self, failures: int, elapsed: float, retry_after: float = 0) -> float | None:
        """Return the pause before the next try, or None to give up."""
        ceiling = min(self.longest_delay, self.first_delay * 2 ** min(failures - 1, 30))
        delay = retry_after + random.uniform(ceiling / 2, ceiling)
        return delay if elapsed + delay < self.timeout else None


class Retries:
    """The failures of one operation since it last made progress. Time counts from the first."""

    def __init__(self, policy: RetryPolicy, cancel: CancelToken, sqlstate: str) -> None:
        self._policy, self._cancel, self._sqlstate = policy, cancel, sqlstate
        self.reset()

    def reset(self) -> None:
        """Forget the failures so far, because the operation has made progress."""
        self._failures = 0
        self._first_fault: float | None = None
        self._first_unannounced: float | None = None  # since the last announced fault

    def pause(self, fault: Transient) -> None:
        """Sleep until the next try, or raise `OperationalError`."""
        policy, now = self._policy, time.monotonic()
        self._failures += 1
        if self._first_fault is None:
            self._first_fault = now
        if fault.is_announced and policy.announced_timeout is not None:
            policy, since = replace(policy, timeout=policy.announced_timeout), self._first_fault
            self._first_unannounced = None  # so a reset after a long wait is still tried again
        elif self._first_unannounced is None:
            since = self._first_unannounced = now
        else:
            since = self._first_unannounced
        delay = policy.delay(self._failures, now - since, fault.retry_after)
        if delay is None:
            message = (
                f"{fault}; gave up after {self._failures} tries in {now - self._first_fault:.0f} s"
            )
            if fault.retry_after:
                message += f", as waiting {fault.retry_after:.0f} s more would exceed retry_timeout"
            raise OperationalError(message, sqlstate=self._sqlstate) from None
        self._cancel.sleep(delay)


def is_transient(status: int) -> bool:
    """Return whether an HTTP status stands for a fault that may pass."""
    return status in (408, 429) or (status >= 500 and status != 501)


def parse_retry_after(header: str | None) -> float:
    """Read a Retry-After header, which holds seconds or a date."""
    try:
        if header is None or header.isdecimal():
            return float(header or 0)
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return 0
