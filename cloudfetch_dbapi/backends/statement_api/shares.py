"""Shares of a result on our own endpoint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from ...chunks.manifest import StoredChunk
from ...contract.parts import InlinePart, Link, LinkPart, PartSource, SinglePart
from ...net.http import HttpClient
from ...options import Options
from .client import ApiClient
from .nodes import node_of
from .replies import read_link


@dataclass(frozen=True)
class InlineShare:
    """A `Share` that carries a small result's batches with it."""

    schema: pa.Schema
    batches: Sequence[pa.RecordBatch]
    row_count: int | None
    expires_at: None = None

    def open(self, options: Options, http: HttpClient) -> PartSource:
        return SinglePart(self.schema, InlinePart(batches=self.batches, row_count=self.row_count))


@dataclass(frozen=True)
class GrantedShare:
    """A `Share` of one chunk, with a grant that gets links to its result and opens nothing else."""

    schema: pa.Schema
    chunk: StoredChunk
    path: str
    grant: str = field(repr=False)
    expires_at: float

    @property
    def row_count(self) -> int:
        return self.chunk.row_count

    def open(self, options: Options, http: HttpClient) -> PartSource:
        api, chunk = ApiClient(replace(options, token=self.grant), http), self.chunk
        api.route_to(node_of(self.path.split("/")[-3]))  # it ends with ID/chunks/INDEX

        def renew() -> Link:
            return read_link(api.call("GET", self.path)["external_links"][0])

        part = LinkPart(
            renew=renew,
            row_count=chunk.row_count,
            stored_size=chunk.stored_size,
            decoded_size=chunk.decoded_size,
            checksum=chunk.checksum,
        )
        return SinglePart(self.schema, part)
