"""The interface that every store implements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...chunks.codec import Segment
from ...contract.parts import Link


@dataclass(frozen=True)
class StoredObject:
    """An entry in the listing of a store."""

    key: str
    size: int
    modified_at: float


class Store(Protocol):
    """A store of objects that can sign links to them.

    Keys are paths with `/`. A failure is an `OperationalError` that holds no secret.
    """

    url: str
    options: Mapping[str, str]  # with `url`, what another process needs to open the store
    longest_link_life: float  # in seconds; the store refuses a link that is signed for longer

    def put(self, key: str, *segments: Segment) -> None:
        """Write an object that consists of these segments, whole or not at all."""

    def get(self, key: str) -> bytes | None:
        """Read an object, or return None if there is none."""

    def list(self, folder: str) -> Sequence[StoredObject]:
        """List the objects under a folder, at any depth."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def sign(self, keys: Sequence[str], life: float) -> Sequence[str]:
        """Return download links. One that starts with `/` is served by the endpoint itself."""

    def sign_upload(self, keys: Sequence[str], life: float) -> Sequence[Link]:
        """Return links to PUT objects to, with the headers that the store needs."""
