"""Staging a load on our own endpoint."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict

import pyarrow as pa

from ...chunks.manifest import StoredChunk, schema_to_text
from ...contract.backend import Statement
from ...contract.parts import Link
from ...contract.query import LoadTarget, Query
from .client import ApiClient, Json
from .replies import read_link


class EndpointStaging:
    """`make_statement` takes a query, more fields for the extension, and the statement's id."""

    def __init__(
        self, api: ApiClient, make_statement: Callable[[Query, Json, str], Statement]
    ) -> None:
        self._api, self._make_statement = api, make_statement
        self._id = uuid.uuid4().hex

    def upload_link(self, index: int, size: int) -> Link:
        path = f"/loads/{self._id}/chunks/{index}"
        return read_link(self._api.call("POST", path, {"byte_count": size}))

    def statement(
        self, target: LoadTarget, schema: pa.Schema, chunks: Sequence[StoredChunk]
    ) -> Statement:
        load = {
            "table": list(target.table),
            "mode": target.mode,
            "arrow_schema": schema_to_text(schema),
            "chunks": [asdict(chunk) for chunk in chunks],
        }
        query = Query("LOAD", autocommit=target.autocommit)
        return self._make_statement(query, {"load": load}, self._id)

    def discard(self) -> None:
        self._api.notify("DELETE", f"/loads/{self._id}")
