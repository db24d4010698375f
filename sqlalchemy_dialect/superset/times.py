"""Text for the dates and times that Python cannot hold, so that one does not fail a whole query.

They are infinite values, years outside 1 to 9999, nanoseconds, and the time 24:00:00.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
import pyarrow as pa

from cloudfetch_dbapi import Cursor, DataError
from cloudfetch_dbapi.arrow import layout
from cloudfetch_dbapi.arrow.sql_types import ROW_FORM_KEY, sql_type
from cloudfetch_dbapi.convert.rows import RowBuilder
from cloudfetch_dbapi.convert.rows.forms import finishing

from .values import Row


def fetch_with_times_as_text(cursor: Cursor[Any]) -> list[Row]:
    """Return the remaining rows, with text in each column that has such a value."""
    batches = list(cursor._open_result().ahead())  # a fetch of Arrow refuses infinity too
    columns = [
        _column([batch.select([index]) for batch in batches])
        for index in range(len(cursor.description or ()))
    ]
    return list(zip(*columns, strict=True))


def _column(batches: list[pa.RecordBatch]) -> list[Any]:
    try:
        return _values(batches)
    except DataError:
        printers: dict[str, Callable[[Any], object]] = {}
        counts = [layout.reinterpret(batch, partial(_as_count, printers)) for batch in batches]
        with finishing(printers):
            return _values(counts)


def _values(batches: list[pa.RecordBatch]) -> list[Any]:
    return [value for batch in batches for (value,) in RowBuilder(batch.schema).build(batch)]


def _as_count(printers: dict[str, Callable[[Any], object]], field: pa.Field) -> pa.Field:
    """Retype a temporal field as the integer that it stores, and note how to print that."""
    kind = field.type
    if sql_type(field) == "TIME WITH TIME ZONE":  # which is text already
        return field.remove_metadata()
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)):
        return field
    printers[str(kind)] = partial(_time_text if pa.types.is_time(kind) else _moment_text, kind)
    integer = pa.int32() if kind.bit_width == 32 else pa.int64()
    return field.with_type(integer).with_metadata({ROW_FORM_KEY: str(kind)})


def _moment_text(kind: pa.DataType, count: int) -> str:
    if abs(count) == 2 ** (kind.bit_width - 1) - 1:
        return "infinity" if count > 0 else "-infinity"
    unit: Any = "D" if kind == pa.date32() else getattr(kind, "unit", "ms")
    text = _trimmed(str(numpy.datetime64(count, unit)).replace("T", " "))
    return f"{text}+00:00" if getattr(kind, "tz", None) else text


def _time_text(kind: pa.DataType, count: int) -> str:
    day, clock = str(numpy.datetime64(count, kind.unit)).split("T")
    return _trimmed(clock) if day == "1970-01-01" else "24:00:00"


def _trimmed(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text
