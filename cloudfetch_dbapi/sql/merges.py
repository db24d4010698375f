"""The SQL of a load that merges, for the engines that share the standard's MERGE.

In these functions, `table` and `source` are SQL, and the other names have no quotes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ..errors import DataError
from .flavour import Flavour

_LONGEST_SHOWN = 200  # characters of one value


def merge_statement(
    flavour: Flavour,
    table: str,
    source: str,
    columns: Sequence[str],
    key: Sequence[str],
    insert_options: str = "",
) -> str:
    """Return the statement that updates the rows whose key is in `source`, and inserts the rest."""
    names, key_names = list(map(flavour.quote, columns)), list(map(flavour.quote, key))
    match = " AND ".join(f"target.{name} = source.{name}" for name in key_names)
    changes = ", ".join(f"{name} = source.{name}" for name in names if name not in key_names)
    update = f"WHEN MATCHED THEN UPDATE SET {changes}" if changes else ""
    values = ", ".join(f"source.{name}" for name in names)
    return (
        f"MERGE INTO {table} AS target USING {source} AS source ON {match} {update} "
        f"WHEN NOT MATCHED THEN INSERT ({', '.join(names)}) {insert_options} VALUES ({values})"
    )


def bad_key_query(flavour: Flavour, source: str, key: Sequence[str]) -> str:
    """Return a query for a key that is repeated or has a NULL: its count, and its values as text.

    `source` must have the table's types, as those decide which values are equal.
    """
    names, text = [f"source.{flavour.quote(n)}" for n in key], flavour.column_type(pa.string())
    values = ", ".join(f"CAST({name} AS {text})" for name in names)
    has_null = " OR ".join(f"{name} IS NULL" for name in names)
    return (
        f"SELECT count(*), {values} FROM {source} AS source GROUP BY {', '.join(names)} "
        f"HAVING count(*) > 1 OR {has_null} LIMIT 1"
    )


def bad_key_error(key: Sequence[str], found: Sequence[Any]) -> DataError:
    """Make the error for the row that `bad_key_query` found."""
    count, *values = found
    shown = ", ".join(
        f"{name} = {'NULL' if value is None else repr(value[:_LONGEST_SHOWN])}"
        for name, value in zip(key, values, strict=True)
    )
    if None in values:
        message = f"the data has a row with the key {shown}, and a merge cannot match a NULL"
        return DataError(message, sqlstate="22004")
    return DataError(
        f"the key {shown} occurs {count:,} times in the data, as the table's types compare it; "
        "a merge needs one row for each key",
        sqlstate="22000",
    )
