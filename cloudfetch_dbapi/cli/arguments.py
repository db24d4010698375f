"""Commands, and flags that the environment can set too."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from .._util.paths import local_path
from ..errors import InterfaceError

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    commands: Commands, name: str, summary: str, examples: str
) -> argparse.ArgumentParser:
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
    """Make argparse show the message of a parser's `ValueError`."""

    def run(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return run


def check_local(path: str, purpose: str) -> None:
    """Refuse a URL in the place of a path. Like a missing file, it ends in exit code 1."""
    try:
        local_path(path)
    except ValueError as error:
        raise InterfaceError(f"{purpose}: {error}") from None


def key_value(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value
