"""`cloudfetch check`: try a connection step by step, and say what to do about a failure."""

from __future__ import annotations

import argparse
import time
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from .._diagnostics import ConnectionCheck, Step, Unsupported, WrongAnswer
from .arguments import add_command, add_connection_arguments, connection_options, open_connection
from .terminal import Reported, explain, one_line, report

if TYPE_CHECKING:
    from .arguments import Commands

_EXAMPLES = """\
examples:
  cloudfetch check --url cloudfetch://host:8815
  cloudfetch check --url 'cloudfetch_spark://HOST?http_path=/sql/1.0/warehouses/ID'
  cloudfetch check --url 'cloudfetch_spark://?profile=DEFAULT'
"""


def register(commands: Commands) -> None:
    """Add the `check` command and its flags."""
    summary = "log in, run three test queries, and report what works"
    parser = add_command(commands, "check", summary, _EXAMPLES)
    add_connection_arguments(parser, needs_url=True)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Run the steps, print a line for each, and fail if any of them does."""
    failed = []
    with ExitStack() as resources:
        connect = partial(open_connection, arguments, progress=False)
        check = ConnectionCheck(partial(connection_options, arguments), connect, resources)
        for step in check.steps():
            if not _show_step(check, step):
                failed.append(step.name)
                if step.is_essential:
                    break
    if failed:
        report(f"cloudfetch: the check failed at: {', '.join(failed)}")
        raise Reported
    print("The connection works.")


def _show_step(check: ConnectionCheck, step: Step) -> bool:
    """Run a step and print its outcome. Return False if it failed."""
    print(f"{step.name:<13}", end="", flush=True)  # first, so that a long wait has a name
    began, advice = time.perf_counter(), None
    try:
        outcome, detail = "ok", step.run()
    except Unsupported as error:
        outcome, detail = "unsupported", str(error)
    except Exception as error:
        outcome, advice = "FAILED", check.advice(step, error)
        detail = str(error) if isinstance(error, WrongAnswer) else explain(error)
    detail = one_line(" ".join(check.without_secrets(detail).split()))
    print(f"{outcome:<12}{time.perf_counter() - began:7.2f} s  {detail}", flush=True)
    if advice:
        print(f"  What to do: {advice}", flush=True)
    return not advice
