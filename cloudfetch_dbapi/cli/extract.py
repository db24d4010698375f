"""`cloudfetch extract`: write tables or queries to a folder of files."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .._util import units
from .._util.units import counted
from ..errors import InterfaceError
from ..export.extract.periods import Grain, Retention, first_day, last_day
from ..sql import Flavour, flavour_of
from .arguments import (
    add_command,
    add_connection_arguments,
    check_local,
    checked,
    connection_options,
    expand_home,
    open_connection,
    read_sql,
    shows_progress,
)
from .terminal import Reported, explain, one_line, report

if TYPE_CHECKING:
    from ..export.extract.refresh import JobStats
    from ..export.extract.run import Job
    from ..export.extract.settings import ExtractSettings, NamedQuery, Partitioning
    from .arguments import Commands

_EXAMPLES = """\
If a run is interrupted, the same command goes on from where it stopped.

examples:
  export CLOUDFETCH_URL=cloudfetch://warehouse.example.com:8815 CLOUDFETCH_TOKEN=SECRET
  cloudfetch extract customers sales.orders -o cube --format csv
  cloudfetch extract --query 'large=SELECT * FROM orders WHERE total > 1000' -o cube
  cloudfetch extract orders -o cube --partition-by day --every month --newest 2 --retain 7years
  cloudfetch extract orders -o cube --partition-by day --every month --since 2024 --until 2024-06
"""
_NEED_A_COLUMN = ["every", "since", "until", "newest", "retain"]


def register(commands: Commands) -> None:
    """Add the `extract` command and its flags."""
    summary = "write tables or queries to a folder of Parquet or CSV files"
    parser = add_command(commands, "extract", summary, _EXAMPLES)
    parser.set_defaults(run=run)
    add, count = parser.add_argument, checked(units.count)
    add("tables", metavar="TABLE", nargs="*", help="name, schema.name or catalog.schema.name")
    add("--query", metavar="NAME=SQL", action="append", help="a query; repeatable")
    add("-f", "--file", action="append", help="a query in a UTF-8 file, named after it; repeatable")
    add("-o", "--output", metavar="FOLDER", required=True, help="where the files go")
    add("--format", choices=["parquet", "csv"], default="parquet", help="(parquet)")
    add("--spreadsheet", action="store_true", help="CSV in which no text can run as a formula")
    add("-j", "--jobs", metavar="N", type=count, default=4, help="how many at a time (4)")
    add("--restart", action="store_true", help="do not go on with an interrupted run")

    add = parser.add_argument_group("partitions").add_argument
    add("--partition-by", metavar="COLUMN", help="a date or timestamp column")
    add("--every", choices=[grain.value for grain in Grain], help="one file for each (day)")
    add("--since", metavar="DATE", type=checked(first_day), help="refresh from this date")
    add("--until", metavar="DATE", type=checked(last_day), help="refresh up to and with this date")
    add("--newest", metavar="N", type=count, help="refresh the N newest files, and add later ones")
    add("--retain", metavar="TIME", type=checked(Retention.parse), help="drop older ones: 90days")
    add_connection_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the extract that the flags describe, and fail if any of its jobs does."""
    from ..export.extract.run import Extract

    settings = _settings(arguments)
    folder = _folder(arguments.output)
    # With no commit, a write that is given as a query changes nothing.
    connect = partial(open_connection, arguments, autocommit=False, progress=False)
    extract = Extract(connect, _queries(arguments, settings.flavour), settings, folder)
    with _displayed(extract.jobs, shows_progress(arguments), arguments.progress is False) as watch:
        extract.run(arguments.jobs, watch)
    if any(job.error for job in extract.jobs):
        raise Reported


def _folder(output: str) -> Path:
    check_local(output, "--output")
    if output == "-":
        raise InterfaceError("an extract needs a folder; to write to stdout, use cloudfetch query")
    if not output:
        report("cloudfetch: warning: --output is empty, so the files go to the current folder")
    return Path(expand_home(output))


