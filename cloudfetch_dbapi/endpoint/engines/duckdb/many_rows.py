"""An INSERT with many rows of markers, rewritten to take one list for each column.

DuckDB takes far longer to parse and bind the markers than to insert the rows. The result is still
one statement, so constraints, ON CONFLICT and RETURNING work as they were written.
"""

from __future__ import annotations

from dataclasses import replace

from ....arrow.from_python import exact_table
from ....contract.query import Query
from ....sql import DUCKDB

_FEWEST_VALUES = 100


def by_column(query: Query) -> Query:
    """Return a query with the same effect, which is the given one if it has another form."""
    sets = query.parameter_sets
    if len(sets) != 1 or len(sets[0]) < _FEWEST_VALUES:
        return query
    found = DUCKDB.parse_value_list(query.sql, sets[0])
    if found is None or exact_table(found.columns) is None:  # a list's values take one type
        return query
    sql = f"{found.head} SELECT {', '.join(['unnest(?)'] * len(found.columns))} {found.tail}"
    return replace(query, sql=sql, parameter_sets=[found.columns])
