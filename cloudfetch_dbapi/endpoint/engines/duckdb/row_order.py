"""The order in which to give DuckDB the rows that update a table."""

from __future__ import annotations

from collections.abc import Iterable

from ....sql import DUCKDB


def in_table_order(rows: str, table: str, key: Iterable[str]) -> str:
    """Return a subquery that sorts `rows` as the table stores their keys, with new keys last.

    DuckDB updates rows up to ten times as fast in this order as in a random one.
    """
    names = ", ".join(map(DUCKDB.quote, key))
    places = (
        f"SELECT {names}, min(stored.rowid) AS cloudfetch_place FROM {table} AS stored "
        f"SEMI JOIN {rows} AS given USING ({names}) GROUP BY {names}"
    )
    return (
        f"(SELECT given.* FROM {rows} AS given LEFT JOIN ({places}) AS places USING ({names}) "
        "ORDER BY places.cloudfetch_place NULLS LAST)"
    )
