"""Running an extract: several tables and queries at a time, each on its own connection."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ..._util.cancel import CancelToken
from ..._util.workers import Workers
from ...connection import Connection
from ...errors import CANCELLED, Error, InterfaceError, OperationalError
from ..named_query import NamedQuery
from .folder import Folder
from .output import ExtractOutput
from .refresh import JobStats, Refresh
from .settings import ExtractSettings

_TICK = 0.1
_STOP_TIMEOUT = 5.0


@dataclass
class Job:
    """The progress and the outcome of one table or query."""

    query: NamedQuery
    stats: JobStats = field(default_factory=JobStats)
    connection: Connection | None = None  # while it runs
    error: BaseException | None = None
    seconds: float = 0.0
    has_ended: bool = False


class Extract:
    """One run of an extract, with a job for each of its queries."""

    def __init__(
        self,
        connect: Callable[[], Connection],
        queries: Sequence[NamedQuery],
        settings: ExtractSettings,
        folder: Folder,
    ) -> None:
        _check_distinct_names(queries)
        self.jobs = [Job(query) for query in queries]
        self._connect, self._settings, self._folder = connect, settings, folder
        self._cancel = CancelToken()

    def run(self, at_once: int, watch: Callable[[list[Job]], None]) -> None:
        """Run every job, `at_once` at a time, even if some fail.

        `watch` is called several times a second, with the jobs that have ended since its last call.
        """
        try:
            # This connection reports a bad URL only once, and keeps an embedded database open.
            with closing(self._connect()), self._folder.locked(self._cancel):
                outputs = list(self._run_all(at_once, watch))
                # Runs are marked finished only now, so that after a kill these jobs are skipped.
                for output in outputs:
                    output.state.unfinished = None
                    output.save()
        except BaseException as error:
            for job in self.jobs:
                job.error = job.error if job.has_ended else error
            raise

    def _run_all(self, at_once: int, watch: Callable[[list[Job]], None]) -> Iterator[ExtractOutput]:
        workers = Workers("extract", at_once)
        try:
            pending: dict[Future[ExtractOutput], Job]
            pending = {workers.submit(self._run_one, job): job for job in self.jobs}
            while pending:
                done = wait(pending, _TICK, FIRST_COMPLETED).done
                for future in done:
                    pending[future].error, pending[future].has_ended = future.exception(), True
                watch([pending.pop(future) for future in done])
                yield from (future.result() for future in done if not future.exception())
        finally:
            self._stop()
            workers.close(_STOP_TIMEOUT)

    def _run_one(self, job: Job) -> ExtractOutput:
        self._cancel.check()
        began = time.monotonic()
        try:
            output = ExtractOutput(self._folder, job.query, self._settings)
            with closing(self._connect()) as job.connection:
                refresh = Refresh(job.query, self._settings, output, job.stats, self._cancel)
                self._cancel.check()
                refresh.run(job.connection.cursor())
        finally:
            job.connection, job.seconds = None, time.monotonic() - began
        return output

    def _stop(self) -> None:
        self._cancel.set(OperationalError("the extract was stopped", sqlstate=CANCELLED))
        for connection in filter(None, [job.connection for job in self.jobs]):
            with suppress(Error):
                connection.cancel()


def _check_distinct_names(queries: Sequence[NamedQuery]) -> None:
    taken = set()
    for query in queries:
        if (name := query.file_name.casefold()) in taken:  # as some file systems compare them
            raise InterfaceError(f"two tables or queries are named {query.name!r}")
        taken.add(name)
