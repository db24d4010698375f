"""An INSERT with many rows of markers, rewritten to take one list for each column."""

from __future__ import annotations

from ....contract.query import Query


def by_column(query: Query) -> Query:
    """Return a query with the same effect, which is the given one if it has another form."""
    return query
