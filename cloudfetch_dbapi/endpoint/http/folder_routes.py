"""The routes that serve a folder store's signed links, as an object store would."""

from __future__ import annotations

import os
import re

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...chunks.codec import MAX_DECODED_SIZE
from ...errors import Error
from ..stores.folder import FolderStore
from .server import SEND_FILE


class _ChunkResponse(FileResponse):
    """A response that sends a chunk's file, or a 404 if the file has been deleted."""

    chunk_size = 2**21  # the default, 64 KiB, takes four times as long

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if not await self._send_directly(scope, send):
                await super().__call__(scope, receive, send)
        except (RuntimeError, FileNotFoundError):  # how it says that there is no such file
            if os.path.exists(self.path):
                raise
            await _error(404, "NoSuchKey")(scope, receive, send)

    async def _send_directly(self, scope: Scope, send: Send) -> bool:
        """Answer with `sendfile`, if the request is for the whole file or for one plain range."""
        headers = Headers(scope=scope)
        asked = re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", headers.get("range", "bytes=0-"))
        if SEND_FILE not in scope or not asked or "if-range" in headers:
            return False
        with open(self.path, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            start, end = int(asked[1]), min(int(asked[2] or stat.st_size) + 1, stat.st_size)
            if start >= end:
                return False
            self.set_stat_headers(stat)
            self.headers["content-length"], status = str(end - start), 200
            if "range" in headers:
                self.headers["content-range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
                status = 206
            await send(
                {"type": "http.response.start", "status": status, "headers": self.raw_headers}
            )
            await scope[SEND_FILE](file, start, end - start)
        await send({"type": "http.response.body"})
        return True


def folder_routes(store: FolderStore) -> list[Route]:
    """Return the routes that download and upload the store's files."""

    def is_signed(method: str, request: Request) -> bool:
        key, query = request.path_params["key"], request.query_params
        return store.admits(method, key, query.get("expires", ""), query.get("signature", ""))

    async def download(request: Request) -> Response:
        if not is_signed("GET", request):
            return _error(403, "AccessDenied")
        path = store.path(request.path_params["key"])
        return _ChunkResponse(path, media_type="application/octet-stream")

    async def upload(request: Request) -> Response:
        if not is_signed("PUT", request):
            return _error(403, "AccessDenied")
        if not 0 < int(request.headers.get("content-length", 0)) <= MAX_DECODED_SIZE:
            return _error(400, "InvalidContentLength")
        try:
            await run_in_threadpool(store.put, request.path_params["key"], await request.body())
        except ClientDisconnect:
            return _error(400, "IncompleteBody")
        except Error:
            return _error(507, "InsufficientStorage")
        return Response()

    path = "/store/{key:path}"
    return [Route(path, download), Route(path, upload, methods=["PUT"])]


def _error(status: int, code: str) -> Response:
    return Response(f"<Error><Code>{code}</Code></Error>", status, media_type="application/xml")
