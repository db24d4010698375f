"""The arguments that commands share: settings, the connection flags, and files of SQL."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from .._databricks_config import apply_databricks_config
from .._util.paths import local_path
from ..connection import Connection, connect
from ..contract.query import MAX_STATEMENT_BYTES
from ..errors import InterfaceError
from ..options import Options, parse_options

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    commands: Commands, name: str, summary: str, examples: str
) -> argparse.ArgumentParser:
    """Add a subcommand, whose help ends with `examples`, and return its parser."""
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or a new flag would break the scripts that shorten an old one
    )


def add_setting(
    parser: argparse._ActionsContainer,
    flag: str,
    metavar: str,
    help: str,
    parse: Callable[[str], Any] = str,
    default: object = None,
) -> None:
    """Add `--some-flag`, whose default comes from `CLOUDFETCH_SOME_FLAG` if that is set."""

    variable = "CLOUDFETCH_" + flag.removeprefix("--").replace("-", "_").upper()
    default = os.environ.get(variable) or default
    parser.add_argument(flag, metavar=metavar, help=help, type=checked(parse), default=default)


def checked(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a parsing function so that argparse shows the message of its `ValueError`."""

    def run(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return run


def check_local(path: str, purpose: str) -> None:
    """Refuse a URL where a local path is needed. Like a missing file, it gives exit code 1."""
    try:
        local_path(path)
    except ValueError as error:
        raise InterfaceError(f"{purpose}: {error}") from None


def expand_home(path: str) -> str:
    """Expand a leading ~/, as a shell does not in `--output=~/x`, unless a folder ~ is here."""
    return os.path.expanduser(path) if path.startswith("~/") and not os.path.isdir("~") else path


def key_value(text: str) -> tuple[str, str]:
    """Split an argument of the form KEY=VALUE."""
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def add_connection_arguments(parser: argparse.ArgumentParser, *, needs_url: bool = False) -> None:
    """Add --url, --token and --progress.

    Unless `needs_url` is set, the default URL is an empty database in memory.
    """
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
    """Tell whether to show progress: as the flag says, or else if stderr is a terminal."""
    return sys.stderr.isatty() if arguments.progress is None else bool(arguments.progress)


def connection_options(arguments: argparse.Namespace) -> Options:
    """Return the options that `open_connection` would connect with."""
    return apply_databricks_config(parse_options(arguments.url, _token(arguments)))


def open_connection(arguments: argparse.Namespace, **options: Any) -> Connection:
    """Connect as the flags say, in autocommit mode unless `options` say otherwise."""
    defaults = {"autocommit": True, "progress": shows_progress(arguments), **_token(arguments)}
    return connect(arguments.url, **(defaults | options))


def _token(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the `token` keyword from --token, the URL or CLOUDFETCH_TOKEN, in that order."""
    if not arguments.url:
        raise InterfaceError("name the database with --url or CLOUDFETCH_URL")
    # The environment's token may be for another server than a URL that has its own login.
    given = parse_options(arguments.url, {})
    has_login = given.client_id or given.uses_databricks_config
    has_login = has_login or "authorization" in dict(given.headers)
    inherited = None if has_login or given.host is None else os.environ.get("CLOUDFETCH_TOKEN")
    token = arguments.token or given.token or inherited
    return {"token": token} if token else {}


def read_sql(path: str) -> str:
    """Return the SQL in a UTF-8 file, or on standard input if `path` is `-`."""
    check_local(path, "--file")
    source = sys.stdin.fileno() if path == "-" else expand_home(path)
    name = "standard input" if path == "-" else path
    try:
        with open(source, encoding="utf-8-sig", closefd=path != "-") as file:
            sql = file.read(MAX_STATEMENT_BYTES + 1)
    except UnicodeDecodeError:
        raise InterfaceError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    if len(sql) > MAX_STATEMENT_BYTES:
        raise InterfaceError(f"{name} is over the limit of {MAX_STATEMENT_BYTES:,} bytes of SQL")
    if "\0" in sql:
        raise InterfaceError(f"{name} holds NUL characters, as UTF-16 does: save it as UTF-8")
    if not sql.strip():
        raise InterfaceError(f"{name} holds no SQL")
    return sql