def _queries(arguments: argparse.Namespace, flavour: Flavour) -> list[NamedQuery]:
    from ..export.extract.settings import NamedQuery

    queries = [
        *(NamedQuery.of_table(table, flavour) for table in arguments.tables),
        *(NamedQuery(*_named(text)) for text in arguments.query or []),
        *(NamedQuery(Path(path).stem, read_sql(path)) for path in arguments.file or []),
    ]
    if not queries:
        raise InterfaceError("name a table, or give --query or --file")
    return queries


def _named(query: str) -> tuple[str, str]:
    # With no spaces in a name, an = within the SQL is not taken for the name's end.
    if not (match := re.fullmatch(r"([^\s=]+)\s*=(.*)", query, re.DOTALL)):
        raise InterfaceError("a query needs a name with no spaces: --query 'NAME=SELECT ...'")
    return match[1], match[2]


def _settings(arguments: argparse.Namespace) -> ExtractSettings:
    from ..export.extract.settings import ExtractSettings

    if arguments.spreadsheet and arguments.format != "csv":
        raise InterfaceError("--spreadsheet needs --format csv")
    options = connection_options(arguments)
    location = (options.host, options.port, options.database, options.http_path)
    settings = ExtractSettings(
        flavour=flavour_of(options),
        origin=repr((*location, options.catalog, options.schema)),
        format=arguments.format,
        spreadsheet=arguments.spreadsheet,
        partitioning=_partitioning(arguments),
        restart=arguments.restart,
        today=datetime.now(timezone.utc).date(),
    )
    by = settings.partitioning
    if by and (kept := by.kept_from(settings.today)) and (by.since or by.until or kept) < kept:
        report(f"cloudfetch: warning: --retain leaves out the rows before {kept}")
    return settings


def _partitioning(arguments: argparse.Namespace) -> Partitioning | None:
    from ..export.extract.settings import Partitioning

    if arguments.partition_by is None:
        if given := [flag for flag in _NEED_A_COLUMN if getattr(arguments, flag)]:
            raise InterfaceError(f"--{given[0]} needs --partition-by")
        return None
    since, until, newest = arguments.since, arguments.until, arguments.newest
    if newest and (since or until):
        raise InterfaceError("give --newest, or --since and --until, but not both")
    if since and until and since > until:
        raise InterfaceError(f"--since {since} is after --until {until}")
    grain = Grain(arguments.every or "day")
    return Partitioning(arguments.partition_by, grain, since, until, newest, arguments.retain)


@contextmanager
def _displayed(
    jobs: Sequence[Job], live: bool, quiet: bool
) -> Iterator[Callable[[list[Job]], None]]:
    """Show running jobs on stderr. Yield the callback that also reports each job that ends."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True, quiet=not live)
    display = Live(console=console, auto_refresh=False, transient=True, redirect_stderr=False)
    left = len(jobs)

    def watch(ended: list[Job]) -> None:
        nonlocal left
        if ended:
            left -= len(ended)
            display.update(Text(), refresh=True)
        for job in ended:
            _report(job, quiet)
        running = [job for job in jobs if job.connection]
        lines = [f"{one_line(job.query.name)}: {job.stats.rows:,} rows..." for job in running]
        display.update(Text("\n".join([*lines, f"{left:,} of {len(jobs):,} to go"])), refresh=True)

    with display:
        yield watch


def _report(job: Job, quiet: bool) -> None:
    name = job.query.name
    if job.stats.changed:
        labels = ", ".join(job.stats.changed)
        report(f"cloudfetch: {name}: not removed, as changed since they were written: {labels}")
    if job.error:
        report(f"cloudfetch: {name}: {explain(job.error)}")
    elif not quiet:
        report(f"{name}: {_summary(job.stats)}")


def _summary(stats: JobStats) -> str:
    parts = [f"{counted(stats.rows, 'row')} in {counted(stats.written, 'file')}"]
    if stats.resumed:
        parts.append(f"the rest is from the interrupted run of {stats.resumed}")
    if stats.removed:
        parts.append(f"removed {counted(stats.removed, 'file')}")
    if stats.kept:
        parts.append(f"kept {counted(stats.kept, 'file')} from before the source's oldest row")
    return "; ".join(parts)
