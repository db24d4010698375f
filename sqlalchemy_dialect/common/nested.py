"""Base classes of the nested types. Their members bind and read as they would in a column."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import cast, type_coerce, types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import operators, type_api

from .types import Processor, TypeEngine, unless_null
from .versions import SQLALCHEMY

if TYPE_CHECKING:
    Array = types.ARRAY[Any]
    Comparator = types.Indexable.Comparator[Any]
else:  # not generic in SQLAlchemy 1.4
    Array = types.ARRAY
    Comparator = types.Indexable.Comparator

Finder = Callable[[Any], "Processor | None"]  # from a member's type to its processor
LiteralFinder = Callable[[Any], Processor]  # the same for literals, which every member has


class _Nested:
    """A mixin that builds a nested type's processors from those of its members."""

    _scalar_literal: Processor  # for a member whose type writes no literal

    def _convert(self, find: Finder) -> Processor | None:
        raise NotImplementedError

    def _literal(self, find: LiteralFinder) -> Processor:
        raise NotImplementedError

    def bind_processor(self, dialect: Dialect) -> Any:
        return self._convert(lambda member: member.dialect_impl(dialect).bind_processor(dialect))

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        return self._convert(partial(_member_reader, dialect))

    def literal_processor(self, dialect: Dialect) -> Any:
        def member_literal(member: Any) -> Processor:
            render = member.dialect_impl(dialect).literal_processor(dialect) or self._scalar_literal
            return lambda value: "NULL" if value is None else render(value)

        return self._literal(member_literal)


def _member_reader(dialect: Dialect, member: Any) -> Processor | None:
    if isinstance(member, types.NullType):
        return None
    sql = member.compile(dialect)
    return member.dialect_impl(dialect).result_processor(dialect, sql)  # type: ignore[no-any-return]


def _same(value: Any) -> Any:
    return value


class ARRAY(_Nested, Array):
    """The base class of a dialect's array type."""

    def __init__(
        self,
        item_type: Any,
        as_tuple: bool = False,
        dimensions: int | None = None,
        zero_indexes: bool = False,
        size: int | None = None,
    ) -> None:
        super().__init__(types.NullType(), as_tuple, dimensions, zero_indexes)
        self.item_type = type_api.to_instance(item_type)
        self.size = size

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        if not self.as_tuple:
            return super().result_processor(dialect, coltype)
        return self._each(_member_reader(dialect, self.item_type) or _same, tuple)

    def _convert(self, find: Finder) -> Processor | None:
        return self._each(item, list) if (item := find(self.item_type)) else None

    def _each(self, convert: Processor, collect: Processor) -> Processor:
        def outer(inner: Processor) -> Processor:
            return unless_null(lambda items: collect(map(inner, items)))

        for _ in range(self.dimensions or 1):
            convert = outer(convert)
        return convert


class _Keyed(_Nested, types.Indexable, TypeEngine):
    """The base class of the types whose values are dicts."""

    hashable = False
    if SQLALCHEMY >= (2, 1):
        operator_classes = types.ARRAY.operator_classes

    @property
    def python_type(self) -> Any:
        return dict

    def bind_expression(self, bindvalue: Any) -> Any:
        return cast(bindvalue, self)  # a dict alone does not say whether it is a struct or a map


class STRUCT(_Keyed):
    """The base class of a dialect's struct type."""

    __visit_name__ = "STRUCT"

    class comparator_factory(Comparator):
        """The operators of a struct, which give `column["name"]` the field's type."""

        def _setup_getitem(self, index: str) -> Any:
            fields: Any = self.type.fields  # type: ignore[attr-defined]
            return operators.getitem, type_coerce(index, types.String()), fields[index]

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = {name: type_api.to_instance(field) for name, field in fields.items()}

    @property
    def _static_cache_key(self) -> Any:
        keys = [(name, field._static_cache_key) for name, field in self.fields.items()]
        # A member that must not be cached has a marker in place of a tuple.
        return next((key for _, key in keys if not isinstance(key, tuple)), (type(self), *keys))

    def bind_processor(self, dialect: Dialect) -> Any:
        convert = super().bind_processor(dialect) or _same
        return unless_null(lambda value: convert(self._complete(value)))

    def _complete(self, value: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in value if name not in self.fields]:  # a cast would drop it
            raise ValueError(f"the struct has no field {unknown[0]!r}, only {list(self.fields)}")
        return {name: value.get(name) for name in self.fields}

    def _convert(self, find: Finder) -> Processor | None:
        found = {name: convert for name, field in self.fields.items() if (convert := find(field))}
        if not found:
            return None
        return unless_null(lambda value: {k: found.get(k, _same)(v) for k, v in value.items()})


class MAP(_Keyed):
    """The base class of a dialect's map type."""

    __visit_name__ = "MAP"

    class comparator_factory(Comparator):
        """The operators of a map, which give `column[key]` the values' type."""

        def _setup_getitem(self, index: Any) -> Any:
            kind: Any = self.type
            return operators.getitem, type_coerce(index, kind.key_type), kind.value_type

    def __init__(self, key_type: Any, value_type: Any) -> None:
        self.key_type = type_api.to_instance(key_type)
        self.value_type = type_api.to_instance(value_type)

    def _convert(self, find: Finder) -> Processor | None:
        key, value = find(self.key_type) or _same, find(self.value_type) or _same
        if key is value is _same:
            return None
        return unless_null(lambda entries: {key(k): value(v) for k, v in entries.items()})
