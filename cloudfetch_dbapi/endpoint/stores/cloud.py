"""A store in S3, Azure Blob Storage or Google Cloud Storage, through obstore.

Spark's tasks carry this code to executors, which have no other library than obstore and pyarrow.
"""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Literal
from urllib.parse import parse_qsl

import obstore
from obstore.exceptions import BaseError
from obstore.store import AzureStore, from_url

from ...buckets.options import (
    cloud_of,
    for_cloud,
    obstore_arguments,
    plain_name,
    summary,
    variables,
)
from ...chunks.codec import Segment, joined
from ...contract.parts import Link
from ...errors import IO_FAILED, InterfaceError, OperationalError
from .protocol import StoredObject, check_size

_ENCRYPTION_KEYS = ("server_side_encryption", "encryption_key")
_PROBE = "ready.probe"  # one name, so that checks that are cut short leave one object at most


class CloudStore:
    """A store in a cloud's bucket.

    Options are obstore's configuration keys, given in `options` or in the URL's query.
    """

    is_private = False

    def __init__(self, url: str, options: Mapping[str, str], opener: str | None = None) -> None:
        self.opener = opener or secrets.token_hex(8)
        self.url, _, query = url.partition("?")
        cloud = cloud_of(self.url)
        self.options: Mapping[str, str] = {**dict(parse_qsl(query)), **for_cloud(cloud, options)}
        self.longest_link_life = _longest_link_life(cloud, self.options)
        try:
            _refuse_encryption(cloud, self.options)
            self._store: Any = from_url(self.url, **obstore_arguments(cloud, self.options))
        except (BaseError, ValueError) as error:
            message = f"cannot open the store {self.url}: {summary(error, self.options)}"
            raise InterfaceError(message) from None

    def __reduce__(self) -> tuple[type[CloudStore], tuple[object, ...]]:
        return type(self), (self.url, self.options, self.opener)

    def put(self, key: str, *segments: Segment) -> None:
        data = memoryview(joined(segments)).cast("B")
        with self._translated("write to"):
            obstore.put(self._store, key, data, use_multipart=False)

    def get(self, key: str, most: int | None = None) -> bytes | None:
        with self._translated("read from"), suppress(FileNotFoundError):
            response = obstore.get(self._store, key)
            check_size(key, response.meta["size"], most)
            return bytes(response.bytes())
        return None

    def list(self, folder: str) -> Sequence[StoredObject]:
        with self._translated("list"):
            found = obstore.list(self._store, folder).collect()
        return [StoredObject(x["path"], x["size"], x["last_modified"].timestamp()) for x in found]

    def delete(self, keys: Sequence[str]) -> None:
        with self._translated("delete from"):
            try:
                obstore.delete(self._store, list(keys))
            except FileNotFoundError:  # outside S3, a key that is already gone stops the rest
                for key in keys:
                    with suppress(FileNotFoundError):
                        obstore.delete(self._store, key)

    def sign(self, keys: Sequence[str], life: float) -> Sequence[str]:
        return self._sign("GET", keys, life)

    def sign_upload(self, keys: Sequence[str], life: float, size: int = 0) -> Sequence[Link]:
        headers = {"x-ms-blob-type": "BlockBlob"} if isinstance(self._store, AzureStore) else {}
        expires_at = time.time() + life
        return [Link(url, headers, expires_at) for url in self._sign("PUT", keys, life)]

    def check(self) -> None:
        self.put(_PROBE, b"ready")
        self.delete([_PROBE])

    def _sign(
        self, method: Literal["GET", "PUT"], keys: Sequence[str], life: float
    ) -> Sequence[str]:
        with self._translated("sign links to"):
            return obstore.sign(self._store, method, list(keys), timedelta(seconds=math.ceil(life)))

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            message = f"cannot {action} the store {self.url}: {summary(error, self.options)}"
            raise OperationalError(message, sqlstate=IO_FAILED) from None


def _longest_link_life(cloud: str, options: Mapping[str, str]) -> float:
    """Return the most seconds for which the cloud accepts a link."""
    names = {plain_name(key) for key in [*options, *variables(cloud)]}
    # Azure limits only the links that an identity signs, and not those of the account's key.
    if cloud == "azure" and names & {"account_key", "access_key", "master_key", "use_emulator"}:
        return float("inf")
    return timedelta(days=7).total_seconds()


def _refuse_encryption(cloud: str, options: Mapping[str, str]) -> None:
    """Refuse the options that become headers: a link has to sign those, and obstore signs none."""
    for key in [*options, *variables(cloud)]:
        name = plain_name(key)
        if name in _ENCRYPTION_KEYS or name.startswith("sse_"):
            raise ValueError(
                f"{key} is not supported, because the links that clients use cannot carry it; "
                "remove it, and set the encryption as the bucket's default"
            )
