"""The process's limit on open descriptors, and the number of connections that fit in it."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress

from . import limits

logger = logging.getLogger("cloudfetch.endpoint")

_RESERVED = 64  # for databases, child processes and the store
_PER_CONNECTION = 2  # its socket, and the file that it downloads or uploads
# The second is the most that some versions of macOS allow, whatever their hard limit says.
_TARGETS = (65_536, 10_240)


def raise_descriptor_limit() -> None:
    """Raise the soft limit towards the hard one, for this process and its later children."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for target in _TARGETS:
        wanted = target if hard == resource.RLIM_INFINITY else min(target, hard)
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def connection_limit(asked: int | None) -> int:
    """Return how many connections may be open: the number asked for, as far as it fits."""
    wanted = asked or limits.MAX_CONNECTIONS
    if sys.platform == "win32":
        return wanted
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    fitting = max((soft - _RESERVED) // _PER_CONNECTION, 8)
    if soft == resource.RLIM_INFINITY or wanted <= fitting:
        return wanted
    if asked:
        logger.warning(
            "--max-connections is lowered to %d, as the process may open only %d files: "
            "raise `ulimit -n`",
            fitting,
            soft,
        )
    return fitting
