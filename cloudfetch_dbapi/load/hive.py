"""The columns that Hive-style folders, such as `dt=2024-01-01`, give to the files in them."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import unquote

import pyarrow as pa

from .files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"

FolderValues = dict[str, pa.Scalar]


def folder_values(
    files: Sequence[File], columns: pa.Schema | None, add_columns: bool
) -> list[FolderValues]:
    """Return, for each file, the column values that the names of its folders give.

    `columns` are those of an existing table. Only they count, unless `add_columns` is set.
    """
    known = {name.lower() for name in columns.names} if columns is not None else set()
    found = [_parse(PurePath(os.path.normpath(file.path))) for file in files]
    new = _new_values(files) if columns is None or add_columns else [{}] * len(files)
    found = [
        {name: text for name, text in whole.items() if name.lower() in known} | inner
        for whole, inner in zip(found, new, strict=True)
    ]
    names = list(dict.fromkeys(name for values in found for name in values))
    arrays = {name: pa.array([values.get(name) for values in found], pa.string()) for name in names}
    arrays |= {name: _typed(arrays[name]) for name in names if name.lower() not in known}
    return [{name: arrays[name][row] for name in names} for row in range(len(files))]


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


def _new_values(files: Sequence[File]) -> list[dict[str, str | None]]:
    """Return the values of the folders that may add a column: those within the dataset."""
    root = _root(files)
    found = [_parse(PurePath(os.path.relpath(file.path, root))) for file in files]
    if found[0] and len(files) == 1 and files[0].path == files[0].pattern:
        warnings.warn(
            f"a single file adds no column for its folders ({', '.join(found[0])}); "
            "to get them, name the file by a pattern with *",
            stacklevel=2,
        )
        return [{}]
    return found


def _root(files: Sequence[File]) -> Path:
    """Return the dataset's own folder. A name with = further up gives a new table no column."""
    root = Path(os.path.commonpath(list(map(_fixed_folder, files))))
    while "=" in root.name and root != Path.cwd():
        root = root.parent
    return root


def _fixed_folder(file: File) -> str:
    pattern = str(file.pattern)
    fixed = pattern if file.path == file.pattern else re.split(r"[*?[]", pattern)[0]
    return os.path.abspath(os.path.dirname(fixed))


def _parse(path: PurePath) -> dict[str, str | None]:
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
