"""The routes that serve a folder store's signed links, as an object store would."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from email.utils import formatdate
from functools import partial
from typing import BinaryIO, TypeVar
from xml.sax.saxutils import escape

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...errors import Error
from ..request_errors import Busy, RequestError
from ..stores.folder import FolderStore
from ..stores.uploads import UploadRefused, begin_upload
from . import limits
from .bodies import read_into, refuse_body
from .connection import BODY_SIZE, CONNECTION, HEADERS
from .urls import query_params

logger = logging.getLogger("cloudfetch.endpoint")

T = TypeVar("T")

_PIECE = 2**20  # read or written in one turn on a thread; 64 KiB takes four times as long
_THREADS_PER_TENANT = 4  # of the pool that all share
_NUMBER = b"([0-9]{1,%d})" % limits.MAX_DIGITS
_RANGE = re.compile(b"bytes=(?:%s-%s?|-%s)" % (_NUMBER, _NUMBER, _NUMBER), re.IGNORECASE)


def folder_routes(store: FolderStore) -> list[Route]:
    """Return the routes that download and upload the store's files."""
    return [Route("/store/{key:path}", _Files(store), methods=["GET", "PUT"])]


class _Refusal(Exception):
    """An error, with the response by which an object store would report it."""

    def __init__(self, status: int, code: str, message: str = "") -> None:
        detail = message and f"<Message>{escape(message)}</Message>"
        body = f"<Error><Code>{code}</Code>{detail}</Error>"
        self.response = Response(body, status, media_type="application/xml")


