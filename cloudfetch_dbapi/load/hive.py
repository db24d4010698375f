"""The columns that Hive-style folders, such as `dt=2024-01-01`, give to the files in them."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"

FolderValues = dict[str, pa.Scalar]


def folder_values(
    paths: Sequence[Path], patterns: Sequence[str], columns: pa.Schema | None
) -> list[FolderValues]:
    """Return, for each file, the column values that the names of its folders give.

    `patterns` are the names, with or without wildcards, by which the files were found. For an
    existing table, only its `columns` count.
    """
    if columns is None:
        root = _root(patterns)
        paths = [Path(os.path.relpath(path, root)) for path in paths]
    found = [_parse(Path(os.path.normpath(path))) for path in paths]
    if columns is None and found[0] and len(patterns) == 1 and os.path.exists(patterns[0]):
        warnings.warn(
            f"a single file gives a new table no column for its folders ({', '.join(found[0])}); "
            "to get them, name the file by a pattern with *",
            stacklevel=2,
        )
        return [{}]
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


def _root(patterns: Sequence[str]) -> Path:
    """Return the dataset's own folder. A name with = further up gives a new table no column."""
    root = Path(os.path.commonpath([_fixed_folder(pattern) for pattern in patterns]))
    while "=" in root.name and root != Path.cwd():
        root = root.parent
    return root


def _fixed_folder(pattern: str) -> str:
    fixed = pattern if os.path.exists(pattern) else re.split(r"[*?[]", pattern)[0]
    return os.path.abspath(os.path.dirname(fixed))


def _parse(path: Path) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.parent.parts)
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
