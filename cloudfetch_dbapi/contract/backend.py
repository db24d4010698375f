"""The protocols that a backend implements, and the one through which a load uses it.

A backend knows one server protocol, and nothing of threads, memory or rows. Its methods raise only
the PEP 249 exceptions. See docs/backends.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from .._util.cancel import CancelToken
from ..chunks.manifest import StoredChunk
from ..net.http import HttpClient
from ..options import Options
from .parts import Link, PartSource
from .query import LoadTarget, Query
from .status import StatementStatus


class Share(Protocol):
    """The backend's side of a `Partition`: a range of a result's rows, for another process.

    It can be pickled, and holds no login.
    """

    @property
    def row_count(self) -> int | None:
        """The number of rows, if the server says."""

    @property
    def expires_at(self) -> float | None:
        """When it stops being readable, in seconds since the epoch, if that is known."""

    def open(self, options: Options, http: HttpClient) -> PartSource:
        """Return its rows as a result of their own, from row 0. `options` hold no login either."""


class Statement(PartSource, Protocol):
    """One statement on a server. What `PartSource` offers is valid once `run` has returned.

    It may have an attribute `percent_done`, which the progress bar shows unless it is None.
    The bar also shows if an attribute `is_queued` is true, while it waits for its turn to run.
    """

    @property
    def id(self) -> str | None:
        """The name that `Backend.attach` takes, if the server gives one."""

    def run(self) -> None:
        """Return when a write has finished, or when a query's first rows are ready."""

    def shares(self) -> Sequence[Share]:
        """Keep the whole result and return it in shares, or raise `NotSupportedError`."""

    def cancel(self) -> None:
        """Stop the statement. Another thread may be in `run` or `parts`, which then raise."""

    def close(self) -> None:
        """Release the result, unless it is kept. This never raises."""


class Staging(Protocol):
    """A place in the server's store for the chunks of one load.

    The chunks are in LZ4, unless it has an attribute `codecs` that lists those to choose from.
    That list may change during the upload. It is asked to merge or to add columns only if it has
    an attribute `features` that lists "merge" or "add_columns".
    """

    def upload_link(self, index: int, size: int) -> Link:
        """Return a link to PUT a chunk of `size` bytes to. Any thread may ask, and ask again."""

    def statement(
        self, target: LoadTarget, schema: pa.Schema, chunks: Sequence[StoredChunk]
    ) -> Statement:
        """Make the statement that loads the uploaded chunks, and then removes them."""

    def discard(self) -> None:
        """Remove what was uploaded. This never raises."""


class Metadata(Protocol):
    """A server's calls that list its schemas, tables and columns without SQL.

    Where `schema` is left out, it is the connection's, or else all of them.
    """

    def schemas(self) -> list[str]:
        """Return the names of the schemas."""

    def tables(self, schema: str | None = None) -> dict[str, str]:
        """Return each table's name and its kind, such as TABLE or VIEW."""

    def columns(self, table: str, schema: str | None = None) -> pa.Schema | None:
        """Return a table's columns, or None if there is no such table."""


@runtime_checkable
class HasMetadata(Protocol):
    """A backend whose protocol has metadata calls."""

    def metadata(self) -> Metadata:
        """Return the object that makes those calls."""


class SessionState(NamedTuple):
    """What a connection's SQL has changed in its session. None stands for no change."""

    catalog: str | None = None
    schema: str | None = None
    time_zone: str | None = None


@runtime_checkable
class CanSubmit(Protocol):
    """A backend whose protocol lets a statement outlive the session. Any thread may call it."""

    @property
    def has_uncommitted_writes(self) -> bool:
        """Whether the session may have written in a transaction that is still open."""

    def submit(self, query: Query, state: SessionState) -> str:
        """Start a statement outside the session, and return the id that `Backend.attach` takes."""

    def status(self, statement_id: str) -> StatementStatus:
        """Return a statement's state, without waiting for it to change."""

    def cancel_statement(self, statement_id: str) -> None:
        """Ask the server to stop a statement, whoever started it."""


class Backend(Protocol):
    """The driver's end of one session on a server. It runs one statement at a time."""

    @property
    def session_id(self) -> str | None:
        """The name that `cancel_session` takes, if the server gives one."""

    def statement(self, query: Query) -> Statement:
        """Make a statement, without sending anything."""

    def attach(self, statement_id: str) -> Statement:
        """Make a statement whose `run` finds a kept result."""

    def stage(self) -> Staging | None:
        """Begin a load through the store. With None, the driver sends INSERTs."""

    def cancel_session(self, session_id: str) -> None:
        """Cancel whatever a session, which may be another one, is running."""

    def commit(self) -> None:
        """Commit the open transaction, if there is one."""

    def rollback(self) -> None:
        """Roll back the open transaction, or raise if what was written cannot be undone."""

    def close(self) -> None:
        """End the session, which rolls its transaction back. This never raises."""


class LoadSession(Protocol):
    """A connection as a load sees it: its backend, and a way to run statements on that."""

    options: Options
    http: HttpClient
    backend: Backend

    def run(self, statement: Statement, kind: str) -> None:
        """Run a statement so that it can be cancelled, and release it. `kind` is for the log."""

    def cancellable(self) -> AbstractContextManager[CancelToken]:
        """Give a block of several steps a token, which is set by a cancel or a close."""
