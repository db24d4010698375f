"""Conversion of Python values to JSON text, each with only its own keys and digits."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from .parameters import plain_value

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
# A key that may have been a number, a boolean or None, and so the same as another once it is text.
_CONVERTED_KEY = re.compile(r'[{,]"(-?\d[\d.e+-]*|true|false|null|NaN|-?Infinity)":')


def to_json(value: Any, native_only: bool = False) -> str:
    """Return compact JSON. With `native_only`, refuse values whose type JSON would not keep."""
    if not native_only:
        with suppress(TypeError):  # the library is much faster, but knows only JSON's own types
            if not _CONVERTED_KEY.search(text := _encode(value)):
                return text
    return _write(value, native_only)


def _write(value: Any, native_only: bool) -> str:
    value = plain_value(value)
    if value is None or isinstance(value, str | float | bool):
        return _encode(value)
    if isinstance(value, int) and (not native_only or -(2**63) <= value < 2**64):
        return str(value)
    if type(value) in (list, tuple):
        return f"[{','.join(_write(item, native_only) for item in value)}]"
    if isinstance(value, dict):
        members = {_key(key, native_only): _write(v, native_only) for key, v in value.items()}
        if len(members) < len(value):
            raise ValueError("two keys of a dict are the same as text")
        return "{" + ",".join(f"{key}:{text}" for key, text in members.items()) + "}"
    if not native_only:
        if isinstance(value, Decimal) and value.is_finite():
            return str(value)
        if isinstance(value, date | time | UUID):
            return _encode(str(value))
    raise ValueError(f"JSON cannot hold the {type(value).__name__} {str(value)[:80]}")


def _key(key: object, native_only: bool) -> str:
    text = _write(key, native_only)
    if text.startswith('"'):
        return text
    if native_only or key is None or text.startswith("["):
        raise ValueError(f"JSON cannot hold the key {key!r}")
    return _encode(text)
