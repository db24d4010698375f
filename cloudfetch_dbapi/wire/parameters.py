"""The encoding of statement parameters: `{name or ordinal, type, value}`, with a text value.

A value that the Statement Execution API can carry is sent with that API's type. Other values get
types of our own, which other servers refuse by name. docs/types.md lists both.
"""

from __future__ import annotations

import base64
import enum
import json
import re
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any
from uuid import UUID

import pyarrow as pa

from ..arrow.sql_types import MAX_DECIMAL_DIGITS, decimal_shape
from ..chunks.untrusted import MAX_NESTING
from ..contract.query import Parameters
from ..errors import DataError, ProgrammingError
from .psycopg_values import JsonbText, JsonText, psycopg_text

MAX_INTEGER_DIGITS = 4300  # Python's own limit on turning an int into text

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TOO_DEEP = f"it is nested more deeply than the limit of {MAX_NESTING} levels"
_MICROSECOND = timedelta(microseconds=1)
_BAD_VALUE = (ValueError, ArithmeticError)

# An encoded value: its type name and its text. A container has a list of nodes in place of text.
_Node = tuple[str, Any]


class _Unsupported(Exception):
    """A value, or something nested in it, has a type that cannot be a parameter."""


def encode_parameters(parameters: Parameters) -> list[dict[str, Any]]:
    """Return the wire form of a sequence or a mapping of Python values."""
    if isinstance(parameters, Mapping):
        if names := [name for name in parameters if not isinstance(name, str) or not name]:
            raise ProgrammingError(f"a parameter's name must be a non-empty str, not {names[0]!r}")
        return [_item("name", name, value) for name, value in parameters.items()]
    if not _is_sequence(parameters):
        raise ProgrammingError(
            f"parameters must be a sequence or a mapping, not {type(parameters).__name__}; "
            "put a single value in a list"
        )
    return [_item("ordinal", ordinal, value) for ordinal, value in enumerate(parameters, 1)]


def decode_parameters(items: object) -> Parameters:
    """Return Python values for the wire form, as our driver or Databricks' clients send it.

    A timestamp finer than a microsecond is a `pyarrow.TimestampScalar`.
    """
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ProgrammingError("parameters must be a list of objects")
    names = [item.get("name") for item in items]
    if names.count(None) == len(names):
        return [_value(ordinal, item) for ordinal, item in enumerate(_in_order(items), 1)]
    if not all(map(is_name, names)):
        raise ProgrammingError("either every parameter has a name, or none has")
    if len(set(names)) < len(names):
        raise ProgrammingError("two parameters have the same name")
    return {name: _value(name, item) for name, item in zip(names, items, strict=True)}


def is_name(name: object) -> bool:
    """Tell whether a value from the wire can be a parameter's name."""
    return type(name) is str and bool(name) and not _SURROGATE.search(name)


def _is_sequence(parameters: object) -> bool:
    if isinstance(parameters, (list, tuple)):
        return True
    if isinstance(parameters, (str, bytes, bytearray, memoryview)):
        return False
    return isinstance(parameters, Sequence) or getattr(parameters, "ndim", None) == 1


# Encoding


def _item(key: str, label: str | int, value: object) -> dict[str, Any]:
    try:
        kind, text = _encode(value)
        if type(text) is list:
            text = json.dumps(text, separators=(",", ":"))
    except _Unsupported as error:
        raise ProgrammingError(f"parameter {label!r} has the unsupported type {error}") from None
    except RecursionError:
        raise DataError(f"parameter {label!r} cannot be sent: {_TOO_DEEP}") from None
    except _BAD_VALUE as error:
        raise DataError(f"parameter {label!r} cannot be sent: {error}") from None
    if text is None:
        return {key: label, "type": kind}
    return {key: label, "type": kind, "value": text}


def _encode(value: object) -> _Node:
    encoder = _ENCODERS.get(type(value)) or _JSON_ENCODERS.get(type(value))
    return encoder(value) if encoder else _encode(_plain(value))


