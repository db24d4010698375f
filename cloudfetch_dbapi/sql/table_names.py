"""Parsing of the table names that users give to a load or an extract."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..errors import ProgrammingError

_PART = r"""\s*(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`\s](?:[^."`]*[^."`\s])?))\s*"""


def parse_name(table: str | Sequence[str]) -> list[str]:
    """Return the parts of a name. In a string, dots divide them, except within quotes."""
    parts = _split(table) if isinstance(table, str) else table
    is_sequence = isinstance(parts, Sequence) and 1 <= len(parts) <= 3
    if not is_sequence or not all(isinstance(p, str) and p and "\0" not in p for p in parts):
        raise ProgrammingError(
            f"{table!r} is not a table's name: write name, schema.name or catalog.schema.name, "
            "with double quotes around a part that holds a dot, or pass a list of the parts",
            sqlstate="42602",
        )
    return list(parts)


def _split(text: str) -> list[str]:
    if not re.fullmatch(rf"{_PART}(?:\.{_PART})*", text):
        return []
    found = re.findall(_PART, text)
    return [bare or a.replace('""', '"') or b.replace("``", "`") for a, b, bare in found]