class _Files:
    """The ASGI application of the store's links."""

    def __init__(self, store: FolderStore) -> None:
        self._store = store
        self._threads: defaultdict[str, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, _THREADS_PER_TENANT)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["method"] == "PUT":
                await self._upload(scope, receive, send)
            else:
                await self._download(scope, send)
        except _Refusal as refusal:
            await refusal.response(scope, receive, send)
        except ClientDisconnect:
            pass
        except OSError as error:
            _log_fault(scope, f"cannot read from the store's folder: {error.strerror or error}")
            scope[CONNECTION].abort()
        except asyncio.CancelledError:  # the server is stopping
            scope[CONNECTION].abort()

    def _check_link(self, method: str, scope: Scope) -> str:
        """Refuse a link that the store did not sign. Return the size that it names, if any."""
        try:
            query = query_params(scope)
            fields = [query.get(name, "") for name in ("expires", "signature", "size")]
            if not self._store.admits(method, scope["path_params"]["key"], *fields):
                raise _Refusal(403, "AccessDenied")
            if method == "GET":
                refuse_body(scope)
            scope[CONNECTION].authenticate(_tenant(scope))
        except Busy as error:
            raise _Refusal(503, "SlowDown", str(error)) from None
        except RequestError as error:
            raise _Refusal(error.status, "InvalidRequest", str(error)) from None
        return query.get("size", "")

    async def _download(self, scope: Scope, send: Send) -> None:
        self._check_link("GET", scope)
        with self._open(scope) as file:
            status, headers, span = _describe(scope, os.fstat(file.fileno()))
            fields = [(name.encode(), value.encode()) for name, value in headers.items()]
            await send({"type": "http.response.start", "status": status, "headers": fields})
            if scope["method"] == "HEAD" or not span:
                await send({"type": "http.response.body"})
            elif scope[CONNECTION].scheme == "http" and _is_in_memory(file, span):
                await scope[CONNECTION].send_file(file, span.start, len(span))
                await send({"type": "http.response.body"})
            else:
                await self._send_pieces(scope, send, file, span)

    def _open(self, scope: Scope) -> BinaryIO:
        try:
            return self._store.path(scope["path_params"]["key"]).open("rb", buffering=0)
        except FileNotFoundError:
            raise _Refusal(404, "NoSuchKey") from None
        except OSError as error:  # as when no descriptor is free
            _log_fault(scope, f"cannot read from the store's folder: {error.strerror}")
            raise _Refusal(503, "ServiceUnavailable", error.strerror or "") from None

    async def _send_pieces(self, scope: Scope, send: Send, file: BinaryIO, span: range) -> None:
        file.seek(span.start)
        left = len(span)
        while left and not scope[CONNECTION].is_closed:
            if not (piece := await self._on_thread(scope, file.read, min(left, _PIECE))):
                raise OSError("the file has shrunk")
            left -= len(piece)
            await send({"type": "http.response.body", "body": piece, "more_body": left > 0})

    async def _upload(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = self._check_link("PUT", scope)
        if str(scope[BODY_SIZE]) != size:
            text = f"Content-Length must be {size}, the size that the link was signed for"
            raise _Refusal(400, "InvalidContentLength", text)
        try:
            await self._receive_file(scope, receive)
        except UploadRefused as error:
            raise _Refusal(400, "InvalidRequest", str(error)) from None
        except Error as error:
            _log_fault(scope, str(error))
            raise _Refusal(507, "InsufficientStorage") from None
        await Response()(scope, receive, send)

    async def _receive_file(self, scope: Scope, receive: Receive) -> None:
        key, size = scope["path_params"]["key"], scope[BODY_SIZE]
        upload = await self._on_thread(scope, begin_upload, self._store.path(key), size)
        try:
            has_ended = False
            while not has_ended:
                has_ended = await read_into(piece := bytearray(), receive, _PIECE)
                await self._on_thread(scope, upload.write, piece)
            await self._on_thread(scope, upload.commit)
        finally:
            await self._on_thread(scope, upload.close)

    async def _on_thread(self, scope: Scope, function: Callable[..., T], *args: object) -> T:
        async with self._threads[_tenant(scope)]:
            return await run_in_threadpool(function, *args)


def _tenant(scope: Scope) -> str:
    return str(scope["path_params"]["key"]).partition("/")[0]


def _log_fault(scope: Scope, text: str) -> None:
    logger.warning("%s", text, extra={"tenant": _tenant(scope)})


def _describe(scope: Scope, stat: os.stat_result) -> tuple[int, dict[str, str], range]:
    """Return the status and the headers of a download, and the bytes that it should send."""
    size = stat.st_size
    headers = {
        "content-type": "application/octet-stream",
        "accept-ranges": "bytes",
        "etag": f'"{stat.st_mtime_ns:x}-{size:x}"',
        "last-modified": formatdate(stat.st_mtime, usegmt=True),
    }
    asked, version = scope[HEADERS].get(b"range"), scope[HEADERS].get(b"if-range")
    is_current = not version or version.decode("latin-1") in headers.values()
    if asked is None or b"," in asked or not is_current:  # like S3, ignore several ranges
        return 200, headers | {"content-length": str(size)}, range(size)
    span = _span(asked, size)
    headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
    return 206, headers | {"content-length": str(len(span))}, span


def _span(asked: bytes, size: int) -> range:
    if not (match := _RANGE.fullmatch(asked)):
        text = f"Range must be a range of bytes, in numbers of at most {limits.MAX_DIGITS} digits"
        raise _Refusal(400, "InvalidArgument", text)
    first, last, from_end = match.groups()
    if from_end:
        span = range(max(size - int(from_end), 0), size)
    else:
        span = range(int(first), min(int(last or size) + 1, size))
    if not span:
        refusal = _Refusal(416, "InvalidRange", f"the object has {size:,} bytes")
        refusal.response.headers["content-range"] = f"bytes */{size}"
        raise refusal
    return span


def _is_in_memory(file: BinaryIO, span: range) -> bool:
    """Guess whether `sendfile`, which runs on the event loop, would not wait for the disk."""
    if sys.platform != "linux":
        return True
    try:
        for offset in (span[0], span[-1]):
            os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT)
    except BlockingIOError:
        return False
    except (OSError, AttributeError):  # the file system, or this build of Python, cannot tell
        pass
    return True
