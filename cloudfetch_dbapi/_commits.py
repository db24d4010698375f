"""A commit whose outcome is unknown, remembered so that later calls do not contradict it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ._util.cancel import is_interruption
from .errors import OUTCOME_UNKNOWN, ROLLED_BACK, Error, OperationalError
from .sql import Flavour


class CommitDoubt:
    """A record of whether the answer to a session's last commit is missing.

    While it is, a commit or rollback that returned quietly would suggest that the transaction was
    stored or undone, when it may have ended the other way. Use this with the session's lock held.
    """

    def __init__(self, flavour: Flavour) -> None:
        self._flavour = flavour
        self._in_doubt = False

    @contextmanager
    def ending(self, *, commits: bool) -> Iterator[None]:
        """Wrap a commit or a rollback. One that follows a commit in doubt raises."""
        was_in_doubt = self._in_doubt
        try:
            yield
        except BaseException as error:
            self._in_doubt |= commits and _hides_answer(error)
            if was_in_doubt and isinstance(error, OperationalError):
                raise _earlier_commit(str(error).removesuffix(ROLLED_BACK)) from None
            raise
        self._in_doubt = False
        if was_in_doubt:
            raise _earlier_commit("no transaction is open now")

    @contextmanager
    def running(self, sql: str) -> Iterator[None]:
        """Wrap a statement, which may be a COMMIT. Any other that succeeds ends the doubt."""
        if self._in_doubt and (effects := self._flavour.effects_of(sql)).ends_transaction:
            with self.ending(commits=effects.commits):
                yield
            return
        try:
            yield
        except BaseException as error:
            if self._in_doubt and isinstance(error, Error) and str(error).endswith(ROLLED_BACK):
                raise _earlier_commit(str(error).removesuffix(ROLLED_BACK)) from None
            self._in_doubt |= _hides_answer(error) and self._flavour.effects_of(sql).commits
            raise
        self._in_doubt = False


def _hides_answer(error: BaseException) -> bool:
    return is_interruption(error) or getattr(error, "sqlstate", None) == OUTCOME_UNKNOWN


def _earlier_commit(detail: str) -> Error:
    return OperationalError(
        "the outcome is unknown: an earlier commit got no answer and may have been stored, so "
        f"check the data before you repeat the transaction ({detail})",
        sqlstate=OUTCOME_UNKNOWN,
    )
