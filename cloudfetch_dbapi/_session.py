"""The resources behind a connection and its cursors.

They are separate objects so that a finalizer can close them after their owner has been collected.
"""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from ._commits import CommitDoubt
from ._databricks_config import apply_databricks_config
from ._submitting import Submitter
from ._util.cancel import (
    CancelToken,
    cancelled_error,
    is_interruption,
    restoring_interruptions,
    task_token,
)
from ._util.log import error_summary, login_logger, statement_logger
from ._util.workers import Workers
from .backends import open_backend
from .contract.backend import Backend, Statement
from .contract.query import Query
from .contract.stats import Stats
from .errors import CANCELLED, Error, InterfaceError, NotSupportedError
from .fetch.memory import PROCESS_MEMORY
from .fetch.result import ResultSet
from .net.http import HttpClient
from .options import Options
from .sql import flavour_of

if TYPE_CHECKING:
    from ._embedded import EmbeddedEndpoint
    from ._util.progress import ProgressBar

CANCEL_WAIT = 1.0  # seconds for which a cancel may hold up the exception that caused it


class ClientSession:
    """The resources of one connection: its backend, its HTTP client and its open statements."""

    def __init__(self, options: Options) -> None:
        self.lock = threading.Lock()  # one statement at a time
        self.executions: set[Execution] = set()
        self.doubt = CommitDoubt(flavour_of(options))
        self._cancel = CancelToken()  # the parent of those that `cancellable` gives
        self._endpoint: EmbeddedEndpoint | None = None
        options = apply_databricks_config(options)
        with ExitStack() as resources:
            self.options = options
            # The options with which another process reaches the server.
            self.partition_options: Callable[[], Options] = lambda: options
            if options.total_memory_limit:
                resources.enter_context(PROCESS_MEMORY.limited_to(options.total_memory_limit))
            connect = open_backend
            if options.host is None:
                from ._embedded import embedded_endpoint

                endpoint = self._endpoint = resources.enter_context(embedded_endpoint(options))
                connect = endpoint.open_backend
                self.partition_options = partial(endpoint.reachable, options)
            self.http = HttpClient(options)
            resources.callback(self.http.close)
            self.backend = _open_logged(partial(connect, options, self.http), options.host)
            resources.callback(self.backend.close)
            self.submitter = Submitter(self.backend, flavour_of(options), self._first_row)
            self._resources = resources.pop_all()

    @contextmanager
    def cancellable(self) -> Iterator[CancelToken]:
        """Give a block of several statements and uploads a token that a cancel or close sets."""
        with (
            self._cancel.child() as cancel,
            on_task_cancel(cancel.set),
            restoring_interruptions(),
        ):
            yield cancel

    def run(self, statement: Statement, kind: str) -> None:
        """Run a statement as a cursor would, so that it can be cancelled, and release it."""
        with closing(Execution(self, statement)) as execution:
            execution.run(kind)

    def register(self, name: str, read: Callable[[], pa.Table | None]) -> None:
        """Name the table that `read` returns in the embedded engine. None takes the name away."""
        if self._endpoint is None or self.options.flavour != "duckdb":
            raise NotSupportedError(
                "only an embedded DuckDB connection can query data in this process; "
                "use load() to copy the data into a table",
                sqlstate="0A000",
            )
        table = read()
        with self.lock, self.cancellable() as cancel:
            self._endpoint.register(self.backend.session_id, name, table, cancel)

    def commit(self) -> None:
        """Commit. The caller holds `lock`."""
        with self.doubt.ending(commits=True), restoring_interruptions():
            self.backend.commit()

    def rollback(self) -> None:
        """Roll back. The caller holds `lock`."""
        with self.doubt.ending(commits=False), restoring_interruptions():
            self.backend.rollback()

    def cancel(self) -> None:
        """Cancel everything that is running, and every result that is open."""
        self._cancel_blocks()
        executions = list(self.executions)
        for execution in executions:  # all of them first, because telling the server can fail
            execution.cancel_fetches()
        for execution in executions:
            execution.statement.cancel()

    def release_results(self) -> None:
        """End every load and statement, and release their results."""
        self._cancel_blocks()
        for execution in list(self.executions):
            execution.close(InterfaceError("the connection is closed"))

    def close(self) -> None:
        """Release the results, and then close the backend and what it runs on."""
        with self._resources:
            self.release_results()

    def _first_row(self, sql: str) -> tuple[str, ...]:
        with closing(Execution(self, self.backend.statement(Query(sql)))) as execution:
            execution.run("session state")
            assert execution.result is not None
            return tuple(execution.result.rows(1)[0])

    def _cancel_blocks(self) -> None:
        """Set the tokens that `cancellable` has given so far. Later ones start unset."""
        cancel, self._cancel = self._cancel, CancelToken()
        cancel.set()


