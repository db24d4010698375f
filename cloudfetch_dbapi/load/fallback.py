"""A load as INSERT statements, for a server that takes no uploads. See docs/load.md."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .._util.cancel import CancelToken
from ..contract.backend import LoadSession
from ..contract.query import LoadTarget
from ..errors import Error, NotSupportedError
from ..sql import Flavour, flavour_of
from .sources import Source
from .tables import run_sql
from .values.casts import converting
from .values.targets import python_values

_MOST_PARAMETERS = 256  # Databricks' limit for a statement, the lowest of any server we know


def insert(
    session: LoadSession,
    target: LoadTarget,
    source: Source,
    cancel: CancelToken,
    report: Callable[[int, int], None],
) -> int:
    """Create or replace the table if the mode says so, insert the rows, and return their count."""
    writer = _Writer(session, target.autocommit, source, cancel, report)
    if target.mode == "append":
        return writer.fill(target.table)
    if target.mode == "create":
        with writer.new_table(target.table):
            return writer.fill(target.table)
    # The old table goes only when the new one is whole.
    scratch = [*target.table[:-1], f"cloudfetch_load_{uuid.uuid4().hex}"]
    with writer.new_table(scratch):
        rows = writer.fill(scratch)
    writer.run(f"DROP TABLE IF EXISTS {writer.quote(*target.table)}")
    name = target.table if flavour_of(session.options).renames_to_full_name else target.table[-1:]
    writer.run(f"ALTER TABLE {writer.quote(*scratch)} RENAME TO {writer.quote(*name)}")
    return rows


@dataclass(frozen=True)
class _Writer:
    """Runs the statements of one load."""

    session: LoadSession
    autocommit: bool
    source: Source
    cancel: CancelToken
    report: Callable[[int, int], None]

    def quote(self, *parts: str) -> str:
        """Quote a name for the server's SQL dialect."""
        return flavour_of(self.session.options).quote(*parts)

    def run(self, sql: str, values: Sequence[object] = ()) -> None:
        """Run one statement to its end."""
        run_sql(self.session, sql, values, self.autocommit)

    @contextmanager
    def new_table(self, table: Sequence[str]) -> Iterator[None]:
        """Create a table for the source, and drop it again if the block raises."""
        name, flavour = self.quote(*table), flavour_of(self.session.options)
        columns = (f"{self.quote(f.name)} {_type(f, flavour)}" for f in self.source.schema)
        self.run(f"CREATE TABLE {name} ({', '.join(columns)})")
        try:
            yield
        except BaseException:
            with suppress(Error):  # in an aborted transaction, the rollback does it
                self.run(f"DROP TABLE {name}")
            raise

    def fill(self, table: Sequence[str]) -> int:
        """Insert all the source's rows into a table, and return their number."""
        names = [self.quote(name) for name in self.source.schema.names]
        head = f"INSERT INTO {self.quote(*table)} ({', '.join(names)}) VALUES "
        markers = f"({', '.join('?' * len(names))})"
        step, rows, size = max(1, _MOST_PARAMETERS // len(names)), 0, 0
        for batch in self.source.batches:
            for start in range(0, len(batch), step):
                self.cancel.check()
                piece = batch.slice(start, step)
                self.run(head + ", ".join([markers] * len(piece)), _values(piece))
                rows, size = rows + len(piece), size + piece.nbytes
                self.report(rows, size)
        return rows


def _type(field: pa.Field, flavour: Flavour) -> str:
    if name := flavour.column_type(field.type):
        return name
    raise NotSupportedError(
        f"column {field.name!r} has the type {field.type}, which cannot be declared on a server "
        "that takes no uploads; create the table yourself, and append to it",
        sqlstate="0A000",
    )


def _values(batch: pa.RecordBatch) -> list[Any]:
    columns = map(_column, batch.schema.names, batch.columns)
    return [value for row in zip(*columns, strict=True) for value in row]


def _column(name: str, array: pa.Array) -> list[Any]:
    with converting(name):
        if pa.types.is_timestamp(array.type):  # other servers bind no nanoseconds
            array = array.cast(pa.timestamp("us", array.type.tz))
        return python_values(array)
