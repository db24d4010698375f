"""The embedded endpoint, which runs inside the client's process.

This is the only module through which the driver imports the endpoint.
"""

from __future__ import annotations

import ctypes
import os
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from ._util.paths import local_path
from .endpoint.engines.protocol import EngineConfig
from .endpoint.engines.registry import DEFAULT_ENGINE, open_engine
from .endpoint.http.server import ListenAddress
from .endpoint.service import EndpointService
from .endpoint.settings import Settings
from .endpoint.tenancy.tenant import TenantSpec
from .errors import InterfaceError
from .options import EMBEDDED_OPTIONS, Options


@dataclass
class _SharedEndpoint:
    """An embedded endpoint, with a count of the connections that share its database."""

    endpoint: EndpointService
    token: str
    given: dict[str, Any]
    users: int = 0


_OPTION_IN_PATH = re.compile(rf"[&;#, ]({'|'.join(field.name for field in fields(Options))})=")

_lock = threading.Lock()
_running: dict[str, _SharedEndpoint] = {}
_held_by_parent: set[str] = set()


@contextmanager
def embedded_endpoint(options: Options) -> Iterator[Options]:
    """Start or join the endpoint of a database, and yield the options that reach it."""
    key = _key(options.database)
    given = {name: getattr(options, name) for name in EMBEDDED_OPTIONS}
    given = {name: value for name, value in given.items() if value is not None}
    with _lock:
        shared = _running[key] = _running.get(key) or _start(key, given)
        in_use = {"read_only": False, **asdict(Settings()), **shared.given}
        if differing := [name for name in given if given[name] != in_use[name]]:
            raise InterfaceError(f"the database is already open with another {differing[0]}")
        shared.users += 1
    try:
        port, token = shared.endpoint.port, shared.token
        yield replace(options, host="127.0.0.1", port=port, token=token, tls=False, proxy=None)
    finally:
        with _lock:
            shared.users -= 1
            # In a forked child the endpoint is the parent's, and no longer listed.
            if not shared.users and _running.get(key) is shared:
                _running.pop(key).endpoint.close()


def _key(database: str) -> str:
    """Return the name under which connections share a database: for a file, its real path."""
    if database in ("", ":memory:"):
        return f":memory:{secrets.token_hex()}"
    if database.startswith(":memory:"):
        return database
    try:
        path = os.path.realpath(local_path(database))
    except ValueError as error:
        raise InterfaceError(f"bad path of a database: {error}") from None
    # DuckDB would create an empty database under the mistyped name.
    if not os.path.exists(path):
        if slip := _OPTION_IN_PATH.search(database):
            raise InterfaceError(f"options follow the path after a ?, as in ?{slip[1]}=...")
        if database != database.strip():
            raise InterfaceError(f"the path {database!r} starts or ends with a space")
    return path


def _start(key: str, given: dict[str, Any]) -> _SharedEndpoint:
    if key in _held_by_parent:
        raise InterfaceError(
            "the parent of this forked process has the database open, and DuckDB would lose the "
            "writes made here; share a database between processes with `cloudfetch serve`"
        )
    settings = dict(given)
    config = EngineConfig(
        database=":memory:" if key.startswith(":memory:") else key,
        read_only=settings.pop("read_only", False),
        allowed_folders=None,
    )
    engine = open_engine(DEFAULT_ENGINE, config)
    token = secrets.token_urlsafe()
    # Nobody else waits for this database, and a notebook's connection may rest for days.
    chosen = Settings(**settings, session_idle=float("inf"))
    return _SharedEndpoint(
        EndpointService([TenantSpec("default", engine, token)], chosen, ListenAddress()),
        token,
        given,
    )


def _forget_after_fork() -> None:
    """In a forked child, give up the parent's endpoints without closing them."""
    global _lock
    _lock = threading.Lock()
    _held_by_parent.update(_running)
    for shared in _running.values():
        # Never freed: DuckDB's destructor would write to the parent's file as the child exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared))
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