class Execution:
    """One run of a statement, from `execute` until its result is released."""

    def __init__(self, session: ClientSession, statement: Statement) -> None:
        self.statement = statement
        self.result: ResultSet | None = None
        self.stats = Stats()
        self.progress: ProgressBar | None = None
        self._session = session
        self._resources = ExitStack()
        self._cancel = CancelToken()
        self._changed: int | None = None
        self._began = time.monotonic()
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

    def run(self, kind: str, sql: str = "") -> None:
        """Run the statement. `kind` is for the log, and `sql` is its text if the user wrote it."""
        session = self._session
        session.submitter.note(sql)
        bar = self._open_progress() if kind in ("execute", "attach") else None
        try:
            with (
                bar.waiting() if bar else nullcontext(),
                session.lock,
                session.doubt.running(sql),
                restoring_interruptions(),
            ):
                self.statement.run()
        except BaseException as error:
            if bar:
                bar.close()
            if is_interruption(error):
                self._cancel_briefly()
            self._log(kind, error)
            raise
        finally:
            self.stats.query_seconds = time.monotonic() - self._began
        if self.statement.schema:
            result = ResultSet(self.statement, session.options, session.http, self.stats)
            self.result = result
            self._resources.callback(result.close)
            self._resources.callback(self._log_release, result)
            if result.stats.delivery != "inline":
                result.progress = bar
            if reason := self._cancel.reason:
                result.stop(reason)
            result.start()
            if self._counts_changes:
                with suppress(Error):  # the write has succeeded, and must not seem to have failed
                    self._changed = result.rows(1)[0][0]
                    result.seek(0)
        if bar and self.stats.delivery == "inline":
            bar.finish()
        self._log(kind, None)

    def cancel(self) -> None:
        """Make every fetch raise, and ask the server to stop the statement."""
        self.cancel_fetches()
        self.statement.cancel()

    def cancel_fetches(self) -> None:
        """Make every fetch raise, now or later, without telling the server."""
        self._stop(cancelled_error())

    def close(self, reason: Exception | None = None) -> None:
        """Release the statement and its result. A fetch that still runs raises `reason`."""
        self._session.executions.discard(self)
        # In this order: closing the statement wakes the threads that wait on the server.
        self._stop(reason or InterfaceError("the cursor was closed or used for another statement"))
        with self._resources:
            self.statement.close()

    def _cancel_briefly(self) -> None:
        """Cancel on another thread, which goes on trying if the server does not answer."""
        worker = Workers("cancel", 1)
        worker.submit(self.statement.cancel)
        worker.close(wait=CANCEL_WAIT)

    def _stop(self, reason: Exception) -> None:
        self._cancel.set(reason)
        if self.result:
            self.result.stop(reason)

    def _log(self, kind: str, error: BaseException | None) -> None:
        if not statement_logger.isEnabledFor(logging.INFO):
            return
        if error is None:
            rows = self.row_count
            state = "succeeded" if rows is not None or not self.result else "is readable"
            detail = "rows not counted" if rows is None else f"{rows} rows"
        else:
            was_cancelled = is_interruption(error) or getattr(error, "sqlstate", "") == CANCELLED
            state, detail = "cancelled" if was_cancelled else "failed", error_summary(error)
        seconds = time.monotonic() - self._began
        message = "statement %s (%s) %s after %.3f s: %s"
        statement_logger.info(message, self._logged_id, kind, state, seconds, detail)

    def _log_release(self, result: ResultSet) -> None:
        seconds = time.monotonic() - self._began
        message = "statement %s was released after %.3f s, at row %d"
        statement_logger.debug(message, self._logged_id, seconds, result.position)

    @property
    def _logged_id(self) -> str:
        # A kept Flight result's id is no mere name: it holds the tickets and links.
        name = re.fullmatch(r"[\w-]{1,64}", str(self.statement.id or ""))
        return name[0] if name else "-"

    def _open_progress(self) -> ProgressBar | None:
        if self._session.options.progress:
            from ._util.progress import ProgressBar  # rich is slow to import

            self.progress = ProgressBar(self.statement, self.stats)
            self._resources.callback(self.progress.close)
        return self.progress


@contextmanager
def on_task_cancel(stop: Callable[[], object]) -> Iterator[None]:
    """Have `stop` called if the block runs for an asyncio task, and that task is cancelled."""

    def try_to_stop() -> None:
        with suppress(Error):  # the task has gone, so there is nobody to tell
            stop()

    if (token := task_token.get()) is None:
        yield
        return
    token.check()
    with token.calling(try_to_stop):
        yield


def _open_logged(connect: Callable[[], Backend], host: str | None) -> Backend:
    began, host = time.monotonic(), host or "embedded"
    try:
        backend = connect()
    except Error as error:
        seconds, cause = time.monotonic() - began, error_summary(error)
        login_logger.info("connecting to %s failed after %.3f s: %s", host, seconds, cause)
        raise
    login_logger.info("connected to %s in %.3f s", host, time.monotonic() - began)
    return backend
