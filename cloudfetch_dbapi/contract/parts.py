"""A result is a series of parts, in order. Backends make them and the download queue reads them.

Every count and size is optional. The queue checks those that it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from ..chunks.codec import require_schema


@dataclass(frozen=True, repr=False)
class Link:
    """A presigned URL. It and its headers are secrets, so it has no repr."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    expires_at: float | None = None  # seconds since the epoch


class FileLink(Link):
    """A link of the embedded endpoint. Its `url` is a path, and its file is used directly."""


@dataclass(frozen=True, kw_only=True)
class _Part:
    """The place of a part in its result."""

    row_offset: int | None = None  # None: it follows the part before it, or starts the result
    row_count: int | None = None


@dataclass(frozen=True, kw_only=True)
class InlinePart(_Part):
    """A part whose batches came with the server's reply."""

    batches: Sequence[pa.RecordBatch]


@dataclass(frozen=True, kw_only=True)
class LinkPart(_Part):
    """A part that is downloaded from a link, as one chunk.

    `renew` returns a fresh link, and may run on several threads at once.
    """

    renew: Callable[[], Link]
    link: Link | None = None  # None: the queue calls `renew` shortly before it needs the link
    stored_size: int | None = None  # exact
    decoded_size: int | None = None  # an estimate will do; the exact size decodes fastest
    checksum: str | None = None
    may_be_padded: bool = False  # rows beyond `row_count` are dropped, and are no sign of damage


def first_rows(batches: Sequence[pa.RecordBatch], count: int) -> list[pa.RecordBatch]:
    """Return the batches, cut off after `count` rows."""
    kept = []
    for batch in batches:
        if count > 0:
            kept.append(batch if batch.num_rows <= count else batch.slice(0, count))
        count -= batch.num_rows
    return kept


class BatchStream(Protocol):
    """An open stream of Arrow batches, which another thread can close."""

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...

    def close(self) -> None:
        """Stop the stream. Another thread may be blocked on it, and must wake."""


@dataclass(frozen=True, kw_only=True)
class StreamPart(_Part):
    """A part whose batches are read from a stream of any length."""

    open: Callable[[], BatchStream]
    repeatable: bool = False  # whether opening it again gives the same rows in the same order


Part = InlinePart | LinkPart | StreamPart


class PartSource(Protocol):
    """A result as the download queue sees it: a schema and a series of parts."""

    @property
    def schema(self) -> pa.Schema:
        """The columns, each with its SQL type in its metadata. No columns means no result set."""

    @property
    def row_count(self) -> int | None:
        """The rows returned or changed, once known. The queue checks it at the end of the data."""

    def parts(self, row: int) -> Iterator[Part]:
        """Yield the parts, from the one that holds `row` or any earlier one.

        This may block while the query runs. It ends only if the query succeeded.
        """

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return a batch as read from a part in `schema`, or raise `DamagedChunk`."""


@dataclass(frozen=True)
class SinglePart:
    """A `PartSource` for a result that has only one part."""

    schema: pa.Schema
    part: Part

    @property
    def row_count(self) -> int | None:
        """The number of rows, if the part gives it."""
        return self.part.row_count

    def parts(self, row: int) -> Iterator[Part]:
        """Yield the one part, whichever row is asked for."""
        yield self.part

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return a batch in `schema`, or raise if its columns differ."""
        return require_schema(batch, self.schema)
