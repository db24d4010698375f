"""The embedded endpoint, which runs inside the client's process.

A connection speaks the same protocol to it as to a served one, but with no socket: calls go to the
API's handlers, and chunks are read from and written to its folder.

This is the only module through which the driver imports the endpoint.
"""

from __future__ import annotations

import ctypes
import os
import queue  # not `from queue`: gevent may replace its classes later
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import pyarrow as pa

from ._util.cancel import SIGNAL_TICK, CancelToken
from ._util.paths import local_path
from .backends.statement_api.backend import open_with
from .backends.statement_api.client import ApiClient, Json
from .backends.statement_api.refusals import read_refusal
from .contract.backend import Backend
from .endpoint.api.calls import Reply
from .endpoint.api.local import LocalApi
from .endpoint.engines.protocol import Engine, EngineConfig
from .endpoint.engines.registry import DEFAULT_ENGINE, ENGINES, open_engine
from .endpoint.service import EndpointService
from .endpoint.settings import Settings
from .endpoint.tenancy.tenant import TenantSpec
from .errors import InterfaceError, ProgrammingError
from .net.http import HttpClient
from .net.retry import Transient
from .options import EMBEDDED_OPTIONS, Options


class EmbeddedEndpoint:
    """The endpoint of one database, which the connections to that database share."""

    def __init__(self, engine: Engine, settings: Settings, given: dict[str, Any]) -> None:
        self.given = given  # the options that it was started with
        self.users = 0
        spec = TenantSpec("default", engine, secrets.token_urlsafe())  # nobody is told the token
        self._service = EndpointService([spec], settings, None)
        self._api = LocalApi(self._service.tenants[0])
        self._port: int | None = None

    def open_backend(self, options: Options, http: HttpClient) -> Backend:
        """Open a session, with the backend that a served endpoint gets."""
        return open_with(_LocalClient(self._api, options, http), options)

    def register(
        self, session_id: str | None, name: str, table: pa.Table | None, cancel: CancelToken
    ) -> None:
        """Give a table a name in a session, or with None take the name away."""
        assert session_id is not None
        if not isinstance(name, str) or not name or "\0" in name:
            raise ProgrammingError("the name must be text, not empty and with no NUL character")
        try:
            self._api.register(session_id, name, table, cancel)
        except BaseException:
            cancel.set()  # after Ctrl-C, it must not go on waiting for an unread result
            raise

    def reachable(self, options: Options) -> Options:
        """Return the options for a partition. The first call opens a port on loopback."""
        from .endpoint.http.server import ListenAddress

        with _lock:
            if not self.users:
                raise InterfaceError("the connection is closed")
            self._port = self._port or self._service.listen(ListenAddress())
        return replace(options, host="127.0.0.1", port=self._port, tls=False, proxy=None)

    def close(self) -> None:
        self._api.close()
        self._service.close()


class _LocalClient(ApiClient):
    """The client whose control calls go straight to the endpoint's handlers."""

    def __init__(self, api: LocalApi, options: Options, http: HttpClient) -> None:
        super().__init__(options, http)
        self._api, self._peer = api, "the embedded endpoint"

    def _send(
        self, method: str, path: str, data: bytes | None, cancel: CancelToken, timeout: float
    ) -> Json:
        answers: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        reply, deadline = None, time.monotonic() + timeout
        with cancel.calling(partial(answers.put, None)):
            self._api.send(method, path, data, answers.put)
            while reply is None:
                cancel.check()
                try:
                    reply = answers.get(timeout=SIGNAL_TICK)
                except queue.Empty:
                    if time.monotonic() > deadline:
                        raise Transient(f"{self._peer} did not answer in time") from None
        if reply.status != 200:
            raise read_refusal(self._peer, reply.status, reply.body, reply.retry_after)
        return reply.body


_OPTION_IN_PATH = re.compile(rf"[&;#, ]({'|'.join(field.name for field in fields(Options))})=")

_lock = threading.Lock()
_running: dict[str, EmbeddedEndpoint] = {}
_held_by_parent: set[str] = set()


@contextmanager
def embedded_endpoint(options: Options) -> Iterator[EmbeddedEndpoint]:
    """Start or join the endpoint of a database."""
    given = {name: getattr(options, name) for name in EMBEDDED_OPTIONS}
    given = {name: value for name, value in given.items() if value not in (None, ())}
    is_duckdb = options.flavour == DEFAULT_ENGINE
    key = _file_key(options.database) if is_duckdb else _source_key(options.database, given)
    with _lock:
        shared = _running[key] = _running.get(key) or _start(options.flavour, key, given)
        in_use = {"read_only": False, **asdict(Settings()), **shared.given}
        if differing := [name for name in given if given[name] != in_use.get(name)]:
            raise InterfaceError(f"the database is already open with another {differing[0]}")
        shared.users += 1
    try:
        yield shared
    finally:
        with _lock:
            shared.users -= 1
            # In a forked child the endpoint is the parent's, and no longer listed.
            if not shared.users and _running.get(key) is shared:
                _running.pop(key).close()


def _source_key(database: str, given: dict[str, Any]) -> str:
    """Return the name under which connections to a database server share an endpoint.

    Nothing limits such a database to one endpoint, so each process and set of options has its own.
    """
    if database or not given.get("source"):
        raise InterfaceError(
            "with no host, cloudfetch_postgresql:// takes no path, and needs the option `source`, "
            'as in source="postgresql://user@host/database"'
        )
    return f"{os.getpid()} {given}"


def _file_key(database: str) -> str:
    """Return the name under which connections share DuckDB: for a file, its real path."""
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


def _start(engine_name: str, key: str, given: dict[str, Any]) -> EmbeddedEndpoint:
    if key in _held_by_parent:
        raise InterfaceError(
            "the parent of this forked process has the database open, and DuckDB would lose the "
            "writes made here; share a database between processes with `cloudfetch serve`"
        )
    if engine_name == DEFAULT_ENGINE and given.keys() & {"source", "scan_connections"}:
        raise InterfaceError("`source` and `scan_connections` are for cloudfetch_postgresql://")
    settings = {"read_ahead": ENGINES[engine_name].read_ahead, **given}
    config = EngineConfig(
        database=key if engine_name == DEFAULT_ENGINE and not key.startswith(":memory:") else None,
        read_only=settings.pop("read_only", False),
        allowed_folders=None,
        settings=dict(settings.pop("conf", ())),
        source=settings.pop("source", None),
        scan_connections=settings.pop("scan_connections", None),
        is_embedded=True,
    )
    engine = open_engine(engine_name, config)
    # Nobody else waits for this database, and a notebook's connection may rest for days.
    return EmbeddedEndpoint(engine, Settings(**settings, session_idle=float("inf")), given)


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
