"""The columns that Hive-style folders, such as `dt=2024-01-01`, give to the files in them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"

FolderValues = dict[str, pa.Scalar]


def folder_values(paths: Sequence[Path], columns: pa.Schema | None) -> list[FolderValues]:
    """Return each file's values. For an existing table, only those of its `columns` count."""
    found = list(map(_parse, paths))
    names = list(dict.fromkeys(name for values in found for name in values))
    if columns is not None:
        names = [name for name in names if name.lower() in map(str.lower, columns.names)]
    arrays = {name: pa.array([values.get(name) for values in found], pa.string()) for name in names}
    if columns is None:
        arrays = {name: _typed(texts) for name, texts in arrays.items()}
    return [{name: arrays[name][row] for name in names} for row in range(len(paths))]


def with_fields(schema: pa.Schema, values: FolderValues) -> pa.Schema:
    """Return the schema of the batches that `with_values` makes."""
    known = set(map(str.lower, schema.names))
    added = [pa.field(name, v.type) for name, v in values.items() if name.lower() not in known]
    return pa.schema([*schema, *added])


def with_values(batch: pa.RecordBatch, values: FolderValues) -> pa.RecordBatch:
    """Add the folders' columns to a batch, except those that the file has itself."""
    for name, value in values.items():
        if name.lower() not in map(str.lower, batch.schema.names):
            batch = batch.append_column(name, pa.repeat(value, len(batch)))
    return batch


def _parse(path: Path) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in Path(os.path.normpath(path)).parent.parts)
    return {
        unquote(name): None if text == _NULL else unquote(text)
        for name, sign, text in pairs
        if name and sign
    }


def _typed(texts: pa.Array) -> pa.Array:
    """Read integers or dates, but only if they print the same again, which 007 does not."""
    for kind in (pa.int64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            if texts.null_count < len(texts) and texts.cast(kind).cast(pa.string()).equals(texts):
                return texts.cast(kind)
    return texts