def _checked_text(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"it has a lone surrogate at index {error.start}") from None
    return text


def _encode_int(value: int) -> _Node:
    if -(2**31) <= value < 2**31:
        return "INT", str(value)
    return "BIGINT" if -(2**63) <= value < 2**63 else "BIGNUM", str(value)


def _encode_float(value: float) -> _Node:
    text = repr(value)
    return "DOUBLE", _NOT_FINITE.get(text, text)


def _encode_decimal(value: Decimal) -> _Node:
    if value.is_finite():
        precision, scale = decimal_shape(value)
        if precision <= MAX_DECIMAL_DIGITS:
            return f"DECIMAL({precision},{scale})", format(value, "f")
    return "BIGDECIMAL", str(value)


def _encode_datetime(value: datetime) -> _Node:
    return "TIMESTAMP_NTZ" if value.utcoffset() is None else "TIMESTAMP", value.isoformat(" ")


def _encode_nanoseconds(value: pa.TimestampScalar) -> _Node:
    if not value.is_valid:
        return "VOID", None
    if value.type.unit != "ns":
        return _encode(value.as_py())
    if value.value % 1000 == 0:
        return _encode(value.cast(pa.timestamp("us", value.type.tz)).as_py())
    return "TIMESTAMPTZ_NS" if value.type.tz else "TIMESTAMP_NS", str(value.value)


