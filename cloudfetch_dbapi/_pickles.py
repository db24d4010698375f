"""The pickled form of a `Partition`. It is a stored format: see docs/formats.md.

It is plain data with a version, so that our private classes can move. Release 0.1.0 pickled the
objects themselves, so the modules that it named are still found here.
"""

from __future__ import annotations

import sys
from dataclasses import fields, replace
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from .chunks.manifest import StoredChunk
from .contract.backend import Share
from .errors import InterfaceError
from .options import Options

VERSION = 1

# Named in text, because Flight's needs libraries that may not be installed.
_SHARES = {
    "inline": "cloudfetch_dbapi.backends.statement_api.shares:InlineShare",
    "granted": "cloudfetch_dbapi.backends.statement_api.shares:GrantedShare",
    "fixed": "cloudfetch_dbapi.backends.statement_api.databricks_result:FixedShare",
    "flight": "cloudfetch_dbapi.backends.flight.result:FlightShare",
}
_KINDS = {path: kind for kind, path in _SHARES.items()}

# The modules of release 0.1.0 that have moved, and where their classes are now. Another package's
# share may hold those of `kit`.
_MOVED = {
    "backends.statement_api.standard_result": "backends.statement_api.databricks_result",
    "chunks.parts": "kit",
    "chunks.query": "kit",
    "chunks.single": "kit",
}


def dump(share: Share, options: Options) -> dict[str, Any]:
    """Return the state to pickle. A proxy that has a login is left to the reader's environment."""
    if "@" in (options.proxy or ""):
        options = replace(options, proxy=None)
    values = {field: getattr(options, field.name) for field in fields(options)}
    state: dict[str, Any] = {
        "version": VERSION,
        "options": {field.name: value for field, value in values.items() if value != field.default},
    }
    kind = _KINDS.get(f"{type(share).__module__}:{type(share).__name__}")
    if kind is None:  # another package's, which pickles itself
        return state | {"kind": None, "share": share}
    data = dict(vars(share))
    if kind == "granted":
        data["chunk"] = data["chunk"].to_entry()
    return state | {"kind": kind, "share": data}


def load(state: dict[str, Any]) -> tuple[Share, Options]:
    """Return the share and the options in a pickled state of any release up to this one."""
    if "version" not in state:
        return state["_share"], state["_options"]
    if state["version"] > VERSION:
        raise InterfaceError(
            f"the partition was pickled in format {state['version']} by a later release of "
            "cloudfetch; install that release where partitions are read"
        )
    known = {field.name for field in fields(Options)}
    options = Options(**{name: value for name, value in state["options"].items() if name in known})
    kind, data = state["kind"], state["share"]
    if kind == "granted":
        data = data | {"chunk": StoredChunk(**data["chunk"])}
    return data if kind is None else resolve_name(_SHARES[kind])(**data), options


def _moved_class(module: str, name: str) -> Any:
    if name.startswith("_"):  # tools that look through `sys.modules` ask for such names
        raise AttributeError(name)
    return resolve_name(f"{__package__}.{module}:{name}")


for _old, _new in _MOVED.items():
    _alias = ModuleType(f"{__package__}.{_old}")
    vars(_alias)["__getattr__"] = partial(_moved_class, _new)
    sys.modules[_alias.__name__] = _alias
