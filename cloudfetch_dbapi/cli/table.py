"""The `table` output format: the first rows of a result, in aligned columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa
from rich.cells import cell_len

from .._util.units import counted
from ..arrow.formatting import column_text, is_number
from ..export.formats import Batches, Sink
from .terminal import one_line

_Row = Sequence[str]


def write_table(sink: Sink, schema: pa.Schema, batches: Batches, most: int, width: int) -> None:
    """Write up to `most` rows. If they would be wider than `width`, each column gets a line."""
    rows = list(islice(_rows(batches, most + 1), most + 1))
    footer = counted(len(rows), "row")
    if len(rows) > most:
        rows, footer = rows[:most], f"the first {counted(most, 'row')}; --max-rows shows more"
    names = [one_line(name) for name in schema.names]
    lines = list(_grid(names, rows, list(map(is_number, schema))))
    if rows and len(names) > 1 and len(lines[1]) > width:
        lines = list(_records(names, rows))
    sink.write("".join(f"{line}\n" for line in [*lines, f"({footer})"]).encode())


def _rows(batches: Batches, most: int) -> Iterator[_Row]:
    for batch in batches:
        columns = map(column_text, batch.schema, batch.slice(0, most).columns)
        for row in zip(*(column.to_pylist() for column in columns), strict=True):
            yield ["NULL" if text is None else one_line(text) for text in row]


def _grid(names: _Row, rows: Sequence[_Row], to_right: Sequence[bool]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(names, *rows, strict=True)]
    for row in [names, ["─" * width for width in widths], *rows]:
        yield "  ".join(map(_padded, row, widths, to_right)).rstrip(" ")


def _records(names: _Row, rows: Sequence[_Row]) -> Iterator[str]:
    width = max(map(cell_len, names))
    for number, row in enumerate(rows, 1):
        yield f"── row {number:,} ──"
        yield from (
            f"{_padded(name, width)}  {text}" for name, text in zip(names, row, strict=True)
        )


def _padded(text: str, width: int, to_right: bool = False) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if to_right else text + padding
