"""Backends: one for each server protocol. A URL names one as `cloudfetch+NAME://`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import entry_points

from ..contract.backend import Backend
from ..errors import InterfaceError
from ..net.http import HttpClient
from ..options import Options
from .statement_api import open_statement_api

_GROUP = "cloudfetch.backends"


def open_backend(options: Options, http: HttpClient) -> Backend:
    """Connect with the backend that the options name."""
    backend = _find(options.backend)
    if options.token_function and options.backend not in (None, "flight"):
        # A backend from another package may know nothing of functions, and read only `token`.
        options = replace(options, token=options.fresh_token())
    return backend(options, http)


def _find(name: str | None) -> Callable[[Options, HttpClient], Backend]:
    if name is None:
        return open_statement_api
    if name == "flight":
        try:
            from .flight import FlightBackend
        except ImportError as error:
            raise InterfaceError(f"{error}; run: pip install 'cloudfetch[flight]'") from error
        return FlightBackend
    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        known = ", ".join(sorted({"flight", *installed.names}))
        raise InterfaceError(f"no backend is named {name!r}; those installed are: {known}")
    try:
        return installed[name].load()  # type: ignore[no-any-return]
    except (ImportError, AttributeError) as error:
        raise InterfaceError(f"cannot load the backend {name!r}: {error}") from error
