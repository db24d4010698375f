"""The routes that serve a folder store's signed links, as an object store would."""

from __future__ import annotations

import os

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...chunks.codec import MAX_DECODED_SIZE
from ...errors import Error
from ..stores.folder import FolderStore


class _ChunkResponse(FileResponse):
    """A response that sends a chunk's file, or a 404 if the file has been deleted."""

    chunk_size = 2**21  # the default, 64 KiB, takes four times as long

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except (RuntimeError, FileNotFoundError):  # how it says that there is no such file
            if os.path.exists(self.path):
                raise
            await _error(404, "NoSuchKey")(scope, receive, send)


def folder_routes(store: FolderStore) -> list[Route]:
    """Return the routes that download and upload the store's files."""

    def is_signed(method: str, request: Request) -> bool:
        key, query = request.path_params["key"], request.query_params
        return store.admits(method, key, query.get("expires", ""), query.get("signature", ""))

    async def download(request: Request) -> Response:
        if not is_signed("GET", request):
            return _error(403, "AccessDenied")
        return _ChunkResponse(store.path(request.path_params["key"]))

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
