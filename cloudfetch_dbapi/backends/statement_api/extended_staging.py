"""The uploads of a load on our own endpoint, and the statement that takes them in."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

from ...chunks.choice import compressing
from ...chunks.manifest import StoredChunk, schema_to_text
from ...contract.backend import Statement
from ...contract.parts import Link
from ...contract.query import LoadTarget, Query
from .client import ApiClient, Json
from .leases import Lease
from .nodes import new_id
from .replies import (
    read_link,
)


class ExtendedStaging:
    """The `Staging` of a load on our own endpoint.

    `make_statement` takes a query, more fields for the extension, and the statement's id.
    """

    def __init__(
        self,
        api: ApiClient,
        lease: Lease,
        session_id: str,
        make_statement: Callable[[Query, Json, str], Statement],
        codecs: Sequence[str],
        features: Sequence[str],
    ) -> None:
        self.codecs, self.features = codecs, features
        self._api, self._make_statement = api, make_statement
        self._lease, self._session_id = lease, session_id
        self._id = new_id(api.node)

    def upload_link(self, index: int, size: int) -> Link:
        path = f"/loads/{self._id}/chunks/{index}"
        reply = self._api.call("POST", path, {"byte_count": size, "session_id": self._session_id})
        if reply.get("compress"):
            self.codecs = compressing(self.codecs)
        return read_link(reply)

    def statement(
        self, target: LoadTarget, schema: pa.Schema, chunks: Sequence[StoredChunk]
    ) -> Statement:
        load = {
            "table": list(target.table),
            "mode": target.mode,
            "key": list(target.key),
            "add_columns": target.add_columns,
            "arrow_schema": schema_to_text(schema),
            "chunks": [chunk.to_entry() for chunk in chunks],
        }
        query = Query("LOAD", autocommit=target.autocommit)
        return self._make_statement(query, {"load": load}, self._id)

    def discard(self) -> None:
        self._lease.release(f"/loads/{self._id}")
