"""An extract on stderr: a line for each job that ends, and the rows of those that run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..export.extract.refresh import JobStats
from ..export.extract.run import Job
from .terminal import counted, explain, one_line, report


@contextmanager
def watching(jobs: Sequence[Job], live: bool, quiet: bool) -> Iterator[Callable[[list[Job]], None]]:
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
