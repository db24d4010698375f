"""A table or a query, as an extract or a copy reads it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..sql import Flavour
from ..sql.table_names import parse_name

_UNSAFE_IN_A_NAME = re.compile(r'^\.|[. ]$|[\x00-\x1f\x7f-\x9f/\\:*?"<>|%]')


@dataclass(frozen=True)
class NamedQuery:
    """One query, and the name that its files or its copy get."""

    name: str
    sql: str

    @classmethod
    def of_table(cls, table: str, flavour: Flavour) -> NamedQuery:
        """Return the query for all the rows of a table."""
        parts = parse_name(table)
        return cls(".".join(parts), f"SELECT * FROM {flavour.quote(*parts)}")

    @property
    def file_name(self) -> str:
        """The name as a safe file name: not hidden, and with unsafe characters percent-encoded."""
        return _UNSAFE_IN_A_NAME.sub(_encoded, self.name)

    def subquery(self, flavour: Flavour) -> str:
        """Return the query as an item of a FROM clause, without the semicolons that may end it."""
        return f"({flavour.without_terminator(self.sql)}\n) AS extracted"


def _encoded(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())
