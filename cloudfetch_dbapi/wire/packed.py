"""The packed form of many parameters, which only our endpoint takes. See docs/protocol.md.

The usual form has an object for each value, and building those takes longer than the statement.
Here the values of one type are in one array, and are converted together.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, compress, repeat
from typing import Any

from ..contract.query import Parameters
from ..errors import Error, ProgrammingError
from .parameters import decode_parameters, encode_parameters, is_name, read_timestamp

_FEWEST_VALUES = 100

# For each type of group: the JSON type of its items, and how to read one.
_READERS: dict[str, tuple[type, Callable[[Any], object] | None]] = {
    "null": (type(None), None),
    "boolean": (bool, None),
    "integer": (int, None),
    "double": (float, None),
    "string": (str, None),
    "decimal": (str, Decimal),
    "date": (str, date.fromisoformat),
    "timestamp": (str, read_timestamp),
}


def pack(sets: Sequence[Any]) -> dict[str, Any] | None:
    """Return the packed form, or None if the sets are small, unlike each other or not valid."""
    kinds, names = set(map(type, sets)), None
    if not (kinds == {dict} or kinds <= {tuple, list}) or len(set(map(len, sets))) != 1:
        return None
    if len(sets) * len(sets[0]) < _FEWEST_VALUES:
        return None
    if kinds == {dict}:
        names, keys = list(sets[0]), sets[0].keys()
        if not _are_names(names) or any(each.keys() != keys for each in sets):
            return None
        values = [each[name] for each in sets for name in names]
    else:
        values = list(chain.from_iterable(sets))
    types = list(map(type, values))
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(types))}
    try:
        groups = [
            _group(kind, list(compress(values, map(operator.is_, types, repeat(kind)))))
            for kind in numbers
        ]
    except (Error, ValueError):  # the usual form's error names the parameter
        return None
    order = list(map(numbers.__getitem__, types))
    return {"width": len(sets[0]), "names": names, "groups": groups, "order": order}


def packed_size(packed: dict[str, Any]) -> int:
    """Return the number of values in the packed form, before it has been checked."""
    return len(order) if isinstance(order := packed.get("order"), list) else 0


def unpack(packed: dict[str, Any]) -> list[Parameters]:
    """Return the parameter sets for the packed form."""
    try:
        width, names, order = packed["width"], packed.get("names"), packed["order"]
        if not isinstance(order, list) or len(order) != sum(
            len(g["values"]) for g in packed["groups"]
        ):
            raise ValueError("the order does not match the groups")
        groups = {n: iter(_values(group)) for n, group in enumerate(packed["groups"])}
        values = list(map(next, map(groups.__getitem__, order)))
        if len(values) < len(order) or not 0 < width <= len(values) or len(values) % width:
            raise ValueError("the values do not fill the sets")
        if names is not None and not (_are_names(names) and len(set(names)) == len(names) == width):
            raise ValueError("the names do not match the values")
        rows = [values[start : start + width] for start in range(0, len(values), width)]
        return [dict(zip(names, row, strict=True)) for row in rows] if names else list(rows)
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise ProgrammingError(f"the packed parameters are malformed: {error!r:.200}") from None


def _are_names(names: object) -> bool:
    return isinstance(names, list) and all(map(is_name, names))


def _group(kind: type, values: list[Any]) -> dict[str, Any]:
    """Return the group for values of one Python type."""
    name = {type(None): "null", bool: "boolean"}.get(kind)
    if kind is int and min(values) >= -(2**63) and max(values) < 2**63:
        name = "integer"
    elif kind is float and all(map(math.isfinite, values)):
        name = "double"
    elif kind is str:
        name = "string"
        "".join(values).encode()  # raises for a lone surrogate
    elif kind is date or kind is datetime:
        name = "date" if kind is date else "timestamp"
        values = list(map(kind.isoformat, values))
    elif kind is Decimal and "E" not in "".join(texts := list(map(str, values))):
        name, values = "decimal", texts  # the usual form spells an exponent out
    return {"type": name or "other", "values": values if name else encode_parameters(values)}


def _values(group: dict[str, Any]) -> list[Any]:
    name, values = group["type"], group["values"]
    if name == "other":
        return list(decode_parameters(values))
    kind, read = _READERS[name]
    if not isinstance(values, list) or set(map(type, values)) != {kind}:
        raise ValueError(f"a value is not of its group's type, {name}")
    if kind is str:
        "".join(values).encode()  # raises for a lone surrogate
    if kind is int and not -(2**63) <= min(values) <= max(values) < 2**63:
        raise ValueError("an integer has more than 64 bits")
    return list(map(read, values)) if read else values
