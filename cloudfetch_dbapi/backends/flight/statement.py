"""Statements on a Flight SQL server: those that run SQL, and those that find a kept result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from ..._util.cancel import CancelToken, closed_error
from ...contract.backend import Share
from ...contract.parts import InlinePart, Part
from ...contract.query import Query
from ...errors import (
    CONNECTION_LOST,
    OUTCOME_UNKNOWN,
    DatabaseError,
    Error,
    NotSupportedError,
    outcome_unknown,
)
from ...sql import GENERIC
from ...sql.statements import StatementKind
from ..base import BaseStatement
from .control import Command, Control
from .failures import awaiting_outcome
from .parameters import Row, positional
from .result import FlightResult


class _ResultStatement(BaseStatement):
    """The base of a `Statement` whose rows are a `FlightResult`."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._cancel = CancelToken()
        self._result: FlightResult | None = None

    def parts(self, row: int) -> Iterator[Part]:
        assert self._result is not None
        return self._result.parts(row)

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        assert self._result is not None
        return self._result.conform(batch)

    def shares(self) -> Sequence[Share]:
        assert self._result is not None
        return self._result.shares()

    def cancel(self) -> None:
        self._cancel.set()
        if result := self._result:
            result.release()

    def close(self) -> None:
        self._cancel.set(closed_error())
        self.cancel()

    def _start(self, result: FlightResult) -> FlightResult:
        if self._result:
            self._result.release()
        self._result = result  # before the check, so that a cancel finds one or the other
        try:
            self._cancel.check()
            result.start()
        except BaseException:
            result.release()
            raise
        return result


class AttachedStatement(_ResultStatement):
    """A `Statement` that finds a kept result by its id."""

    def __init__(self, control: Control, statement_id: str) -> None:
        super().__init__(control)
        self.id = self._statement_id = statement_id

    def run(self) -> None:
        result = self._start(FlightResult.find(self._statement_id, self._control.channels))
        self.schema, self.row_count = result.schema, result.row_count


class FlightStatement(_ResultStatement):
    """A `Statement` that runs SQL on a Flight SQL server.

    Without `sends_updates`, a write is sent as a query. `on_write` is called for each that ran.
    """

    def __init__(
        self, control: Control, query: Query, sends_updates: bool, on_write: Callable[[], None]
    ) -> None:
        super().__init__(control)
        self._sql, self._rows = positional(query)
        self._query, self._sends_updates, self._on_write = query, sends_updates, on_write
        self._writes = GENERIC.effects_of(self._sql).writes
        self._has_written = False
        self._command: Command | None = None
        self._returned: InlinePart | None = None

    def run(self) -> None:
        rows, self._rows = self._rows, []
        kind = GENERIC.kind_of(self._sql)
        self._cancel.check()
        if not self._query.autocommit:
            self._control.begin()
        self._command = command = Command(self._control, self._sql, self._cancel)
        try:
            if kind is StatementKind.UPDATE or len(rows) > 1:
                counts = self._run_for_effect(command, rows, kind)
                self.row_count = None if None in counts else sum(filter(None, counts))
            else:
                next(command.bindings(rows, together=False))
                self._run_for_rows(command, kind)
        except Error as error:
            if self._has_written and error.sqlstate == CONNECTION_LOST:  # in a later call
                raise outcome_unknown(error) from None
            raise

    def parts(self, row: int) -> Iterator[Part]:
        return iter([self._returned]) if self._returned else super().parts(row)

    def close(self) -> None:
        super().close()
        self._returned = None
        if self._command:
            self._command.close()

    def _run_for_effect(
        self, command: Command, rows: list[Row], kind: StatementKind
    ) -> list[int | None]:
        counts: list[int | None] = []
        if kind is StatementKind.UPDATE and self._sends_updates:
            try:
                for _ in command.bindings(rows, together=True):
                    with self._sending(kind):
                        counts.append(command.update())
                return counts
            except NotSupportedError:
                if counts:
                    raise
        return [self._drain(command, kind) for _ in command.bindings(rows, together=False)]

    def _drain(self, command: Command, kind: StatementKind) -> int | None:
        """Run a query to its end, and return the number of rows that it changed, if it tells."""
        with awaiting_outcome(self._writes):
            batches = self._ask(command, kind).batches()
            if kind is not StatementKind.UPDATE:
                return sum(map(len, batches))
            replies = [row for batch in batches for row in batch.to_pylist()]
        values = list(replies[0].values()) if len(replies) == 1 else []
        return values[0] if list(map(type, values)) == [int] else None

    def _run_for_rows(self, command: Command, kind: StatementKind) -> None:
        result = self._ask(command, kind)
        if kind is StatementKind.SELECT and not result.schema:
            with suppress(DatabaseError):  # ROAPI describes a result by its first batch
                result.set_schema(command.planned_schema())
        self.schema, self.row_count = result.schema, result.row_count
        if not result.has_links and (kind is StatementKind.RETURNING or not self.schema):
            with awaiting_outcome(self._writes):
                self._returned = InlinePart(batches=list(result.batches()))
            self.row_count = sum(map(len, self._returned.batches)) if self.schema else None
        if self._query.keep and self.schema:
            self.id = result.keep()

    def _ask(self, command: Command, kind: StatementKind) -> FlightResult:
        with self._sending(kind):
            return self._start(FlightResult(command.query(), self._control.channels))

    @contextmanager
    def _sending(self, kind: StatementKind) -> Iterator[None]:
        """Wrap a call that runs the statement, and note a write unless it certainly failed."""
        has_failed = False
        try:
            with awaiting_outcome(self._writes):
                yield
        except Error as error:
            has_failed = error.sqlstate != OUTCOME_UNKNOWN
            raise
        finally:
            if not has_failed and kind in (StatementKind.UPDATE, StatementKind.RETURNING):
                self._has_written = True
                self._on_write()
