"""A memory of the latest things that have happened, which does not grow without limit."""

from __future__ import annotations

from collections import OrderedDict
from typing import TypeVar

T = TypeVar("T")


class Recent(OrderedDict[str, T]):
    """A dictionary that drops its oldest item when `add` takes it past `size` items."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def add(self, key: str, value: T) -> None:
        self[key] = value
        if len(self) > self._size:
            self.popitem(last=False)
