"""The tenants of `cloudfetch serve`: one from its flags, or several from an INI file."""

from __future__ import annotations

import argparse
import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from ..endpoint.engines.protocol import Engine
from ..endpoint.settings import Limits
from ..endpoint.stores import folder_of
from ..endpoint.tenancy.tenant import TenantSpec
from ..endpoint.tenancy.tenants_file import KEYS, read_tenants
from ..errors import InterfaceError

logger = logging.getLogger("cloudfetch.endpoint")


@dataclass(frozen=True, repr=False)
class _Tenant:
    name: str
    token: str | None
    database: str | None
    read_only: bool
    allow_folder: Sequence[str]
    max_running: int | None
    max_sessions: int | None
    max_stored_bytes: int | None


def open_tenants(arguments: argparse.Namespace) -> list[TenantSpec]:
    from_flags = _Tenant("default", **{key: getattr(arguments, key) for key in KEYS})
    tenants = _read_file(Path(arguments.tenants), from_flags) if arguments.tenants else [from_flags]
    tenants = [_without_blank_folders(tenant) for tenant in tenants]
    _check_apart(tenants, arguments)
    for tenant in tenants:
        _warn_of_surprises(tenant, arguments)
    return [
        TenantSpec(tenant.name, _open_engine(tenant, arguments), tenant.token, _limits(tenant))
        for tenant in tenants
    ]


def _open_engine(tenant: _Tenant, arguments: argparse.Namespace) -> Engine:
    if arguments.engine == "spark":
        return _open_spark(tenant, arguments)
    if arguments.engine != "duckdb":
        raise InterfaceError(f"no engine is named {arguments.engine!r}: use duckdb or spark")
    if arguments.master:
        raise InterfaceError("--master needs --engine spark")
    from ..endpoint.engines.duckdb import DuckDBEngine

    return DuckDBEngine(
        tenant.database or ":memory:",
        allowed_folders=tenant.allow_folder,
        read_only=tenant.read_only,
        settings=dict(arguments.conf),
    )


def _open_spark(tenant: _Tenant, arguments: argparse.Namespace) -> Engine:
    # Each of these is a promise about what SQL cannot reach, and Spark would keep none of them.
    promises = {
        "--tenants": arguments.tenants,
        "--read-only": tenant.read_only,
        "--allow-folder": tenant.allow_folder,
    }
    if flag := next((flag for flag, given in promises.items() if given), None):
        raise InterfaceError(
            f"{flag} does not work with Spark, where SQL can do whatever Spark's own user can; "
            "give each tenant an endpoint and a Spark of its own, with only the rights it needs"
        )
    if tenant.database:
        raise InterfaceError("--database names a DuckDB file; choose Spark's catalog with --conf")
    settings = dict(arguments.conf)
    master = arguments.master or settings.get("spark.master", "local[*]")
    if settings.get("spark.master", master) != master:
        logger.warning("--conf spark.master is ignored, as --master is given")
    for name in settings:
        if "." not in name:
            logger.warning("--conf %s is no setting of Spark, whose names have dots", name)
    if arguments.read_ahead:
        logger.warning("--read-ahead is ignored: Spark's tasks never wait for a reader")
    if arguments.store is None and not master.startswith("local"):
        raise InterfaceError("Spark's executors write the chunks, so they need a --store to reach")
    try:
        from ..endpoint.engines.spark import SparkEngine
    except ImportError as error:
        raise InterfaceError(f"the Spark engine needs the `spark` extra: {error}") from None
    return SparkEngine(master, settings)


def _limits(tenant: _Tenant) -> Limits:
    given = {field.name: getattr(tenant, field.name) for field in fields(Limits)}
    return Limits(**{name: value for name, value in given.items() if value is not None})


def _read_file(path: Path, defaults: _Tenant) -> list[_Tenant]:
    if defaults.token or defaults.database:
        raise InterfaceError("with --tenants, each token and database goes in the file")
    return [replace(defaults, name=name, **values) for name, values in read_tenants(path).items()]


def _without_blank_folders(tenant: _Tenant) -> _Tenant:
    """The system would take a blank path, as from an unset variable, for the working folder."""
    folders = [folder for folder in tenant.allow_folder if folder.strip()]
    if len(folders) < len(tenant.allow_folder):
        logger.warning("a blank --allow-folder is ignored")
    return replace(tenant, allow_folder=folders)


def _database_file(tenant: _Tenant) -> Path | None:
    # DuckDB expands ~ in this path.
    return Path(os.path.expanduser(tenant.database)).resolve() if tenant.database else None


def _check_apart(tenants: Sequence[_Tenant], arguments: argparse.Namespace) -> None:
    databases = [_database_file(tenant) for tenant in tenants if tenant.database]
    if len({tenant.token for tenant in tenants}) < len(tenants):
        raise InterfaceError("two tenants have the same token")
    if len(set(databases)) < len(databases):
        raise InterfaceError("two tenants have the same database")
    shared = {
        "the store": folder_of(arguments.store),
        "the tenants file": arguments.tenants,
        "the TLS key": arguments.tls_key or arguments.tls_cert,  # one file may hold both
    }
    if len(tenants) > 1:
        settings = {name.lower(): value for name, value in arguments.conf}
        parent = settings.get("temp_directory") or tempfile.gettempdir()
        shared["other tenants' spill files"] = Path(parent, "cloudfetch-spill-")
    for tenant in tenants:
        others = {f"{t.name}'s database": _database_file(t) for t in tenants if t is not tenant}
        for folder in tenant.allow_folder:
            for what, path in (shared | others).items():
                if path and _overlap(Path(folder).resolve(), Path(path).resolve()):
                    raise InterfaceError(f"the allowed folder {folder} would let SQL reach {what}")


def _warn_of_surprises(tenant: _Tenant, arguments: argparse.Namespace) -> None:
    """Point out settings that work, but probably not as they were meant."""
    warnings = []
    if tenant.database == "":
        warnings.append("its database is blank, so its tables are in memory and will not be kept")
    if arguments.read_only and not tenant.read_only:
        warnings.append("it can write, as its read_only = false wins over --read-only")
    database = _database_file(tenant)
    for folder in tenant.allow_folder:
        path = Path(folder).resolve()
        if not path.is_dir():
            warnings.append(f"the allowed folder {str(path)!r} does not exist")
        elif tenant.read_only and database and database.is_relative_to(path):
            warnings.append(f"it is read-only, but SQL can overwrite its database in {path}")
    for warning in warnings:
        logger.warning("tenant %s: %s", tenant.name, warning)


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
