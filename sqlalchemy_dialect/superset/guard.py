"""Checks that keep a Superset user's URL and options away from the files of Superset's host."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sqlalchemy.engine import URL

from cloudfetch_dbapi import InterfaceError

# The options that a user of Superset may set. A new option is refused until it is listed here.
ALLOWED_OPTIONS = frozenset(
    {
        "allow_http_links",
        "allowed_locations",
        "autocommit",
        "catalog",
        "client_id",
        "client_secret",
        "codec",
        "headers",
        "http_path",
        "max_streams",
        "memory_limit",
        "proxy",
        "retry_timeout",
        "schema",
        "timeout",
        "tls",
        "token",
        "total_memory_limit",
    }
)

# Stricter than SQLAlchemy, which takes a tab for a host where the driver sees none.
_HOST = re.compile(r"[\w:][\w.:%-]*")


def check_url(url: URL) -> None:
    """Raise `InterfaceError` if the URL could open an embedded database or has a refused option."""
    if not _HOST.fullmatch(url.host or ""):
        raise InterfaceError(
            "in Superset the URL needs a host, because an embedded database "
            "could read the files of Superset's host: run `cloudfetch serve` and connect to "
            f"{url.drivername}://token:SECRET@host:8815"
        )
    check_options(url.query)


def check_options(names: Iterable[str]) -> None:
    """Raise `InterfaceError` for any option that is not in `ALLOWED_OPTIONS`."""
    for name in names:
        if name == "ca_file":
            raise InterfaceError(
                "option 'ca_file' is not allowed in Superset, as it names a file on Superset's "
                "host: paste the certificate into Advanced > Security > Root certificate"
            )
        if name in ("profile", "auth_type"):
            raise InterfaceError(
                f"option {name!r} is not allowed in Superset, as it would use the Databricks login "
                "of Superset's host: give a token, or client_id and client_secret"
            )
        if name not in ALLOWED_OPTIONS:
            allowed = ", ".join(sorted(ALLOWED_OPTIONS))
            raise InterfaceError(
                f"option {name!r} is not allowed in Superset; these are: {allowed}"
            )
