"""The compiled row builder. Importing this fails where the extension was not built."""

from __future__ import annotations

import decimal
from typing import Any

import pyarrow as pa

from ...arrow.sql_types import row_form, sql_type
from ._native import build, doubtful_columns, left_to_python, make_plan
from .arrays import column_converter
from .makers import DictMaker, Maker, NamedTupleMaker, make_rows
from .python import PythonBuilder, check_types
from .scalars import is_huge_integer, text_parser, time_zone

# Wide enough never to round, and not touched by the program's own decimal settings.
_EXACT = decimal.Context(prec=80, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, clamp=0, traps=[])


class CompiledBuilder:
    """Builds tuples in C. Columns of types that the C code lacks are converted in Python."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        hints = tuple(map(_hint, schema))
        is_flat = all(_is_flat(field.type) and not row_form(field) for field in schema)
        self._plan = make_plan(schema.__arrow_c_schema__(), hints, is_flat)
        self._converters = [
            column_converter(schema.field(index), index) for index in left_to_python(self._plan)
        ]

    def build(self, batch: pa.RecordBatch, maker: Maker = tuple) -> list[Any]:
        """Return the rows of a validated batch, or raise `DataError`."""
        check_types(batch, self._schema)
        converted = tuple(convert(batch) for convert in self._converters)
        shape = maker.shape if isinstance(maker, DictMaker | NamedTupleMaker) else tuple
        try:
            rows = build(self._plan, batch.__arrow_c_array__()[1], converted, shape)
        except OverflowError:
            pass
        else:
            return make_rows(rows, maker) if shape is tuple else rows
        # This raises an error that names the column.
        return PythonBuilder(self._schema).build(batch, maker)


def columns_to_validate(batch: pa.RecordBatch) -> list[int]:
    """Return the columns that need pyarrow's full validation, after its cheap one has passed."""
    return doubtful_columns(*batch.__arrow_c_array__())


def _hint(field: pa.Field) -> object:
    """Return what the C reader needs besides the Arrow type, or `...` if Python must convert."""
    if row_form(field):
        return ...
    if isinstance(field.type, pa.DictionaryType):
        field = field.with_type(field.type.value_type)
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType | pa.DictionaryType) or text_parser(field):
        return ...
    if pa.types.is_timestamp(kind) and kind.tz:
        return time_zone(kind.tz)
    if not pa.types.is_decimal(kind):
        return None
    if is_huge_integer(field):
        return sql_type(field) == "HUGEINT"  # whether it has a sign
    return _EXACT.multiply, decimal.Decimal(f"1E{-kind.scale}")


def _is_flat(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.DictionaryType):
        return _is_flat(kind.value_type)
    return not kind.num_fields and not isinstance(kind, pa.BaseExtensionType)
