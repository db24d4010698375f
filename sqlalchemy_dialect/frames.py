"""Functions that read Arrow tables and DataFrames, and load DataFrames, through SQLAlchemy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import exc
from sqlalchemy.engine import Connection, Engine

from cloudfetch_dbapi import Cursor, Error

from .base import CloudFetchDialect

if TYPE_CHECKING:
    import pandas
    import pyarrow
    from sqlalchemy.sql import Executable

    from cloudfetch_dbapi.convert.frames import Dtypes

T = TypeVar("T")


def read_arrow(
    statement: Executable, bind: Engine | Connection, parameters: Mapping[str, Any] | None = None
) -> pyarrow.Table:
    """Run a `select` or `text` and return an Arrow table. No Python rows are made."""
    return _read(lambda cursor: cursor.fetchall_arrow(), statement, bind, parameters)


def read_pandas(
    statement: Executable,
    bind: Engine | Connection,
    parameters: Mapping[str, Any] | None = None,
    *,
    dtypes: Dtypes = "exact",
) -> pandas.DataFrame:
    """Run a `select` or `text` and return a pandas DataFrame. No Python rows are made."""
    return _read(lambda cursor: cursor.fetch_pandas(dtypes=dtypes), statement, bind, parameters)


def bulk_load(
    table: Any, connection: Connection, keys: Sequence[str], rows: Iterable[Sequence[Any]]
) -> int:
    """Insert rows with the driver's bulk load. Give this as the `method` of `DataFrame.to_sql`."""
    import pandas

    dialect, target = _dialect(connection), table.table
    frame = pandas.DataFrame(list(rows), columns=keys, dtype=object)
    for name in keys:  # for the types that were given in `dtype`, such as JSON
        if bind := target.columns[name].type.dialect_impl(dialect).bind_processor(dialect):
            frame[name] = pandas.Series([bind(value) for value in frame[name]], dtype=object)
    schema = connection.schema_for_object(target)
    name_parts = [*(dialect.schema_parts(schema) if schema else []), target.name]
    with _wrapping_errors(connection):
        return int(connection.connection.load(name_parts, frame, mode="append"))


def _read(
    fetch: Callable[[Cursor[Any]], T],
    statement: Executable,
    bind: Engine | Connection,
    parameters: Mapping[str, Any] | None,
) -> T:
    _dialect(bind)
    if isinstance(bind, Engine):
        with bind.begin() as connection:
            return _read(fetch, statement, connection, parameters)
    # Under asyncio, any other cursor would fetch every row as a tuple.
    how: Any = {"execution_options": {"stream_results": True}} if bind.dialect.is_async else {}
    result = bind.execute(statement, dict(parameters or {}), **how)
    with closing(result), _wrapping_errors(bind):
        if not result.returns_rows:
            raise exc.ResourceClosedError("the statement returns no rows")
        return fetch(result.cursor)  # type: ignore[arg-type]


def _dialect(bind: Engine | Connection) -> CloudFetchDialect:
    if not isinstance(bind, Engine | Connection):
        raise exc.ArgumentError(f"expected an Engine or a Connection, not {type(bind).__name__}")
    if not isinstance(bind.dialect, CloudFetchDialect):
        raise exc.ArgumentError(f"expected a cloudfetch engine, not one for {bind.dialect.name}")
    return bind.dialect


@contextmanager
def _wrapping_errors(connection: Connection) -> Iterator[None]:
    """Wrap the driver's errors as SQLAlchemy would, had it called the driver itself."""
    try:
        yield
    except Error as error:
        if is_lost := _dialect(connection).is_disconnect(error, connection.connection, None):
            connection.invalidate(error)
        raise exc.DBAPIError.instance(
            None, None, error, Error, connection_invalidated=is_lost
        ) from error
