"""One opening of a DuckDB database: its configuration, its sessions and its spill folder."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from ....errors import CONNECTION_LOST, Error, InterfaceError, OperationalError
from ...stores.lake_urls import is_lake
from ..protocol import EngineConfig
from . import sandbox, spill
from .commits import Commits
from .execution import Shared
from .failures import translated
from .guards import PINNED_SETTINGS
from .health import Health
from .rights import Rights
from .session import DuckDBSession
from .set_aside import SetAsideResults, has_foreign_databases
from .snapshots import Snapshots

logger = logging.getLogger("cloudfetch.endpoint")

_DEFAULTS = {
    "autoinstall_known_extensions": "false",
    "default_transaction_invalidation_policy": "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE",
}
_ICU_SETTINGS = ("timezone", "calendar")  # DuckDB knows these only once it has started
_ALIASES = {"max_memory": "memory_limit", "worker_threads": "threads"}
# DuckDB's limit counts neither the interpreter, nor chunks under way, nor all of its own memory.
_OUTSIDE_DUCKDB = 200_000_000  # bytes
_HALVED_MEMORY = 2**31  # bytes of the rest, of which DuckDB gets half; of more, three quarters
_LEAST_MEMORY = 64_000_000  # bytes

_Fixed = Mapping[str, tuple[str | None, str]]


class Database:
    """An open DuckDB database. After a fatal error it serves no more, and must be replaced."""

    def __init__(self, config: EngineConfig) -> None:
        self._lock = threading.Lock()
        self._snapshots = Snapshots()
        self._sessions: weakref.WeakSet[DuckDBSession] = weakref.WeakSet()
        folders = config.allowed_folders
        sandboxed = folders is not None
        fixed = _fixed_settings(sandboxed, config.read_only, bool(config.lakes))
        settings = _limits(config) | _usable(config.settings, fixed, is_served=sandboxed)
        spill_folder = spill.new_folder(settings.pop("temp_directory", None) or None)
        self._remove_spill = weakref.finalize(self, spill_folder.close)
        attached: list[str] = []  # by the operator
        with ExitStack() as undo, translated():
            undo.callback(self._remove_spill)
            settings["temp_directory"] = spill_folder.path
            root = _open(config.database or ":memory:", config.read_only, settings, sandboxed)
            undo.callback(root.close)
            if config.lakes:
                _add_lakes(root, config.lakes, self._snapshots)
            if config.init_sql:
                from .init_sql import run

                # DuckDB lets SQL reach the spill folder, so it must not move either.
                unchangeable = [*fixed, "temp_directory"]
                attached = run(root, config.init_sql, unchangeable, self._snapshots.new())
                _refuse_exposed(attached, folders or (), config.others_folders)
            if folders is not None:
                sandbox.lock_down(root, folders)
            self.has_foreign_databases = bool(attached) and has_foreign_databases(root)
            undo.pop_all()
        self._root: DuckDBPyConnection | None = root
        self.is_in_memory = (config.database or ":memory:").startswith(":memory:")
        self.health = Health(root, is_in_memory=self.is_in_memory, keeps_attached=bool(attached))
        commits = Commits()
        self._shared = Shared(commits, SetAsideResults(commits), self.health)
        self._rights = Rights(
            sandboxed=sandboxed,
            keeps_attached=bool(attached),
            changes_database=not (sandboxed and config.read_only),
            writes_files=folders is None or not all(map(is_lake, folders)),
        )

    def new_session(self, read_only: bool) -> DuckDBSession:
        rights = self._rights.only_reading() if read_only else self._rights
        with self._lock:
            session = DuckDBSession(
                self._cursor(),
                self._shared,
                rights,
                self._snapshots.new(),
                lambda: self.new_session(read_only),
            )
            self._sessions.add(session)
        return session

    def check(self) -> None:
        """Run a query on a connection of its own, which touches no table."""
        with self.health.watching(), translated():
            with self._lock:
                connection = self._cursor()
            with closing(connection):
                connection.execute("SELECT 1").fetchall()

    def close(self) -> None:
        with self._lock:
            root, self._root = self._root, None
        if root is None:
            return
        self._snapshots.is_closing = True
        for session in list(self._sessions):
            with suppress(Error):  # one that has failed must not keep the others open
                session.close()
        root.close()
        self._remove_spill()

    def _cursor(self) -> DuckDBPyConnection:
        if self._root is None:
            raise OperationalError("the database is closed", sqlstate=CONNECTION_LOST)
        return self._root.cursor()


def _limits(config: EngineConfig) -> dict[str, str]:
    """Return the settings that follow from the endpoint's limits, but for the operator's own."""
    settings = {}
    if config.max_memory is not None:
        rest = config.max_memory - _OUTSIDE_DUCKDB
        share = (3 * rest - min(rest, _HALVED_MEMORY)) // 4
        settings["memory_limit"] = f"{max(share, _LEAST_MEMORY)}B"
    if config.max_threads is not None:
        settings["threads"] = str(config.max_threads)
    if config.max_spill is not None:
        settings["max_temp_directory_size"] = f"{config.max_spill}B"
    given = {_ALIASES.get(name.lower(), name.lower()) for name in config.settings}
    return {name: value for name, value in settings.items() if name not in given}


def _fixed_settings(sandboxed: bool, read_only: bool, has_lakes: bool) -> _Fixed:
    """Return the settings that the engine fixes itself, each with its value and the reason."""
    groups: list[tuple[Mapping[str, str | None], str]] = [
        (PINNED_SETTINGS, "exact results, and hiding Python's variables, depend on its value")
    ]
    if sandboxed:
        reason = "served SQL runs in a sandbox, and reaches only the folders of --allow-folder"
        groups.append(({**sandbox.AT_START, **sandbox.LOCKED_DOWN}, reason))
    if read_only:  # DuckDB would let this setting win over its `read_only` argument
        groups.append(({"access_mode": "read_only"}, "the database is opened as read-only"))
    if has_lakes:
        groups.append((sandbox.WITH_LAKES, "it could give the old rows of a replaced object"))
    return {name: (value, reason) for values, reason in groups for name, value in values.items()}


def _usable(settings: Mapping[str, str], fixed: _Fixed, *, is_served: bool) -> dict[str, str]:
    """Return the operator's settings in lower case, without those that the engine fixes itself."""
    usable = {name.lower(): value for name, value in settings.items()}
    for name, (value, reason) in fixed.items():
        if name in usable and usable.pop(name).lower() != value:
            if not is_served:  # a program may never show the log
                raise InterfaceError(f"the setting {name} cannot be changed: {reason}")
            logger.warning("the setting %s is ignored: %s", name, reason)
    return usable


