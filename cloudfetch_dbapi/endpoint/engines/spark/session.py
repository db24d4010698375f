"""One client's Spark session: its statements and their interruption."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import DataFrame

from ....contract.query import LoadTarget, Parameters, Query
from ....errors import CANCELLED, Error, NotSupportedError, OperationalError
from ..protocol import ChunkTarget, Done, Piece, Rows, Staged
from . import binding, loading, results
from .clusters import Attachment
from .columns import identifier
from .failures import translated

_TRANSACTION = re.compile(r"\s*(BEGIN|START|COMMIT|ROLLBACK)(\s+(TRANSACTION|WORK))?[\s;]*", re.I)
_CANCEL_INTERVAL = 0.5  # Spark logs a warning for each request that finds no job


class SparkSession:
    in_transaction = False

    def __init__(
        self, attachment: Attachment, catalog: str | None, schema: str | None, zone: str | None
    ) -> None:
        self._attachment, self._spark = attachment, attachment.spark
        self._cancelled = False
        self._interruptible = False
        self._sent_at = 0.0
        self._lock = threading.Lock()  # guards the three above
        try:
            self._configure(catalog, schema, zone)
        except BaseException:
            attachment.close()
            raise

    def execute(self, query: Query, target: ChunkTarget | None) -> Rows | Done:
        self._cancelled = False
        if control := _TRANSACTION.fullmatch(query.sql):
            return _control(control[1].upper())
        if len(query.parameter_sets) != 1:
            for sql, parameters in binding.steps(query.sql, query.parameter_sets):
                with self._running():
                    self._sql(sql, parameters)
            return Done()
        with self._running():
            frame = self._sql(query.sql, query.parameter_sets[0])
            if not frame.schema:
                return Done()
            schema = results.schema_of(frame)
        return Rows(
            schema, self._pieces(results.pieces_of(self._attachment, frame, schema, target))
        )

    def load(self, target: LoadTarget, staged: Staged) -> Done:
        self._cancelled = False
        spark, table, new_table = self._spark, target.table, target.mode != "append"
        with translated(), loading.staged_view(spark, staged, new_table=new_table) as view:
            with self._running():
                if target.mode == "append":
                    loading.append(spark, table, view, staged.schema)
                elif target.mode == "create":
                    loading.create(spark, table, view)
                else:
                    loading.replace(spark, table, view, self._end_interruptions)
            return Done(sum(chunk.row_count for chunk in staged.chunks))

    def interrupt(self) -> None:
        with self._lock, suppress(Error), translated():
            self._cancelled = True
            if self._interruptible and time.monotonic() > self._sent_at + _CANCEL_INTERVAL:
                self._sent_at = time.monotonic()
                self._attachment.cancel()

    def close(self) -> None:
        with translated():
            self._attachment.close()

    def _configure(self, catalog: str | None, schema: str | None, zone: str | None) -> None:
        if catalog:
            self._spark.sql(f"SET CATALOG {identifier(catalog)}")
        if schema:
            self._spark.sql(f"USE SCHEMA {identifier(schema)}")
        if zone:
            self._spark.conf.set("spark.sql.session.timeZone", zone)

    def _sql(self, sql: str, parameters: Parameters) -> DataFrame:
        """Run a command to its end, or only analyse a query."""
        return self._spark.sql(*binding.bind(self._attachment.functions, sql, parameters))

    def _pieces(self, pieces: Iterator[Piece]) -> Generator[Piece, None, None]:
        try:
            while True:
                with self._running():
                    piece = next(pieces, None)
                if piece is None:
                    return
                yield piece
        except GeneratorExit:
            with suppress(Error), translated():
                self._attachment.cancel()  # later tasks may still be running
            raise

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Let `interrupt` reach Spark. What fails after one has failed because of it."""
        cancelled = OperationalError("the statement was cancelled", sqlstate=CANCELLED)
        with self._lock:
            if self._cancelled:
                raise cancelled
            self._interruptible = True
        try:
            with translated():
                self._attachment.claim_thread()
                yield
        except Error:
            if self._cancelled:
                raise cancelled from None
            raise
        finally:
            self._end_interruptions()

    def _end_interruptions(self) -> None:
        with self._lock:
            self._interruptible = False


def _control(verb: str) -> Done:
    if verb != "COMMIT":
        message = "Spark has no transactions: each statement takes effect as it runs"
        raise NotSupportedError(message, sqlstate="0A000")
    return Done()
