"""A parser of nested values in text, such as `{'a': 1.5}`, so that each member can be checked."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow import layout
from ...sql import DUCKDB
from .casts import is_list

# Text without these has nothing that a cast to a float, or to an exact type, could change.
_RISK_FOR_FLOATS = r"[^.\d]\d{8}|\d[eE][-+]?\d\d"
_RISK_FOR_EXACT_TYPES = r"\.\d|\d:\d|\d[eE][-+\d]"


def split(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Return the texts that a cast to `kind` may round, in its shape but with text at each leaf.

    Return None if there are none. Text that has another shape is left for the engine to refuse.
    """
    risks = "|".join(set(filter(None, map(_risk, layout.walk(kind)))))
    if not risks or not len(suspects := texts.filter(pc.match_substring_regex(texts, risks))):
        return None
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        rows = connection.from_arrow(pa.table({"v": suspects}))
        return rows.select(f"TRY_CAST(v AS {_shape(kind)})").to_arrow_table()[0].combine_chunks()


def _risk(kind: pa.DataType) -> str | None:
    if pa.types.is_floating(kind):
        return _RISK_FOR_FLOATS
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_temporal)
    return _RISK_FOR_EXACT_TYPES if any(test(kind) for test in tests) else None


def _shape(kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        names = (DUCKDB.quote(field.name) for field in kind)
        members = (f"{name} {_shape(field.type)}" for name, field in zip(names, kind, strict=True))
        return f"STRUCT({', '.join(members)})"
    if pa.types.is_map(kind):
        return f"MAP({_shape(kind.key_type)}, {_shape(kind.item_type)})"
    return f"{_shape(kind.value_type)}[]" if is_list(kind) else "VARCHAR"
