"""The flags of every command that connects."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from .._databricks_config import apply_databricks_config
from ..connection import Connection, connect
from ..errors import InterfaceError
from ..options import Options, parse_options
from .arguments import add_setting


def add_connection_arguments(parser: argparse.ArgumentParser, *, needs_url: bool = False) -> None:
    """With `needs_url`, an empty database in memory does not stand in for a missing URL."""
    group = parser.add_argument_group("connection")
    what = "server or database file (CLOUDFETCH_URL" + (")" if needs_url else ", or in memory)")
    add_setting(group, "--url", "URL", what, default=None if needs_url else "cloudfetch://")
    group.add_argument("--token", help="the server's token (the URL's, or CLOUDFETCH_TOKEN)")
    group.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show progress on stderr (if it is a terminal)",
    )


def shows_progress(arguments: argparse.Namespace) -> bool:
    return sys.stderr.isatty() if arguments.progress is None else bool(arguments.progress)


def connection_options(arguments: argparse.Namespace) -> Options:
    return apply_databricks_config(parse_options(arguments.url, _token(arguments)))


def open_connection(arguments: argparse.Namespace, **options: Any) -> Connection:
    """Connect. Unless `options` say otherwise, each statement commits by itself."""
    defaults = {"autocommit": True, "progress": shows_progress(arguments), **_token(arguments)}
    return connect(arguments.url, **(defaults | options))


def _token(arguments: argparse.Namespace) -> dict[str, str]:
    if not arguments.url:
        raise InterfaceError("name the database with --url or CLOUDFETCH_URL")
    # The environment's token may be for another server than a URL that has its own login.
    given = parse_options(arguments.url, {})
    has_login = given.client_id or given.uses_databricks_config
    has_login = has_login or "authorization" in dict(given.headers)
    inherited = None if has_login or given.host is None else os.environ.get("CLOUDFETCH_TOKEN")
    token = arguments.token or given.token or inherited
    return {"token": token} if token else {}
