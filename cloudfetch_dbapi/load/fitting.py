"""Matching a source's columns to the table's, and converting its batches to one schema."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from ..arrow.layout import nesting
from ..arrow.sql_types import holds_json, sql_type
from ..chunks.untrusted import MAX_NESTING
from ..errors import DataError, ProgrammingError
from . import tables
from .sources import Source
from .values.casts import LossyConversion, check_intervals, converting, exact, too_deep
from .values.targets import prepare
from .values.widening import declarable, plain, wider

# Types that travel as text or bytes, and that only their SQL name tells apart from those.
_DISGUISED = re.compile(r"\b(UUID|JSONB?|VARIANT|BIT|BIGNUM|GEOMETRY|TIME WITH TIME ZONE)\b")


class FittedSource:
    """A source's batches, converted to the types in which they are sent.

    `schema` changes when a batch has values that need a wider type. `columns` is the schema of the
    target table, or None if the table is new. `reads_type_names` tells whether the server uses the
    SQL type names in the fields' metadata. With `add_columns`, a column that the table lacks is
    typed as for a new table.
    """

    def __init__(
        self,
        source: Source,
        columns: pa.Schema | None,
        reads_type_names: bool,
        add_columns: bool = False,
    ) -> None:
        _check_names(source.schema.names)
        self._source = source
        self._refuses_variant_text = columns is not None and not reads_type_names
        self._columns = [
            _Column(field, _match(field.name, columns, add_columns), source)
            for field in source.schema
        ]
        self.schema = self._current_schema()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Yield each batch in the current schema, after widening that if the batch needs it."""
        names = self._source.schema.names
        for batch in self._source.batches:
            if batch.schema.names != names:
                if sorted(batch.schema.names) != sorted(names):
                    message = f"the data's columns change from {names} to {batch.schema.names}"
                    raise DataError(message, sqlstate="22000")
                batch = batch.select(names)
            before = [column.field for column in self._columns]
            arrays = list(map(_Column.take, self._columns, batch.schema, batch.columns))
            if any(c.field is not old for c, old in zip(self._columns, before, strict=True)):
                self.schema = self._current_schema()
            yield self._batch(arrays)

    def widen(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Convert a batch that was yielded earlier to the current schema."""
        return self._batch(batch.columns)

    def _current_schema(self) -> pa.Schema:
        for column in self._columns:
            if nesting(column.field.type) > MAX_NESTING:
                raise too_deep(column.field.name)
            if self._refuses_variant_text and column.is_variant_text:
                raise DataError(
                    f"column {column.field.name!r} cannot be loaded: this server would store its "
                    "nested or mixed values in the VARIANT as text",
                    sqlstate="22000",
                )
        return pa.schema(column.sent_field() for column in self._columns)

    def _batch(self, arrays: list[pa.Array]) -> pa.RecordBatch:
        converted = []
        for array, field in zip(arrays, self.schema, strict=True):
            if array.type != field.type:
                with converting(field.name):
                    array = exact(array, field.type)
            converted.append(array)
        return pa.RecordBatch.from_arrays(converted, schema=self.schema)


class _Column:
    """One column of the data. `field` has a type that holds all its values so far."""

    def __init__(self, given: pa.Field, target: pa.Field | None, source: Source) -> None:
        self._name = given.name if target is None else target.name
        self._target = target
        # The engine converts values to JSON much faster than we do. But it would also write the
        # struct fields that widening adds, so it gets the job only if the types cannot change.
        if target is not None and holds_json(target) and source.is_uniform:
            self._target = pa.field(target.name, pa.null())
        self._has_values = False
        with converting(self._name):
            empty = pa.nulls(0, plain(given.type, self._name))
            self.field, _ = self._prepared(given, empty)

    @property
    def is_variant_text(self) -> bool:
        """Whether the values are JSON text that stands for those of a VARIANT column."""
        return (
            self._target is not None and sql_type(self._target) == sql_type(self.field) == "VARIANT"
        )

    def sent_field(self) -> pa.Field:
        """Return the field as it is sent. For a new table, SQL must be able to declare it."""
        with converting(self._name):
            is_new = self._target is None
            return self.field.with_type(declarable(self.field.type)) if is_new else self.field

    def take(self, given: pa.Field, array: pa.Array) -> pa.Array:
        """Return a batch's values in the type of `field`, after widening that if need be."""
        with converting(self._name):
            if array.null_count == len(array) and not pa.types.is_union(array.type):
                return pa.nulls(len(array), self.field.type)
            field, array = self._prepared(given, array)
            try:
                array = self._joined(field, array)
            except LossyConversion:
                if self._has_values:
                    raise
                self.field = field  # earlier rows were all NULL, which pandas types as floats
            self._has_values = True
            return array

    def _prepared(self, given: pa.Field, array: pa.Array) -> tuple[pa.Field, pa.Array]:
        array = exact(array, kind := plain(array.type, self._name))
        check_intervals(array)
        if self._target is not None:
            array = prepare(array, self._target)
        metadata = given.metadata if array.type == kind else None
        return pa.field(self._name, array.type, metadata=metadata), array

    def _joined(self, field: pa.Field, array: pa.Array) -> pa.Array:
        known = self.field.type
        if _disguise(field) != _disguise(self.field):
            raise LossyConversion(
                f"it mixes {sql_type(self.field) or known} and {sql_type(field) or field.type}"
            )
        if field.type == known:
            return array
        kind = wider(known, field.type, None if self._target is None else self._target.type)
        if self._target is None and kind != known:
            with suppress(LossyConversion, pa.ArrowException):  # 2.0 needs no wider type than 1
                return exact(array, known)
        array = exact(array, kind)
        if kind != known:
            self.field = pa.field(self._name, kind)
        return array


def _disguise(field: pa.Field) -> str | None:
    """Return the field's SQL type if only that name tells it apart from text or bytes."""
    name = sql_type(field)
    return name if name and _DISGUISED.search(name) else None


def _check_names(names: list[str]) -> None:
    if not names:
        raise ProgrammingError("the data has no columns")
    for position, name in enumerate(names, 1):
        if not name or "\0" in name:
            raise ProgrammingError(f"column {position} of the data has no usable name: {name!r}")
    name, count = Counter(map(str.lower, names)).most_common(1)[0]
    if count > 1:
        raise ProgrammingError(f"the data has {count} columns named {name!r}", sqlstate="42701")


def _match(name: str, columns: pa.Schema | None, add_columns: bool) -> pa.Field | None:
    """Return the table's column for one of the data's, or None if the load is to create it."""
    found = tables.find_column(columns, name)
    if found is not None or columns is None or add_columns:
        return found
    raise ProgrammingError(
        f"the table has no column {name!r}; its columns are {', '.join(columns.names)}. "
        "To add it, pass add_columns=True or --add-columns",
        sqlstate="42703",
    )
