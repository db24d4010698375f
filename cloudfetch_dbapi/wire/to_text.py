"""Writers of the API's text formats, JSON_ARRAY and CSV, in which each value is text or NULL."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from ..arrow import layout
from ..arrow.bounds import check_ranges, unrepresentable_error
from .column_types import holds_months, months_as_integers

_JSON = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def to_json(batches: Sequence[pa.RecordBatch]) -> bytes:
    """Return the batches in the JSON_ARRAY format: an array of rows, each an array of strings."""
    arrays = (_JSON.encode(_rows(batch))[1:-1] for batch in batches)
    return f"[{','.join(arrays)}]".encode()


def to_csv(batches: Sequence[pa.RecordBatch], header: Sequence[str] | None) -> bytes:
    """Return the batches in the API's CSV format, in which NULL is the unquoted word `null`."""
    pieces = [_csv_line(header)] if header else []
    pieces += ("".join(map(_csv_line, _rows(batch))) for batch in batches)
    return "".join(pieces).encode()


def _csv_line(row: Sequence[str | None]) -> str:
    return ",".join(map(_csv_cell, row)) + "\r\n"


def _csv_cell(text: str | None) -> str:
    # Not the csv module, which cannot quote the text `null` and leave NULL bare.
    if text is None:
        return "null"
    if text in ("", "null") or "," in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


def _rows(batch: pa.RecordBatch) -> list[tuple[str | None, ...]]:
    check_ranges(batch)
    batch = layout.reinterpret(batch, months_as_integers)
    return list(zip(*map(_column, batch.schema, batch.columns), strict=True))


def _column(field: pa.Field, array: pa.Array) -> list[str | None]:
    try:
        values = _values(field, array)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise unrepresentable_error(field, f"a value with no form in text ({error})") from None
    return list(map(_text, values)) if pa.types.is_nested(field.type) else values


def _text(value: Any) -> Any:
    return _JSON.encode(value) if isinstance(value, list | dict) else value


def _values(field: pa.Field, array: pa.Array) -> list[Any]:
    """Return a string for each flat value, within lists and dicts for a nested one."""
    kind = field.type
    if isinstance(kind, pa.DictionaryType):
        return _values(field.with_type(kind.value_type), array.dictionary_decode())
    if layout.is_list(kind):
        return _lists(kind, array)
    if not isinstance(kind, pa.StructType | pa.UnionType):
        return _flat(field, array)
    members = [_values(member, array.field(index)) for index, member in enumerate(kind)]
    if isinstance(kind, pa.UnionType):
        return [members[member][at] for member, at in layout.choices(array)]
    named = list(zip([member.name for member in kind], members, strict=True))
    return [
        {name: values[row] for name, values in named} if valid else None
        for row, valid in enumerate(layout.validity(array))
    ]


def _lists(kind: pa.DataType, array: pa.Array) -> list[Any]:
    source, spans = layout.spans(array)
    if not isinstance(kind, pa.MapType):
        items = _values(kind.value_field, source)
        return [span and items[span[0] : span[1]] for span in spans]
    keys = map(_text, _values(kind.key_field, source.field(0)))
    entries = list(zip(keys, _values(kind.item_field, source.field(1)), strict=True))
    return [span and dict(entries[span[0] : span[1]]) for span in spans]


def _flat(field: pa.Field, array: pa.Array) -> list[Any]:
    kind, types = field.type, pa.types
    if holds_months(field):
        return _each(_year_month, array)
    if types.is_duration(kind):
        return _each(_day_time, array.cast(pa.duration("us")).view(pa.int64()))
    if types.is_interval(kind):
        return _each(_calendar_interval, array)
    if types.is_binary(kind) or types.is_large_binary(kind):
        return _each(lambda data: base64.b64encode(data).decode(), array)
    if types.is_timestamp(kind):
        return _timestamps(array)
    texts = array.cast(pa.string())
    if types.is_floating(kind):
        return _each(_float, texts)
    return _each(_in_range, texts) if types.is_date(kind) else list(texts.to_pylist())


def _timestamps(array: pa.TimestampArray) -> list[str | None]:
    unit, zone = array.type.unit, "Z" if array.type.tz else ""
    padding = "000" if unit == "ns" else ""  # the API's own timestamps end at microseconds
    texts = array.view(pa.timestamp(unit)).cast(pa.string())  # with no zone, it prints as UTC
    return _each(lambda text: _in_range(text).replace(" ", "T").removesuffix(padding) + zone, texts)


def _each(write: Callable[[Any], str], array: pa.Array) -> list[str | None]:
    return [None if value is None else write(value) for value in array.to_pylist()]


def _in_range(text: str) -> str:
    if text.startswith("<"):  # pyarrow prints a note in place of a year past 32767
        raise pa.ArrowInvalid("the year is out of range")
    return text


def _float(text: str) -> str:
    return f"{text}.0" if text.lstrip("-").isdecimal() else _NOT_FINITE.get(text, text)


def _year_month(months: int) -> str:
    years, rest = divmod(abs(months), 12)
    return f"INTERVAL '{'-' * (months < 0)}{years}-{rest}' YEAR TO MONTH"


def _day_time(microseconds: int) -> str:
    minutes, rest = divmod(abs(microseconds), 60 * 10**6)
    hours, minutes = divmod(minutes, 60)
    clock = f"{hours % 24:02}:{minutes:02}:{rest // 10**6:02}.{rest % 10**6:06}"
    return f"INTERVAL '{'-' * (microseconds < 0)}{hours // 24} {clock}' DAY TO SECOND"


def _calendar_interval(value: pa.MonthDayNano) -> str:
    seconds, rest = divmod(abs(value.nanoseconds), 10**9)
    amount = "-" * (value.nanoseconds < 0) + f"{seconds}.{rest:09}".rstrip("0").rstrip(".")
    return f"{value.months} months {value.days} days {amount} seconds"
