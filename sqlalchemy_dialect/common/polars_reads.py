"""A correction for `polars.read_database`, which guesses a dtype from the name of each SQL type.

It misreads the names of some lists, such as `FLOAT[2]`, so it is given `ARRAY<FLOAT>`. With no name
it would infer the dtype from the first rows, and make NULL of a later value that does not fit. As
with pandas, only the call stack tells that polars is the caller.
"""

from __future__ import annotations

from typing import Any

from cloudfetch_dbapi import Cursor
from cloudfetch_dbapi.convert.frames.read_database import readable_list_name

from .callers import calling_frame

_EXECUTOR = "polars.io.database._executor"


class _WithListNames:
    """A cursor whose description has other type codes, where `names` has any."""

    def __init__(self, cursor: Cursor[Any], names: list[str | None]) -> None:
        self._cursor = cursor
        self.description = [
            column._replace(type_code=name or column.type_code)
            for column, name in zip(cursor.description or (), names, strict=True)
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)


def for_polars(cursor: Any) -> Any:
    """Return the cursor, or a stand-in for it if `read_database` is about to misread its result."""
    if not (isinstance(cursor, Cursor) and calling_frame(_EXECUTOR) and cursor.description):
        return cursor
    names = list(map(readable_list_name, cursor._open_result().schema))
    return _WithListNames(cursor, names) if any(names) else cursor
