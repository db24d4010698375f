"""A session on Spark, which runs one client's statements and loads."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from pyspark.sql import DataFrame

from ...._util.cancel import CancelToken
from ....contract.query import LoadTarget, Parameters, Query
from ....errors import Error
from ....sql import SPARK
from ..interrupts import Interrupter
from ..protocol import ChunkTarget, Done, MustDrain, Piece, Rows, SetAsideResult, StagedChunks
from ..transactions import refuse_unless_commit
from . import binding, loading, results
from .clusters import SparkConnection
from .failures import translated

_INTERRUPT_INTERVAL = 0.5  # Spark logs a warning for each request that finds no job


class SparkEngineSession:
    """An `EngineSession` on one Spark session. Spark has no transactions."""

    in_transaction = False
    percent_done = None
    has_state = True  # its settings and temporary views are not tracked

    def __init__(
        self, connection: SparkConnection, catalog: str | None, schema: str | None, zone: str | None
    ) -> None:
        self._connection, self._spark = connection, connection.spark
        self._interrupter = Interrupter(partial(_cancel_jobs, connection), _INTERRUPT_INTERVAL)
        try:
            self._configure(catalog, schema, zone)
        except BaseException:
            connection.close()
            raise

    def holds_locks(self) -> bool:
        return False

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        if verb := SPARK.transaction_verb(query.sql):
            refuse_unless_commit("Spark", verb)
            return Done()
        if len(query.parameter_sets) != 1:
            for sql, parameters in binding.steps(query.sql, query.parameter_sets):
                with self._running(cancel):
                    self._sql(sql, parameters)
            return Done()
        with self._running(cancel):
            frame = self._sql(query.sql, query.parameter_sets[0])
            if not frame.schema:
                return Done()
            schema = results.schema_of(frame)
        pieces = results.pieces_of(self._connection, frame, schema, target)
        return Rows(schema, self._pieces(pieces, cancel))

    def load(self, target: LoadTarget, staged: StagedChunks, cancel: CancelToken) -> Done:
        spark, new_table = self._spark, target.is_new_table
        with translated(), loading.staged_view(spark, staged, new_table=new_table) as view:
            with self._running(cancel):
                loading.run(spark, target, view, staged.schema, self._interrupter.disarm)
            return Done(sum(chunk.row_count for chunk in staged.chunks))

    def successor(self, sql: str, result: SetAsideResult) -> SparkEngineSession:
        raise MustDrain("Spark has no snapshots, so a later statement could change its rows")

    def close(self) -> None:
        with translated():
            self._connection.close()

    def _configure(self, catalog: str | None, schema: str | None, zone: str | None) -> None:
        if catalog:
            self._spark.sql(f"SET CATALOG {SPARK.quote(catalog)}")
        if schema:
            self._spark.sql(f"USE SCHEMA {SPARK.quote(schema)}")
        if zone:
            self._spark.conf.set("spark.sql.session.timeZone", zone)

    def _sql(self, sql: str, parameters: Parameters) -> DataFrame:
        """Run a command to its end, or only analyse a query."""
        return self._spark.sql(*binding.bind(self._connection.functions, sql, parameters))

    def _pieces(self, pieces: Iterator[Piece], cancel: CancelToken) -> Generator[Piece, None, None]:
        try:
            while True:
                with self._running(cancel):
                    piece = next(pieces, None)
                if piece is None:
                    return
                yield piece
        except GeneratorExit:
            _cancel_jobs(self._connection)  # later tasks may still be running
            raise

    @contextmanager
    def _running(self, cancel: CancelToken) -> Iterator[None]:
        """Let a cancel interrupt the block. An error that follows a cancel is reported as one."""
        try:
            with self._interrupter.interruptible(cancel), translated():
                self._connection.claim_thread()
                yield
        except Error:
            cancel.check()
            raise


def _cancel_jobs(connection: SparkConnection) -> None:
    with suppress(Error), translated():
        connection.cancel()
