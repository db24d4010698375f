"""The configuration of an endpoint's tenants, and the checks that keep them apart."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import InterfaceError
from ..stores import folder_of
from ..stores.lake_urls import is_lake
from . import lakes
from .tenants_file import read_tenants

logger = logging.getLogger("cloudfetch.endpoint")


@dataclass(frozen=True, repr=False)
class TenantConfig:
    """One tenant's options. Apart from `name`, each is a key of the tenants file and a flag."""

    name: str
    token: str | None
    database: str | None
    source: str | None
    scan_connections: int | None
    init_sql: str | None
    read_only: bool
    allow_folder: Sequence[str]
    max_running: int | None
    max_sessions: int | None
    max_stored_bytes: int | None
    max_statement_time: float | None
    max_memory: int | None
    max_threads: int | None
    max_spill: int | None

    @property
    def local_folders(self) -> list[str]:
        """The allowed folders that are not lakes."""
        return [folder for folder in self.allow_folder if not is_lake(folder)]

    @property
    def database_file(self) -> Path | None:
        """The DuckDB file, which other tenants may name too, or None for a database in memory."""
        if not self.database or self.database.startswith(":memory:"):
            return None
        return Path(os.path.expanduser(self.database)).resolve()  # DuckDB expands ~ too


@dataclass(frozen=True, repr=False)
class ServeConfig:
    """The options of `cloudfetch serve` that decide who the tenants are and what they can reach."""

    defaults: TenantConfig  # with no tenants file, this is the only tenant
    tenants_file: str | None
    engine: str
    engine_settings: Mapping[str, str]
    master: str | None
    store_url: str | None
    store_options: Mapping[str, str]
    tls_key_file: str | None
    read_ahead: int | None
    operator_token: str | None

    @property
    def spill_parent(self) -> str:
        """The folder in which each DuckDB database makes its spill folder."""
        return self.engine_setting("temp_directory") or tempfile.gettempdir()

    def engine_setting(self, name: str) -> str | None:
        return {key.lower(): value for key, value in self.engine_settings.items()}.get(name)


def checked_tenants(config: ServeConfig) -> list[TenantConfig]:
    """Read the tenants, and check that they are kept apart."""
    tenants = [_without_blank_folders(tenant) for tenant in _configured_tenants(config)]
    _check_isolation(tenants, config)
    folders = [folder for tenant in tenants for folder in tenant.allow_folder]
    lakes.check(folders, config.store_url, config.store_options)
    for tenant in tenants:
        _warn_of_surprises(tenant, config)
    return tenants


def _configured_tenants(config: ServeConfig) -> list[TenantConfig]:
    defaults = config.defaults
    if not config.tenants_file:
        return [defaults]
    if defaults.token or defaults.database:
        raise InterfaceError("with --tenants, each token and database goes in the file")
    if defaults.source:
        raise InterfaceError("with --tenants, each tenant's source goes in the file")
    sections = read_tenants(Path(config.tenants_file))
    return [replace(defaults, name=name, **values) for name, values in sections.items()]


def _without_blank_folders(tenant: TenantConfig) -> TenantConfig:
    """Drop blank folders, as from an unset variable: they would mean the working folder."""
    folders = [folder for folder in tenant.allow_folder if folder.strip()]
    if len(folders) < len(tenant.allow_folder):
        logger.warning("a blank --allow-folder is ignored")
    return replace(tenant, allow_folder=folders)


def _check_isolation(tenants: Sequence[TenantConfig], config: ServeConfig) -> None:
    """Refuse a configuration in which a tenant could reach another's data, or the endpoint's."""
    if len({tenant.token for tenant in tenants}) < len(tenants):
        raise InterfaceError("two tenants have the same token")
    if config.operator_token:
        if not all(tenant.token for tenant in tenants):
            raise InterfaceError("--operator-token needs --token or --tenants")
        if any(tenant.token == config.operator_token for tenant in tenants):
            raise InterfaceError("--operator-token must differ from every tenant's token")
    shared = {
        "the store": folder_of(config.store_url),
        "the tenants file": config.tenants_file,
        "the TLS key": config.tls_key_file,
    }
    for tenant in (config.defaults, *tenants):
        if tenant.init_sql:  # it may hold keys
            shared[f"the init SQL in {tenant.init_sql}"] = os.path.expanduser(tenant.init_sql)
    if len(tenants) > 1:
        shared["other tenants' spill files"] = Path(config.spill_parent, "cloudfetch-spill-")
    for tenant in tenants:
        others = {f"{t.name}'s database": t.database_file for t in tenants if t is not tenant}
        for folder in tenant.local_folders:
            for what, path in (shared | others).items():
                if path and _overlap(Path(folder).resolve(), Path(path).resolve()):
                    raise InterfaceError(f"the allowed folder {folder} would let SQL reach {what}")


def _warn_of_surprises(tenant: TenantConfig, config: ServeConfig) -> None:
    """Point out settings that work, but probably not as they were meant."""
    warnings = []
    if tenant.database == "":
        warnings.append("its database is blank, so its tables are in memory and will not be kept")
    if config.defaults.read_only and not tenant.read_only:
        warnings.append("it can write, as its read_only = false wins over --read-only")
    if not config.tenants_file and (tenant.max_memory or tenant.max_threads):
        warnings.append(
            "--max-memory and --max-threads only guide DuckDB; with --tenants they are enforced"
        )
    database = tenant.database_file
    for folder in tenant.local_folders:
        path = Path(folder).resolve()
        if not path.is_dir():
            warnings.append(f"the allowed folder {str(path)!r} does not exist")
        elif tenant.read_only and database and database.is_relative_to(path):
            warnings.append(f"it is read-only, but SQL can overwrite its database in {path}")
    for warning in warnings:
        logger.warning("tenant %s: %s", tenant.name, warning)


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
