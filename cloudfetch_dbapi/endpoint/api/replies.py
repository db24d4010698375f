"""The JSON bodies of the API's replies. See docs/protocol.md."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timezone

import pyarrow as pa

from ...chunks.codec import checksum
from ...chunks.manifest import StoredChunk, schema_to_text
from ...errors import sqlstate_of
from ...wire.column_types import write_column
from ..request_errors import NotFound
from ..statements.results import ResultFormat, StatementResult, StatementState
from ..statements.submission import Json
from ..stores.folder import FolderStore
from ..stores.protocol import Store

PREFIX = "/api/2.0/sql"
LINKS_PER_PAGE = 32
LARGE_INLINE = 250_000  # bytes; more are encoded off the event loop
_MANY_ITEMS = 200

# By the class of the SQLSTATE. Any other error is the statement's own.
_ERROR_CODES = {
    "40": "ABORTED",
    "53": "RESOURCE_EXHAUSTED",
    "58": "IO_ERROR",
    "XX": "INTERNAL_ERROR",
}


def to_bytes(value: object) -> bytes:
    """Serialize a reply. Any bytes in it, or in its `result`, are JSON already."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, dict) and "data_array" in value.get("result", value):
        members = (to_bytes(key) + b":" + to_bytes(item) for key, item in value.items())
        return b"{%s}" % b",".join(members)
    return json.dumps(value, separators=(",", ":")).encode()


def is_large(reply: Json) -> bool:
    """Tell whether a reply takes more than about a millisecond to serialize."""
    result = reply.get("result", reply)
    data = result.get("attachment") or result.get("data_array") or ""
    items = result.get("external_links") or reply.get("sessions")
    return len(data) > LARGE_INLINE or (isinstance(items, list) and len(items) > _MANY_ITEMS)


class ReplyBuilder:
    """A builder of the replies to one client, whose `extended` says if it uses our extensions.

    With a `node`, the links that the endpoint serves itself name that node to a balancer.
    """

    def __init__(
        self, store: Store, link_life: float, base_url: str, extended: bool, node: int | None = None
    ) -> None:
        has_header = node is not None and isinstance(store, FolderStore)
        self._routing = {"Cloudfetch-Node": str(node)} if has_header else {}
        self._store, self._link_life = store, link_life
        self._base_url, self.extended = base_url, extended

    def is_answerable(self, result: StatementResult) -> bool:
        """Return whether a request that waits on the statement should be answered now."""
        has_links = bool(result.chunks) and not (result.kept or result.has_effects or result.error)
        return result.has_ended or (self.extended and has_links)

    def statement(self, result: StatementResult) -> Json:
        """Describe a statement: its status and, once there are any, its first rows or links."""
        with result.lock:
            reply: Json = {"statement_id": result.id, "status": _status(result)}
            if self.extended:
                reply["cloudfetch"] = _extension(result, self._schema(result.schema))
                reply |= _progress(result)
            if result.error or not self.is_answerable(result):
                return reply
            reply["manifest"] = _manifest(result, self.extended)
            inline, count = result.inline, len(result.chunks)
        if inline is not None:
            reply["result"] = self._inline(result, inline)
        elif count and not result.may_link:
            reply["result"] = self.chunk(result, 0)
        elif count:
            # Databricks' kernel client can drop chunks unless the first reply has every link.
            count = min(count, LINKS_PER_PAGE) if self.extended else count
            reply["result"] = {"external_links": self._links(result, range(count))}
        else:
            reply["result"] = {}
        return reply

    def chunk(self, result: StatementResult, index: int, checksum: str | None = None) -> Json:
        """Describe one chunk. `checksum` names the version of it that the client is reading."""
        if (inline := result.inline) is not None:
            return self._inline(result, inline)
        if result.may_link:
            return {"external_links": self._links(result, range(index, index + 1), checksum)}
        if (data := self._store.get(f"{result.folder}/{result.chunks[index].name}")) is None:
            raise NotFound("the result is no longer in the store")
        return self._inline(result, data)

    def status(self, result: StatementResult) -> Json:
        with result.lock:
            return {"status": _status(result), "row_count": _row_count(result)} | _progress(result)

    def upload_link(self, key: str, size: int) -> Json:
        expiration = _timestamp(time.time() + self._link_life)
        return self._upload_target(key, size) | {"expiration": expiration}

    def page(self, result: StatementResult, find_first: Callable[[], int]) -> Json:
        """Return the status, and the links from the chunk that `find_first` picks."""
        with result.lock:
            first = find_first()
            reply = self.status(result)
            last = first if result.error else min(len(result.chunks), first + LINKS_PER_PAGE)
        return reply | {"external_links": self._links(result, range(first, last))}

    # The forms that data takes on the wire. A client in this process gets others.

    def _schema(self, schema: pa.Schema) -> object:
        return schema_to_text(schema)

    def _attachment(self, data: pa.Buffer | bytes) -> Json:
        item = {"attachment": base64.b64encode(data).decode()}
        return item | ({"checksum": checksum(data)} if self.extended else {})

    def _download_urls(self, keys: Sequence[str]) -> Sequence[object]:
        return [self._absolute(url) for url in self._store.sign(keys, self._link_life)]

    def _upload_target(self, key: str, size: int) -> Json:
        link = self._store.sign_upload([key], self._link_life, size)[0]
        headers = {**link.headers, **self._routing}
        return {"external_link": self._absolute(link.url), "http_headers": headers}

    def _absolute(self, url: str) -> str:
        return self._base_url + url if url.startswith("/") else url

    def _inline(self, result: StatementResult, data: pa.Buffer | bytes) -> Json:
        item: Json = {"chunk_index": 0, "row_offset": 0, "row_count": result.row_count}
        if result.format is ResultFormat.JSON_ARRAY:
            return item | {"data_array": bytes(data)}
        return item | {"byte_count": len(data)} | self._attachment(data)

    def _links(
        self, result: StatementResult, indexes: range, checksum: str | None = None
    ) -> list[Json]:
        if not indexes:
            return []
        expiration = _timestamp(time.time() + self._link_life)
        chunks = [result.chunk(index, checksum) for index in indexes]
        keys = [f"{result.folder}/{chunk.name}" for chunk in chunks]
        urls = self._download_urls(keys)
        result.note_links(indexes.stop)
        return [
            self._link(result, index, chunk, url, expiration)
            for index, chunk, url in zip(indexes, chunks, urls, strict=True)
        ]

    def _link(
        self, result: StatementResult, index: int, chunk: StoredChunk, url: object, expiration: str
    ) -> Json:
        link = _chunk_info(result, index) | {
            "byte_count": chunk.stored_size,
            "external_link": url,
            "expiration": expiration,
        }
        if self._routing:
            link["http_headers"] = self._routing
        if self.extended:
            link |= {"decoded_size": chunk.decoded_size, "checksum": chunk.checksum}
            link["codec"] = chunk.codec
        if index + 1 < len(result.chunks):
            path = f"{PREFIX}/statements/{result.id}/result/chunks/{index + 1}"
            link |= {"next_chunk_index": index + 1, "next_chunk_internal_link": path}
        return link


