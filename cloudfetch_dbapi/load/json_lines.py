"""JSON Lines files, which have one JSON object on each line, read as Arrow batches."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from ..arrow.sql_types import sql_type
from ..errors import DataError
from . import tables
from .csv.notations import fits_a_double
from .files import File, lines_of
from .python_rows import RowConverter

_NOT_FINITE = ("nan", "inf", "-inf")  # JSON has no such numbers, so they are written as text
_ESCAPED_BYTE = re.compile(rb"\\x([0-9A-Fa-f]{2})")
# PostgreSQL's own JSON has one escape before all the digits. Our files have one for each byte.
_POSTGRESQL_BYTES = re.compile(r"\\x(([0-9A-Fa-f]{2}){2,})?")


def read_json_lines(files: Sequence[File], converter: RowConverter) -> Iterator[pa.RecordBatch]:
    """Return the batches of some files. A first pass finds all the keys, and what they hold."""
    kinds: dict[str, set[type]] = defaultdict(set)
    for row in chain.from_iterable(map(_objects, files)):
        for key, value in row.items():
            kinds[key].add(_NotFinite if value in _NOT_FINITE else type(value))
    if not kinds and converter.table is None:
        raise DataError(f"{files[0]} has no rows, so a new table would have no columns")
    repairs = {
        key: repair
        for key, found in kinds.items()
        if (repair := _repair(found - {type(None)}, tables.find_column(converter.table, key)))
    }

    def rows() -> Iterator[dict[str, Any]]:
        for row in chain.from_iterable(map(_objects, files)):
            for key, repair in repairs.items():
                if row.get(key) is not None:
                    row[key] = repair(row[key])
            yield row

    names = list(kinds) if kinds or converter.table is None else converter.table.names
    return converter.from_dicts(rows(), names)


class _NotFinite:
    """Stands for the type of the texts that may be numbers."""


def _repair(kinds: set[type], target: pa.Field | None) -> Callable[[Any], Any] | None:
    """Return a function that restores a column's values, if JSON has no type for them."""
    if target is not None and sql_type(target) in ("BLOB", "BYTEA") and kinds <= {str, _NotFinite}:
        return partial(_unescaped, target)
    if {float, _NotFinite} <= kinds <= {float, int, _NotFinite}:
        return lambda value: float(value) if isinstance(value, str) else value
    if Decimal in kinds and kinds <= {Decimal, float, int}:
        return lambda number: Decimal(str(number))
    return None


def _unescaped(target: pa.Field, text: str) -> bytes:
    """Return the bytes that a text with escapes stands for."""
    if sql_type(target) == "BYTEA" and _POSTGRESQL_BYTES.fullmatch(text):
        raise DataError(
            f"column {target.name!r} cannot be loaded: {text[:80]} means other bytes in "
            "PostgreSQL's files than in ours; load it into a text column, or use Parquet",
            sqlstate="22000",
        )
    return _ESCAPED_BYTE.sub(lambda m: bytes([int(m[1], 16)]), text.encode())


def _objects(file: File) -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(parse_float=_exact_number).decode
    number = 0
    try:
        for line in lines_of(file.text()):
            number += 1
            if line.isspace():
                continue
            if not isinstance(row := decode(line), dict):
                raise ValueError("it is not an object")
            yield row
    except UnicodeError:
        raise DataError(f"{file} is not UTF-8 text, as JSON must be", sqlstate="22000") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise DataError(
            f"cannot read line {number} of {file}: {getattr(error, 'msg', error)}; JSON Lines has "
            "one whole object on each line",
            sqlstate="22000",
        ) from None


def _exact_number(text: str) -> float | Decimal:
    """Read a JSON number as a float, unless it has more digits than a float holds."""
    number = float(text)
    return number if repr(number) == text or fits_a_double(text) else Decimal(text)
