"""Checks for options that are valid, but would be ignored or contradict each other.

Whatever could lead to a wrong result is an error, and the rest is a warning. No message shows an
option's value, which may be a secret.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from .errors import InterfaceError

# A wrong guess between two values of one of these could read or write in the wrong place or way.
_ONE_VALUE = (
    "autocommit",
    "catalog",
    "http_path",
    "profile",
    "read_only",
    "schema",
    "source",
    "tls",
)
_DATABRICKS = ("http_path", "client_id", "client_secret")
_NETWORK = ("tls", "ca_file", "cert_file", "key_file", "proxy", "allow_http_links")
_BLANK_IS_DEFAULT = ("catalog", "schema", "http_path", "ca_file", "cert_file", "key_file")


def read_query(query: str) -> dict[str, object]:
    """Return the options in a URL's query string, and report any that has two values."""
    options: dict[str, object] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if options.get(name, value) != value:
            if name in _ONE_VALUE:
                raise InterfaceError(f"the URL gives option {name!r} two values; keep one")
            _warn(f"the URL gives option {name!r} more than once; the last value counts")
        options[name] = value
    return options


def check_use(values: Mapping[str, Any], backend: str | None, *, embedded: bool) -> None:
    """Report the options that this kind of connection would ignore."""
    given = [name for name, value in values.items() if value]
    if embedded:
        # The host was forgotten, and the SQL would run on an empty database in this process.
        if name := next((name for name in _DATABRICKS if name in given), None):
            raise InterfaceError(f"option {name!r} is for a server, but the URL has no host")
        ignored = ["token", "allowed_locations", *_NETWORK]
        reason = "the URL has no host, so the engine runs in this process"
    elif backend is None:
        ignored, reason = ["allowed_locations"], "it is for cloudfetch+flight://"
    elif backend == "flight":
        ignored, reason = list(_DATABRICKS), "it is for Databricks, and not for Flight SQL"
    else:
        return  # another package's backend may give any option a meaning
    for name in ignored:
        if name in given:
            _warn(f"option {name!r} is ignored: {reason}")
    if values.get("codec", "auto") != "auto" and (backend == "flight" or "http_path" in given):
        _warn("option 'codec' is ignored: this kind of server chooses its own compression")
    if "key_file" in given and "cert_file" not in given:
        _warn("option 'key_file' is ignored: there is no cert_file")
    for name in _BLANK_IS_DEFAULT:
        if values.get(name) == "":
            _warn(f"option {name!r} is ignored: it is blank")


def _warn(message: str) -> None:
    # Always from this line, so that Python shows it once however many connections a pool opens.
    warnings.warn(message, stacklevel=1)