def _open(
    database: str, read_only: bool, settings: Mapping[str, str], sandboxed: bool
) -> DuckDBPyConnection:
    at_start = sandbox.AT_START if sandboxed else {}
    config: dict[str, Any] = {**_DEFAULTS, **settings, **at_start, **PINNED_SETTINGS}
    late = {name: config.pop(name) for name in settings if name in _ICU_SETTINGS}
    root = duckdb.connect(database, read_only=read_only, config=config)
    try:
        for name, value in late.items():
            root.execute(f"SET GLOBAL {name} = ?", [value])
    except BaseException:
        root.close()
        raise
    return root


def _add_lakes(
    root: DuckDBPyConnection, lakes: Mapping[str, Mapping[str, str]], snapshots: Snapshots
) -> None:
    try:
        from .lake_files import LakeFileSystem
    except ImportError as error:
        raise InterfaceError(f"a lake needs the `cloud` extra (obstore, fsspec): {error}") from None
    root.register_filesystem(LakeFileSystem(lakes, snapshots))
    for name, value in sandbox.WITH_LAKES.items():
        root.execute(f"SET GLOBAL {name} = {value}")


def _refuse_exposed(attached: Sequence[str], own: Sequence[str], others: Sequence[str]) -> None:
    """Refuse an attached file in another tenant's folder, unless this tenant shares that folder."""
    shared = {Path(folder).resolve() for folder in own}
    for file in (Path(path).resolve() for path in attached if os.path.isfile(path)):
        for folder in (Path(path).resolve() for path in others):
            if file.is_relative_to(folder) and folder not in shared:
                raise InterfaceError(
                    f"another tenant's allowed folder {folder} would let its SQL reach {file}"
                )
