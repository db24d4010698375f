"""One DuckDB database: its configuration, its sessions and its spill folder."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....errors import CONNECTION_LOST, InterfaceError, NotSupportedError, OperationalError
from ..protocol import time_zone_of
from . import sandbox
from .snapshots import Snapshots

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from .session import DuckDBSession

logger = logging.getLogger("cloudfetch.endpoint")

_DEFAULTS = {
    "autoinstall_known_extensions": "false",
    "default_transaction_invalidation_policy": "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE",
}
_ICU_SETTINGS = ("timezone", "calendar")  # DuckDB knows these only once it has started

_Fixed = Mapping[str, tuple[str | None, str]]


class DuckDBEngine:
    """An engine on a DuckDB file, or on a new database in memory.

    With `allowed_folders=None`, SQL may use any file of the process. With a list, even an empty
    one, it reaches only those folders and cannot change the configuration. The other
    arguments are those of `EngineConfig`.
    """

    name = "duckdb"
    has_transactions = True

    def __init__(
        self,
        database: str = ":memory:",
        *,
        allowed_folders: Sequence[str] | None,
        read_only: bool = False,
        settings: Mapping[str, str] | None = None,
        lakes: Mapping[str, Mapping[str, str]] | None = None,
        init_sql: str | None = None,
        others_folders: Sequence[str] = (),
    ) -> None:
        _require_duckdb_2()
        from .commits import Commits
        from .set_aside import SetAsideResults

        self._sandboxed = allowed_folders is not None
        self._lock = threading.Lock()
        self._snapshots = Snapshots()
        self._sessions: weakref.WeakSet[DuckDBSession] = weakref.WeakSet()
        fixed = _fixed_settings(self._sandboxed, read_only, bool(lakes))
        settings = _usable(settings or {}, fixed, is_served=self._sandboxed)
        spill = _private_folder(settings.pop("temp_directory", None) or None)
        self._remove_spill = weakref.finalize(self, _remove_folder, spill, os.getpid())
        self._attached: list[str] = []  # by the operator
        with ExitStack() as undo:
            undo.callback(self._remove_spill)
            from .failures import translated

            with translated():
                settings = {**settings, "temp_directory": spill}
                root = _open(database, read_only, settings, self._sandboxed)
                undo.callback(root.close)
                if lakes:
                    _add_lakes(root, lakes, self._snapshots)
                if init_sql:
                    from .init_sql import run

                    # SQL can read and write the spill folder, so it must not move either.
                    unchangeable = [*fixed, "temp_directory"]
                    self._attached = run(root, init_sql, unchangeable, self._snapshots.new())
                    _refuse_exposed(self._attached, allowed_folders or (), others_folders)
                if allowed_folders is not None:
                    sandbox.lock_down(root, allowed_folders)
            undo.pop_all()
        self._root: DuckDBPyConnection | None = root
        self._commits = Commits()
        self._set_aside = SetAsideResults(self._commits)

    def connect(
        self,
        catalog: str | None,
        schema: str | None,
        settings: Mapping[str, str],
        read_only: bool = False,
    ) -> DuckDBSession:
        from .failures import translated

        with translated(), ExitStack() as undo:
            session = self._new_session()
            undo.callback(session.close)
            session.configure(catalog, schema, time_zone_of(settings))
            undo.pop_all()
        return session

    def check(self) -> None:
        self.connect(None, None, {}).close()

    def close(self) -> None:
        with self._lock:
            root, self._root = self._root, None
        if root is None:
            return
        self._snapshots.is_closing = True
        for session in list(self._sessions):
            session.close()
        root.close()
        self._remove_spill()

    def _new_session(self) -> DuckDBSession:
        from .session import DuckDBSession, Shared

        shared = Shared(
            self._sandboxed, bool(self._attached), self._commits, self._set_aside, self._new_session
        )
        with self._lock:
            if self._root is None:
                raise OperationalError("the database is closed", sqlstate=CONNECTION_LOST)
            session = DuckDBSession(self._root.cursor(), shared, self._snapshots.new())
            self._sessions.add(session)
        return session


def _require_duckdb_2() -> None:
    """Check DuckDB's version. The modules that import duckdb are loaded only after this."""
    try:
        import duckdb
    except ImportError:
        found = "it is not installed"
    else:
        if duckdb.__version__.startswith("2."):
            return
        found = f"{duckdb.__version__} is installed"
    raise NotSupportedError(
        f"the DuckDB engine needs duckdb 2.x, but {found}: run pip install 'duckdb>=2,<3', "
        "or connect to an endpoint that `cloudfetch serve` runs elsewhere",
        sqlstate="0A000",
    )


def _fixed_settings(sandboxed: bool, read_only: bool, has_lakes: bool) -> _Fixed:
    """Return the settings that the engine fixes itself, each with its value and the reason."""
    from .guards import PINNED_SETTINGS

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
    import duckdb

    from .guards import PINNED_SETTINGS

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


def _private_folder(parent: str | None) -> str:
    try:
        return tempfile.mkdtemp(prefix="cloudfetch-spill-", dir=parent)
    except OSError as error:
        raise OperationalError(f"cannot make a spill folder: {error}", sqlstate="58030") from None


def _remove_folder(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        shutil.rmtree(path, ignore_errors=True)
