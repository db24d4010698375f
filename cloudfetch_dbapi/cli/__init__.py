"""The `cloudfetch` command: argument parsing and display only."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from . import check, copy, demo, extract, load, query, serve, sessions, submit
from .terminal import Reported, explain, report

_COMMANDS = [query, submit, load, extract, copy, check, serve, sessions, demo]
_EXAMPLES = """\
examples:
  cloudfetch query --url cloudfetch:///sales.duckdb 'SELECT * FROM orders' -o orders.parquet
  cloudfetch extract --help
"""


class _Parser(argparse.ArgumentParser):
    """An argument parser that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        """Report the message and exit with code 2."""
        report(f"{self.prog}: {message} (see {self.prog} --help)")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit code: 0, 1 for an error, or 128 plus a signal."""
    arguments = _parse(argv)
    # The library is silent, but a user of the command should hear that results come as JSON.
    if logging.lastResort:
        logging.getLogger("cloudfetch.databricks").addHandler(logging.lastResort)
    # Unwinding cancels the statement, and removes drafts and an embedded database's store.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.run(arguments)
    except Reported:
        return 1
    except BrokenPipeError:
        # Python flushes stdout as it ends, and would complain of the pipe once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        report(f"cloudfetch: {explain(error)}")
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _show_warning(message: Warning | str, *location: object, **more: object) -> None:
    report(f"cloudfetch: warning: {message}")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="cloudfetch",
        description="Large SQL results, fast, through object storage.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cloudfetch {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", dest="command", required=True)
    for command in _COMMANDS:
        command.register(commands)
    arguments, extra = parser.parse_known_args(argv)
    if extra:
        # Only flags are repeated: what follows a mistyped --token is the token.
        flags = [word.partition("=")[0] for word in extra if word.startswith("--")]
        what = f"unknown flag {flags[0]}" if flags else "too many arguments; are quotes missing?"
        commands.choices[arguments.command].error(what)
    return arguments
