"""The limit on a statement's time, and the hard deadline for one that does not stop."""

from __future__ import annotations

import logging
import time
from concurrent.futures import Future
from dataclasses import dataclass

from ...errors import CANCELLED, OUTCOME_UNKNOWN, Error, OperationalError
from ..statements.runner import StatementRunner
from ..statements.sessions import ServerSession
from .clock import Clock

logger = logging.getLogger("cloudfetch.endpoint")

STOP_GRACE = 3.0  # seconds for which a cancelled statement may go on


@dataclass(eq=False)
class Unfinished:
    """A statement whose session's thread is not yet done with it."""

    runner: StatementRunner
    session: ServerSession
    stopping_since: float | None = None  # by the tenant's clock
    abandoned_at: float | None = None  # by the monotonic clock


class Deadlines:
    """The watch over a tenant's unfinished statements."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._unfinished: set[Unfinished] = set()  # copied before each use, as threads change it

    @property
    def unfinished(self) -> list[Unfinished]:
        return list(self._unfinished)

    @property
    def stuck(self) -> list[Unfinished]:
        """The statements that have been abandoned, and are still in the engine."""
        return [each for each in self.unfinished if each.abandoned_at is not None]

    def watch(self, runner: StatementRunner, session: ServerSession, job: Future[None]) -> None:
        statement = Unfinished(runner, session)
        self._unfinished.add(statement)
        job.add_done_callback(lambda _: self._unfinished.discard(statement))

    def stuck_for(self) -> float:
        times = [each.abandoned_at for each in self.stuck if each.abandoned_at is not None]
        return STOP_GRACE + time.monotonic() - min(times) if times else 0

    def enforce(self, max_time: float | None) -> list[Unfinished]:
        """Cancel the statements that have run too long. Abandon and return those that ignore it."""
        abandoned = []
        for statement in self.unfinished:
            runner, result = statement.runner, statement.runner.result
            if result.has_ended:
                continue
            if result.cancel_token.is_set:
                if self._is_overdue(statement) and self._abandon(statement):
                    abandoned.append(statement)
            elif max_time and runner.running_time > max_time and not runner.ends_transaction:
                result.cancel(_too_long(max_time))
        return abandoned

    def _is_overdue(self, statement: Unfinished) -> bool:
        # A slow store is no fault of the session, and its calls have timeouts of their own.
        if statement.runner.result.has_started and not statement.runner.may_be_stuck:
            statement.stopping_since = None
            return False
        if statement.stopping_since is None:
            statement.stopping_since = self._clock.now
        return self._clock.now - statement.stopping_since >= STOP_GRACE

    def _abandon(self, statement: Unfinished) -> bool:
        runner = statement.runner
        if runner.withdraw() or not runner.abandon(_not_stopped(runner)):
            return False
        statement.abandoned_at = time.monotonic()
        logger.warning(
            "statement %s has not stopped %g s after it was cancelled, so its session is ended",
            runner.result.folder,
            STOP_GRACE,
            extra={"session": statement.session.id},
        )
        return True


def _too_long(max_time: float) -> Error:
    return OperationalError(
        f"the statement was cancelled, as it ran for longer than the tenant's limit of "
        f"{max_time:g} s (max_statement_time)",
        sqlstate=CANCELLED,
    )


def _not_stopped(runner: StatementRunner) -> Error:
    cause = runner.result.cancel_reason or "the statement was cancelled"
    message = f"{cause}; it did not stop within {STOP_GRACE:g} s, so its session has ended"
    if runner.may_take_effect:
        message = (
            "the outcome is unknown: the statement may yet take effect, so check the data before "
            f"you repeat it ({message})"
        )
        return OperationalError(message, sqlstate=OUTCOME_UNKNOWN)
    return OperationalError(message, sqlstate=CANCELLED)