_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_ENCODERS: dict[type, Callable[[Any], _Node]] = {
    type(None): lambda _: ("VOID", None),
    bool: lambda value: ("BOOLEAN", "true" if value else "false"),
    int: _encode_int,
    float: _encode_float,
    str: lambda value: ("STRING", _checked_text(value)),
    Decimal: _encode_decimal,
    date: lambda value: ("DATE", value.isoformat()),
    datetime: _encode_datetime,
    bytes: lambda value: ("BASE64", base64.b64encode(value).decode()),
    time: lambda value: ("TIME", value.isoformat()),
    timedelta: lambda value: ("MICROSECONDS", str(value // _MICROSECOND)),
    UUID: lambda value: ("UUID", str(value)),
    pa.MonthDayNano: lambda value: ("MONTH_DAY_NANO", " ".join(map(str, value))),
    pa.TimestampScalar: _encode_nanoseconds,
    list: lambda value: ("LIST", [_encode(item) for item in value]),
    tuple: lambda value: ("TUPLE", [_encode(item) for item in value]),
    dict: lambda value: ("DICT", [_encode(item) for pair in value.items() for item in pair]),
}

# Apart from the others, as a load takes these for plain text.
_JSON_ENCODERS: dict[type, Callable[[Any], _Node]] = {
    JsonText: lambda value: ("JSON", _checked_text(value)),
    JsonbText: lambda value: ("JSONB", _checked_text(value)),
}

# How to copy an instance of a subclass into a type that has an encoder. The first match is used.
_COPIES: list[tuple[Any, Callable[[Any], object]]] = [
    (enum.Enum, lambda value: value.value),
    (pa.Scalar, lambda value: value.as_py()),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (Decimal, Decimal),
    ((bytes, bytearray, memoryview), bytes),
    (datetime, lambda value: datetime.combine(value.date(), value.timetz())),
    (date, lambda value: date(value.year, value.month, value.day)),
    (time, lambda value: datetime.combine(date.min, value).timetz()),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
    (UUID, lambda value: UUID(int=value.int)),
    ((IPv4Address, IPv6Address, IPv4Network, IPv6Network), str),
    (Mapping, dict),
    (tuple, tuple),
    (list, list),
]


PLAIN_TYPES = frozenset(_ENCODERS)


def plain_value(value: object) -> Any:
    """Convert a value to the one of `PLAIN_TYPES` that it is bound as, or raise `TypeError`."""
    try:
        while type(value) not in PLAIN_TYPES:
            value = _plain(value)
    except _Unsupported as error:
        raise TypeError(f"SQL has no type for a {error}") from None
    return value


def _plain(value: Any) -> object:
    """Convert a subclass, or a numpy or pandas value, one step towards a built-in type."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return None
    if pandas and isinstance(value, pandas.Timestamp) and value.nanosecond:
        return pa.scalar(value.value, pa.timestamp("ns", "UTC" if value.tzinfo else None))
    if pandas and isinstance(value, pandas.Timedelta) and value.nanoseconds:
        return pa.MonthDayNano([0, *divmod(value.value, 86_400 * 10**9)])
    if numpy and isinstance(value, numpy.ndarray):
        return list(value) if value.ndim else value[()]
    if numpy and isinstance(value, numpy.generic) and not isinstance(value, numpy.longdouble):
        return _plain_numpy(value)
    if (text := psycopg_text(value)) is not None:
        return text
    for base, copy in _COPIES:
        if isinstance(value, base):
            return copy(value)
    raise _Unsupported(type(value).__name__)


def _plain_numpy(value: Any) -> object:
    item, code = value.item(), value.dtype.str[1:]
    if code[0] not in "Mm" or not isinstance(item, int):
        return item
    # numpy gives a bare count for a time that `datetime` cannot hold.
    if code == "M8[ns]":
        return pa.scalar(item, pa.timestamp("ns"))
    if code == "m8[ns]":
        days, rest = divmod(item, 86_400 * 10**9)
        return pa.MonthDayNano([0, days, rest]) if rest % 1000 else item // 1000 * _MICROSECOND
    raise ValueError(f"{value!r} has no Python form")


# Decoding


def _in_order(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ordinals: list[Any] = [item.get("ordinal") for item in items]
    expected = list(range(1, len(items) + 1))
    if ordinals == expected or ordinals.count(None) == len(items):
        return items
    if all(type(ordinal) is int for ordinal in ordinals) and sorted(ordinals) == expected:
        return sorted(items, key=lambda item: item["ordinal"])
    raise ProgrammingError(f"the parameters' ordinals must be 1 to {len(items)}, each once")


def _value(label: str | int, item: dict[str, Any]) -> object:
    kind, text = item.get("type") or "STRING", item.get("value")
    if not isinstance(kind, str) or not isinstance(text, (str, type(None))):
        raise ProgrammingError(f"the type and the value of parameter {label!r} must be strings")
    is_nested = text is not None and kind.strip().upper() in _CONTAINERS
    try:
        return _decode(kind, _nodes(str(text)) if is_nested else text)
    except RecursionError:
        raise DataError(f"parameter {label!r} is not a valid {kind:.100}: {_TOO_DEEP}") from None
    except _Unsupported as error:
        raise ProgrammingError(f"parameter {label!r} has the unsupported type {error}") from None
    except (*_BAD_VALUE, TypeError, AttributeError) as error:
        reason = "" if isinstance(error, ArithmeticError) else f": {str(error)[:200]}"
        raise DataError(f"parameter {label!r} is not a valid {kind:.100}{reason}") from None


def _nodes(text: str) -> object:
    """Parse a container's nodes, or raise `RecursionError` if they are nested too deeply."""
    nodes = json.loads(text)
    level = [nodes] if type(nodes) is list else []
    for _ in range(2 * MAX_NESTING):  # a container is a list of nodes, and a node is a list
        if not (level := [item for items in level for item in items if type(item) is list]):
            return nodes
    raise RecursionError


def _decode(kind: str, text: Any) -> object:
    decoder = _DECODERS.get(kind) or _decoder_for(kind)
    return None if text is None else decoder(text)


def _decoder_for(kind: str) -> Callable[[Any], object]:
    match = re.fullmatch(r"(\w+) ?(?:\( ?(\d{1,9}) ?(?:, ?(\d{1,9}) ?)?\))?", kind.strip().upper())
    if not match or match[1] not in _DECODERS:
        raise _Unsupported(kind[:100])
    if match[1] not in ("DECIMAL", "NUMERIC") or not match[2]:
        return _DECODERS[match[1]]
    precision, scale = int(match[2]), int(match[3] or 0)
    if not 0 < precision <= MAX_DECIMAL_DIGITS or scale > precision:
        raise _Unsupported(kind)
    unit, context = Decimal(f"1e-{scale}"), Context(precision, ROUND_HALF_UP)

    def decode(text: str) -> Decimal:
        return Decimal(text).quantize(unit, context=context)

    if kind == f"DECIMAL({precision},{scale})":  # only this spelling, so the table stays bounded
        _DECODERS[kind] = decode
    return decode


def _integer(bits: int) -> Callable[[str], int]:
    limit = 2 ** (bits - 1)

    def decode(text: str) -> int:
        if not -limit <= (value := int(text)) < limit:
            raise ValueError("it is out of range")
        return value

    return decode


def _boolean(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"):
        raise ValueError("it is neither true nor false")
    return word[0] in "ty1"


def read_timestamp(text: str) -> datetime:
    """Parse an ISO 8601 timestamp, with the same result on every supported Python."""
    # Python 3.10 reads neither Z, nor an offset of hours alone, nor every length of fraction.
    if sys.version_info < (3, 11):
        text = re.sub(r"\.(\d+)", lambda match: f".{match[1]:0<6.6}", text.replace("Z", "+00"))
        text = re.sub(r"(:[\d.]+[+-]\d\d)$", r"\1:00", text)
    return datetime.fromisoformat(text)


def _items(nodes: list[_Node]) -> list[object]:
    return [_decode(kind, text) for kind, text in nodes]


def _dict(nodes: list[_Node]) -> dict[object, object]:
    items = _items(nodes)
    return dict(zip(items[::2], items[1::2], strict=True))


_CONTAINERS = ("LIST", "TUPLE", "DICT")

_DECODERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(["VOID", "NULL"], lambda _: None),
    **dict.fromkeys(["STRING", "VARCHAR", "CHAR"], _checked_text),
    **dict.fromkeys(["TINYINT", "BYTE"], _integer(8)),
    **dict.fromkeys(["SMALLINT", "SHORT"], _integer(16)),
    **dict.fromkeys(["INT", "INTEGER"], _integer(32)),
    **dict.fromkeys(["BIGINT", "LONG"], _integer(64)),
    **dict.fromkeys(["DECIMAL", "NUMERIC", "BIGDECIMAL"], Decimal),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_LTZ"], read_timestamp),
    "BOOLEAN": _boolean,
    "FLOAT": lambda text: struct.unpack("<f", struct.pack("<f", float(text)))[0],
    "DOUBLE": float,
    "DATE": lambda text: read_timestamp(text).date(),
    "TIMESTAMP_NTZ": lambda text: read_timestamp(text).replace(tzinfo=None),
    "BINARY": str.encode,  # as SQL casts a string
    "BASE64": lambda text: base64.b64decode(text, validate=True),
    "BIGNUM": int,
    "TIME": time.fromisoformat,
    "MICROSECONDS": lambda text: int(text) * _MICROSECOND,
    "UUID": UUID,
    "JSON": lambda text: JsonText(_checked_text(text)),
    "JSONB": lambda text: JsonbText(_checked_text(text)),
    "MONTH_DAY_NANO": lambda text: pa.MonthDayNano([int(part) for part in text.split()]),
    "TIMESTAMP_NS": lambda text: pa.scalar(int(text), pa.timestamp("ns")),
    "TIMESTAMPTZ_NS": lambda text: pa.scalar(int(text), pa.timestamp("ns", "UTC")),
    "LIST": _items,
    "TUPLE": lambda nodes: tuple(_items(nodes)),
    "DICT": _dict,
}
