"""The summary that `--json` prints for schedulers. docs/pipelines.md describes it."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .terminal import Reported, explain, safe_line


@dataclass
class TableSummary:
    """What a run did to one table. `details` holds the keys that only one command has."""

    name: str
    rows: int = 0
    files: int = 0
    seconds: float = 0.0
    error: BaseException | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Record how long the block takes, and the error that it raises."""
        began = time.monotonic()
        try:
            yield
        except BaseException as error:
            self.error = error
            raise
        finally:
            self.seconds = time.monotonic() - began


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    """Add --json."""
    parser.add_argument(
        "--json", action="store_true", help="print a summary of the run on stdout, as JSON"
    )


@contextmanager
def summarized(arguments: argparse.Namespace) -> Iterator[list[TableSummary]]:
    """Yield a list for the tables. With --json, print their summary however the block ends."""
    tables: list[TableSummary] = []
    run = TableSummary(arguments.command)
    try:
        with run.timed():
            yield tables
    finally:
        if arguments.json:
            print(json.dumps(_document(run, tables)), flush=True)


def _document(run: TableSummary, tables: list[TableSummary]) -> dict[str, Any]:
    errors = [x.error for x in (run, *tables) if x.error and not isinstance(x.error, Reported)]
    return {
        "command": run.name,
        "ok": not (run.error or errors),
        "seconds": round(run.seconds, 3),
        "error": _message(errors[0] if errors else None),
        "tables": [
            {
                "name": table.name,
                "rows": table.rows,
                "files": table.files,
                "seconds": round(table.seconds, 3),
                "error": _message(table.error),
                **table.details,
            }
            for table in tables
        ],
    }


def _message(error: BaseException | None) -> str | None:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return "the run was interrupted"
    return safe_line(explain(error)) if error else None
