"""`Connection.load`: read the data, upload it in chunks, and load those in one statement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from .._util.cancel import CancelToken, restoring_interruptions
from .._util.workers import Workers
from ..chunks.manifest import StoredChunk
from ..contract.backend import LoadSession, Staging
from ..contract.query import LOAD_MODES, LoadTarget
from ..contract.stats import Stats
from ..errors import DataError, ProgrammingError
from ..sql import flavour_of
from ..sql.table_names import parse_name
from . import fallback, tables
from .fitting import FittedSource
from .sources import Source, open_source
from .spool import Spool
from .upload import Upload

Report = Callable[[int, int], None]  # called with the rows and bytes sent so far


def load(
    session: LoadSession,
    table: str | Sequence[str],
    data: object,
    mode: str,
    csv_options: Mapping[str, Any] | None,
    autocommit: bool,
) -> int:
    """Load data into a table, and return the number of rows. See `Connection.load`."""
    if mode not in LOAD_MODES:
        raise ProgrammingError(f"the mode must be 'append', 'create' or 'replace', not {mode!r}")
    target = LoadTarget(parse_name(table), mode, autocommit)
    with session.cancellable() as cancel:
        columns = tables.columns_of(session, target.table, autocommit) if mode == "append" else None
        with open_source(data, csv_options, columns, session.options) as given:
            staging = session.backend.stage()
            reads_type_names = staging is not None and flavour_of(session.options).reads_type_names
            fitted = FittedSource(given, columns, reads_type_names)
            with (
                _progress(session, given) as report,
                closing(Spool()) as spool,
                restoring_interruptions(),  # here too, as closing a source can drop the cause
            ):
                if staging is None:
                    # Reading it all first means that a bad value fails before the first INSERT.
                    source = _read_whole(fitted, iter(fitted), spool, cancel)
                    return fallback.insert(session, target, source, cancel, report)
                # Only a source whose types may change can need its chunks again.
                copies = None if given.is_uniform else spool
                return _upload_fitted(session, staging, target, fitted, copies, cancel, report)


def through_store(
    session: LoadSession,
    staging: Staging,
    target: LoadTarget,
    source: Source,
    cancel: CancelToken,
    report: Report = lambda rows, size: None,
) -> int:
    """Upload and load a source whose batches all have its schema. Return the row count."""
    with _discarded_on_error(staging):
        upload = Upload(staging, source.schema, session.options, session.http, cancel)
        chunks = upload.run(source.batches, report)
        return _take_in(session, staging, target, source.schema, chunks, cancel)


def _upload_fitted(
    session: LoadSession,
    staging: Staging,
    target: LoadTarget,
    fitted: FittedSource,
    spool: Spool | None,
    cancel: CancelToken,
    report: Report,
) -> int:
    """Upload the batches as they come. If one needs a wider type, start again from the spool.

    All the chunks of a load must have one schema, and the source cannot be read twice.
    """
    schema, batches = fitted.schema, iter(fitted)
    wider: list[pa.RecordBatch] = []

    def until_widened() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if not batch.schema.equals(schema, check_metadata=True):
                wider.append(batch)
                return
            yield batch

    with _discarded_on_error(staging):
        upload = Upload(staging, schema, session.options, session.http, cancel, spool)
        chunks = upload.run(until_widened(), report)
        if not wider:
            return _take_in(session, staging, target, schema, chunks, cancel)
    staging.discard()
    if spool is None or (fresh := session.backend.stage()) is None:
        raise DataError(f"the data's types change from {schema.types} to {fitted.schema.types}")
    source = _read_whole(fitted, chain(wider, batches), spool, cancel)
    return through_store(session, fresh, target, source, cancel, report)


def _read_whole(
    fitted: FittedSource, rest: Iterator[pa.RecordBatch], spool: Spool, cancel: CancelToken
) -> Source:
    """Add the remaining batches to the spool, and return all that it holds in the final schema."""
    for batch in rest:
        cancel.check()
        spool.append(batch)
    return Source(fitted.schema, map(fitted.widen, spool))


def _take_in(
    session: LoadSession,
    staging: Staging,
    target: LoadTarget,
    schema: pa.Schema,
    chunks: Sequence[StoredChunk],
    cancel: CancelToken,
) -> int:
    """Run the statement that loads the uploaded chunks, and return their number of rows."""
    cancel.check()
    statement = staging.statement(target, schema, chunks)
    # On another thread, as telling the server may be slow or fail, and a callback must do neither.
    worker = Workers("cancel", 1)
    with closing(worker), cancel.calling(lambda: worker.submit(statement.cancel)):
        session.run(statement, "load")
    return sum(chunk.row_count for chunk in chunks)


@contextmanager
def _discarded_on_error(staging: Staging) -> Iterator[None]:
    try:
        yield
    except BaseException:
        staging.discard()
        raise


@contextmanager
def _progress(session: LoadSession, source: Source) -> Iterator[Report]:
    if not session.options.progress:
        yield lambda rows, size: None
        return
    from .._util.progress import ProgressBar

    stats = Stats()
    with closing(ProgressBar(source, stats)) as bar:

        def report(rows: int, size: int) -> None:
            stats.bytes = size
            bar.update(rows, False)

        yield report
