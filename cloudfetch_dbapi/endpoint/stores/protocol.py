"""The interface that every store implements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...chunks.codec import Segment
from ...contract.parts import Link
from ...errors import LIMIT_EXCEEDED, OperationalError


@dataclass(frozen=True)
class StoredObject:
    """An entry in the listing of a store."""

    key: str
    size: int
    modified_at: float


class ObjectTooLarge(OperationalError):
    """An object has more bytes than its reader allowed for."""


def check_size(key: str, size: int, most: int | None) -> None:
    """Raise `ObjectTooLarge` if an object's size is over `most`."""
    if most is not None and size > most:
        name = key.rpartition("/")[2]
        message = f"{name} has {size:,} bytes in the store, and only {most:,} were announced"
        raise ObjectTooLarge(message, sqlstate=LIMIT_EXCEEDED)


class Store(Protocol):
    """A store of objects that can sign links to them.

    Keys are paths with `/`. A failure is an `OperationalError` that holds no secret. A store
    can be pickled, and the copy stands for the same endpoint: it signs links that the original
    admits, and has the same `opener`.
    """

    url: str
    options: Mapping[str, str]  # with `url`, what another process needs to open the store
    longest_link_life: float  # in seconds; the store refuses a link that is signed for longer
    opener: str  # random hexadecimal digits that tell this endpoint from others on the store
    is_private: bool  # no other endpoint can be using it

    def put(self, key: str, *segments: Segment) -> None:
        """Write an object that consists of these segments, whole or not at all."""

    def get(self, key: str, most: int | None = None) -> bytes | None:
        """Read an object, or return None if there is none.

        If it has more than `most` bytes, raise `ObjectTooLarge` without reading it.
        """

    def list(self, folder: str) -> Sequence[StoredObject]:
        """List the objects under a folder, at any depth."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def sign(self, keys: Sequence[str], life: float) -> Sequence[str]:
        """Return download links. One that starts with `/` is served by the endpoint itself."""

    def sign_upload(self, keys: Sequence[str], life: float, size: int = 0) -> Sequence[Link]:
        """Return links to PUT objects of `size` bytes to, with the headers that the store needs.

        A bucket takes any size, as obstore cannot sign one.
        """

    def check(self) -> None:
        """Raise unless the store can be written to. This leaves nothing in it."""
