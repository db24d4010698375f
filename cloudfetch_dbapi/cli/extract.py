"""`cloudfetch extract`: write tables or queries to files in a folder or a bucket."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .._util import units
from .._util.units import counted
from ..buckets import is_bucket_url, open_bucket
from ..errors import InterfaceError
from ..export.extract.periods import Grain, Retention, first_day, last_day
from ..sql import flavour_of
from .arguments import (
    add_command,
    add_connection_arguments,
    add_queries,
    add_store_options,
    check_local,
    checked,
    connection_options,
    expand_home,
    named_queries,
    open_connection,
    shows_progress,
    store_options,
)
from .summary import TableSummary, add_json_flag, summarized
from .terminal import Reported, explain, one_line, report

if TYPE_CHECKING:
    from ..export.extract.folder import Folder
    from ..export.extract.refresh import JobStats
    from ..export.extract.run import Job
    from ..export.extract.settings import ExtractSettings, Partitioning
    from .arguments import Commands

_EXAMPLES = """\
If a run is interrupted, the same command goes on from where it stopped.

examples:
  export CLOUDFETCH_URL=cloudfetch://warehouse.example.com:8815 CLOUDFETCH_TOKEN=SECRET
  cloudfetch extract customers sales.orders -o cube --format csv
  cloudfetch extract --query 'large=SELECT * FROM orders WHERE total > 1000' -o cube
  cloudfetch extract orders -o cube --partition-by day --every month --newest 2 --retain 7years
  cloudfetch extract orders -o cube --partition-by day --every month --since 2024 --until 2024-06
  cloudfetch extract orders -o s3://lake/shop --partition-by day --hive --changed-since updated_at
"""
_NEED_A_COLUMN = ["every", "since", "until", "newest", "retain", "hive", "changed_since"]
_FORMATS = ["parquet", "csv", "csv.gz", "csv.zst"]


def register(commands: Commands) -> None:
    """Add the `extract` command and its flags."""
    summary = "write tables or queries to Parquet or CSV files in a folder or a bucket"
    parser = add_command(commands, "extract", summary, _EXAMPLES)
    parser.set_defaults(run=run)
    add_queries(parser)
    add, count = parser.add_argument, checked(units.count)
    add("-o", "--output", metavar="FOLDER", required=True, help="a path, or s3://, az:// or gs://")
    add("--format", choices=_FORMATS, default="parquet", help="(parquet)")
    add("--spreadsheet", action="store_true", help="CSV in which no text can run as a formula")
    add("-j", "--jobs", metavar="N", type=count, default=4, help="how many at a time (4)")
    add("--restart", action="store_true", help="do not go on with an interrupted run")
    add_store_options(parser)
    add_json_flag(parser)

    add = parser.add_argument_group("partitions").add_argument
    add("--partition-by", metavar="COLUMN", help="a date or timestamp column")
    add("--every", choices=[grain.value for grain in Grain], help="one file for each (day)")
    add("--hive", action="store_true", help="a folder for each file, such as month=2024-01/")
    add("--since", metavar="DATE", type=checked(first_day), help="refresh from this date")
    add("--until", metavar="DATE", type=checked(last_day), help="refresh up to and with this date")
    add("--newest", metavar="N", type=count, help="refresh the N newest files, and add later ones")
    add("--changed-since", metavar="COLUMN", help="refresh where this changed, such as updated_at")
    add("--retain", metavar="TIME", type=checked(Retention.parse), help="drop older ones: 90days")
    add_connection_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the extract that the flags describe, and fail if any of its jobs does."""
    from ..export.extract.run import Extract

    with summarized(arguments) as tables:
        settings = _settings(arguments)
        queries = named_queries(arguments, settings.flavour)
        # With no commit, a write that is given as a query changes nothing.
        connect = partial(open_connection, arguments, autocommit=False, progress=False)
        extract = Extract(connect, queries, settings, _folder(arguments))
        live, quiet = shows_progress(arguments), arguments.progress is False
        try:
            with _displayed(extract.jobs, live, quiet) as watch:
                extract.run(arguments.jobs, watch)
        finally:
            tables.extend(map(_table_summary, extract.jobs))
        if any(job.error for job in extract.jobs):
            raise Reported


