"""The result of a finished statement, as the documented API gives it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from ..._util.workers import Workers
from ...contract.backend import Share
from ...contract.parts import InlinePart, Link, LinkPart, Part, PartSource, first_rows
from ...errors import IO_FAILED, NotSupportedError, OperationalError
from ...net.http import HttpClient
from ...options import Options
from .client import Json
from .columns import conform, from_rows, read_schema
from .replies import check_whole, read_attachment, read_link, understood

_LOOKUPS = 16  # at a time, for the links of shares


class DatabricksResult:
    """The `PartSource` for a finished statement on a server with no extensions.

    `get_chunk` asks the server for the chunk with an index. Any thread may call it.
    """

    def __init__(self, reply: Json, get_chunk: Callable[[int], Json]) -> None:
        self._manifest: Json = reply.get("manifest") or {}
        self._first: Json = reply.get("result") or {}
        self._get_chunk = get_chunk
        self._links = _links_in(self._first)  # given by the server, and not yet handed on
        _check_readable(self._manifest, self._first)
        self.schema = read_schema(self._manifest)
        self.row_count: int | None = self._manifest.get("total_row_count") if self.schema else None

    def parts(self, row: int) -> Iterator[Part]:
        with understood():
            yield from map(self._part, self._chunks(row))

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return conform(self.schema, batch)

    def shares(self) -> Sequence[Share]:
        """Return a share for each chunk, with a fresh link."""
        with understood():
            chunks = list(self._chunks(0))
            self._check_total(sum(map(_row_count, chunks)))
            self._links.clear()  # they may have used up much of their life
            return _in_parallel(self._share, chunks or [{"data_array": []}])

    def _chunks(self, row: int) -> Iterator[Json]:
        """Yield each chunk's inline data, or what is known of it apart from its link."""
        listed = self._manifest.get("chunks") or []
        is_whole = len(listed) == self._manifest.get("total_chunk_count", len(listed))
        if not (listed and is_whole and "external_links" in self._first):
            return filter(_row_count, self._chained())
        # These need no request, so the queue can look their links up in parallel.
        listed = list(filter(_row_count, listed))
        return (chunk for chunk in listed if chunk.get("row_offset", 0) + chunk["row_count"] > row)

    def _chained(self) -> Iterator[Json]:
        total, index = self._manifest.get("total_chunk_count"), 0
        data = self._first or (self._get_chunk(0) if total else {})
        while data:
            self._links |= _links_in(data)
            for item in data.get("external_links") or [data]:
                if item.get("chunk_index", index) != index:
                    message = f"the server gave chunk {item['chunk_index']} for chunk {index}"
                    raise OperationalError(message, sqlstate=IO_FAILED)
                # A link's own `byte_count` is sometimes the stored size and sometimes not.
                yield item | {"chunk_index": index, "byte_count": None}
                index += 1
            follows = item.get("next_chunk_index") or data.get("next_chunk_index")
            data = self._get_chunk(index) if (index < total if total else follows) else {}

    def _part(self, chunk: Json) -> Part:
        # Databricks cuts Arrow data at the end of a batch, so it may run on past a LIMIT.
        offset, count = chunk.get("row_offset"), _row_count(chunk)
        if "attachment" in chunk:
            part = read_attachment(chunk)
            return replace(part, batches=first_rows(part.batches, count))
        if "data_array" in chunk:
            batches = [from_rows(self.schema, rows)] if (rows := chunk["data_array"]) else []
            return InlinePart(batches=batches, row_offset=offset, row_count=count)
        index = chunk.get("chunk_index", 0)
        given = self._links.pop(index, None)
        return LinkPart(
            row_offset=offset,
            row_count=count,
            link=read_link(given) if given else None,
            renew=partial(self._renew, index),
            decoded_size=chunk.get("byte_count"),
            may_be_padded=True,
        )

    def _renew(self, index: int) -> Link:
        with understood():
            return read_link(self._look_up(index))

    def _look_up(self, index: int) -> Json:
        if (item := self._links.pop(index, None)) is None:
            links = _links_in(self._get_chunk(index))
            item = links.pop(index)
            self._links |= links
        return item

    def _share(self, chunk: Json) -> Share:
        columns, count = self._manifest["schema"], _row_count(chunk)
        place = {"chunk_index": 0, "row_offset": 0, "row_count": count}
        if "attachment" in chunk or "data_array" in chunk:
            return FixedShare(columns, chunk | place, count, None)
        item = self._look_up(chunk.get("chunk_index", 0))
        # With no expiration it is the store that judges, as the reader's clock may be wrong.
        data = {"external_links": [item | place | {"expiration": None}]}
        return FixedShare(columns, data, count, read_link(item).expires_at)

    def _check_total(self, rows: int) -> None:
        if self.row_count not in (None, rows):
            message = f"the chunks hold {rows:,} rows, but the server counted {self.row_count:,}"
            raise OperationalError(message, sqlstate=IO_FAILED)


@dataclass(frozen=True)
class FixedShare:
    """A `Share` of one chunk as the server gave it. With no login, its link cannot be renewed."""

    columns: Json
    data: Json = field(repr=False)
    row_count: int
    expires_at: float | None

    def open(self, options: Options, http: HttpClient) -> PartSource:
        totals = {"total_row_count": self.row_count, "total_chunk_count": 1}
        reply = {"manifest": totals | {"schema": self.columns}, "result": self.data}
        return DatabricksResult(reply, self._once_more)

    def _once_more(self, index: int) -> Json:
        if self.expires_at is not None and time.time() >= self.expires_at:
            raise OperationalError(
                "the partition's link has expired, and this server lets no partition renew it; "
                "call partitions() again for new links"
            )
        return self.data


def holds_result(reply: Json) -> bool:
    """Tell whether a reply has a result's first rows, or says that there are none."""
    manifest, first = reply.get("manifest"), reply.get("result") or {}
    has_rows = any(first.get(key) for key in ("data_array", "attachment", "external_links"))
    return bool(manifest and (has_rows or manifest.get("total_row_count") == 0))


def reports_changes(names: Sequence[str]) -> bool:
    """Tell whether these are the columns in which the server counts the rows of a write."""
    return re.fullmatch(r"num_affected_rows( num_\w+)*", " ".join(names)) is not None


def _row_count(chunk: Json) -> int:
    return int(chunk.get("row_count") or len(chunk.get("data_array") or ()))


def _links_in(data: Json) -> dict[int, Json]:
    return {item.get("chunk_index", 0): item for item in data.get("external_links") or []}


def _in_parallel(share: Callable[[Json], Share], chunks: list[Json]) -> list[Share]:
    lookups = Workers("link", _LOOKUPS)
    futures = [lookups.submit(share, chunk) for chunk in chunks]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
        lookups.close()


def _check_readable(manifest: Json, first: Json) -> None:
    check_whole(manifest)
    if manifest.get("is_volume_operation"):
        raise NotSupportedError(
            "PUT, GET and REMOVE need the client to move the file, which this driver does not do",
            sqlstate="0A000",
        )
    if "external_links" in first and manifest.get("format", "ARROW_STREAM") != "ARROW_STREAM":
        message = f"the result's links lead to {manifest['format']}, and the driver reads Arrow"
        raise NotSupportedError(message, sqlstate="0A000")
