"""A batch as the bytes of CSV records or of JSON Lines."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from .strings import concat, contents, found, literal
from .values import column_json, column_text, is_number, json_objects

_SPECIAL = '",\r\n'
_FORMULA = r"^([\t\r\n]|[\s\pZ]*[-=+@－＝＋＠])"


def csv_header(schema: pa.Schema, spreadsheet: bool) -> pa.Buffer:
    return _records([_cells(pa.repeat(literal(name), 1), spreadsheet) for name in schema.names])


def csv_records(batch: pa.RecordBatch, spreadsheet: bool) -> pa.Buffer:
    columns = []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        texts = column_text(field, array)
        is_plain = is_number(field) or pa.types.is_boolean(field.type) or _is_calendar(field.type)
        columns.append(texts if is_plain else _cells(texts, spreadsheet))
    return _records(columns)


def json_records(batch: pa.RecordBatch) -> pa.Buffer:
    members = list(map(column_json, batch.schema, batch.columns))
    return contents(json_objects(batch.schema.names, members, end="\n"))


def _is_calendar(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def _cells(texts: pa.Array, spreadsheet: bool) -> pa.Array:
    if spreadsheet:
        # All in quotes, or a spreadsheet that splits at semicolons would find formulas within.
        return _quoted(pc.replace_substring_regex(texts, _FORMULA, r"'\1"))
    # NULL is written as nothing, so the empty string needs its quotes.
    needs_quotes = pc.equal(texts, literal(""))
    for character in found(texts, _SPECIAL):
        needs_quotes = pc.or_(needs_quotes, pc.match_substring(texts, character))
    return pc.if_else(needs_quotes, _quoted(texts), texts) if needs_quotes.true_count else texts


def _quoted(texts: pa.Array) -> pa.Array:
    return concat('"', pc.replace_substring(texts, '"', '""') if found(texts, '"') else texts, '"')


def _records(columns: list[pa.Array]) -> pa.Buffer:
    last = concat(columns[-1], "\n", null="")
    return contents(concat(*columns[:-1], last, separator=",", null=""))
