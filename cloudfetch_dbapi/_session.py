"""What a connection and its cursors hold open, apart from them so that it can outlast them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ._commits import CommitDoubt
from ._databricks_config import apply_databricks_config
from ._util.cancel import CancelToken, is_interruption, restoring_interruptions
from ._util.workers import Workers
from .backends import open_backend
from .contract.backend import Statement
from .errors import CANCELLED, Error, InterfaceError, OperationalError
from .fetch.result import ResultSet
from .net.http import HttpClient
from .options import Options

_CANCEL_WAIT = 1.0  # seconds for which a cancel may hold up the exception that caused it


class Session:
    def __init__(self, options: Options) -> None:
        self.lock = threading.Lock()  # one statement at a time
        self.executions: set[Execution] = set()
        self.doubt = CommitDoubt()
        self._jobs: set[CancelToken] = set()
        options = apply_databricks_config(options)
        with ExitStack() as resources:
            if options.host is None:
                from ._embedded import embedded_endpoint

                options = resources.enter_context(embedded_endpoint(options))
            self.options = options
            self.http = HttpClient(options)
            resources.callback(self.http.close)
            self.backend = open_backend(options, self.http)
            resources.callback(self.backend.close)
            self._resources = resources.pop_all()

    @contextmanager
    def cancellable(self) -> Iterator[CancelToken]:
        """Let a cancel or a close reach a job of several statements and uploads, at any point."""
        self._jobs.add(cancel := CancelToken())
        try:
            with restoring_interruptions():
                yield cancel
        finally:
            self._jobs.discard(cancel)

    def commit(self) -> None:
        """Commit. The caller holds `lock`."""
        with self.doubt.ending(commits=True), restoring_interruptions():
            self.backend.commit()

    def rollback(self) -> None:
        """Roll back. The caller holds `lock`."""
        with self.doubt.ending(commits=False), restoring_interruptions():
            self.backend.rollback()

    def stop_jobs(self) -> None:
        for cancel in list(self._jobs):
            cancel.set()

    def release_results(self) -> None:
        self.stop_jobs()
        for execution in list(self.executions):
            execution.close(InterfaceError("the connection is closed"))

    def close(self) -> None:
        with self._resources:
            self.release_results()


class Execution:
    """One statement, from `execute` until its result is released."""

    def __init__(self, session: Session, statement: Statement) -> None:
        self.statement = statement
        self.result: ResultSet | None = None
        self._session = session
        self._resources = ExitStack()
        self._stop_reason: Exception | None = None
        self._changed: int | None = None
        session.executions.add(self)

    @property
    def row_count(self) -> int | None:
        """The rows changed or returned, once known."""
        if self._counts_changes:
            return self._changed
        return (self.result or self.statement).row_count

    @property
    def _counts_changes(self) -> bool:
        # Databricks answers a write with one row, which starts with the number of rows changed.
        return getattr(self.statement, "counts_changes", False)

    def run(self, sql: str = "") -> None:
        """Run the statement. `sql` is its text, if the user wrote it."""
        session = self._session
        try:
            with session.lock, session.doubt.running(sql), restoring_interruptions():
                self.statement.run()
        except BaseException as error:
            if is_interruption(error):
                self._cancel_briefly()
            raise
        if self.statement.schema:
            self.result = result = ResultSet(self.statement, session.options, session.http)
            self._resources.callback(result.close)
            if session.options.progress and result.stats.delivery != "inline":
                self._show_progress(result)
            if self._stop_reason:
                result.stop(self._stop_reason)
            result.start()
            if self._counts_changes:
                with suppress(Error):  # the write has succeeded, and must not seem to have failed
                    self._changed = result.rows(1)[0][0]
                    result.seek(0)

    def cancel(self) -> None:
        self.cancel_fetches()
        self.statement.cancel()

    def cancel_fetches(self) -> None:
        """Make every fetch raise, now or later, without telling the server."""
        self._stop(OperationalError("the statement was cancelled", sqlstate=CANCELLED))

    def close(self, reason: Exception | None = None) -> None:
        self._session.executions.discard(self)
        # In this order: closing the statement wakes the threads that wait on the server.
        self._stop(reason or InterfaceError("the cursor was closed or used for another statement"))
        with self._resources:
            self.statement.close()

    def _cancel_briefly(self) -> None:
        """Cancel on another thread, which goes on trying if the server does not answer."""
        worker = Workers("cancel", 1)
        worker.submit(self.statement.cancel)
        worker.close(wait=_CANCEL_WAIT)

    def _stop(self, reason: Exception) -> None:
        self._stop_reason = reason
        if self.result:
            self.result.stop(reason)

    def _show_progress(self, result: ResultSet) -> None:
        from ._util.progress import ProgressBar

        bar = ProgressBar(self.statement, result.stats)
        result.on_progress = bar.update
        self._resources.callback(bar.close)
