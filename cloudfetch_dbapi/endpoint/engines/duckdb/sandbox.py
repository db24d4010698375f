"""The settings that keep served SQL inside its allowed folders."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...stores.lake_urls import is_lake

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

AT_START = {
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "allow_community_extensions": "false",
    "allow_persistent_secrets": "false",
    "allow_unredacted_secrets": "false",
}
# `lock_down` sets these once the database has started.
LOCKED_DOWN = {
    "enable_external_access": "false",
    "lock_configuration": "true",
    "http_proxy": "",
    "allowed_configs": None,
    "allowed_directories": None,
    "allowed_paths": None,
}
# DuckDB's caches tell an object's versions apart by whole seconds, and so can give old rows.
WITH_LAKES = {"enable_external_file_cache": "false", "parquet_metadata_cache": "false"}
_UNLOCKED = [
    "TimeZone",
    "current_transaction_invalidation_policy",
    "default_transaction_invalidation_policy",
    # Each new session sets these two. `guards` keeps its client from changing them.
    "enable_progress_bar",
    "enable_progress_bar_print",
]


def lock_down(root: DuckDBPyConnection, folders: Sequence[str]) -> None:
    """Confine SQL to these folders and lakes, and lock the configuration."""
    allowed = [path if is_lake(path) else os.path.realpath(path) for path in folders]
    root.execute("SET allowed_directories = ?", [allowed])
    root.execute("SET GLOBAL http_proxy = ''")  # it came from the environment, and SQL can read it
    root.execute("SET allowed_configs = ?", [_UNLOCKED])
    root.execute("SET enable_external_access = false")
    root.execute("SET lock_configuration = true")
