"""The machine's memory and disks, divided among the tenants that have no limits of their own."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ..._util import units
from ...errors import InterfaceError
from ..stores.folder import FolderStore
from ..stores.protocol import Store
from .config import ServeConfig
from .group import GroupConfig, Member
from .plan import GroupKey

logger = logging.getLogger("cloudfetch.endpoint")

_USABLE = 0.8  # of memory and of free disk; the rest is for the system and the databases' growth
_LEAST_MEMORY = 1_000_000_000
_LEAST_DISK = 100_000_000
# What a process needs beside DuckDB's own memory: Python, Arrow and the chunks under way.
_OVERHEAD = 700_000_000
# By controller: cgroups of version 1 name theirs, and those of version 2 do not.
_LIMIT_FILES = {"memory": ["memory.limit_in_bytes"], "": ["memory.max", "memory.high"]}


@dataclass(frozen=True)
class Machine:
    """The bytes that the tenants may use together."""

    memory: int
    spill: int
    stored: int | None  # a bucket has no size

    @classmethod
    def measure(cls, config: ServeConfig, store: Store) -> Machine:
        memory = int(_USABLE * min([psutil.virtual_memory().total, *_cgroup_limits()]))
        try:
            spill = int(_USABLE * shutil.disk_usage(config.spill_parent).free)
        except OSError as error:
            raise InterfaceError(f"cannot use the folder for spill files: {error}") from None
        if not isinstance(store, FolderStore):
            return cls(memory, spill, None)
        stored = int(_USABLE * store.free_bytes())
        is_one_disk = os.stat(config.spill_parent).st_dev == store.path("").stat().st_dev
        if is_one_disk and config.engine == "duckdb":
            return cls(memory, spill // 2, stored // 2)
        return cls(memory, spill, stored)


def divided(
    groups: Mapping[GroupKey, GroupConfig], machine: Machine, config: ServeConfig
) -> dict[GroupKey, GroupConfig]:
    """Give each limit that is not set an equal share of what the set ones leave."""
    implied = _implied_memory(config)
    memory = [group.max_memory or implied for group in groups.values()]
    spill = [group.engine_config.max_spill for group in groups.values()]
    stored = [item.limits.max_stored_bytes for group in groups.values() for item in group.members]
    memory_share = _share(machine.memory, memory, _LEAST_MEMORY)
    spill_share = _share(machine.spill, spill, _LEAST_DISK)
    stored_share = None if machine.stored is None else _share(machine.stored, stored, _LEAST_DISK)
    if (total := sum(limit or memory_share for limit in memory)) > machine.memory / _USABLE:
        logger.warning(
            "the tenants' memory limits add up to %s bytes, which is more than the machine has",
            f"{total:,}",
        )

    def with_shares(group: GroupConfig) -> GroupConfig:
        max_memory, engine_config = group.max_memory or implied or memory_share, group.engine_config
        if group.engine == "duckdb":
            max_spill = engine_config.max_spill or spill_share
            engine_config = replace(engine_config, max_memory=max_memory, max_spill=max_spill)
        members = [_with_quota(member, stored_share) for member in group.members]
        return replace(group, engine_config=engine_config, members=members, max_memory=max_memory)

    return {key: with_shares(group) for key, group in groups.items()}


def _share(total: int, limits: Sequence[int | None], least: int) -> int:
    return max((total - sum(filter(None, limits))) // max(limits.count(None), 1), least)


def _with_quota(member: Member, share: int | None) -> Member:
    if member.limits.max_stored_bytes or share is None:
        return member
    limits = replace(member.limits, max_stored_bytes=share, has_own_quota=False)
    return replace(member, limits=limits)


def _implied_memory(config: ServeConfig) -> int | None:
    """Return the limit for a process whose DuckDB has a `memory_limit`, which it can overrun."""
    limit = config.engine_setting("memory_limit") or config.engine_setting("max_memory")
    with suppress(ValueError):  # there is none, or it is a percentage
        return int(1.5 * units.size(limit)) + _OVERHEAD
    return None


def _cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Return the memory limits of this process's container or systemd unit, on Linux."""
    files, limits = [], []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            for name in _LIMIT_FILES.get(controller, ()):
                mount = root / "sys/fs/cgroup" / controller
                files += [mount / folder / name for folder in (own, *own.parents)]
    for file in files:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(file.read_text()))
    return limits
