"""A lake: a prefix of a bucket that SQL may read, through obstore.

This does not use `obstore.fsspec`, which cuts a key at `#` or `?`, can write, cannot be cancelled,
and would join the ranges of an object's old and new versions.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import wait
from typing import Any, TypeVar

import obstore
from fsspec.asyn import get_loop
from obstore.exceptions import BaseError, PreconditionError
from obstore.store import from_url

from ..._util.cancel import cancelled_error
from ...buckets import ObjectVersion
from ...buckets.options import cloud_of, obstore_arguments, summary
from ...buckets.urls import is_plain_key
from ...errors import IO_FAILED, InterfaceError, OperationalError, ProgrammingError

_T = TypeVar("_T")
_CANCEL_INTERVAL = 0.05


class Lake:
    """A reader of the objects under one prefix, which it names by their whole URLs.

    A request is dropped as soon as `is_cancelled`, called on the waiting thread, returns true.
    """

    def __init__(
        self, url: str, options: Mapping[str, str], is_cancelled: Callable[[], bool]
    ) -> None:
        self.url, self._options, self._is_cancelled = url, options, is_cancelled
        self._bucket = "/".join(url.split("/")[:3]) + "/"
        try:
            arguments = obstore_arguments(cloud_of(url), options)
            self._store: Any = from_url(self._bucket, **arguments)
        except (BaseError, ValueError) as error:
            raise InterfaceError(f"cannot open the lake {url}: {summary(error, options)}") from None

    def find(self, url: str) -> ObjectVersion | None:
        """Return an object's current version, or None if there is no such object."""
        key = self._key(url)
        if url.endswith("/"):
            return None

        async def head() -> ObjectVersion | None:
            try:
                found = await obstore.head_async(self._store, key)
            except FileNotFoundError:
                return None
            return ObjectVersion.of(self._bucket, found)

        return self._run(url, head)

    def objects_in(self, folder: str, *, recursive: bool) -> list[ObjectVersion]:
        """Return the current version of each object in a folder."""
        key = self._key(folder) or None

        async def listing() -> Any:
            if recursive:
                return await obstore.list(self._store, key, chunk_size=1000).collect_async()
            return (await obstore.list_with_delimiter_async(self._store, key))["objects"]

        return [ObjectVersion.of(self._bucket, item) for item in self._run(folder, listing)]

    def read(self, version: ObjectVersion, start: int, end: int) -> bytes:
        """Return a range of exactly this version of an object."""
        key = self._key(version.url)
        options = version.range_options(start, end)

        async def get() -> Any:
            try:
                reply = await obstore.get_async(self._store, key, options=options)
            except (PreconditionError, FileNotFoundError):
                raise replaced_error(version.url) from None
            return await reply.bytes_async()

        data = bytes(self._run(version.url, get))
        version.check_range(data, start, end)
        return data

    def _key(self, url: str) -> str:
        if not url.startswith(self.url):
            raise outside_error(url)
        key = url.removeprefix(self._bucket).removesuffix("/")
        if not is_plain_key(key):
            raise ProgrammingError(
                f"cannot read {url}: a path in a lake has no //, . or .. in it", sqlstate="42501"
            )
        return key

    def _run(self, url: str, request: Callable[[], Awaitable[_T]]) -> _T:
        """Make a request on fsspec's event loop. A blocking call could not be cancelled."""

        async def run() -> _T:
            return await request()

        future = asyncio.run_coroutine_threadsafe(run(), get_loop())
        try:
            while not wait([future], _CANCEL_INTERVAL).done:
                if self._is_cancelled():
                    raise cancelled_error()
            return future.result()
        except (BaseError, OSError, ValueError) as error:
            message = f"cannot read {url}: {summary(error, self._options)}"
            raise OperationalError(message, sqlstate=IO_FAILED) from None
        finally:
            future.cancel()


def outside_error(url: str) -> ProgrammingError:
    """Make the error for a URL that is in no lake."""
    return ProgrammingError(f"{url} is outside the allowed folders", sqlstate="42501")


def replaced_error(url: str) -> OperationalError:
    """Make the error for an object that changed under a query."""
    return OperationalError(
        f"{url} was replaced or deleted while a query was reading it; "
        "run the statement again once that query has ended",
        sqlstate=IO_FAILED,
    )