def _status(result: StatementResult) -> Json:
    status: Json = {"state": result.state.value}
    if result.error and result.state is StatementState.FAILED:
        status["sql_state"] = sqlstate = sqlstate_of(result.error)
        code = _ERROR_CODES.get(sqlstate[:2], "BAD_REQUEST")
        status["error"] = {"error_code": code, "message": str(result.error)}
    return status


def _row_count(result: StatementResult) -> int | None:
    return result.row_count if result.state is StatementState.SUCCEEDED else None


def _progress(result: StatementResult) -> Json:
    return {} if (percent := result.percent_done) is None else {"percent_done": percent}


def _extension(result: StatementResult, schema: object) -> Json:
    return {
        "arrow_schema": schema,
        "row_count": _row_count(result),
        "in_transaction": result.in_transaction,
        "kept": result.kept,
    }


def _manifest(result: StatementResult, extended: bool) -> Json:
    manifest: Json = {"format": result.format.value, "truncated": result.truncated}
    if result.compressed:
        manifest["result_compression"] = "LZ4_FRAME"
    if extended:  # it has the Arrow schema, and reads the chunks' sizes from their links
        return manifest
    columns = [write_column(position, field) for position, field in enumerate(result.schema)]
    chunks = [_chunk_info(result, index) for index in range(len(result.chunks))]
    if result.inline is not None:
        size, rows = result.inline.size, result.row_count
        chunks = [{"chunk_index": 0, "row_offset": 0, "row_count": rows, "byte_count": size}]
    if result.may_link:
        manifest["total_byte_count"] = sum(chunk["byte_count"] for chunk in chunks)
    return manifest | {
        "schema": {"column_count": len(columns), "columns": columns},
        "chunks": chunks,
        "total_chunk_count": len(chunks),
        "total_row_count": sum(chunk["row_count"] for chunk in chunks),
    }


def _chunk_info(result: StatementResult, index: int) -> Json:
    chunk = result.chunks[index]
    return {
        "chunk_index": index,
        "row_offset": result.offsets[index],
        "row_count": chunk.row_count,
        "byte_count": chunk.decoded_size,
    }


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
