"""The interface that every engine implements.

Every method raises only the PEP 249 exceptions, with a SQLSTATE.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, runtime_checkable

import pyarrow as pa

from ..._util.cancel import CancelToken
from ...chunks.codec import LZ4
from ...chunks.manifest import StoredChunk
from ...contract.query import LoadTarget, Query

Piece: TypeAlias = pa.RecordBatch | StoredChunk


@dataclass(frozen=True)
class EngineConfig:
    """The options with which one tenant's engine is opened.

    An engine refuses a restriction that it cannot enforce, and warns of an option that it ignores.
    """

    database: str | None = None
    read_only: bool = False
    allowed_folders: Sequence[str] | None = ()  # None lets SQL use any file of the process
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)  # the engine's own
    # The options of each allowed folder that is in a bucket, by its URL.
    lakes: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    others_folders: Sequence[str] = ()  # the local folders that other tenants are allowed
    init_sql: str | None = None  # the path of a file with the operator's SQL
    master: str | None = field(default=None, repr=False)
    source: str | None = field(default=None, repr=False)  # a URL, which may hold a password
    scan_connections: int | None = None
    max_memory: int | None = None  # bytes, of the whole process
    max_threads: int | None = None
    max_spill: int | None = None  # bytes
    is_embedded: bool = False  # its only client is the process that it runs in
    # Whether the operator gave --tenants, --store and --read-ahead.
    has_tenants_file: bool = False
    has_store: bool = False
    has_read_ahead: bool = False


@dataclass(frozen=True)
class ChunkTarget:
    """The place in the store where an engine's own tasks write or read chunks."""

    store_url: str  # as `open_store` takes it, with `store_options`
    store_options: Mapping[str, str] = field(repr=False)
    folder: str  # a chunk's key is `{folder}/{name}`, and its name ends in `.chunk`
    chunk_size: int
    inline_threshold: int
    codecs: Sequence[str] = (LZ4,)  # with `link_speed`, the arguments of a `ChunkEncoder`
    link_speed: float | None = None


@dataclass(frozen=True)
class Rows:
    """A result set, as batches or stored chunks in order. Closing `pieces` abandons the rest."""

    schema: pa.Schema
    pieces: Generator[Piece, None, None]
    has_effects: bool = False  # which abandoning it would undo, so it is finished as a write is


@dataclass(frozen=True)
class Done:
    """The outcome of a statement that has no result set."""

    affected_rows: int | None = None


@dataclass(frozen=True)
class StagedChunks:
    """The chunks that a client has uploaded for a load.

    An engine reads them through `read`, or has its own tasks read them from `place`.
    """

    schema: pa.Schema
    chunks: Sequence[StoredChunk]
    place: ChunkTarget
    read: Callable[[], Generator[pa.RecordBatch, None, None]]  # in order, and checked


class MustDrain(Exception):
    """The reason why a session cannot go on until its open result has been stored.

    It goes to the log, so it holds no SQL and none of the user's names.
    """


class SetAsideResult(Protocol):
    """An open result that keeps an engine connection which its session has left."""

    def drain(self, reason: str, cancel: CancelToken) -> None:
        """Store the rest, and return once the connection is closed. Raise if `cancel` is set."""

    def unpaced(self) -> AbstractContextManager[None]:
        """Let the query run on for the length of a block, without waiting for its reader."""


class EngineSession(Protocol):
    """One connection to an engine. One thread at a time uses it.

    A result's `pieces` are exhausted or closed before the next statement runs. A commit or a
    rollback is the statement `COMMIT` or `ROLLBACK`, which does nothing outside a transaction.
    Once another thread sets a statement's `cancel` token, the running call or the next step of
    `pieces` raises. `Interrupter` and `Transaction` implement these rules.
    """

    @property
    def in_transaction(self) -> bool:
        """Whether a transaction is open."""

    @property
    def percent_done(self) -> float | None:
        """The engine's estimate for the running statement. Any thread may ask; it never blocks."""

    @property
    def has_state(self) -> bool:
        """Whether a new session with the same options could differ from this idle one.

        When in doubt it is true. Any thread may ask; it never blocks.
        """

    def holds_locks(self) -> bool:
        """Ask whether this idle session holds a lock outside a transaction."""

    def execute(self, query: Query, target: ChunkTarget | None, cancel: CancelToken) -> Rows | Done:
        """Run a statement; a write is complete on return. With no target, yield only batches."""

    def load(self, target: LoadTarget, staged: StagedChunks, cancel: CancelToken) -> Done:
        """Write all the rows or none, matching columns by name. A failure keeps the old table."""

    def successor(self, sql: str, result: SetAsideResult) -> EngineSession:
        """Open a session with the same state, to run `sql` while this one's result stays open.

        This session then runs no more statements, and is closed when its result has ended. If any
        state would be lost, raise `MustDrain`. Another thread may be reading the result meanwhile.
        """

    def close(self) -> None:
        """Roll back and end the session."""


@runtime_checkable
class Registers(Protocol):
    """A session whose SQL can read tables that are in this process's memory."""

    def register(self, name: str, table: pa.Table | None) -> None:
        """Give a table a name, or with None take the name away. A rollback undoes neither."""


class Engine(Protocol):
    """One tenant's database, on which sessions are opened."""

    name: str
    has_transactions: bool

    def connect(
        self,
        catalog: str | None,
        schema: str | None,
        settings: Mapping[str, str],
        read_only: bool = False,
    ) -> EngineSession:
        """Open a session. `settings` are the API's `session_confs`; unknown ones are ignored.

        A `read_only` session can change nothing that another session sees. An engine that cannot
        enforce that refuses to open one.
        """

    def check(self) -> None:
        """Raise if the engine cannot serve now. An engine that has failed is reopened first.

        It waits for no statement, and returns within a few seconds.
        """

    def count_lock_waits(self, statements: Sequence[str]) -> int:
        """Return how many of these running statements may be waiting for another session.

        This blocks for at most a second.
        """

    def close(self) -> None:
        """Release the database."""


def given_limits(config: EngineConfig) -> list[str]:
    """Return the flags of the limits on memory, threads and spill that have a value."""
    limits = {"memory": config.max_memory, "threads": config.max_threads, "spill": config.max_spill}
    return [f"--max-{name}" for name, value in limits.items() if value is not None]


def time_zone_of(settings: Mapping[str, str]) -> str | None:
    """Return the time zone that a session's settings ask for, if any."""
    return next((value for key, value in settings.items() if key.lower() == "timezone"), None)