def _folder(arguments: argparse.Namespace) -> Folder:
    from ..export.extract.bucket_folder import BucketFolder
    from ..export.extract.folder import LocalFolder

    output = arguments.output
    if is_bucket_url(output):
        return BucketFolder(*open_bucket(output, store_options(arguments)))
    check_local(output, "--output")
    if output == "-":
        raise InterfaceError("an extract needs a folder; to write to stdout, use cloudfetch query")
    if not output:
        report("cloudfetch: warning: --output is empty, so the files go to the current folder")
    return LocalFolder(Path(expand_home(output)))


def _settings(arguments: argparse.Namespace) -> ExtractSettings:
    from ..export.extract.settings import ExtractSettings

    if arguments.spreadsheet and arguments.format == "parquet":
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
            raise InterfaceError(f"--{given[0].replace('_', '-')} needs --partition-by")
        return None
    since, until, newest = arguments.since, arguments.until, arguments.newest
    if newest and (since or until):
        raise InterfaceError("give --newest, or --since and --until, but not both")
    if since and until and since > until:
        raise InterfaceError(f"--since {since} is after --until {until}")
    if arguments.changed_since == "":
        raise InterfaceError("--changed-since needs the name of a column, such as updated_at")
    return Partitioning(
        column=arguments.partition_by,
        grain=Grain(arguments.every or "day"),
        since=since,
        until=until,
        newest=newest,
        retention=arguments.retain,
        changed_since=arguments.changed_since,
        hive=arguments.hive,
    )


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
        lines = [f"{one_line(job.query.name)}: {job.stats.fetched:,} rows..." for job in running]
        display.update(Text("\n".join([*lines, f"{left:,} of {len(jobs):,} to go"])), refresh=True)

    with display:
        yield watch


def _report(job: Job, quiet: bool) -> None:
    name = job.query.name
    if job.stats.changed:
        labels = ", ".join(job.stats.changed)
        report(f"cloudfetch: {name}: not removed, as changed since they were written: {labels}")
    if kept := job.stats.newly_kept:
        first, last = kept[0], kept[-1]
        report(
            f"cloudfetch: {name}: the source has no rows left up to {last}, so those files are "
            "kept as history; if the rows were moved or deleted rather than purged, run once with "
            f"--since {first} --until {last}"
        )
    if columns := job.stats.new_columns:
        added = f"{counted(len(columns), 'new column')} ({', '.join(columns)})"
        report(f"cloudfetch: {name}: the source has {added}, which only refreshed files will have")
    if job.error:
        report(f"cloudfetch: {name}: {explain(job.error)}")
    elif not quiet:
        report(f"{name}: {_summary(job.stats)}")


def _summary(stats: JobStats) -> str:
    parts = [f"{counted(stats.rows, 'row')} in {counted(stats.written, 'file')}"]
    if stats.unchanged:
        parts.append(f"{counted(stats.unchanged, 'file')} unchanged")
    if stats.resumed:
        parts.append(f"the rest is from the interrupted run of {stats.resumed}")
    if stats.removed:
        parts.append(f"removed {counted(stats.removed, 'file')}")
    if stats.kept:
        parts.append(f"kept {counted(stats.kept, 'file')} from before the source's oldest row")
    return "; ".join(parts)


def _table_summary(job: Job) -> TableSummary:
    stats = job.stats
    details = {
        "removed": stats.removed,
        "kept": stats.kept,
        "unchanged": stats.unchanged,
        "new_columns": stats.new_columns,
        "resumed": stats.resumed,
    }
    return TableSummary(job.query.name, stats.rows, stats.written, job.seconds, job.error, details)
