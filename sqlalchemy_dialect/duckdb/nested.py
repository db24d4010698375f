"""DuckDB's nested types: lists, structs and maps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cloudfetch_dbapi.sql import DUCKDB

from ..common import nested
from ..common.nested import LiteralFinder
from ..common.types import Processor
from . import syntax


class ARRAY(nested.ARRAY):
    """A list, or with `size` an array of that length. The item may be an `ARRAY` too."""

    _scalar_literal = staticmethod(syntax.literal)

    def _literal(self, find: LiteralFinder) -> Processor:
        def brackets(items: Any) -> str:
            return f"[{', '.join(item or 'NULL' for item in items)}]"

        return self._each(find(self.item_type), brackets)


class STRUCT(nested.STRUCT):
    """A struct, as in `STRUCT({"name": String})`. Read a field with `column["name"]`."""

    _scalar_literal = staticmethod(syntax.literal)

    def _literal(self, find: LiteralFinder) -> Processor:
        def render(value: Mapping[str, Any]) -> str:
            pairs = self._complete(value).items()
            return _braces({DUCKDB.string_literal(k): find(self.fields[k])(v) for k, v in pairs})

        return render


class MAP(nested.MAP):
    """A map, as in `MAP(String, Integer)`. Read an entry with `column[key]`."""

    _scalar_literal = staticmethod(syntax.literal)

    def _literal(self, find: LiteralFinder) -> Processor:
        key, value = find(self.key_type), find(self.value_type)
        return lambda entries: "MAP " + _braces({key(k): value(v) for k, v in entries.items()})


def _braces(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"
