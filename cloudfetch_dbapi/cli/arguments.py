"""The arguments that commands share: settings, the connection flags, and files of SQL."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .._databricks_config import apply_databricks_config
from .._util.paths import local_path
from ..connection import Connection, connect
from ..contract.query import LOAD_MODES, MAX_STATEMENT_BYTES
from ..errors import InterfaceError
from ..export.named_query import NamedQuery
from ..options import Options, parse_options
from ..sql import Flavour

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


def add_store_options(parser: argparse.ArgumentParser) -> None:
    """Add --store-option, which applies to every bucket that the command opens."""
    parser.add_argument(
        "--store-option",
        metavar="KEY=VALUE",
        type=key_value,
        action="append",
        default=[],
        help="an option of s3://, az:// and gs:// URLs, such as endpoint or region",
    )


def store_options(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the options that --store-option gave."""
    return dict(arguments.store_option)


def add_load_mode(parser: argparse.ArgumentParser) -> None:
    """Add --mode, --key and --add-columns, which say how rows go into a table."""
    parser.add_argument(
        "--mode",
        choices=LOAD_MODES,
        default="append",
        help="add to a table (the default), make a new one, replace any that exists, or merge: "
        "update the rows that match --key and insert the rest",
    )
    parser.add_argument(
        "--key",
        metavar="COLUMN",
        action="append",
        help="a column that identifies a row, for --mode merge; repeat it, or use commas, for more",
    )
    parser.add_argument(
        "--add-columns", action="store_true", help="add the data's new columns to the table"
    )


def load_mode(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `Connection.load` that the flags of `add_load_mode` stand for."""
    key = [name.strip() for names in arguments.key or [] for name in names.split(",")]
    if bool(key) != (arguments.mode == "merge"):
        raise InterfaceError(
            "--key is for --mode merge" if key else "--mode merge needs --key COLUMN"
        )
    return {"mode": arguments.mode, "key": key or None, "add_columns": arguments.add_columns}


def add_connection_arguments(parser: argparse.ArgumentParser, *, needs_url: bool = False) -> None:
    """Add --url, --token and --progress.

    Unless `needs_url` is set, the default URL is an empty database in memory.
    """
    group = parser.add_argument_group("connection")
    what = "server or database file (CLOUDFETCH_URL" + (")" if needs_url else ", or in memory)")
    add_setting(group, "--url", "URL", what, default=None if needs_url else "cloudfetch://")
    group.add_argument("--token", help="the server's token (the URL's, or CLOUDFETCH_TOKEN)")
    add_progress(group)


def add_progress(parser: argparse._ActionsContainer) -> None:
    """Add --progress and --no-progress."""
    parser.add_argument(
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


def add_queries(parser: argparse.ArgumentParser) -> None:
    """Add the tables, --query and --file, which name what a command reads."""
    add = parser.add_argument
    add("tables", metavar="TABLE", nargs="*", help="name, schema.name or catalog.schema.name")
    add("--query", metavar="NAME=SQL", action="append", help="a query; repeatable")
    add("-f", "--file", action="append", help="a query in a UTF-8 file, named after it; repeatable")


def named_queries(arguments: argparse.Namespace, flavour: Flavour) -> list[NamedQuery]:
    """Return what the flags of `add_queries` name: the tables first, and then the queries."""
    queries = [
        *(NamedQuery.of_table(table, flavour) for table in arguments.tables),
        *map(_named, arguments.query or []),
        *(NamedQuery(Path(path).stem, read_sql(path)) for path in arguments.file or []),
    ]
    if not queries:
        raise InterfaceError("name a table, or give --query or --file")
    return queries


def _named(query: str) -> NamedQuery:
    # With no spaces in a name, an = within the SQL is not taken for the name's end.
    if not (match := re.fullmatch(r"([^\s=]+)\s*=(.*)", query, re.DOTALL)):
        raise InterfaceError("a query needs a name with no spaces: --query 'NAME=SELECT ...'")
    return NamedQuery(match[1], match[2])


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
