"""One DuckDB database: its configuration, its sandbox and its spill folder."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ....errors import CONNECTION_LOST, NotSupportedError, OperationalError
from ..protocol import time_zone_of

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from .session import DuckDBSession

logger = logging.getLogger("cloudfetch.endpoint")

_DEFAULTS = {
    "autoinstall_known_extensions": "false",
    "default_transaction_invalidation_policy": "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE",
}
_SANDBOX = {
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "allow_community_extensions": "false",
    "allow_persistent_secrets": "false",
}
# `_lock_down` sets these once the database has started.
_LOCKED_DOWN = {
    "enable_external_access": "false",
    "lock_configuration": "true",
    "http_proxy": "",
    "allowed_configs": None,
    "allowed_directories": None,
    "allowed_paths": None,
}
_ICU_SETTINGS = ("timezone", "calendar")  # DuckDB knows these only once it has started
_UNLOCKED = [
    "TimeZone",
    "current_transaction_invalidation_policy",
    "default_transaction_invalidation_policy",
]


class DuckDBEngine:
    """An engine on a DuckDB file, or on a new database in memory.

    With `allowed_folders=None`, SQL may use any file of the process. With a list, even an empty
    one, it reaches only those folders and cannot change the configuration.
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
    ) -> None:
        _require_duckdb_2()
        self._sandboxed = allowed_folders is not None
        self._lock = threading.Lock()
        self._sessions: weakref.WeakSet[DuckDBSession] = weakref.WeakSet()
        settings = _usable(settings or {}, self._sandboxed, read_only)
        spill = _private_folder(settings.pop("temp_directory", None) or None)
        self._remove_spill = weakref.finalize(self, _remove_folder, spill, os.getpid())
        try:
            self._root: DuckDBPyConnection | None = _open(
                database, read_only, {**settings, "temp_directory": spill}, allowed_folders
            )
        except BaseException:
            self._remove_spill()
            raise

    def connect(
        self, catalog: str | None, schema: str | None, settings: Mapping[str, str]
    ) -> DuckDBSession:
        from .failures import translated
        from .session import DuckDBSession

        zone = time_zone_of(settings)
        with self._lock, translated():
            if self._root is None:
                raise OperationalError("the database is closed", sqlstate=CONNECTION_LOST)
            session = DuckDBSession(self._root.cursor(), catalog, schema, zone, self._sandboxed)
            self._sessions.add(session)
        return session

    def close(self) -> None:
        with self._lock:
            root, self._root = self._root, None
        if root is None:
            return
        for session in list(self._sessions):
            session.close()
        root.close()
        self._remove_spill()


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


def _usable(settings: Mapping[str, str], sandboxed: bool, read_only: bool) -> dict[str, str]:
    """Return the operator's settings in lower case, without those that the engine fixes itself."""
    from .guards import PINNED_SETTINGS

    fixed: list[tuple[Mapping[str, str | None], str]] = [
        (PINNED_SETTINGS, "exact results, and hiding Python's variables, depend on its value")
    ]
    if sandboxed:
        reason = "served SQL runs in a sandbox, and reaches only the folders of --allow-folder"
        fixed.append(({**_SANDBOX, **_LOCKED_DOWN}, reason))
    if read_only:  # DuckDB would let this setting win over its `read_only` argument
        fixed.append(({"access_mode": "read_only"}, "the database is served as read-only"))

    usable = {name.lower(): value for name, value in settings.items()}
    for values, reason in fixed:
        for name, value in values.items():
            if name in usable and usable.pop(name).lower() != value:
                logger.warning("the setting %s is ignored: %s", name, reason)
    return usable


def _open(
    database: str, read_only: bool, settings: Mapping[str, str], folders: Sequence[str] | None
) -> DuckDBPyConnection:
    import duckdb

    from .failures import translated
    from .guards import PINNED_SETTINGS

    sandbox = {} if folders is None else _SANDBOX
    config: dict[str, Any] = {**_DEFAULTS, **settings, **sandbox, **PINNED_SETTINGS}
    late = {name: config.pop(name) for name in settings if name in _ICU_SETTINGS}
    with translated():
        root = duckdb.connect(database, read_only=read_only, config=config)
        try:
            for name, value in late.items():
                root.execute(f"SET GLOBAL {name} = ?", [value])
            if folders is not None:
                _lock_down(root, folders)
        except BaseException:
            root.close()
            raise
    return root


def _lock_down(root: DuckDBPyConnection, folders: Sequence[str]) -> None:
    root.execute("SET allowed_directories = ?", [[os.path.realpath(path) for path in folders]])
    root.execute("SET GLOBAL http_proxy = ''")  # it came from the environment, and SQL can read it
    root.execute("SET allowed_configs = ?", [_UNLOCKED])
    root.execute("SET enable_external_access = false")
    root.execute("SET lock_configuration = true")


def _private_folder(parent: str | None) -> str:
    try:
        return tempfile.mkdtemp(prefix="cloudfetch-spill-", dir=parent)
    except OSError as error:
        raise OperationalError(f"cannot make a spill folder: {error}", sqlstate="58030") from None


def _remove_folder(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        shutil.rmtree(path, ignore_errors=True)
