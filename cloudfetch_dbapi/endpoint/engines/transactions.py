"""The rules of BEGIN, COMMIT and ROLLBACK that every engine's sessions follow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...errors import TRANSACTION_ABORTED, InternalError, NotSupportedError

_END = re.compile(r"\s*(commit|end|rollback|abort)(\s+(transaction|work))?[\s;]*", re.IGNORECASE)
_START_TIME = re.compile(
    r"\b(now|today|age|ago|transaction_timestamp)\s*\(|'(now|today|tomorrow|yesterday)'"
    r"|\b((get_)?current_(date|(local)?time(stamp)?)|localtime(stamp)?)\b",
    re.IGNORECASE,
)


class Transaction:
    """A session's transaction, which is either open or not.

    `execute` sends a statement to the engine. `is_aborted` asks the engine whether a failure has
    aborted the open transaction.
    """

    def __init__(self, execute: Callable[[str], object], is_aborted: Callable[[], bool]) -> None:
        self._execute, self._is_aborted = execute, is_aborted
        self._is_open = False
        self._last_failure = ""

    @property
    def is_open(self) -> bool:
        """Whether a transaction has begun and not ended. An aborted one is still open."""
        return self._is_open

    def begin(self, sql: str = "BEGIN") -> None:
        """Open a transaction. If one is open already, do nothing, as PostgreSQL does."""
        if not self._is_open:
            self._execute(sql)
            self._is_open, self._last_failure = True, ""

    def commit(self) -> None:
        """Commit the open transaction, if any. One that was aborted is rolled back, and raises."""
        if not self._is_open:
            return
        if self._is_aborted():  # the engine's own COMMIT would roll back and report success
            self.rollback()
            raise refused_commit(self._last_failure)
        try:
            self._execute("COMMIT")
        except BaseException:
            with suppress(Exception):  # a failed commit has usually ended it already
                self.rollback()
            raise
        self._is_open = False

    def rollback(self) -> None:
        """Roll back the open transaction, if any."""
        if self._is_open:
            self._is_open = False
            self._execute("ROLLBACK")

    def abandon(self) -> None:
        """Record that the connection is closing, which rolls back with no statement."""
        self._is_open = False

    def note_failure(self, error: Exception) -> None:
        """Remember why a statement failed, so that a refused commit can name the cause."""
        self._last_failure = str(error).partition("\n")[0]

    @contextmanager
    def atomic(self, autocommit: bool) -> Iterator[None]:
        """Run a block in the open transaction, or in a new one that a failure rolls back."""
        if self._is_open:
            yield
            return
        self.begin()
        try:
            yield
        except BaseException:
            self.rollback()
            raise
        if autocommit:
            self.commit()


def only_ends_transaction(sql: str) -> bool:
    """Return whether some SQL is a plain COMMIT or ROLLBACK, and nothing else."""
    return bool(_END.fullmatch(sql))


def reads_start_time(sql: str) -> bool:
    """Return whether some SQL may ask for the time, which is fixed when a transaction starts."""
    return bool(_START_TIME.search(sql))


def refused_commit(last_failure: str) -> InternalError:
    """Make the error of a COMMIT that found its transaction aborted, and rolled it back."""
    cause = f" ({last_failure})" if last_failure else ""
    return InternalError(
        "the transaction was rolled back, because a statement in it failed or was "
        f"cancelled; none of its changes were stored{cause}",
        sqlstate=TRANSACTION_ABORTED,
    )


def refuse_unless_commit(engine_name: str, verb: str) -> None:
    """Answer a transaction statement on an engine that has no transactions.

    A COMMIT has nothing left to do. A BEGIN or a ROLLBACK that succeeded would be a false promise.
    """
    if verb.upper() != "COMMIT":
        message = f"{engine_name} has no transactions: each statement takes effect as it runs"
        raise NotSupportedError(message, sqlstate="0A000")
