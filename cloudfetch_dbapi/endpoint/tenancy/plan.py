"""The plan of an endpoint: its tenants, sorted into groups that each have one engine."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

from ...errors import Error, InterfaceError
from ..engines.protocol import EngineConfig
from ..engines.registry import open_engine
from ..settings import Limits
from . import lakes
from .config import ServeConfig, TenantConfig, checked_tenants
from .group import GroupConfig, Member
from .tenant import TenantSpec

logger = logging.getLogger("cloudfetch.endpoint")

GroupKey = Path | str  # the database's file, or else the name of the group's only tenant


@dataclass(frozen=True, repr=False)
class Plan:
    """The groups to open, with only those limits that the operator gave, and the tokens."""

    groups: Mapping[GroupKey, GroupConfig]
    tokens: Mapping[str, str | None]  # by the tenant's name


def make_plan(config: ServeConfig) -> Plan:
    """Read and check the tenants. Those that name the same database file form one group."""
    tenants = checked_tenants(config)
    sharing: dict[GroupKey, list[TenantConfig]] = defaultdict(list)
    for tenant in tenants:
        sharing[tenant.database_file or tenant.name].append(tenant)
    groups = {key: _group(members, tenants, config) for key, members in sharing.items()}
    return Plan(groups, {tenant.name: tenant.token for tenant in tenants})


def open_tenants(config: ServeConfig) -> list[TenantSpec]:
    """Open every tenant's engine in this process."""
    plan, specs = make_plan(config), []
    with ExitStack() as opened:
        for group in plan.groups.values():
            with naming(group, config):
                engine = open_engine(group.engine, group.engine_config)
            opened.callback(engine.close)
            specs += [member.spec(engine, plan.tokens[member.name]) for member in group.members]
        opened.pop_all()
    return specs


@contextmanager
def naming(group: GroupConfig, config: ServeConfig) -> Iterator[None]:
    """Have an error say which tenant of the tenants file it is about."""
    try:
        yield
    except Error as error:
        if config.tenants_file:
            error.args = (f"tenant {group.name}: {error}",)
        raise


def _group(
    members: Sequence[TenantConfig], tenants: Sequence[TenantConfig], config: ServeConfig
) -> GroupConfig:
    first, read_only = members[0], all(member.read_only for member in members)
    _check_sharing(members)
    memory, threads, spill = (
        _shared_limit(members, key) for key in ("max_memory", "max_threads", "max_spill")
    )
    own_lakes = lakes.with_options(first.allow_folder, config.store_options)
    others = {path for tenant in tenants if tenant not in members for path in tenant.local_folders}
    engine_config = EngineConfig(
        database=first.database or None,  # as given: DuckDB before 2 names the catalog after a link
        read_only=read_only,
        allowed_folders=sorted([*first.local_folders, *own_lakes]),
        lakes=own_lakes,
        # Only init SQL can attach a file there, and a change here restarts the group on a reload.
        others_folders=sorted(others) if first.init_sql else (),
        settings=config.engine_settings,
        init_sql=first.init_sql,
        master=config.master,
        source=first.source,
        scan_connections=first.scan_connections,
        max_memory=memory,
        max_threads=threads,
        max_spill=spill,
        has_tenants_file=bool(config.tenants_file),
        has_store=config.store_url is not None,
        has_read_ahead=bool(config.read_ahead),
    )
    listed = [Member(t.name, _limits(t), t.read_only and not read_only) for t in members]
    return GroupConfig(config.engine, engine_config, listed, memory, threads)


def _check_sharing(members: Sequence[TenantConfig]) -> None:
    """Refuse to share a database among tenants whose SQL should reach different things."""
    if len({frozenset(member.allow_folder) for member in members}) > 1:
        raise _disagreement(members, "allow_folder")
    if len({member.init_sql for member in members}) > 1:
        raise _disagreement(members, "init_sql")
    writers = [member.name for member in members if not member.read_only]
    if len(writers) > 1:  # it is also what a section that was copied and half edited gives
        logger.warning("tenants %s can all write the same database", ", ".join(writers))


def _shared_limit(members: Sequence[TenantConfig], key: str) -> int | None:
    given: set[int] = {getattr(member, key) for member in members} - {None}
    if len(given) > 1:
        raise _disagreement(members, key)
    return given.pop() if given else None


def _disagreement(members: Sequence[TenantConfig], key: str) -> InterfaceError:
    names = ", ".join(member.name for member in members)
    return InterfaceError(f"tenants {names} have the same database, so they need the same {key}")


def _limits(tenant: TenantConfig) -> Limits:
    given = {field.name: getattr(tenant, field.name, None) for field in fields(Limits)}
    return Limits(**{name: value for name, value in given.items() if value is not None})
