"""The forms that PostgreSQL's values have in rows, where Arrow has no type that tells them.

Each is what psycopg returns. A field names its form in its metadata: see `row_form`.
"""

from __future__ import annotations

import ipaddress
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal
from functools import cache
from importlib import import_module
from typing import Any

import pyarrow as pa

from ...errors import InterfaceError

_RECORD_MEMBER = re.compile(r'(?:"((?:[^"]|"")*)"|([^,]*)),')


def _timedelta(value: timedelta | pa.MonthDayNano) -> timedelta:
    """Count a year as 365 days and a month as 30."""
    if isinstance(value, timedelta):
        return value
    years, months = divmod(abs(value.months), 12)
    days = (365 * years + 30 * months) * (1 if value.months > 0 else -1)
    return timedelta(days + value.days, microseconds=value.nanoseconds // 1000)


def _inet(text: str) -> object:
    interface = ipaddress.ip_interface(text)
    return interface.ip if interface.network.num_addresses == 1 else interface


def _record(text: str) -> tuple[str | None, ...]:
    members = _RECORD_MEMBER.finditer(text[1:-1] + ",") if text != "()" else ()
    return tuple(
        member[2] or None if member[1] is None else re.sub(r'(["\\])\1', r"\1", member[1])
        for member in members
    )


def _array(value: dict[str, list[Any]]) -> list[Any]:
    items = value["items"]
    for size in reversed(value["dimensions"][1:]):
        items = [items[start : start + size] for start in range(0, len(items), size)]
    return items


@cache
def _psycopg_class(name: str) -> Any:
    try:
        return getattr(import_module(f"psycopg.types.{name.lower()}"), name)
    except ImportError as error:
        raise InterfaceError(
            f"a range in a row is psycopg's {name} ({error}): pip install "
            "'cloudfetch[postgresql]', or select it as text"
        ) from None


def _range(value: dict[str, Any]) -> object:
    bounds = "(["[value["lower_inc"]] + ")]"[value["upper_inc"]]
    return _psycopg_class("Range")(value["lower"], value["upper"], bounds, value["isempty"])


# For each form, the function that makes it from the value that the Arrow type alone would give.
Finishers = Mapping[str, Callable[[Any], object]]
FINISHERS: Finishers = {
    "array": _array,
    "cidr": ipaddress.ip_network,
    "decimal": Decimal,
    "inet": _inet,
    "json": json.loads,
    "multirange": lambda ranges: _psycopg_class("Multirange")(ranges),
    "range": _range,
    "record": _record,
    "timedelta": _timedelta,
}
_in_use = ContextVar("finishers", default=FINISHERS)


def finisher(form: str | None) -> Callable[[Any], object] | None:
    """Return the function that makes values of a form, or None for one that is not known."""
    return _in_use.get().get(form or "")


@contextmanager
def finishing(replacements: Finishers) -> Iterator[None]:
    """Give other forms to the rows of the statements that a block runs, as the dialect needs to."""
    token = _in_use.set({**_in_use.get(), **replacements})
    try:
        yield
    finally:
        _in_use.reset(token)
