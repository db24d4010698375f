"""`Connection.load`: read the data, upload it in chunks, and load those in one statement."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from .._util.cancel import CancelToken, restoring_interruptions
from .._util.workers import Workers
from ..chunks.manifest import StoredChunk
from ..contract.backend import LoadSession, Staging
from ..contract.query import LOAD_MODES, LoadTarget
from ..contract.stats import Stats
from ..errors import DataError, NotSupportedError, ProgrammingError
from ..sql import flavour_of
from ..sql.table_names import parse_name
from . import fallback, tables
from .fitting import FittedSource
from .json_literals import with_literals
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
    *,
    key: str | Sequence[str] | None = None,
    add_columns: bool = False,
    store_options: Mapping[str, Any] | None = None,
) -> int:
    """Load data into a table, and return the number of rows. See `Connection.load`."""
    target = _target(table, mode, autocommit, key, add_columns)
    flavour = flavour_of(session.options)
    with session.cancellable() as cancel:
        columns = (
            None if target.is_new_table else tables.columns_of(session, target.table, autocommit)
        )
        staging = session.backend.stage()
        _require_features(target, staging)
        with open_source(
            data, csv_options, columns, session.options, store_options, target.add_columns
        ) as given:
            reads_type_names = staging is not None and flavour.reads_type_names
            source = with_literals(given, columns, flavour)
            fitted = FittedSource(source, columns, reads_type_names, target.add_columns)
            target = replace(target, key=_key_columns(target.key, fitted.schema))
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


def _target(
    table: str | Sequence[str],
    mode: str,
    autocommit: bool,
    key: str | Sequence[str] | None,
    add_columns: bool,
) -> LoadTarget:
    """Check the arguments that say where and how to load."""
    if mode not in LOAD_MODES:
        raise ProgrammingError(
            f"the mode must be 'append', 'create', 'replace' or 'merge', not {mode!r}"
        )
    names = [key] if isinstance(key, str) else () if key is None else key
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ProgrammingError(f"the key must be a column's name or a list of names, not {key!r}")
    if mode == "merge" and not len(names):
        raise ProgrammingError("a merge needs a key: the columns by which rows are matched")
    if mode != "merge" and len(names):
        raise ProgrammingError(f"a key is only for the mode 'merge', but the mode is {mode!r}")
    target = LoadTarget(parse_name(table), mode, autocommit, list(names))
    return replace(target, add_columns=bool(add_columns) and not target.is_new_table)


def _require_features(target: LoadTarget, staging: Staging | None) -> None:
    """Refuse a load that the server would do only in part, before any data is read."""
    if lacking := [f for f in target.features if f not in getattr(staging, "features", ())]:
        raise NotSupportedError(
            f"this server's loads have no {' and no '.join(lacking)}, which only a recent Cloud "
            "Fetch endpoint has; load the data into a table of its own, and go on in SQL",
            sqlstate="0A000",
        )


def _key_columns(key: Sequence[str], schema: pa.Schema) -> list[str]:
    """Return the key's names as the data is sent with them."""
    names = []
    for name in key:
        if (found := tables.find_column(schema, name)) is None:
            raise ProgrammingError(
                f"the data has no column {name!r} for the key; "
                f"its columns are {', '.join(schema.names)}",
                sqlstate="42703",
            )
        names.append(found.name)
    return list(dict.fromkeys(names))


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
