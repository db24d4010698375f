"""Rows of Python objects as Arrow batches: dicts, or the rows of another driver's cursor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from ..arrow.sql_types import typed_field
from ..errors import DataError, ProgrammingError
from ..wire.json_text import to_json
from . import tables
from .dataframes import has_dict, rows_in
from .values import objects
from .values.casts import converting

_FIRST_ROWS = 1000
_MOST_ROWS = 20_000  # as Python objects, rows take many times their size in Arrow


@dataclass(frozen=True)
class RowConverter:
    """Turns rows into batches of about `size` bytes.

    `table` is the schema of the target table, or None if the table is new. `json_type` is as in
    `Flavour`. Each method yields at least one batch, and the types of the batches may differ.
    """

    size: int
    table: pa.Schema | None
    json_type: str | None

    def from_dicts(
        self, rows: Iterable[Any], names: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Convert dicts. Without `names`, the columns are the keys of the first 1,000."""
        rows = iter(rows)
        first = list(islice(rows, _FIRST_ROWS))
        columns = dict.fromkeys(keys_of(first) if names is None else names)

        def values(row: Any) -> list[Any]:
            if not _as_mapping(row).keys() <= columns.keys():
                raise DataError(
                    f"the key {next(key for key in row if key not in columns)!r} is in none of "
                    f"the first {_FIRST_ROWS:,} rows; add it to the first row, or give a list",
                    sqlstate="22000",
                )
            return list(map(row.get, columns))

        return self._batches(list(map(str, columns)), map(values, chain(first, rows)))

    def from_cursor(self, cursor: Any) -> Iterator[pa.RecordBatch]:
        """Convert the remaining rows of a PEP 249 cursor, whether they are sequences or dicts."""
        names = [str(column[0]) for column in cursor.description]

        def rows() -> Iterator[Sequence[Any]]:
            while fetched := cursor.fetchmany(_FIRST_ROWS):
                for row in fetched:
                    yield [row[name] for name in names] if isinstance(row, Mapping) else row

        return self._batches(names, rows())

    def _batches(self, names: list[str], rows: Iterator[Sequence[Any]]) -> Iterator[pa.RecordBatch]:
        json_columns: set[str] = set()
        group = list(islice(rows, _FIRST_ROWS))
        while True:
            columns = zip(*group, strict=True) if group else [()] * len(names)
            pairs = [
                self._column(name, list(values), json_columns)
                for name, values in zip(names, columns, strict=True)
            ]
            schema = pa.schema(field for field, _ in pairs)
            piece = pa.Table.from_arrays([array for _, array in pairs], schema=schema)
            yield from piece.to_batches() or [pa.RecordBatch.from_pylist([], schema)]
            count = min(_MOST_ROWS, rows_in(self.size, len(piece), piece.nbytes))
            if not (group := list(islice(rows, count))):
                return

    def _column(
        self, name: str, values: list[Any], json_columns: set[str]
    ) -> tuple[pa.Field, pa.Array]:
        target = tables.find_column(self.table, name)
        with converting(name):
            # A struct would give each dict the keys of all the others.
            if self.json_type and target is None and any(map(has_dict, values)):
                json_columns.add(name)
            if self.json_type and name in json_columns:
                texts = [None if value is None else to_json(value) for value in values]
                return typed_field(name, pa.string(), self.json_type), pa.array(texts, pa.string())
            return objects.to_column(name, values, target)


def keys_of(rows: Iterable[Any]) -> list[str]:
    """Return the keys of all the dicts, in the order in which they first occur."""
    return list(dict.fromkeys(chain.from_iterable(map(_as_mapping, rows))))


def _as_mapping(row: Any) -> Mapping[str, Any]:
    if not isinstance(row, dict | Mapping):
        raise ProgrammingError(f"cannot load a {type(row).__name__} among rows that are dicts")
    return row
