"""The engines that an endpoint can run, by name.

To add one, give it a package in this folder with a function `open_engine(config)`, and a line in
`ENGINES`. The package is imported only when its engine is chosen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from ...errors import InterfaceError
from ..settings import Settings
from .protocol import Engine, EngineConfig


@dataclass(frozen=True)
class Registration:
    """An engine's package, and the fields of `EngineConfig` that no other engine accepts."""

    package: str
    own_options: Sequence[str] = ()
    read_ahead: int = Settings.read_ahead  # its default for that setting


ENGINES = {
    "duckdb": Registration(".duckdb", own_options=["init_sql"]),
    # A paused query holds a snapshot and locks on a database that others use too.
    "postgresql": Registration(
        ".postgresql", own_options=["source", "scan_connections"], read_ahead=10_000_000_000
    ),
    "spark": Registration(".spark", own_options=["master"]),
}
DEFAULT_ENGINE = "duckdb"


def open_engine(name: str, config: EngineConfig) -> Engine:
    """Start the named engine. The caller closes it."""
    if name not in ENGINES:
        raise InterfaceError(f"no engine is named {name!r}: use {' or '.join(ENGINES)}")
    for owner, registration in ENGINES.items():
        for option in registration.own_options:
            if owner != name and getattr(config, option):
                raise InterfaceError(f"--{option.replace('_', '-')} needs --engine {owner}")
    engine: Engine = import_module(ENGINES[name].package, __package__).open_engine(config)
    return engine
