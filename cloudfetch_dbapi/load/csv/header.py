"""Checks that the first line of a CSV file is its header, and not data or a title."""

from __future__ import annotations

import re
from pathlib import Path

import pyarrow as pa

from ...errors import DataError

_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_VALUE = re.compile(r"-?\d[\d.,:/ -]*")


def blank_columns(head: pa.Table) -> list[str]:
    """Return the columns with no name and no values, which a trailing delimiter produces."""
    names = [head.column_names[index] for index in _unnamed(head) if index]
    return [name for name in names if head[name].null_count == len(head)]


def check_header(path: Path, head: pa.Table) -> None:
    """Raise `DataError` if the column names of `head`, a file's first rows, look wrong."""
    names, blank = head.column_names, blank_columns(head)
    # pandas writes its index with no name, so the first name may be missing.
    unnamed = [i for i in _unnamed(head) if names[i] not in blank and (i or len(names) == 1)]
    if unnamed:
        problem = f"it has no name for column {unnamed[-1] + 1}"
    elif value := next(filter(_VALUE.fullmatch, names), None):
        problem = f"it holds {value!r}"
    elif value := next(filter(None, map(_word_above_numbers, head.columns)), None):
        problem = f"the next line has {value!r} above a column of numbers"
    else:
        return
    raise DataError(
        f"the first line of {path} does not look like a header: {problem}; set the CSV option skip "
        "to the number of lines above the header, such as a title; header=false and names if "
        "there is none; or header=true if this is it",
        sqlstate="22000",
    )


def check_replaced_header(path: Path, head: pa.Table) -> None:
    """Raise `DataError` if the user's own column names would replace a first line of data."""
    if value := next(filter(_VALUE.fullmatch, head.column_names), None):
        raise DataError(
            f"the first line of {path} does not look like a header: it holds {value!r}; set the "
            "CSV option header=false to load it as a row, or header=true to leave it out",
            sqlstate="22000",
        )


def _unnamed(head: pa.Table) -> list[int]:
    return [i for i, name in enumerate(head.column_names) if re.fullmatch(rf"column0*{i}", name)]


def _word_above_numbers(column: pa.ChunkedArray) -> str | None:
    if not pa.types.is_string(column.type):  # one that an option adds
        return None
    first, *rest = column.to_pylist() or [None]
    values = [value for value in rest if value is not None]
    is_word = first and not re.search(r"\d", first)
    return first if is_word and len(values) > 1 and all(map(_NUMBER.fullmatch, values)) else None
