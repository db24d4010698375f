"""The row makers whose rows the compiled builder can make itself, with no tuple in between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Maker = Callable[[Sequence[Any]], Any]


class DictMaker:
    """A row maker of dicts with the given keys, which must all differ."""

    def __init__(self, names: Sequence[str]) -> None:
        self.shape = dict.fromkeys(names)

    def __call__(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.shape, values, strict=True))


class NamedTupleMaker:
    """A row maker of one class of named tuples."""

    def __init__(self, row_class: type[Any]) -> None:
        self.shape = row_class

    def __call__(self, values: Sequence[Any]) -> Any:
        return self.shape._make(values)


def make_rows(tuples: list[Any], maker: Maker) -> list[Any]:
    """Return the rows that a maker makes of some tuples."""
    # Not `map`, which would take a maker's StopIteration for the end of the rows.
    return tuples if maker is tuple else [maker(values) for values in tuples]
