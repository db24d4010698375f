"""Row factories, which choose the kind of object that a cursor returns for each row.

A row factory is called with the cursor once for each result. It returns a row maker, which is
called with the values of each row. The names and types are those of psycopg.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, namedtuple
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from .convert.rows.makers import DictMaker, NamedTupleMaker
from .errors import ProgrammingError
from .types import Column

__all__ = [
    "DictRow",
    "RowFactory",
    "RowMaker",
    "TupleRow",
    "dict_row",
    "namedtuple_row",
    "tuple_row",
]

TupleRow: TypeAlias = tuple[Any, ...]
DictRow: TypeAlias = dict[str, Any]

if TYPE_CHECKING:  # Python has defaults for type variables only from 3.13 on
    from typing_extensions import TypeVar

    Row = TypeVar("Row", covariant=True, default=TupleRow)
else:
    from typing import TypeVar

    Row = TypeVar("Row", covariant=True)


class _Described(Protocol):
    """A cursor, as far as the row factories here need one."""

    @property
    def description(self) -> Sequence[Column] | None: ...


class RowMaker(Protocol[Row]):
    """A function that makes one row from its values."""

    def __call__(self, values: Sequence[Any], /) -> Row: ...


class RowFactory(Protocol[Row]):
    """A function that returns the `RowMaker` for a cursor's result."""

    def __call__(self, cursor: Any, /) -> RowMaker[Row]: ...


def tuple_row(cursor: _Described) -> RowMaker[TupleRow]:
    """Give each row as a tuple. This is the default."""
    return tuple


def dict_row(cursor: _Described) -> RowMaker[DictRow]:
    """Give each row as a dict, whose keys are the names of the columns."""
    names = _names(cursor)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ProgrammingError(
            f"the result has several columns named {repeated[0]!r}, and a dict would keep only "
            "one; rename them with AS"
        )
    return DictMaker(names)


def namedtuple_row(cursor: _Described) -> RowMaker[NamedTuple]:
    """Give each row as a named tuple. A name that cannot be a field's is changed."""
    return NamedTupleMaker(_row_class(_names(cursor)))


def _names(cursor: _Described) -> tuple[str, ...]:
    return tuple(column.name for column in cursor.description or ())


@lru_cache(maxsize=512)
def _row_class(names: tuple[str, ...]) -> type[Any]:
    # Python normalises the names in source code, so `row.µs` would miss a field that is not.
    normal = [unicodedata.normalize("NFKC", name) for name in names]
    fields = [re.sub(r"^(?=[\d_]|$)", "f", re.sub(r"\W", "_", name)) for name in normal]
    return namedtuple("Row", fields, rename=True)  # which numbers keywords and repeats
