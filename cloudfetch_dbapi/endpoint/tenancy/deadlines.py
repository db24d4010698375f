"""The limit on a statement's time, and the hard deadline for one that does not stop."""

from __future__ import annotations

import logging
from concurrent.futures import Future
from dataclasses import dataclass

from ...errors import CANCELLED, OUTCOME_UNKNOWN, Error, OperationalError
from ..statements.runner import StatementRunner
from ..statements.sessions import ServerSession
from .clock import Clock

logger = logging.getLogger("cloudfetch.endpoint")

STOP_GRACE = 3.0  # seconds for which a client waits for its cancelled statement to stop


@dataclass(eq=False)
class Unfinished:
    """A statement whose session's thread is not yet done with it."""

    runner: StatementRunner
    session: ServerSession
    stopping_since: float | None = None  # by the tenant's clock
    is_abandoned: bool = False


class Deadlines:
    """The watch over a tenant's unfinished statements.

    One that has not stopped `STOP_GRACE` after a cancel is *abandoned*: its client is told that it
    has ended. It may only be slow, as a commit or Spark's planning cannot be interrupted, so it is
    *stuck* only once it has gone on for `patience` seconds.
    """

    def __init__(self, clock: Clock, patience: float) -> None:
        self.patience = patience
        self._clock = clock
        self._unfinished: set[Unfinished] = set()  # copied before each use, as threads change it

    @property
    def unfinished(self) -> list[Unfinished]:
        return list(self._unfinished)

    @property
    def abandoned(self) -> list[Unfinished]:
        return [each for each in self.unfinished if each.is_abandoned]

    def watch(self, runner: StatementRunner, session: ServerSession, job: Future[None]) -> None:
        statement = Unfinished(runner, session)
        self._unfinished.add(statement)
        job.add_done_callback(lambda _: self._unfinished.discard(statement))

    def stuck_for(self) -> float:
        return max(map(self._stuck_for, self.abandoned), default=0)

    def enforce(self, max_time: float | None) -> list[Unfinished]:
        """Cancel the statements that have run too long, and abandon those that do not stop.

        Return those whose sessions must end.
        """
        for statement in self.unfinished:
            runner, result = statement.runner, statement.runner.result
            if result.has_ended:
                continue
            if result.cancel_token.is_set:
                if self._is_overdue(statement):
                    self._abandon(statement)
            elif max_time and runner.running_time > max_time and not runner.ends_transaction:
                result.cancel(_too_long(max_time))
        # A later COMMIT must not store a write that was reported as failed.
        return [e for e in self.abandoned if self._stuck_for(e) or not e.runner.only_reads]

    def _stuck_for(self, statement: Unfinished) -> float:
        assert statement.stopping_since is not None
        seconds = self._clock.now - statement.stopping_since
        return seconds if statement.runner.may_be_stuck and seconds >= self.patience else 0

    def _is_overdue(self, statement: Unfinished) -> bool:
        # A slow store is no fault of the session, and its calls have timeouts of their own.
        if statement.runner.result.has_started and not statement.runner.may_be_stuck:
            statement.stopping_since = None
            return False
        if statement.stopping_since is None:
            statement.stopping_since = self._clock.now
        return self._clock.now - statement.stopping_since >= STOP_GRACE

    def _abandon(self, statement: Unfinished) -> None:
        runner = statement.runner
        if runner.withdraw() or not runner.abandon(_not_stopped(runner)):
            return
        statement.is_abandoned = True
        logger.warning(
            "statement %s has not stopped %g s after it was cancelled",
            runner.result.folder,
            STOP_GRACE,
            extra={"session": statement.session.id},
        )


def _too_long(max_time: float) -> Error:
    return OperationalError(
        f"the statement was cancelled, as it ran for longer than the tenant's limit of "
        f"{max_time:g} s (max_statement_time)",
        sqlstate=CANCELLED,
    )


def _not_stopped(runner: StatementRunner) -> Error:
    cause = runner.result.cancel_reason or "the statement was cancelled"
    message = f"{cause}; it did not stop within {STOP_GRACE:g} s"
    if not runner.is_submitted:
        message += f", so its session {'waits for it' if runner.only_reads else 'has ended'}"
    if runner.may_take_effect:
        message = (
            "the outcome is unknown: the statement may yet take effect, so check the data before "
            f"you repeat it ({message})"
        )
        return OperationalError(message, sqlstate=OUTCOME_UNKNOWN)
    return OperationalError(message, sqlstate=CANCELLED)
